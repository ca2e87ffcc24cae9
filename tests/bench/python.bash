# broadcast_tensors beside torch.distributed with Gloo. PyTorch comes from conda-forge.
# shellcheck shell=bash disable=SC2154

# The lab's hosts see this folder, and have their own /tmp.
venv=/var/cache/relaycp-tests/bench
rm -rf "$venv"
"$tests/tools/torch-env" "$venv" "$(python3 -B "$tests/../lib/python/build_backend.py" "${relaycp%/*}/wheel-parts" "${relaycp%/*}")"
cp "$tests/bench/programs/state_dict.py" "$venv/"

state_dict() {
    on_head ./relaycp run -q -w "$hosts" --env OMP_NUM_THREADS=1 --env GLOO_SOCKET_IFNAME=eth0 -- \
        "$venv/bin/python" "$venv/state_dict.py" "$1" | cut -d ' ' -f 2
}

cluster 9 200mbit
random_file model.bin 128
copy=$(best one_copy model.bin)
heading "A state dict of 300 tensors and 128 MiB, to 8 nodes; one copy is $copy s"
for way in 'relaycp:1.1:broadcast_tensors' 'gloo:-:Gloo, tensor by tensor' 'gloo-flat:-:Gloo, as one tensor'; do
    IFS=: read -r name goal label <<<"$way"
    time=$(best state_dict "$name")
    row "$label, in copies" "$(calc "$time / $copy")" "$goal" "$time s"
done
rm -rf "$venv"
