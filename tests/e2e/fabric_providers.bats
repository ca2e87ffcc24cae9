#!/usr/bin/env bats
# The providers that need hardware, as far as a stand-in can play them.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154

load common
load ../stand_ins/libfabric

setup_file() { build_stand_in; }

setup() {
    enter_work_folder
    use_stand_in
    random_file file "$MIB"
}

# Gives the agents a VNI, as a job step does.
start_in_step() {
    printf '#!/bin/sh\nSLINGSHOT_VNIS=1234,99 exec relaycp "$@"\n' >agent
    chmod +x agent
}

@test "opx works without an event queue" {
    run -0 on 2 push --transport fabric:opx file copy
    assert_output --partial 'over fabric:opx'
    assert_copies 2 file copy
}

@test "efa's failure to lock its packets is reported at once" {
    STAND_IN_EVENT=-12 run -2 on 1 push --transport fabric:efa file copy
    assert_output --partial 'efa: cannot drive the endpoint: Cannot allocate memory'
}

@test "an event about some peer breaks no link" {
    # efa locks more memory than an ordinary user may.
    require_root
    STAND_IN_EVENT=113 STAND_IN_DELAY=3 run -0 on 2 push -v --transport fabric:efa file copy
    refute_output --partial 'cannot'
    assert_copies 2 file copy
}

@test "efa's packets count against the memlock limit" {
    cp "$STAND_IN/libfabric.so.1" .
    become_user
    AS=(prlimit --memlock=$((8 * MIB)) "${AS[@]}")
    LD_LIBRARY_PATH=$PWD run -2 on 1 push --transport fabric:efa file copy
    assert_output --regexp 'RDMA needs 4[0-9.]+ MiB of locked memory; the memlock limit'
}

@test "on Slingshot, a launcher without the hosts' VNI uses TCP, and the hosts use cxi" {
    show_slingshot
    start_in_step
    run -0 on 3 push -v --agent agent --interface lo --schedule chain file copy
    assert_line --regexp 'the launcher: passes over RDMA: .* no Slingshot VNI'
    assert_line --partial 'n1: reaches the launcher by tcp'
    assert_line --regexp 'n3: reaches n[12] by fabric:cxi'
    assert_copies 3 file copy

    SLINGSHOT_VNIS=77,99 run -0 on 3 push -v --agent agent --interface lo --schedule chain file other
    assert_line --partial 'the launcher: fabric:cxi uses'
    assert_line --partial 'n1: reaches the launcher by tcp'
    assert_line --regexp 'n3: reaches n[12] by fabric:cxi'
    assert_copies 3 file other
}

# bats test_tags=slow
@test "a named cxi says why the launcher cannot take part" {
    start_in_step
    run -2 on 1 push --agent agent --transport fabric:cxi file copy
    assert_output --partial 'no Slingshot VNI, which Slurm gives only to job steps; --transport auto'
    SLINGSHOT_VNIS=77 run -1 on 1 push --agent agent --transport fabric:cxi --timeout 2 file copy
    assert_line --regexp '^failed +n1 .*different Slingshot VNIs'
}
