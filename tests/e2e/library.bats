#!/usr/bin/env bats
# librelaycp, as programs use it.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154

load common
load library

# by_hand RANK_VARIABLE COUNT ARGUMENT...: starts the ranks without relaycp run, the last first.
by_hand() {
    local rank processes=() result=0
    for ((rank = $2 - 1; rank >= 0; rank--)); do
        env "$1=$rank" "$BUILD/tests/scenarios" "${@:3}" &
        processes+=($!)
    done
    for rank in "${processes[@]}"; do wait "$rank" || result=$?; done
    return "$result"
}

# In the job that start_on has started, all ranks but one have said so.
all_complete() { [[ $(grep -c ': complete$' out) == 3 ]]; }

# Below the ports that the kernel gives out by itself.
free_port() {
    local port=$((24000 + RANDOM % 6000))
    while [[ -n $(ss -Htan "sport = :$port") ]]; do port=$((port + 1)); done
    echo "$port"
}

@test "messages, slots, groups and collective calls work over tcp" { plays_all --transport tcp; }
@test "they work over fabric:tcp" { plays_all --transport fabric:tcp; }

# bats test_tags=large
@test "the caller's environment, signals and limits are left alone, also by libfabric" {
    ulimit -Sl 64
    play 2 --transport tcp -- broadcasts environment memlock
    play 2 --transport fabric:tcp -- broadcasts signals environment later-environment memlock
}

@test "they work with busy polling" { RELAYCP_BUSY_POLL=1 play 4 -- order senders threads broadcasts timeout; }
@test "threads share a context, and groups overlap" { play 2 --per-host 3 -- threads long-groups; }
@test "messages that nobody receives stay with their sender" { play 3 -- flood held; }
@test "a rank exchanges large messages with more ranks than it has transfers" { play 4 --per-host 2 -- all-to-all; }
@test "broadcasts change their roots and sizes, and a rank can refuse one" { play 4 -- series refused; }
@test "a small broadcast is whole although its root exits at once" { play 4 -- sudden-exit; }
@test "a wait, and joining, can be interrupted" { play 2 -- interrupt; }

@test "they work among the ranks of one host, through its memory" {
    play 1 --per-host 4 -- order senders too-small slots allgather groups broadcasts buffers series other-size early-leave
    play 2 --per-host 2 --no-encrypt -- slots order broadcasts buffers
    RELAYCP_LOG=info run -0 on 2 run --per-host 2 -- "$BUILD/tests/scenarios" broadcasts
    assert_line --regexp '^n1/1: .* reaches rank 0 by shm '
    refute_line --regexp '^n1/.* reaches rank [23] by shm '
    refute_line --regexp '^n1/.* reaches rank [01] by tcp '
}

@test "broadcasts reuse their plan, and small ones need none" {
    RELAYCP_LOG=debug run -0 on 3 run -- "$BUILD/tests/scenarios" repeats
    assert_equal "$(grep -c '^n2: .* follows plan 1 ' <<<"$output")" 1
    RELAYCP_LOG=debug run -0 on 4 run -- "$BUILD/tests/scenarios" small
    refute_output --partial 'plan'
}

@test "a rank killed between broadcasts, or among others of its host, costs only itself" {
    for case in '4 1 killed-between' '1 4 killed-between' '1 4 killed-relay' '2 2 killed-relay'; do
        read -r hosts each scenario <<<"$case"
        run -1 on "$hosts" run --per-host "$each" -- "$BUILD/tests/scenarios" "$scenario"
        assert_equal "$(grep -c ': complete$' <<<"$output")" 3
    done
}

# bats test_tags=slow
@test "by default a root may load for longer than a silent rank is waited for" {
    play 2 --per-host 2 --env "LOADING_SECONDS=${LOADING_SECONDS:-70}" -- slow-root
}

# bats test_tags=slow
@test "by default a rank that has stopped is given up after a minute" {
    for scenario in stopped-before-broadcast stopped-before-message; do
        start_on 4 run -- "$BUILD/tests/scenarios" "$scenario"
        PATIENCE=90 eventually all_complete
        kill -TERM "$job"
        await_job
    done
}
@test "mistakes and disagreements are named, and cost nothing else" { play 4 -- mistakes other-list other-size order; }

@test "ranks that name different roots, or make different calls, are told so and can go on" {
    play 2 --per-host 2 -- other-root other-call
}

@test "collective calls work for any number of ranks" {
    for count in 1 2 3 5 8; do
        rm -f hosts/mark*
        play "$count" -- barrier allgather broadcasts groups slots
    done
}

@test "a rank killed in a broadcast is routed around, and the others learn which" {
    survives_a_killed_rank --transport tcp
    survives_a_killed_rank --transport fabric:tcp
}

@test "so is one that stops" {
    RELAYCP_TIMEOUT=12 start_on 4 run -- "$BUILD/tests/scenarios" stopped-relay
    eventually all_complete
    kill -TERM "$job"
    await_job
    assert_failure 143
}

@test "so is one that is killed or stops while the root waits for another" {
    run -1 on 4 run -- "$BUILD/tests/scenarios" killed-early
    assert_equal "$(grep -c ': complete$' <<<"$output")" 3
    for scenario in stopped-before-group stopped-before-answer; do
        RELAYCP_TIMEOUT=8 start_on 4 run -- "$BUILD/tests/scenarios" "$scenario"
        eventually all_complete
        kill -TERM "$job"
        await_job
    done
}

@test "senders that have stopped do not hold up a healthy one" {
    RELAYCP_TIMEOUT=8 start_on 6 run -- "$BUILD/tests/scenarios" stopped-senders
    eventually grep -q '^n1: complete$' out
    await_job
    assert_line 'n6: complete'
}

@test "a barrier that a rank has left fails in all others, and names that rank" { play 8 -- left-before-barrier; }

@test "a killed sender or partner is an error that names it" {
    for scenario in killed-sender killed-partner; do
        run -1 on 4 run -- "$BUILD/tests/scenarios" "$scenario"
        assert_equal "$(grep -c ': told$' <<<"$output")" 3
        assert_line --regexp '^failed +n[12] .* killed by signal 9'
    done
}

@test "a rank that leaves at an awkward moment gives no false success, and can join again" {
    for scenario in lost-offer mid-group again again-with-child strangers; do play 4 -- "$scenario"; done
}

@test "a timeout ends all that is pending, and names the rank" {
    play 4 -- timeout
    RELAYCP_TIMEOUT=3 play 4 -- absentee
}

@test "the log has levels, a rank, a thread and a time, and goes to the caller's sink" {
    play 2 -- log
    RELAYCP_LOG=Info run -0 on 2 run -- "$BUILD/tests/scenarios" broadcasts
    assert_line --regexp '^n2: .*[0-9]{2}:[0-9]{2}:[0-9]{2}\.[0-9]{6}.* rank 1.* thread [0-9]+.* has joined as rank 1 of 2'
    refute_output --partial 'follows plan'
    RELAYCP_LOG=loud run -1 on 1 run -- "$BUILD/tests/scenarios"
    assert_output --regexp 'RELAYCP_LOG.*none, print, warn, info, debug or trace'
}

@test "ranks join by torchrun's variables" {
    export WORLD_SIZE=3 MASTER_ADDR=localhost MASTER_PORT=$(($(free_port) - 1)) RELAYCP_SECRET=0123456789abcdef
    run -0 by_hand RANK 3 describe broadcasts
    assert_line --regexp '^2 3 2: rank 2 of 3, local rank 2 on .*, over tcp$'
    RELAYCP_SECRET='' RANK=1 run -1 "$BUILD/tests/scenarios"
    assert_output --partial 'the job has no secret'
}

@test "ranks that do not share a home are told what to set" {
    export WORLD_SIZE=2 LOCAL_WORLD_SIZE=1 MASTER_ADDR=localhost MASTER_PORT=1 TORCHELASTIC_RUN_ID=none
    RELAYCP_TIMEOUT=1 HOME=$PWD RANK=1 run -1 "$BUILD/tests/scenarios"
    assert_output --regexp "has not put [0-9a-f]+ in $PWD/.cache/relaycp/meetings.* set RELAYCP_SECRET"
}

@test "ranks join under mpirun" {
    start=(mpirun --allow-run-as-root --oversubscribe -n 3 "$BUILD/tests/scenarios" describe broadcasts)
    RELAYCP_MEET=127.0.0.1:$(free_port) RELAYCP_SECRET=0123456789abcdef run -0 "${start[@]}"
    assert_line --regexp '^2 3 2: '
    HOME=$PWD run -0 "${start[@]}"
    assert_line --regexp '^2 3 2: '
    assert_equal "$(find .cache/relaycp)" $'.cache/relaycp\n.cache/relaycp/meetings'
}

@test "ranks join through a folder, again and again, or through the caller's store" {
    export RELAYCP_SIZE=3 RELAYCP_INTERFACE=lo
    mkdir store
    for _ in 1 2; do RELAYCP_FOLDER=store run -0 by_hand RELAYCP_RANK 3 allgather; done
    assert_equal "$(find store -type f -perm /077)" ""
    run -0 by_hand RELAYCP_RANK 3 --own-store allgather
}

@test "an empty text in the options counts as unset" { play 2 -- --empty-texts allgather; }

@test "what keeps ranks from joining is named" {
    scenarios=$BUILD/tests/scenarios
    run -1 "$scenarios"
    assert_output --partial 'this process has no rank'
    export RELAYCP_SIZE=2
    RELAYCP_RANK=1 run -1 "$scenarios"
    assert_output --partial 'set RELAYCP_MEET'
    RELAYCP_MEET=127.0.0.1:$(free_port)
    export RELAYCP_MEET
    RELAYCP_RANK=1 run -1 "$scenarios"
    assert_output --partial 'the job has no secret'
    export RELAYCP_SECRET=0123456789abcdef RELAYCP_TIMEOUT=1
    RELAYCP_RANK=2 run -1 "$scenarios"
    assert_output 'there is no rank 2 among 2'

    RELAYCP_RANK=1 RELAYCP_SECRET=another-secret-altogether "$scenarios" 2>stranger 3>&- &
    RELAYCP_RANK=0 run -1 "$scenarios"
    assert_output --partial 'rank 1 has not joined'
    wait $! || true
    grep -q 'rank 0 has not been reached.*same secret' stranger
}

@test "the examples run" {
    mkdir -p hosts/n1
    random_file hosts/n1/model 5000001
    run -0 on 3 run --per-host 2 --copy -- "$BUILD/docs/examples/checkpoint" model copy
    assert_copies 3 hosts/n1/model copy
    run -0 on 3 run --copy -- "$BUILD/docs/examples/exchange"
    assert_line --regexp '^n1: heard from rank 2 of 3, local rank 0 on n3'
    assert_equal "$(sed -n 's/.*came in as number //p' <<<"$output" | sort | xargs)" '1 2'
}

# bats test_tags=large
@test "--copy brings the shared library, for a program or a script, and leaves nothing" {
    mkdir "$WORK/lib" scratch
    cp "$BUILD/librelaycp.so.0" "$WORK/lib/"
    cc -I"$PROJECT/lib" "$PROJECT/docs/examples/exchange.c" -L"$BUILD" -lrelaycp
    run -127 ./a.out
    TMPDIR=$PWD/scratch run -0 on 2 run --copy -- ./a.out
    assert_line 'n2: came in as number 1'
    printf '%s\n' '#!/bin/sh' 'cmp "${LD_LIBRARY_PATH%%:*}/librelaycp.so.0" "$1" && echo "${LD_LIBRARY_PATH#*:}"' >script
    chmod +x script
    TMPDIR=$PWD/scratch run -0 on 1 run -q --env LD_LIBRARY_PATH=/mine --copy -- ./script "$BUILD/librelaycp.so.0"
    assert_output 'n1: /mine'
    assert_equal "$(find scratch -mindepth 1)" ''
}

# bats test_tags=large
@test "programs that were built against the first release run with this library" {
    git -C "$PROJECT" archive a1b6cd5 lib/relaycp.h docs/examples 2>/dev/null | tar -x || skip "needs the history"
    for name in checkpoint exchange; do cc -Ilib "docs/examples/$name.c" -L"$BUILD" -lrelaycp -o "$name"; done
    mkdir -p hosts/n1
    random_file hosts/n1/model 5000001
    export LD_LIBRARY_PATH=$BUILD
    run -0 on 3 run --per-host 2 -- "$PWD/checkpoint" model copy
    assert_copies 3 hosts/n1/model copy
    run -0 on 2 run -- "$PWD/exchange"
    run -0 on 3 run -q --copy -- docs/examples/broadcast.py model
    sum=$(sha256sum <hosts/n1/model)
    assert_equal "$(sort <<<"$output")" "$(printf "n%d: ${sum%% *}\n" 1 2 3)"
}

# bats test_tags=large
@test "the libraries export what the header declares, and the header suits C11 and C++" {
    declared=$(cc -E -P "$PROJECT/lib/relaycp.h" | grep -v '^typedef' | grep -oE 'relaycp_[a-z_]+\(' | tr -d '(' | sort)
    assert_equal "$(nm -D --defined-only "$BUILD/librelaycp.so" | awk '$2 != "A" { print $3 }' | sed -n 's/@@RELAYCP_0\.[12]$//p; t; p' | sort)" "$declared"
    refute grep -qv '@@RELAYCP_\| A ' <(nm -D --defined-only "$BUILD/librelaycp.so")
    assert_equal "$(nm -g --defined-only "$BUILD/librelaycp.a" | awk 'NF == 3 { print $3 }' | sort)" "$declared"
    run -1 grep -wE '_?exit|abort|signal|printf|puts' <(nm -D --undefined-only "$BUILD/librelaycp.so")
    # Only one file touches the caller's signals, to take them back from libfabric's providers.
    run -1 grep -w sigaction <(find "$BUILD"/{lib/{api,base,broadcast,links,relay},schedules,transport} \
        -name '*.o' ! -name signals.o ! -name fabric_process.o -exec nm --undefined-only {} +)
    run -1 grep -w signals_start <(nm "$BUILD/librelaycp.so")

    printf '#include <relaycp.h>\nint main(void) { return !*relaycp_version(); }\n' >use.c
    cc -std=c11 -pedantic -Wall -Wextra -Werror -I"$PROJECT/lib" use.c -L"$BUILD" -lrelaycp -o in-c
    c++ -std=c++11 -pedantic -Wall -Wextra -Werror -I"$PROJECT/lib" -x c++ use.c -L"$BUILD" -lrelaycp -o in-c++
    LD_LIBRARY_PATH=$BUILD ./in-c
    LD_LIBRARY_PATH=$BUILD ./in-c++
}
