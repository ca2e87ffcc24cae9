#!/usr/bin/env bats
# Which transport and device a job takes, and what it says when it cannot have the one named.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154

load common

teardown() {
    ip link set rdma0 up
    [[ -e /sys/class/infiniband/rxe0 ]] || rdma link add rxe0 type rxe netdev rdma0
    chmod 666 /dev/infiniband/*
    leave_work_folder
}

hide_library_from_n3() {
    touch libibverbs.so.1
    wrap_host n3 "env LD_LIBRARY_PATH=$PWD"
}

@test "auto takes RDMA where both ends have it, and TCP elsewhere in the same job" {
    random_file file $((2 * MIB))
    hide_library_from_n3
    run -0 --separate-stderr on 3 push --json -v --agent agent "${DEVICE[@]}" --schedule chain file copy
    assert_equal "$(field '.hosts[].transport' | xargs)" 'verbs verbs tcp'
    assert_regex "$stderr" 'n3: passes over RDMA: .*libibverbs'
    assert_copies 3 file copy
    assert_crossed_the_device $((2 * 2 * MIB))
}

@test "auto takes TCP where the devices cannot reach each other" {
    random_file file "$MIB"
    ip link add rdma1 type dummy
    ip address add 192.0.2.2/24 dev rdma1
    ip link set rdma1 up
    rdma link add rxe1 type rxe netdev rdma1
    tc qdisc add dev lo clsact
    tc filter add dev lo ingress protocol ip u32 match ip protocol 17 0xff action drop
    wrap_host n2 'unshare -m sh -c '\''mount --bind /dev/null /dev/infiniband/uverbs0; exec "$@"'\'' -'
    run on 2 push -v --agent agent --interface 192.0.2.0/24 --timeout "$PATIENCE" --schedule chain file copy
    tc qdisc del dev lo clsact
    rdma link delete rxe1
    ip link delete rdma1
    assert_success
    assert_line --partial 'n2: verbs uses rxe1'
    assert_line --partial 'n1: reaches the launcher by verbs'
    assert_line --partial 'n2: reaches n1 by tcp'
    assert_copies 2 file copy
}

# bats test_tags=slow
@test "a transport that was named never falls back" {
    random_file file "$MIB"
    hide_library_from_n3
    run -1 on 3 push --agent agent --transport verbs "${DEVICE[@]}" file copy
    assert_line --regexp '^failed +n3 .*libibverbs.*install rdma-core'
    assert_copies 2 file copy
    [[ ! -e hosts/n3/copy ]]
}

# bats test_tags=slow
@test "--interface takes a device's name, and refuses a network that no device is on" {
    random_file file "$MIB"
    run -0 on 1 pipe --from 'cat file' --transport verbs --interface rxe0:1 -- dd of=copy status=none
    assert_copies 1 file copy
    assert_crossed_the_device "$MIB"
    run -2 on 1 push --transport verbs --interface lo file copy
    assert_output --partial 'no RDMA port carries --interface lo'
}

@test "a port that is down, and a host with no device, give the cause and the cure" {
    echo text >file
    ip link set rdma0 down
    run -2 on 1 push --transport verbs file copy
    assert_output --partial 'port 1 of rxe0 is down; check its cable'
    rdma link delete rxe0
    run -2 on 1 push --transport verbs file copy
    assert_output --partial 'there is no RDMA device; load its driver'
}
