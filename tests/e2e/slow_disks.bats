#!/usr/bin/env bats
# A disk that hangs costs only its host. test_planner.c tries every schedule and many more cases.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154

load common

# hang HOST CALLS [STRACE_OPTION...]: with --agent ./agent, those system calls of that host hang.
hang() {
    echo "-e inject=$2:delay_enter=200s ${*:3}" >"$WORK/hang.$1"
    cat >agent <<END
#!/bin/sh
options=$WORK/hang.\${HOME##*/}
[ ! -e "\$options" ] || exec strace -D -f -o /dev/null \$(cat "\$options") relaycp "\$@"
exec relaycp "\$@"
END
    chmod +x agent
    ASAN_OPTIONS+=:detect_leaks=0
}

# Without its tracer, the agent goes on.
release() {
    local tracer
    tracer=$(awk '/^TracerPid/ { print $2 }' "/proc/$(agent_of "$1")/status")
    ((tracer > 0))
    kill -KILL "$tracer"
}

holds_copy() { cmp -s file "hosts/$1/dest/file"; }

# others_go_first HOST...: of four hosts, these get the file only once they are released.
others_go_first() {
    local host
    for host in n1 n2 n3 n4; do [[ " $* " == *" $host "* ]] || eventually holds_copy "$host"; done
    for host; do
        run ! holds_copy "$host"
        release "$host"
    done
    await_job
    assert_success
    assert_copies 4 file dest/file
}

setup() {
    enter_work_folder
    mkdir -p hosts/n{1..4}/dest
    random_file file $((2 * MIB))
}

@test "the others commit while one disk hangs before the first block, and one on its old content" {
    random_file hosts/n2/dest/file $((2 * MIB))
    hang n1 statfs,fstatfs
    hang n2 pread64 -P "$PWD/hosts/n2/dest/file"
    start_on 4 push --agent ./agent --schedule tree file dest/
    others_go_first n1 n2
}

# bats test_tags=large
@test "the others commit a stream while a disk hangs on writing" {
    hang n1 pwrite64
    INPUT=./file start_on 4 push --agent ./agent --schedule chain --block-size 4K - dest/file
    others_go_first n1
}

# bats test_tags=large
@test "the others unpack an archive while a disk hangs" {
    tar cf archive.tar file
    hang n2 mkdir,mkdirat
    start_on 4 push --agent ./agent --schedule chain --extract archive.tar dest/
    others_go_first n2
}

@test "the others commit while disks hang on flushing and on renaming" {
    hang n1 fsync,fdatasync,syncfs
    hang n2 /^rename
    start_on 4 push --agent ./agent --schedule chain file dest/
    others_go_first n1 n2
}

# bats test_tags=large
@test "a late host is served although its first supplier cannot read the blocks back" {
    random_file file $((8 * MIB))
    hang n2 statfs,fstatfs
    hang n4 pread64 -P "$PWD/hosts/n4/dest/file"
    start_on 4 push -v --agent ./agent --schedule chain --block-size 4K file dest/
    eventually holds_copy n4
    release n2
    eventually holds_copy n2
    await_job
    assert_success
    assert_line --partial 'n2 is a leaf, served by n3'
}
