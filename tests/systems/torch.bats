#!/usr/bin/env bats
# The released wheel with conda-forge's PyTorch, under torchrun, as an ordinary user in the lab.
# shellcheck disable=SC2016,SC2154

load common

setup_file() {
    start_lab 4 200mbit
    # The lab's hosts see this folder, and have their own /tmp.
    mkdir -p /var/cache/relaycp-tests
    VENV=$(mktemp -d -p /var/cache/relaycp-tests)
    export VENV
    chmod 755 "$VENV"
    "$PROJECT/tests/tools/torch-env" "$VENV" "$BUILD"/release/relaycp-*_x86_64.whl
    cp -r "$PROJECT/tests/python" "$PROJECT/docs/examples" "$VENV/"
}

teardown_file() {
    lab down
    rm -rf "$VENV"
}

in_venv() { lab run "$1" env "PATH=$VENV/bin:/usr/bin:/bin" OMP_NUM_THREADS=1 GLOO_SOCKET_IFNAME=eth0 "${@:2}"; }

# on_two_nodes [VARIABLE=VALUE...]: four ranks play the models, under a torchrun on each node.
on_two_nodes() {
    local start=(torchrun --nnodes 2 --nproc-per-node 2 --master-addr node1 --master-port 29500)
    in_venv node2 "$@" "${start[@]}" --node-rank 1 "$VENV/python/with_torch.py" models >second 2>&1 &
    in_venv node1 "$@" "${start[@]}" --node-rank 0 "$VENV/python/with_torch.py" models || return
    wait $! || { cat second && return 1; }
    cat second
}

assert_all_agree() { assert_equal "$(grep -o 'rank [0-9] of 4 agrees' <<<"$output" | sort -u | wc -l)" 4; }

@test "under torchrun on one node, with no setting, every rank's model gives the same output" {
    run -0 in_venv node1 torchrun --standalone --nproc-per-node 4 "$VENV/python/with_torch.py" models types optimiser disagreements
    assert_all_agree
}

@test "on two nodes they meet through torch.distributed, or with a secret" {
    run -0 on_two_nodes GROUP=gloo
    assert_all_agree
    run -0 on_two_nodes RELAYCP_SECRET=0123456789abcdef
    assert_all_agree
}

@test "relaycp run starts torch.distributed too, and the package works with this numpy" {
    run -0 in_venv head relaycp run -w 'node[1-2]' --per-host 2 --env PATH --env GLOO_SOCKET_IFNAME --env GROUP=gloo -- \
        python "$VENV/python/with_torch.py" models subgroup
    assert_all_agree
    run -0 in_venv head relaycp run -w 'node[1-3]' --env PATH -- python "$VENV/python/with_numpy.py" \
        arrays other_holders plain_bytes tensors disagreements gathers messages interrupted
}

@test "under a torchrun that relaycp run has started on each node, the ranks are torchrun's" {
    run -0 in_venv head relaycp run -w 'node[1-2]' --env PATH --env GLOO_SOCKET_IFNAME --env GROUP=gloo -- sh -c \
        'torchrun --nnodes $WORLD_SIZE --node-rank $RANK --master-addr $MASTER_ADDR --nproc-per-node 2 "$0" models' \
        "$VENV/python/with_torch.py"
    assert_all_agree
}

@test "a rank that is killed in broadcast_tensors costs only itself" {
    run -1 in_venv head relaycp run -w 'node[1-4]' --env PATH -- python "$VENV/python/with_torch.py" killed
    assert_line --regexp '^failed +node2 .* killed by signal 9'
    assert_equal "$(grep -c ' agrees$' <<<"$output")" 3
}

@test "the examples run as their texts say" {
    cp "$VENV"/examples/*.py .
    run -0 in_venv head torchrun --nproc-per-node 4 weights.py
    assert_equal "$(grep ' answers ' <<<"$output" | cut -d ' ' -f 4 | uniq -c | awk '{ print $1 }')" 4
    run -0 in_venv head relaycp run -q -w 'node[1-2]' --per-host 2 --env PATH --copy -- ./weights.py
    assert_equal "$(grep ' answers ' <<<"$output" | cut -d ' ' -f 5 | uniq -c | awk '{ print $1 }')" 4
    random_file "$(srv node1)/model.bin" 5000001
    run -0 in_venv head relaycp run -q -w 'node[1-4]' --env PATH --copy -- ./broadcast.py /srv/model.bin
    assert_equal "$(grep -c " $(sha256sum <"$(srv node1)/model.bin" | cut -c 1-64)\$" <<<"$output")" 4
}

@test "the wheel's library and command need only glibc 2.17" {
    unzip -q "$BUILD"/release/relaycp-*_x86_64.whl
    for file in relaycp/{relaycp,librelaycp.so.0}; do "$PROJECT/cmd/package/old-glibc" check "$file"; done
    run -0 readelf --dynamic relaycp/librelaycp.so.0
    refute_output --partial libcrypto
}

# It comes last, since the nodes keep their shared home.
@test "on two nodes that share a home, they need no setting" {
    lab share node1 node2 home
    run -0 on_two_nodes
    assert_all_agree
}
