#!/usr/bin/env bats
# --stats. Each test plants a delay that is far longer than all else.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154

load common

assert_limit() { assert_equal "$(field '.limit | "\(.stage) \(.host)"')" "$1"; }

# delay_calls HOST CALLS MICROSECONDS
delay_calls() { wrap_host "$1" "strace -f --seccomp-bpf -o /dev/null -e trace=$2 -e inject=$2:delay_enter=$3"; }

@test "a slow login, disk or flush is named, with its host" {
    random_file file $((2 * MIB))
    wrap_host n3 "sh -c 'sleep 3; exec \"\$@\"' -"
    run -0 on 3 push --json --stats --agent ./agent file one
    assert_limit 'login n3'
    delay_calls n2 pwrite64 200000
    run -0 on 3 push --json --stats --agent ./agent --block-size 128K file two
    assert_limit 'write n2'
    delay_calls n2 pread64 200000
    run -0 on 3 verify --json --stats --agent ./agent --block-size 128K file two
    assert_limit 'read n2'
    delay_calls n1 fsync,fdatasync,syncfs 1500000
    run -0 on 3 push --stats --agent ./agent file three
    assert_line 'limit: flush on n1'
    assert_line --regexp '^flush +- +[0-9.]+ +[0-9.]+  n1$'
}

@test "so is a slow producer, command or link" {
    random_file file $((4 * MIB))
    run -0 on 3 pipe --json --stats --from 'sleep 3; cat file' -- sh -c 'cat >/dev/null'
    assert_limit 'read null'
    run -0 on 3 pipe --json --stats -- sh -c 'case $HOME in */n2) sleep 3 ;; esac; cat >/dev/null' <file
    assert_limit 'write n2'
    assert_equal "$(field '.hosts[1].stats | .flush < .write / 2')" true
    run -0 on 3 push --json --stats --bwlimit 1M file copy
    assert_equal "$(field .limit.stage)" network
    assert_equal "$(field '.hosts[0].stats | keys_unsorted | join(" ")')" 'login read network checksum write flush prepare cpu'
    run -0 on 3 push --stats --bwlimit 2M file other
    assert_line --regexp '^limit: network .*, at --bwlimit$'
}

@test "a slow preparation is named, and not the network of the hosts that waited for it" {
    random_file file $((2 * MIB))
    delay_calls n1 statfs,fstatfs 1500000
    run -0 on 3 push --json --stats --agent ./agent --schedule chain file copy
    assert_limit 'prepare n1'
}

@test "so are cores that the hosts had to share" {
    head -c 200M <(yes) >text
    run -0 taskset -c "$(taskset -cp $$ | grep -o '[0-9]*$')" relaycp push --local hosts -w 'n[1-3]' --json --stats \
        --no-sync text copy
    assert_equal "$(field .limit.stage)" cpu
}

@test "unpacking that outlasts the transfer counts as writing" {
    for number in {1..16}; do echo "$number" >"file$number"; done
    tar -cf archive.tar file*
    zip -q archive.zip file*
    delay_calls n2 pwrite64 200000
    for archive in archive.tar archive.zip; do
        run -0 on 3 push --json --stats --agent ./agent --extract "$archive" "from-$archive"
        assert_limit 'write n2'
    done
}
