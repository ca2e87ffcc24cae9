#!/usr/bin/env bats
# Bad hosts and bad disks, on this machine. lab_faults.bats has the bad networks.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154

load common

# Only n2 fails, with this cause, and keeps its old file.
assert_only_n2_fails() {
    run -1 on 3 push --json "${@:2}" file .
    assert_equal "$(statuses)" 'ok failed ok'
    assert_regex "$(field '.hosts[1].error')" "$1"
    cmp file hosts/n3/file
    assert_equal "$(<hosts/n2/file)" old
}

old_file_on_n2() {
    mkdir -p hosts/n2
    [[ -z $1 ]] || mount "$@" hosts/n2
    echo old >hosts/n2/file
    random_file file $((4 * MIB))
}

@test "neighbours that are killed in the middle of a stream cost only themselves" {
    random_file file $((8 * MIB))
    for schedule in chain tree binomial sequential; do
        for job_kind in 'push - copy' 'pipe dd of=copy status=none'; do
            rm -rf hosts
            read -ra words <<<"$job_kind"
            start_fed 6 "${words[0]}" --json --schedule "$schedule" --block-size 4K "${words[@]:1}"
            head -c 4M file >&4
            await_blocks n{1..6}
            kill -KILL "$(agent_of n1)" "$(agent_of n2)"
            tail -c +$((4 * MIB + 1)) file | head -c 1M >&4
            kill -KILL "$(agent_of n4)"
            tail -c 3M file >&4
            exec 4>&-
            await_job
            assert_failure 1
            assert_equal "$(statuses)" 'failed failed ok failed ok ok'
            for host in n3 n5 n6; do cmp file "hosts/$host/copy"; done
        done
    done
}

@test "the others commit while a host is stopped, and it catches up from their disks" {
    random_file file $((16 * MIB))
    start_fed 4 push --json --block-size 4K --timeout 60 - copy
    head -c 4M file >&4
    await_blocks n{1..4}
    stopped=$(agent_of n2)
    kill -STOP "$stopped"
    tail -c 12M file >&4
    exec 4>&-
    eventually test -e hosts/n4/copy
    kill -CONT "$stopped"
    await_job
    assert_success
    assert_copies 4 file copy
}

@test "a silent host fails at --timeout, and --failed-hosts lists it for a retry" {
    random_file file $((4 * MIB))
    start_fed 3 pipe --timeout 2 --failed-hosts retry --block-size 4K -- dd of=copy status=none
    head -c 3500K file >&4
    await_blocks n{1..3}
    kill -STOP "$(agent_of n2)"
    tail -c +$((3500 * 1024 + 1)) file >&4
    exec 4>&-
    await_job
    assert_failure 1
    assert_line --regexp '^failed  n2 +silent for 2 s'
    relaycp push --local hosts -H retry --failed-hosts retry file copy
    assert_copies 3 file copy
    [[ ! -s retry ]]
}

@test "agents end by themselves when the launcher goes silent" {
    start_fed 2 push --timeout 1 - copy
    head -c 2M /dev/zero >&4
    await_blocks n2
    agent=$(agent_of n2)
    kill -STOP "$job"
    eventually is_gone "$agent"
    kill -KILL "$job"
}

@test "--fail-fast stops the others" {
    mkdir -p hosts/n2/copy
    start_fed 3 push --fail-fast - copy
    await_job
    assert_failure 1
    assert_line --regexp '^failed  n\[1,3\]  stopped, because n2 failed$'
}

@test "a signal ends the job even if its output is blocked" {
    mkfifo blocked
    exec 5<>blocked
    relaycp pipe --local hosts -w n1 -- sh -c 'touch began; yes' </dev/null >blocked 3>&- &
    eventually test -e hosts/n1/began
    sleep 0.5
    kill -TERM $!
    eventually no_process_left
    wait $! || status=$?
    assert_equal "$status" 143
}

@test "too little room is found before sending" {
    require_root
    old_file_on_n2 -t tmpfs -o size=1M none
    assert_only_n2_fails 'needs 4.0 MiB, [0-9.]+ [KM]iB free'
    assert_equal "$(field '.hosts[1].bytes_sent')" 0
    run -1 on 3 push - file < <(cat file)
    assert_line --regexp '^failed  n2 +file: cannot write it: No space left on device; .*--inplace'
    assert_nothing_hidden
}

@test "a read-only disk fails its host" {
    require_root
    old_file_on_n2 -t tmpfs none
    mount -o remount,ro hosts/n2
    assert_only_n2_fails 'Read-only file system'
}

@test "a limit on file size fails its host" {
    old_file_on_n2
    wrap_host n2 'prlimit --fsize=2000000'
    assert_only_n2_fails 'file: cannot write it: File too large' --agent ./agent
    assert_nothing_hidden
}

@test "an error at write or flush fails its host" {
    old_file_on_n2
    for fault in 'pwrite64:error=EDQUOT:when=9+/Disk quota exceeded' 'fsync:error=EIO/cannot flush it: Input/output error' \
        'ftruncate:error=EIO/Input/output error'; do
        wrap_host n2 "strace -f -o /dev/null -e inject=${fault%%/*}"
        assert_only_n2_fails "${fault#*/}" --agent ./agent
    done
    assert_nothing_hidden
}

@test "a long flush is not a dead host" {
    old_file_on_n2
    wrap_host n2 'strace -f -o /dev/null -e inject=fsync:delay_enter=3s:when=1'
    on 3 push --timeout 1 --agent ./agent file .
    assert_copies 3 file file
}

# bats test_tags=large
@test "a disk that makes no progress for 30 times --timeout is" {
    old_file_on_n2
    wrap_host n2 'strace -f -o /dev/null -e inject=fsync:delay_enter=100s'
    assert_only_n2_fails 'the disk has made no progress for 30 s' --agent ./agent --timeout 1
}

@test "strangers at the data ports get nothing, and do not disturb the job" {
    random_file file $((8 * MIB))
    start_fed 3 push --ports 23120-23123 --block-size 4K - copy
    head -c 4M file >&4
    await_blocks n{1..3}
    ulimit -Sn 2048
    for port in {23120..23123}; do
        nc -z 127.0.0.1 "$port"
        assert_equal "$(head -c 100000 /dev/urandom | nc -N 127.0.0.1 "$port" | wc -c)" 0
    done
    for _ in {1..1000}; do
        # shellcheck disable=SC2034
        exec {idle}<>/dev/tcp/127.0.0.1/23120
    done
    # Its consumer must now get through to the launcher, past the crowd.
    kill -KILL "$(agent_of n1)"
    tail -c 4M file >&4
    exec 4>&-
    await_job
    assert_line --regexp '^ok      n\[2-3\]'
    cmp file hosts/n3/copy
}

@test "what a host writes reaches a terminal as text, never as escapes" {
    printf '#!/bin/sh\nprintf "\\033]0;title\\007" >&2\n' >rsh
    chmod +x rsh
    script -qec "relaycp pipe --local hosts -w n1 -q -- printf '\\033[41m'; relaycp clean -q -e ./rsh -w n1" log </dev/null || true
    grep -F 'n1: \x1b[41m' log
    grep -F '\x1b]0;title\x07' log
    run ! grep $'\033' log
}

@test "a signal ends a launcher that is stuck outside its loop" {
    mkfifo nobody-writes
    start_on 1 push --extract nobody-writes dest
    # The shell blocks the signal too while it forks, so the process must be the launcher by then.
    catches_term() {
        [[ /proc/$job/exe -ef $WORK/bin/relaycp ]] &&
            (($(awk '/^SigBlk/ { print "0x" $2 }' "/proc/$job/status") >> 14 & 1))
    }
    eventually catches_term
    kill -TERM "$job"
    await_job
    assert_failure 143
}

@test "a blocked standard error does not fail the hosts" {
    mkfifo blocked
    exec 5<>blocked
    dd if=/dev/zero of=blocked bs=4K oflag=nonblock 2>/dev/null || true
    relaycp push --local hosts -w 'n[1-2]' -v --timeout 1 --from 'sleep 2; echo data' file 2>blocked >out 3>&- 5>&- &
    job=$!
    eventually test -e hosts/n2/file
    dd if=blocked of=/dev/null bs=64K count=1 status=none
    await_job
    assert_success
}

@test "a login that gets nowhere fails at --timeout" {
    printf '#!/bin/sh\nsleep 300\n' >rsh
    chmod +x rsh
    run -1 relaycp clean -e ./rsh -w n1 --interface lo --timeout 1
    assert_output --partial 'the login got no further for 1 s'
}

@test "Ctrl-C ends the shell's loop as well as the job" {
    mkfifo feed
    exec 4<>feed
    setsid env --default-signal bash -c \
        'for round in 1 2; do touch "round$round"; relaycp pipe --local hosts -w n1 cat <feed; done' >out 2>&1 3>&- 4>&- &
    job=$!
    eventually agent_of n1
    kill -INT -- "-$job"
    eventually is_gone "$job" || kill -KILL -- "-$job"
    await_job
    assert_failure 130
    assert_equal "$(echo round*)" round1
}

@test "a writer that is lost while it commits is replaced, unless --fail-fast stops the job" {
    random_file file "$MIB"
    cp --remove-destination "$BUILD/tests/faulty-relaycp" "$WORK/bin/relaycp"
    cat >agent <<END
#!/bin/sh
case \$HOME in
*/n1) exec env PAUSE_AT=commit PAUSE_FILE=$WORK/paused relaycp "\$@" ;;
*) until [ -e $WORK/paused ]; do sleep 0.01; done ;;
esac
exec relaycp "\$@"
END
    chmod +x agent
    for case in '--fail-fast/^failed +n2 +shares DEST with n1, which failed' '-v/^ok +n2 '; do
        rm -f "$WORK/paused" out
        start_on 2 push -v --agent ./agent "${case%%/*}" file "$PWD/copy"
        eventually grep -qs 'n2: shares DEST with n1' out
        kill -KILL "$(agent_of n1)"
        await_job
        assert_failure 1
        assert_line --regexp "${case#*/}"
    done
    cmp file copy
}
