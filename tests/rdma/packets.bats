#!/usr/bin/env bats
# What the packets look like. A device sends none to itself, so here two are joined by a cable.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154

load common
load ../e2e/library

CABLE=(--agent agent --transport verbs --interface 198.51.100.0/24 --timeout "$PATIENCE")
export RELAYCP_TIMEOUT=$PATIENCE

# Both addresses are this machine's, so rules must send the devices' packets over the cable.
setup_file() {
    local end
    ip link add cable1 type veth peer name cable2
    ip rule add pref 100 lookup local
    ip rule delete pref 0
    for end in 1 2; do
        ip address add "198.51.100.$end/24" dev "cable$end"
        ip link set "cable$end" mtu 9000 up
        echo 1 >"/proc/sys/net/ipv4/conf/cable$end/accept_local"
        ip route add default dev "cable$end" table "1$end"
        ip rule add pref "1$end" iif lo oif "cable$end" lookup "1$end"
        rdma link add "rxe$end" type rxe netdev "cable$end"
    done
}

teardown_file() {
    local end
    for end in 1 2; do
        rdma link delete "rxe$end"
        ip rule delete pref "1$end"
    done
    ip link delete cable1
    ip rule add pref 0 lookup local
    ip rule delete pref 100
}

# The launcher and n2 take the first device. n1 cannot open that, and takes the second.
setup() {
    local end first
    enter_work_folder
    first=$(grep -lx rxe1 /sys/class/infiniband_verbs/*/ibdev | cut -d/ -f5)
    wrap_host n1 "unshare -m sh -c 'mount --bind /dev/null /dev/infiniband/$first; exec \"\$@\"' -"
    for end in cable1 cable2; do
        tc qdisc add dev "$end" clsact
        tc filter add dev "$end" ingress pref 1 protocol ip u32 match ip dport 4791 0xffff match ip dsfield 106 0xff action pass
        tc filter add dev "$end" ingress pref 2 protocol ip u32 match ip dport 4791 0xffff action pass
    done
}

teardown() {
    tc qdisc delete dev cable1 clsact
    tc qdisc delete dev cable2 clsact
    leave_work_folder
}

# counted END FILTER: the packets that have arrived with class 106 (1), or with another (2).
counted() { tc -s filter show dev "cable$1" ingress pref "$2" | awk '$1 == "Sent" { print $4 }'; }

assert_all_marked() {
    (($(counted 1 1) > 0 && $(counted 2 1) > 0 && $(counted 1 1) + $(counted 2 1) >= $1 / 4096))
    assert_equal "$(counted 1 2) $(counted 2 2)" '0 0'
}

# bats test_tags=slow
@test "every packet of a push has the traffic class" {
    random_file file "$MIB"
    run -0 on 1 push "${CABLE[@]}" --traffic-class 106 file copy
    assert_copies 1 file copy
    assert_all_marked "$MIB"
}

# bats test_tags=slow
@test "so has every packet between ranks, and none has without the option" {
    play 2 "${CABLE[@]}" --traffic-class 106 -- slots
    assert_all_marked "$MIB"
    marked=$(counted 1 1)
    play 2 "${CABLE[@]}" -- slots
    assert_equal "$(counted 1 1)" "$marked"
    (($(counted 1 2) > 0))
}
