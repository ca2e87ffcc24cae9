# libfabric over TCP, and what a waiting agent costs on each transport.
# shellcheck shell=bash disable=SC2154

# Prints the time without loading, and the loading: the launcher's, then the slowest host's.
push_over_fabric() {
    local time loading
    time=$(seconds on_head sh -c "./relaycp push -v -w '$hosts' --transport fabric:tcp model.bin /srv/ 2>log >&2")
    compare model.bin
    loading=$(awk '/loaded in/ { if (/the launcher/) first = $(NF - 1); else if ($(NF - 1) > most) most = $(NF - 1) }
                   END { print first + most }' "$(srv head)/log")
    echo "$(calc "$time - $loading") $loading"
}

cluster 16 200mbit
random_file model.bin 128
copy=$(best one_copy model.bin)
heading "128 MiB to 16 nodes at 200 Mbit/s; one copy is $copy s"
read -r time loading < <(best push_over_fabric)
row "fabric:tcp without loading libfabric, in copies" "$(calc "$time / $copy")" 1.25 "$time s, and $loading s to load"
"$lab" down

heading "An agent on a quiet stream, in percent of a core"
for transport in tcp tunnel fabric:tcp fabric:net; do
    row "$transport" "$("$tests/tools/idle-share" "$relaycp" --transport "$transport")" 2
done
for transport in verbs fabric:verbs; do
    row "$transport, on an emulated processor" \
        "$("$tests/tools/rdma-vm" -- "$tests/tools/idle-share" "$relaycp" --transport "$transport" --interface rdma0)" 2
done
