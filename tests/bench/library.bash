# librelaycp, and the probe.
# shellcheck shell=bash disable=SC2154

# Prints the slowest rank's seconds, and the most memory.
timed_broadcast() {
    install -o 2000 "$(srv head)/model.bin" "$(srv node1)/"
    on_head ./relaycp run -q -w "$hosts" --copy -- ./broadcast $((64 * MIB)) /srv/model.bin |
        awk '{ if ($2 > time) time = $2; if ($3 > memory) memory = $3 } END { print time, memory }'
    compare model.bin
}

cluster 16 200mbit
cp "$programs"/{broadcast,round_trip} "$(srv head)"
random_file model.bin 64
copy=$(best one_copy model.bin)
heading "A broadcast of 64 MiB among 16 ranks; one copy is $copy s"
read -r time memory < <(best timed_broadcast)
row "timed inside the program, in copies" "$(calc "$time / $copy")" 1.05 "$time s"
row "memory beyond the buffer, MiB" "$memory" 32

wipe
install -o 2000 "$(srv head)/model.bin" "$(srv node1)/"
cp "$programs/../../../docs/examples/checkpoint" "$(srv head)"
for node in 2 3 4; do before[node]=$("$lab" received "node$node"); done
on_head ./relaycp run -q -w 'node[1-4]' --per-host 4 --copy -- ./checkpoint /srv/model.bin /srv/model.bin
compare model.bin node{2..4}
most=$(for node in 2 3 4; do echo $(($("$lab" received "node$node") - before[node])); done | sort -n | tail -n 1)
row "4 ranks on each of 4 hosts: most received, in messages" "$(calc "$most / (64 * $MIB)")" 1.1

"$lab" shape node5 50mbit
probe=$(on_head ./relaycp probe --json -w 'node[1-8]')
[[ $(jq -r '.hosts[] | select(.slow) | .host' <<<"$probe") == node5 ]] || die "the probe does not name node5 alone"
distance='map(.bytes_per_second / 25e6 - 1 | fabs) | max'
heading "A probe of 8 nodes, which names the one at a quarter of the rate"
row "the other hosts: most distance from the link's rate" \
    "$(calc "$(jq ".hosts | map(select(.slow | not)) | $distance" <<<"$probe")")" 0.15
row "the worst of their 42 links, likewise" "$(calc "$(jq ".links | map(select(.slow | not)) | $distance" <<<"$probe")")" -

cluster 2 none
cp "$programs/round_trip" "$(srv head)"
ours() { on_head ./relaycp run -q -w "$hosts" --copy -- ./round_trip | cut -d' ' -f2; }
theirs() {
    for node in node1 node2; do cp "$programs/mpi_round_trip" "$(srv "$node")"; done
    on_head mpirun --bind-to none --mca pml ob1 --mca btl tcp,self -H node1,node2 /srv/mpi_round_trip
}
ours=$(best ours) theirs=$(best theirs)
heading "A round trip of 8 bytes; Open MPI over TCP takes $theirs us"
row "busy-polling, in those" "$(calc "$ours / $theirs")" 1.5 "$ours us"
