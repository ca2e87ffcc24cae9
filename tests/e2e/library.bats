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
@test "messages that nobody receives stay with their sender" { play 3 -- flood; }
@test "mistakes and disagreements are named, and cost nothing else" { play 4 -- mistakes other-list other-size order; }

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
    all_complete() { [[ $(grep -c ': complete$' out) == 3 ]]; }
    eventually all_complete
    kill -TERM "$job"
    await_job
    assert_failure 143
}

@test "a killed sender or partner is an error that names it" {
    for scenario in killed-sender killed-partner; do
        run -1 on 4 run -- "$BUILD/tests/scenarios" "$scenario"
        assert_equal "$(grep -c ': told$' <<<"$output")" 3
        assert_line --regexp '^failed +n[12] .* killed by signal 9'
    done
}

@test "a rank that leaves at an awkward moment gives no false success, and can join again" {
    for scenario in lost-offer mid-group again strangers; do play 4 -- "$scenario"; done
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
}

@test "ranks join under mpirun" {
    RELAYCP_MEET=127.0.0.1:$(free_port) RELAYCP_SECRET=0123456789abcdef \
        run -0 mpirun --allow-run-as-root --oversubscribe -n 3 "$BUILD/tests/scenarios" describe broadcasts
    assert_line --regexp '^2 3 2: '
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
@test "Python broadcasts a bytearray through the shared library" {
    mkdir -p hosts/n1
    random_file hosts/n1/model 5000001
    LD_LIBRARY_PATH=$BUILD run -0 on 3 run -q --copy -- "$PROJECT/docs/examples/broadcast.py" model
    sum=$(sha256sum <hosts/n1/model)
    assert_equal "$(sort <<<"$output")" "$(printf "n%d: ${sum%% *}\n" 1 2 3)"
}

# bats test_tags=large
@test "the libraries export what the header declares, and the header suits C11 and C++" {
    declared=$(cc -E -P "$PROJECT/lib/relaycp.h" | grep -v '^typedef' | grep -oE 'relaycp_[a-z_]+\(' | tr -d '(' | sort)
    assert_equal "$(nm -D --defined-only "$BUILD/librelaycp.so" | awk '$2 != "A" { print $3 }' | sed -n 's/@@RELAYCP_0\.1$//p; t; p' | sort)" "$declared"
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
