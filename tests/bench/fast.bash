# Links with no limit, where the processors set the pace. The runs that a ratio compares take turns,
# since the time to touch fresh memory varies from minute to minute.
# shellcheck shell=bash disable=SC2154

released=${relaycp%/*}/release/relaycp-$(uname -m)

# fast_cluster NODES MIB
fast_cluster() {
    local host
    cluster "$1" none
    for host in head $("$lab" hosts); do
        install "$programs/bare_chain" "$tests/bench/rival" "$(srv "$host")/../home/lab/"
    done
    if [[ -x $released ]]; then
        install "$released" "$(srv head)/released"
        on_head ./released pipe -q -w "$hosts" -- true </dev/null
    fi
    random_file model.bin "$2"
}

# against_bare_chain LABEL GOAL PROGRAM [OPTION...]
against_bare_chain() {
    local run bare=() own=() least_bare least_own
    if [[ ! -x $(srv head)/$3 ]]; then
        printf '%-58s not measured: run make release first\n' "$1"
        return
    fi
    for ((run = 0; run < 2 * RUNS; run++)); do
        wipe
        bare+=("$(seconds on_head /home/lab/rival bare-chain "$nodes" 0 model.bin)")
        compare model.bin
        wipe
        own+=("$(seconds on_head "./$3" push -q -w "$hosts" "${@:4}" model.bin /srv/)")
        compare model.bin
    done
    least_bare=$(printf '%s\n' "${bare[@]}" | least)
    least_own=$(printf '%s\n' "${own[@]}" | least)
    row "$1" "$(calc "$least_own / $least_bare")" "$2" "$least_own s against $least_bare s"
}

# The agent is the one process of a node that has threads.
await_agent() {
    local pid
    while sleep 0.02; do
        for pid in $(ip netns pids "$LAB-$1"); do
            grep -qsE '^Threads:\s+([2-9]|[0-9]{2})' "/proc/$pid/status" && echo "$pid" && return
        done
    done
}

# relay_times EXPRESSION [OPTION...]: a figure from the first host's seconds: main, busiest and all.
relay_times() {
    local main busiest all pushing
    push model.bin "${@:2}" >/dev/null &
    pushing=$!
    read -r main busiest all < <("$programs/thread_times" "$(await_agent node1)")
    wait "$pushing"
    awk -v main="$main" -v busiest="$busiest" -v all="$all" "BEGIN { printf \"%.3f\", $1 }"
}

fast_cluster 4 512
heading "512 MiB to 4 nodes, links unlimited, in times of the bare chain"
against_bare_chain "this build" 1.35 relaycp
against_bare_chain "the released build" 1.15 released
against_bare_chain "with --no-encrypt" 1.05 relaycp --no-encrypt

fast_cluster 1 2048
heading "2 GiB to one node, likewise"
against_bare_chain "this build" - relaycp
against_bare_chain "the released build" 1.4 released

fast_cluster 2 2048
gigabytes=$(calc "2048 * $MIB / 1e9")
heading "A relay of 2 GiB"
row "its main thread, in processor seconds a GB" "$(best relay_times "main / $gigabytes")" 0.03
row "all its threads" "$(best relay_times "all / $gigabytes")" -
row "with --threads 8, the busiest thread's share" "$(best relay_times "busiest / all" --threads 8)" 0.22
