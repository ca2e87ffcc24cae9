#!/usr/bin/env bats
# The part of ../fabric.bats that runs inside tests/tools/rdma-vm.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154

load ../../rdma/common
load ../rdma_hosts

export PROJECT
PROJECT=$(realpath "$BATS_TEST_DIRNAME/../../..")

carries_between_systems() {
    write_system_agent
    random_file file "$MIB"
    run -0 on_systems debian11a,debian13b push --transport "$1" "${DEVICE[@]}" --schedule chain file copy
    assert_copies_everywhere file copy
    assert_crossed_the_device $((2 * MIB))
}

@test "verbs: rdma-core 33, 44 and 56 meet" { carries_between_systems verbs; }
@test "fabric:verbs: libfabric 1.11, 1.17 and 2.1 meet" { carries_between_systems fabric:verbs; }

# This one does not know that the kernel makes forks safe, so it keeps pages from children itself.
@test "rdma-core 28 carries a push, and a program on it forks" {
    random_file file "$MIB"
    wrap_host n1 "env LD_LIBRARY_PATH=$RDMA_CORE_28 LD_DEBUG=files LD_DEBUG_OUTPUT=$PWD/loaded"
    run -0 on 1 push --agent agent --transport verbs "${DEVICE[@]}" file copy
    assert_copies 1 file copy
    grep -q "init: $RDMA_CORE_28/libibverbs.so.1" loaded.*
    LD_LIBRARY_PATH=$RDMA_CORE_28 run -0 "$BUILD/tests/unit/test_library_rdma" rdma0 verbs
    assert_crossed_the_device $((6 * MIB))
}

@test "the portable agent uses verbs on glibc 2.17" {
    random_file file "$MIB"
    printf '#!/bin/sh\nLD_DEBUG=files LD_DEBUG_OUTPUT=%s exec %s --library-path %s %s "$@"\n' "$PWD/loaded" \
        "$OLD_GLIBC/ld-linux-x86-64.so.2" "$OLD_GLIBC:$RDMA_CORE_28" "$BUILD/agents/portable" >agent
    chmod +x agent
    run -0 on 1 push --agent agent --transport verbs "${DEVICE[@]}" file copy
    assert_copies 1 file copy
    grep -q "init: $OLD_GLIBC/libc.so.6" loaded.*
    assert_crossed_the_device "$MIB"
}
