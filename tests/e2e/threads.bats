#!/usr/bin/env bats
# --threads and --memory.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154

load common

thread_count() { find "/proc/$1/task" -mindepth 1 -maxdepth 1 | wc -l; }

@test "any number of threads, and the least memory, give the same copies" {
    mkdir tree
    random_file tree/large $((20 * MIB))
    for folder in tree/d{1..70}; do mkdir "$folder" && random_file "$folder/file" 40000; done
    for options in '--threads 1' '--threads 64 --block-size 32K' '--threads 2 --memory 1M --no-encrypt'; do
        rm -rf hosts
        # shellcheck disable=SC2086
        on 3 push $options tree/ copy
        assert_same_tree tree hosts/n3/copy
        # shellcheck disable=SC2086
        on 3 pipe $options -- sh -c 'cat >piped' <tree/large
        assert_copies 3 tree/large piped
    done
}

@test "--threads reaches the hosts" {
    for threads in 2 9; do
        start_fed 1 push --threads "$threads" - "copy$threads"
        head -c $((2 * MIB)) /dev/zero >&4
        await_blocks n1
        counts+=("$(thread_count "$(agent_of n1)")")
        exec 4>&-
        await_job
        assert_success
    done
    assert_equal $((counts[1] - counts[0])) 7
}

@test "values that cannot work are refused" {
    run -2 on 1 push --threads 0 file copy
    assert_output --partial "--threads: '0' is not a number from 1 to 64"
    run -2 on 1 push --memory 100K file copy
    assert_output --partial '--memory: 100K is below 1M'
    run -2 on 1 push --memory 64M --block-size 8M file copy
    assert_output --partial '--memory: blocks of 8.0 MiB need at least 161 MiB'
    run -2 on 1 push --interface eth0, file copy
    assert_output --partial "'eth0,' is neither an interface nor a network"
}

@test "no block passes through a relay's main thread" {
    random_file file $((16 * MIB))
    wrap_host n1 "strace -y -o $PWD/trace -e trace=read,readv,recvmsg,recvfrom,write,writev,sendmsg,sendto,pwrite64"
    on 2 push --agent ./agent --schedule chain file copy
    assert_copies 2 file copy
    moved=$(awk '/<(socket:|[^>]*\/hosts\/n1\/).* = [0-9]+$/ { sum += $NF } END { print sum }' trace)
    ((moved > 0 && moved < MIB / 4))
}
