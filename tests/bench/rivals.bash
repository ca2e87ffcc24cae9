# Other tools, beside relaycp.
# shellcheck shell=bash disable=SC2154,SC2034

# with_rivals NODES RATE
with_rivals() {
    local host
    cluster "$@"
    megabits=${2%mbit}
    [[ $2 != none ]] || megabits=10000
    for host in head $("$lab" hosts); do
        install "$programs/mpi_broadcast" "$tests/bench/rival" "$(srv "$host")/../home/lab/"
    done
    "$tests/tools/lab-slurm"
}

# Prints nothing for a run that fails or leaves a wrong copy.
time_of() {
    local start node
    start=$(now)
    if [[ $1 == relaycp ]]; then
        push model.bin "${@:2}"
    elif on_head timeout 300 /home/lab/rival "$1" "$nodes" "$megabits" model.bin &>"$(srv head)/rival.log" </dev/null; then
        local time
        time=$(calc "$(now) - $start")
        for node in $(seq -f 'node%g' "$nodes"); do cmp "$(srv head)/model.bin" "$(srv "$node")/model.bin" >&2 || return 0; done
        echo "$time"
    fi
}

# The last two send every copy over head's link, which sets their time, so one run is enough.
rivals=(nc-chain mpi mpi-pipeline udpcast uftp sbcast clush)
best_of() {
    if [[ $1 =~ sbcast|clush && $megabits != 10000 ]]; then RUNS=1 best time_of "$@"; else best time_of "$@"; fi
}

# list_rivals MIB TITLE: sets `copy` and `fastest`.
list_rivals() {
    local tool time
    random_file model.bin "$1"
    copy=$(best one_copy model.bin)
    heading "$1 MiB to $2; one copy is $copy s"
    fastest=1e9
    for tool in "${rivals[@]}"; do
        time=$(best_of "$tool")
        if [[ -z $time ]]; then
            row "$tool" fails -
            continue
        fi
        row "$tool, in copies" "$(calc "$time / $copy")" - "$time s"
        fastest=$(calc "($time < $fastest) ? $time : $fastest")
    done
}

with_rivals 16 200mbit
list_rivals 128 "16 nodes at 200 Mbit/s"
time=$(best_of relaycp)
row "relaycp, in copies" "$(calc "$time / $copy")" 1.10 "$time s"
row "relaycp, in times of the fastest other" "$(calc "$time / $fastest")" 1

random_file model.bin 32
copy=$(best one_copy model.bin)
heading "32 MiB to 2, 4, 8 and 16 nodes, one run each, in copies of $copy s"
table=${relaycp%/*}/hosts.tsv
echo hosts relaycp "${rivals[@]}" | tee "$table"
for nodes in 2 4 8 16; do
    hosts="node[1-$nodes]"
    line=$nodes
    for tool in relaycp "${rivals[@]}"; do
        time=$(RUNS=1 best_of "$tool")
        line+=" $([[ -n $time ]] && calc "$time / $copy" 2 || echo NaN)"
    done
    echo "$line" | tee -a "$table"
done
gnuplot <<END
set terminal svg size 640,400 font 'sans-serif,13' background 'white'
set output '${table%.tsv}.svg'
set title '32 MiB at 200 Mbit/s, from command to exit'
set xlabel 'hosts'; set ylabel 'time, in copies to one host'
set logscale xy 2; set yrange [1:*]; set grid; set key outside
plot for [i=2:9] '$table' using 1:i with linespoints linewidth (i == 2 ? 4 : 1.5) title columnhead
END

with_rivals 4 none
list_rivals 512 "4 nodes, links unlimited"
time=$(best_of relaycp)
row "relaycp, in times of the fastest other" "$(calc "$time / $fastest")" 0.80 "$time s"
time=$(best_of relaycp --no-encrypt)
row "with --no-encrypt" "$(calc "$time / $fastest")" 0.65 "$time s"
