#!/usr/bin/env bats
# Several cards a host, and links that limit each flow. Each test has its own lab.
# shellcheck disable=SC2030,SC2031,SC2154
# bats file_tags=lab

load common
load lab
export LAB_FOR_EACH_TEST=yes

# cluster RATE MIB: two nodes, and a file to push.
cluster() {
    start_lab 2 "$1"
    cd "$(srv head)" || return
    random_file file $(($2 * MIB))
}

# add_cards NET NUMBER RATE
add_cards() {
    local host index=0
    for host in head node1 node2; do lab link "$host" "$1" "198.19.$2.$((++index))/24" "$3"; done
}

push() { on_head push -w 'node[1-2]' "$@" file /srv/; }
has_received() { (($(lab received "$1" "$2") > $3 * MIB)); }
connections_of() { lab root "$1" ss -Htn state established '( not sport 22 )' | wc -l; }
has_connections() { (($(connections_of "$1") >= $2)); }

@test "each card that --interface names carries its share, of a file and of a stream" {
    cluster 200mbit 40
    add_cards second 1 200mbit
    add_cards third 2 200mbit
    push --interface second --interface 198.19.2.0/24
    assert_on_nodes file 1 2
    for net in second third; do has_received node2 "$net" 10; done
    run ! has_received node2 eth0 8

    before=$(($(lab received node2 third) / MIB))
    on_head pipe -w 'node[1-2]' --interface second,third -- sh -c 'cat >/srv/piped' <file
    cmp file "$(srv node2)/piped"
    has_received node2 third $((before + 10))
}

@test "a card that is cut mid-way costs no host its copy or its place in the chain" {
    cluster 100mbit 32
    add_cards second 1 100mbit
    push -v >"$WORK/out" 2>&1 3>&- &
    job=$!
    eventually has_received node1 second 3
    lab cut node1 second
    wait "$job"
    assert_on_nodes file 1 2
    run ! has_received node1 second 15
    run cat "$WORK/out"
    refute_output --partial 'cannot get blocks'
}

@test "a bond gets several connections, also into a host that accepts only ssh" {
    cluster none 48
    for host in head node1 node2; do lab bond "$host" 4 40mbit both; done
    lab firewall node2
    push -v >"$WORK/out" 2>&1 3>&- &
    job=$!
    eventually has_connections node2 4
    wait "$job"
    assert_on_nodes file 1 2
    run cat "$WORK/out"
    assert_line 'relaycp: each host now gets its blocks over 8 connections'
}
