#!/usr/bin/env bats
# relaycp run and relaycp probe.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154

load common

@test "each rank gets its place and the arguments as typed, and its output is labelled" {
    run -0 --separate-stderr on 2 run --per-host 2 -- sh -c \
        'echo "$RELAYCP_RANK $RELAYCP_SIZE $RELAYCP_LOCAL_RANK $RELAYCP_HOST $1"; cat; printf last >&2' - '$(a) *'
    assert_line 'n1/0: 0 4 0 n1 $(a) *'
    assert_line 'n2/3: 3 4 1 n2 $(a) *'
    assert_line --regexp '^ok +n\[1-2\] +all ranks exited with status 0'
    assert_equal "$(sort <<<"$stderr" | xargs)" 'n1/0: last n1/1: last n2/2: last n2/3: last'
}

@test "ranks get torch.distributed's variables, unless those are set" {
    show=(sh -c 'echo "$RANK $LOCAL_RANK $WORLD_SIZE $LOCAL_WORLD_SIZE $MASTER_ADDR:$MASTER_PORT $RELAYCP_MEET"')
    run -0 on 2 run -q --per-host 2 -- "${show[@]}"
    assert_line --regexp '^n2/3: 3 1 4 2 127\.0\.0\.1:[0-9]+ '
    assert_equal "$(cut -d ' ' -f 6,7 <<<"$output" | tr ' ' '\n' | sort -u | wc -l)" 2
    RANK=7 MASTER_PORT=1234 run -0 on 2 run -q --env WORLD_SIZE=9 --env MASTER_ADDR=head -- "${show[@]}"
    assert_line --regexp '^n2: 7 0 9 1 head:1234 '
}

@test "--env sets a variable or passes it on, as it is, and --no-encrypt reaches the ranks" {
    HERE=$'two\nlines' run -0 on 1 run -q --no-encrypt --env A=first --env 'A=$(b) = c' --env HERE --env EMPTY= -- \
        sh -c 'echo "$A|$HERE|${EMPTY-unset}|$RELAYCP_NO_ENCRYPT"; grep -zc ^A= /proc/$$/environ'
    assert_output $'n1: $(b) = c|two\nn1: lines||1\nn1: 1'
    mkdir tools
    printf '#!/bin/sh\necho found\n' >tools/mine
    chmod +x tools/mine
    run -0 on 1 run -q --env "PATH=$PWD/tools" -- mine
    assert_output 'n1: found'
    run -1 on 1 run --env "PATH=$PWD/tools" -- true
    assert_output --partial 'cannot run true: it is not in the PATH that --env gives'
}

@test "much output from many ranks arrives whole" {
    on 2 run -q --per-host 3 -- seq 30000 >lines
    for label in n1/0 n1/2 n2/4; do sed -n "s|^$label: ||p" lines | cmp - <(seq 30000); done
}

@test "every rank's exit status is reported" {
    program='case $RELAYCP_RANK in 2) exit 7 ;; 3) kill -KILL $$ ;; esac'
    run -1 on 3 run --per-host 2 -- sh -c "$program"
    assert_line --regexp '^ok +n\[1,3\] '
    assert_line --regexp '^failed +n2 +rank 2 exited with status 7; rank 3 was killed by signal 9'
    run -1 on 3 run --per-host 2 --json -- sh -c "$program"
    assert_equal "$(field '[.hosts[].ranks[] | "\(.rank)=\(.exit_status)"] | join(" ")')" '0=0 1=0 2=7 3=137 4=0 5=0'
    run -1 on 2 run -- no-such-program
    assert_line --regexp '^failed +n\[1-2\] +cannot run no-such-program: No such file'
}

@test "--fail-fast, a signal and a killed launcher each end all ranks" {
    program='echo $$ >rank$RELAYCP_RANK.new; mv rank$RELAYCP_RANK.new ../rank$RELAYCP_RANK; until [ -e ../go$RELAYCP_RANK ]; do sleep 0.05; done; exit 3'
    for ending in 'touch hosts/go1:1' 'kill -INT $job:130' 'kill -KILL $job:137'; do
        rm -rf hosts
        start_on 2 run --per-host 2 --fail-fast -- sh -c "$program"
        for rank in 0 1 2 3; do eventually test -e "hosts/rank$rank"; done
        eval "${ending%:*}"
        await_job
        assert_failure "${ending#*:}"
        for rank in 0 1 2 3; do eventually is_gone "$(<"hosts/rank$rank")"; done
    done
}

@test "no rank starts unless all hosts can" {
    wrap_host n2 false
    run -1 on 3 run --agent ./agent -- touch started
    assert_line --regexp '^failed +n\[1,3\] +not started, because n2 failed'
    assert_equal "$(find hosts -name started)" ""
}

@test "--copy sends a program, also one with holes or from PATH, and leaves no file" {
    cp "$(command -v cmp)" program
    truncate -s +3M program
    echo end >>program
    run -0 on 3 run --copy -- ./program /proc/self/exe "$PWD/program"
    mkdir "$WORK/bin/readlink" # comes first in PATH, and is no program
    run -0 on 2 run -q --copy -- readlink /proc/self/exe
    assert_line --partial 'n2: /memfd:'
    assert_equal "$(find hosts -type f)" ""
}

@test "what cannot work is refused before any host is contacted" {
    refused() { run -2 on "${@:2}" && assert_output --partial "$1" && [[ ! -e hosts/n1 ]]; }
    refused 'a PROGRAM is needed' 1 run
    refused 'missing: No such file' 1 run --copy -- ./missing
    refused '--copy needs a program' 1 run --copy -- /
    refused "'A B=c' is not NAME or NAME=VALUE" 1 run --env 'A B=c' -- true
    refused 'NO_SUCH_NAME is not set here' 1 run --env NO_SUCH_NAME -- true
    refused 'relaycp sets RELAYCP_RANK itself' 1 run --env RELAYCP_RANK=1 -- true
    refused 'from 1 to 256' 1 run --per-host 0 -- true
    refused 'the limit is 16384' 65 run --per-host 256 -- true
    refused 'cannot use --transport tunnel' 1 run --transport tunnel -- true
    refused 'needs 4 ports' 1 run --per-host 2 --ports 4000-4002 -- true
    refused 'not mesh, ring' 1 probe --pattern star
    refused 'cannot use --method rma' 1 probe --pattern broadcast --method rma
    refused 'lower --size or --window' 2 probe --size 1G
}

@test "a probe measures the links of each pattern, by each method" {
    links() { field '[.links[] | select(.bytes_per_second > 0) | .from + ">" + .to] | join(" ")'; }
    for method in msg rma; do
        run -0 on 3 probe --json --method "$method" --size 100001
        assert_equal "$(links)" 'n1>n2 n1>n3 n2>n1 n2>n3 n3>n1 n3>n2'
        assert_equal "$(field '[.links[].latency > 0] | all')" true
        run -0 on 3 probe --json --method "$method" --pattern ring --size 3 --iterations 100 --window 7
        assert_equal "$(links)" 'n1>n2 n2>n3 n3>n1'
        run -0 on 3 probe --json --method "$method" --pattern gather --iterations 2
        assert_equal "$(links)" 'n2>n1 n3>n1'
    done
    run -0 on 3 probe --json --pattern broadcast --iterations 2
    assert_equal "$(links)" 'n1>n2 n1>n3'
    run -0 on 1 probe --json
    assert_equal "$(links)" ''
}

@test "a probe tells of each host, draws a grid, and goes on without one that fails" {
    wrap_host n1 false
    ulimit -l 1024
    run -1 on 3 probe --agent ./agent --iterations 2
    assert_line --regexp '^ok +n\[2-3\] +[a-z].*RDMA.*; memlock 1(\.0)? MiB$'
    assert_line --regexp '^failed +n1 '
    assert_line --regexp '^  2 n2 +- +- (██|▓▓|▒▒|░░)$'
    assert_line --regexp '^mesh of 2 messages of 1(\.0)? MiB: usually .*B/s a link, latency [0-9]+ µs$'
}
