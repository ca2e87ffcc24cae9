#!/usr/bin/env bats
# librelaycp over verbs.
# shellcheck disable=SC2030,SC2031,SC2154

load common
load ../e2e/library

export RELAYCP_TIMEOUT=$PATIENCE

@test "messages, slots, groups and collective calls work over verbs" {
    plays_all --transport verbs "${DEVICE[@]}"
    assert_crossed_the_device $((40 * MIB))
}

@test "a probe finds the device, and makes remote writes on it" {
    run -0 on 2 probe --json --transport verbs "${DEVICE[@]}" --method rma --size 256k --iterations 8
    assert_equal "$(field '.hosts[0].rdma_ports[0] | "\(.device) \(.port) \(.active)"')" 'rxe0 1 true'
    assert_crossed_the_device $((4 * MIB))
}
