#!/usr/bin/env bats
# Hosts with two devices. A stream may be of any length, so it gets all rails however short it is.
# shellcheck disable=SC2030,SC2031,SC2154

load common
load ../e2e/library

export RELAYCP_TIMEOUT=$PATIENCE
# The first window is asked for before there are lanes, so it is kept small.
NARROW=(--block-size 64K --memory 2M --timeout "$PATIENCE")

setup() {
    enter_work_folder
    ip link add rdma1 mtu 9000 type dummy
    ip address add 198.51.100.1/24 dev rdma1
    ip link set rdma1 up
    rdma link add rxe1 type rxe netdev rdma1
    chmod 666 /dev/infiniband/*
    mark
}

teardown() {
    exec 4>&-
    leave_work_folder
    rdma link delete rxe1
    ip link delete rdma1
    ip address replace "$RDMA_VM_ADDR/24" dev rdma0
}

mark() { marks=("$(packets_sent rxe0)" "$(packets_sent rxe1)"); }

# has_carried NUMBER BYTES: says whether that device has sent enough packets since the mark.
has_carried() { ((($(packets_sent "rxe$1") - marks[$1]) * 4096 >= $2)); }

# loses_a_rail TRANSPORT NUMBER: a device can send nothing once its address has gone.
loses_a_rail() {
    random_file file $((12 * MIB))
    start_fed 1 push -v --transport "$1" --interface rdma0 --interface 198.51.100.0/24 "${NARROW[@]}" - copy
    head -c 8M file >&4
    eventually has_partial hosts/n1 7168k
    has_carried 0 "$MIB"
    has_carried 1 "$MIB"
    ip address flush dev "rdma$2"
    mark
    tail -c 4M file >&4
    exec 4>&-
    await_job
    assert_success
    assert_line --regexp "n1: $1 uses .*rxe[01].*; and rxe[01]"
    assert_copies 1 file copy
    has_carried $((1 - $2)) $((4 * MIB))
}

@test "verbs: two devices share a job, which outlives the first" { loses_a_rail verbs 0; }
# bats test_tags=slow
@test "verbs: a job outlives the second device" { loses_a_rail verbs 1; }
# bats test_tags=slow
@test "fabric:verbs: two devices share a job, which outlives the second" { loses_a_rail fabric:verbs 1; }

# bats test_tags=slow
@test "auto takes both devices with one port for them, and only the one that is named" {
    random_file file $((8 * MIB))
    run -0 on 1 push -v --interface rdma0 --interface rdma1 --ports 23140-23143 "${NARROW[@]}" - both <file
    assert_line --regexp 'n1: verbs uses rxe0 .*; and rxe1 '
    has_carried 0 "$MIB"
    has_carried 1 "$MIB"
    mark
    run -0 on 1 push -v --interface rxe1 --interface rxe7 - one <file
    has_carried 1 $((8 * MIB))
    run ! has_carried 0 1
    assert_copies 1 file both
    assert_copies 1 file one
}

# bats test_tags=slow
@test "rails share the memlock limit, and one is left if that is low" {
    random_file file $((4 * MIB))
    become_user
    AS=(prlimit --memlock=$((68 * MIB)) "${AS[@]}")
    run -0 on 1 push -v --transport verbs --timeout "$PATIENCE" - two <file
    assert_line --regexp 'n1: verbs uses rxe0 .*; and rxe1 '
    AS[1]=--memlock=$((8 * MIB))
    run -0 on 1 push -v --transport verbs --timeout "$PATIENCE" - one <file
    assert_line --regexp 'n1: verbs uses rxe0 [^;]*; a rail is left out: RDMA needs .* memlock limit'
    assert_copies 1 file two
    assert_copies 1 file one
}

# bats test_tags=slow
@test "in the library, remote writes stay on the first device, and sealed messages take either" {
    play 2 --transport verbs --timeout "$PATIENCE" --no-encrypt -- slots
    has_carried 0 "$MIB"
    run ! has_carried 1 1
    mark
    play 2 --transport verbs --timeout "$PATIENCE" -- slots
    has_carried 0 "$MIB" || has_carried 1 "$MIB"
}
