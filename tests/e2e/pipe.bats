#!/usr/bin/env bats
# pipe, and --from
# shellcheck disable=SC2016,SC2030,SC2031,SC2154

load common

@test "every host's command gets the stream, by every schedule" {
    random_file file $((5 * MIB + 1))
    for schedule in chain tree binomial sequential; do
        run -0 on 5 pipe -q --schedule "$schedule" --block-size 4K -- sha256sum <file
        assert_equal "$(sort <<<"$output")" "$(printf "n%d: $(sha256sum <file)\n" {1..5})"
    done
}

@test "arguments arrive as typed, in the host's home" {
    run -0 on 1 pipe -q -- printf '<%s>\n' '$(id); *' '' "'\"" --json </dev/null
    assert_output $'n1: <$(id); *>\nn1: <>\nn1: <\'">\nn1: <--json>'
    run -0 on 1 pipe -q pwd </dev/null
    assert_output "n1: $PWD/hosts/n1"
}

@test "output comes in whole lines, with standard error apart" {
    run -0 --separate-stderr on 4 pipe -q -- sh -c \
        'printf left; echo oops >&2; sleep 0.1; echo right; seq 30000; printf unfinished' </dev/null
    assert_equal "$(sort <<<"$stderr" | xargs)" 'n1: oops n2: oops n3: oops n4: oops'
    for host in n1 n4; do
        assert_equal "$(sed -n "s/^$host: //p" <<<"$output")" "$(echo leftright && seq 30000 && echo unfinished)"
    done
}

@test "a command that fails or stops reading affects only its host" {
    random_file file $((40 * MIB))
    run -1 --separate-stderr on 5 pipe --json -- sh -c \
        'case $PWD in *1) exit 7;; *2) head -c 1 >first;; *3) head -c 3M >part; kill -9 $$;; *) cat >copy;; esac' <file
    assert_equal "$(field '.hosts[] | "\(.status):\(.exit_status)"' | xargs)" 'failed:7 ok:0 failed:137 ok:0 ok:0'
    assert_equal "$(field '.hosts[0].error')" 'sh exited with status 7'
    assert_regex "$stderr" 'warning: n2: .* before the end of its input'
    cmp file hosts/n4/copy
    cmp file hosts/n5/copy
}

@test "a missing command is named, and affects only its host" {
    mkdir -p hosts/n2
    ln -s "$(command -v cat)" hosts/n2/tool
    run -1 on 3 pipe -- ./tool <<<data
    assert_line 'n2: data'
    assert_line --regexp '^failed  n\[1,3\]  cannot run ./tool: No such file or directory$'
}

@test "an endless stream ends when every command has" {
    run -0 --separate-stderr on 2 pipe -q --from yes -- head -n 1
    assert_equal "$(sort <<<"$output" | xargs)" 'n1: y n2: y'
}

@test "a quiet stream ends when every command has, and its producer with it" {
    start_fed 2 pipe -- true
    eventually is_gone "$job"
    await_job
    assert_success
    assert_line --regexp 'warning: n\[1-2\]: .* before the end of its input'
    run -0 on 2 pipe -q --from 'echo $$ >producer; echo line; exec sleep 1000' -- head -n 1
    assert_line 'n2: line'
    eventually is_gone "$(<producer)"
}

@test "a quiet producer's lines arrive at once, and its silence is no timeout" {
    start_fed 2 pipe --timeout 1 cat
    echo first >&4
    eventually grep -q 'n2: first' out
    sleep 4
    echo second >&4
    exec 4>&-
    await_job
    assert_success
    assert_line 'n2: second'
}

@test "a slow reader holds the source back" {
    truncate -s 200M file
    INPUT='file' start_on 2 pipe --timeout 1 -- sh -c 'case $PWD in *2) until [ -e go ]; do sleep 0.05; done;; esac; wc -c'
    position() { awk '/^pos/ { print $2 }' "/proc/$job/fdinfo/0"; }
    has_begun() { (($(position) > 0)); }
    eventually has_begun
    sleep 3
    (($(position) < 40 * MIB))
    touch hosts/n2/go
    await_job
    assert_success
    assert_line "n2: $((200 * MIB))"
}

@test "output that nobody reads for a while is not lost, and is no timeout" {
    assert_equal "$(on 2 pipe -q --timeout 1 -- seq 200000 </dev/null | { sleep 3 && wc -l; })" 400000
}

@test "--from feeds a push" {
    on 2 push --from 'seq 100000' file
    seq 100000 | cmp - hosts/n2/file
}

@test "if the producer fails, no final name changes" {
    mkdir -p hosts/n1 tree
    echo old >hosts/n1/file
    run -2 on 2 push --from 'seq 500000; exit 3' file
    assert_line 'relaycp: the --from command exited with status 3'
    run -2 on 2 push --extract --from 'tar c tree; kill -9 $$' .
    assert_equal "$(find hosts -mindepth 2) $(<hosts/n1/file)" 'hosts/n1/file old'
}

@test "if the producer fails, commands never see the end of their input" {
    run -2 on 3 pipe --from 'seq 1000; until [ -e hosts/n3/began ]; do sleep 0.05; done; false' -- \
        sh -c 'read -r line; touch began; timeout 60 sh -c "cat >/dev/null; touch saw-the-end"; true'
    assert_equal "$(find hosts -name saw-the-end)" ''
}

@test "a command that has read all and succeeded does not hide the producer's failure" {
    run -2 on 1 pipe --from 'echo a; until [ -e hosts/n1/done ]; do sleep 0.05; done; sleep 0.3; false' -- \
        sh -c 'read -r line; touch done'
}

@test "commands and the producer end, children and all, however the job does" {
    for victim in launcher agent; do
        eventually no_process_left
        rm -f producer hosts/n1/child
        start_on 1 pipe --from 'timeout 300 sleep 300 & echo $! >producer; wait' -- \
            sh -c 'sleep 300 & echo $! >child; timeout 300 sh -c "cat; touch saw-the-end"; true'
        eventually test -s hosts/n1/child -a -s producer
        sleep 0.2
        if [[ $victim == agent ]]; then kill -KILL "$(agent_of n1)"; else kill -KILL "$job"; fi
        await_job
        eventually is_gone "$(<producer)"
        eventually is_gone "$(<hosts/n1/child)"
        [[ ! -e hosts/n1/saw-the-end ]]
    done
}

@test "something that a command leaves running does not hold the job" {
    run -0 on 1 pipe -q -- sh -c 'sleep 300 & echo $!' </dev/null
    eventually is_gone "${output#n1: }"
}

@test "input that fits in the pipe, and is never read, earns the warning too" {
    run -0 on 1 pipe -q -- sleep 0.3 <<<unread
    assert_output --partial 'before the end of its input'
}

@test "a terminal shows one progress line, which names the slow reader, and then only the summary" {
    cat >reader <<'END'
case $PWD in *2) until [ -e go ]; do sleep 0.05; done ;; esac
exec cat >/dev/null
END
    screen=(tmux -S "$WORK/tmux" -f /dev/null)
    "${screen[@]}" new -d -x 60 -y 10 \
        "head -c 64M /dev/zero | relaycp pipe --local hosts -w 'n[1-4]' --schedule chain sh ../../reader; sleep 60" 3>&-
    shows() { [[ $("${screen[@]}" capture-pane -p | grep .) =~ $1 ]]; }
    eventually shows '^[0-9.]+ [KM]iB  [0-9.]+ [kM]?B/s  slowest reader n2$'
    touch hosts/n2/go
    eventually shows '^ok      n\[1-4\]  64.0 MiB in'
    "${screen[@]}" kill-server
}

@test "an unfinished last line arrives although a stray process holds the output open" {
    run -0 on 1 pipe -q -- sh -c 'printf result; setsid sh -c "echo \$\$ >stray; exec sleep 100" &' </dev/null
    kill "$(<hosts/n1/stray)"
    assert_output 'n1: result'
}

@test "the stream waits until a host that is lost while it sets up has failed" {
    # The login outlives the channel, so the launcher waits a second for its explanation.
    cat >agent <<'END'
#!/bin/sh
case $HOME in */n1) exec relaycp "$@" ;; esac
strace -o /dev/null -e inject=chdir:signal=KILL relaycp "$@"
exec sleep 3 <&- >&-
END
    chmod +x agent
    run -1 on 2 pipe --fail-fast --agent ./agent -- sh -c 'cat >copy' <<<data
    assert_line --regexp '^failed +n1 +stopped, because n2 failed$'
    [[ ! -s hosts/n1/copy ]]
}
