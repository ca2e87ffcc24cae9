#!/usr/bin/env bats
# Buffers on a GPU: with a stand-in for the driver, and on a real one if this machine has it.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154

load common
load library
load ../stand_ins/cuda

setup_file() { build_cuda_stand_in; }

@test "every call takes device memory, on either side, after the work that is queued" {
    export LD_LIBRARY_PATH=$CUDA_STAND_IN
    play 2 --per-host 2 -- gpu
    play 3 --no-encrypt -- gpu
}

@test "blocks pass through pinned memory, and nothing of the driver's is left" {
    for options in '' --no-encrypt; do
        LD_LIBRARY_PATH=$CUDA_STAND_IN STAND_IN_REPORT=1 run -0 on 2 run -q --per-host 2 $options -- \
            "$BUILD/tests/scenarios" gpu-large
        assert_equal "${#lines[@]}" 4
        for line in "${lines[@]}"; do
            assert_regex "$line" ': pinned [0-9]{7,} pageable 0 streams 0 pins 0 contexts 0$'
        done
    done
}

@test "a device that fails costs only its rank, and the driver's cause is told" {
    LD_LIBRARY_PATH=$CUDA_STAND_IN run -0 on 3 run -q -- \
        sh -c '[ "$RANK" != 1 ] || export STAND_IN_FAILS_AFTER=3; exec "$0" gpu-fails' "$BUILD/tests/scenarios"
    assert_line 'n2: cannot copy to GPU 1: an illegal memory access was encountered (CUDA error 700)'
    assert_line --partial 'n3: rank 1 has dropped out: cannot copy to GPU 1'
}

@test "the driver is not loaded for a program that has not loaded it" {
    LD_LIBRARY_PATH=$CUDA_STAND_IN play 2 -- broadcasts order no-driver
}

@test "every call takes the memory of a real GPU" {
    [[ -e /dev/nvidiactl ]] || skip "this machine has no NVIDIA GPU"
    play 2 --per-host 2 -- gpu
    play 3 --no-encrypt -- gpu
}
