#!/usr/bin/env bats
# What holds over TCP holds over both RDMA transports.
# shellcheck disable=SC2030,SC2031,SC2154

load common

conforms() {
    run -0 "$BUILD/tests/unit/test_pair" rdma0 "$1"
    assert_crossed_the_device $((32 * MIB))
}

carries_every_schedule() {
    random_file file $((2 * MIB))
    for schedule in chain tree binomial sequential; do
        run -0 --separate-stderr on 4 push --json --transport "$1" "${DEVICE[@]}" --schedule "$schedule" file "$schedule"
        assert_equal "$(field '[.hosts[].transport] | unique[]')" "$1"
        assert_copies 4 file "$schedule"
        assert_crossed_the_device $((4 * 2 * MIB))
    done
}

survives_a_killed_agent() {
    random_file file $((4 * MIB))
    start_fed 4 push --transport "$1" "${DEVICE[@]}" --schedule chain - copy
    head -c 2M file >&4
    eventually has_partial hosts/n4 1024k
    kill -KILL "$(agent_of n2)"
    tail -c 2M file >&4
    exec 4>&-
    await_job
    assert_failure 1
    assert_line --regexp "^ok +n\[1,3-4\] .* over $1\)"
    assert_line --regexp '^failed +n2 '
    for host in n1 n3 n4; do cmp file "hosts/$host/copy"; done
    assert_crossed_the_device $((3 * 4 * MIB))
}

resumes_a_folder_after_a_signal() {
    mkdir folder
    random_file folder/large $((4 * MIB))
    seq 20 | split -l 1 - folder/small
    start_on 2 push --transport "$1" "${DEVICE[@]}" --bwlimit 512K folder .
    eventually has_partial_folder hosts/n2
    kill -TERM "$job"
    await_job
    assert_failure 143
    eventually no_process_left
    run -0 --separate-stderr on 2 push --json --transport "$1" "${DEVICE[@]}" --no-encrypt folder .
    (($(field '.hosts[1].bytes_sent') < 4 * MIB))
    assert_same_tree folder hosts/n2/folder
    assert_crossed_the_device $((2 * 4 * MIB))
}

carries_data_from_the_hosts() {
    local options=(--transport "$1" "${DEVICE[@]}")
    mkdir -p hosts/n{1..3}/step whole
    for host in n{1..3}; do
        random_file "whole/$host" "$MIB"
        cp "whole/$host" "hosts/$host/step/"
    done
    run -0 on 3 gather "${options[@]}" --merge step/ merged
    assert_crossed_the_device $((3 * MIB))
    run -0 on 3 allgather "${options[@]}" step
    assert_crossed_the_device $((2 * 3 * MIB))
    run -0 on 3 push "${options[@]}" n2:step/ copy
    assert_crossed_the_device $((2 * 3 * MIB))
    for copy in merged hosts/n{1..3}/{step,copy}; do diff -r whole "$copy"; done
}

has_partial_folder() { [[ -n $(find "$1" -name large -printf '%b\n' 2>/dev/null | awk '$1 >= 1024') ]]; }

shrinks_its_pool() {
    random_file file $((8 * MIB))
    become_user
    AS=(prlimit --memlock=$((8 * MIB)) "${AS[@]}")
    for size in 64K 512K; do
        run -0 on 2 push --transport "$1" "${DEVICE[@]}" --block-size "$size" file "$size"
        assert_copies 2 file "$size"
        assert_crossed_the_device $((2 * 8 * MIB))
    done

    AS[1]=--memlock=65536
    run -2 on 2 push --transport "$1" "${DEVICE[@]}" file copy
    assert_output --partial 'the memlock limit (ulimit -l) is 64.0 KiB: raise it'
}

@test "verbs: passes the conformance suite" { conforms verbs; }
# bats test_tags=slow
@test "verbs: carries every schedule" { carries_every_schedule verbs; }
# bats test_tags=slow
@test "verbs: carries data that starts on the hosts" { carries_data_from_the_hosts verbs; }
@test "verbs: a killed agent costs only its host" { survives_a_killed_agent verbs; }
# bats test_tags=slow
@test "verbs: a folder resumes after a signal" { resumes_a_folder_after_a_signal verbs; }
# bats test_tags=slow
@test "verbs: works with 8 MiB of locked memory, and explains less" { shrinks_its_pool verbs; }

@test "fabric:verbs: passes the conformance suite" { conforms fabric:verbs; }
# bats test_tags=slow
@test "fabric:verbs: carries every schedule" { carries_every_schedule fabric:verbs; }
# bats test_tags=slow
@test "fabric:verbs: carries data that starts on the hosts" { carries_data_from_the_hosts fabric:verbs; }
# bats test_tags=slow
@test "fabric:verbs: a killed agent costs only its host" { survives_a_killed_agent fabric:verbs; }
# bats test_tags=slow
@test "fabric:verbs: a folder resumes after a signal" { resumes_a_folder_after_a_signal fabric:verbs; }
# bats test_tags=slow
@test "fabric:verbs: works with 8 MiB of locked memory, and explains less" { shrinks_its_pool fabric:verbs; }
