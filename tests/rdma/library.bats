#!/usr/bin/env bats
# librelaycp over verbs.
# shellcheck disable=SC2030,SC2031,SC2154

load common
load ../e2e/library

export RELAYCP_TIMEOUT=$PATIENCE

# bats test_tags=slow
@test "messages, slots, groups and collective calls work over verbs" {
    plays_all --transport verbs "${DEVICE[@]}"
    assert_crossed_the_device $((40 * MIB))
}

@test "the memlock limit is raised only in a caller whom it binds" {
    cp "$BUILD/tests/scenarios" .
    export RELAYCP_RANK=0 RELAYCP_SIZE=1 RELAYCP_TRANSPORT=verbs RELAYCP_INTERFACE=rdma0
    limit=(prlimit "--memlock=$MIB:$((64 * MIB))")
    "${limit[@]}" ./scenarios memlock environment
    become_user
    "${limit[@]}" "${AS[@]}" ./scenarios raised-memlock environment
}

@test "over verbs, a program forks, sets the class and the level, and outlives a change of GID" {
    run -0 "$BUILD/tests/unit/test_library_rdma" rdma0 verbs
    assert_crossed_the_device $((5 * MIB))
}

# bats test_tags=slow
@test "over fabric:verbs, a program forks" {
    FI_UNIVERSE_SIZE=64 run -0 "$BUILD/tests/unit/test_library_rdma" rdma0 fabric:verbs
    assert_crossed_the_device $((3 * MIB))
}

# bats test_tags=slow
@test "over fabric:verbs, the library sets no variable, and names those that a small device needs" {
    export RELAYCP_RANK=0 RELAYCP_SIZE=1 RELAYCP_TRANSPORT=fabric:verbs RELAYCP_INTERFACE=rdma0
    FI_UNIVERSE_SIZE=64 "$BUILD/tests/scenarios" signals environment
    run -1 "$BUILD/tests/scenarios"
    assert_output --partial 'see FI_UNIVERSE_SIZE'
}

# bats test_tags=slow
@test "a probe is relaycp's own program, so it does set them" {
    run -0 on 2 probe --transport fabric:verbs "${DEVICE[@]}" --size 256k --iterations 8
    assert_crossed_the_device $((4 * MIB))
}

@test "a probe finds the device, and makes remote writes on it" {
    run -0 on 2 probe --json --transport verbs "${DEVICE[@]}" --method rma --size 256k --iterations 8
    assert_equal "$(field '.hosts[0].rdma_ports[0] | "\(.device) \(.port) \(.active)"')" 'rxe0 1 true'
    assert_crossed_the_device $((4 * MIB))
}
