#!/usr/bin/env bats
# libfabric on several rails: its tcp provider has a domain for each of a host's interfaces.
# shellcheck disable=SC2030,SC2031,SC2034,SC2154
# bats file_tags=lab

load common
load lab

# The first window is asked for before there are lanes, so it is kept small.
PUSH=(push -v --transport fabric:tcp -w 'node[1-2]' --schedule chain --memory 4M)
BOTH=(--interface left --interface 198.19.2.0/24)

# node2 has its cards in the other order, so rails must be paired by their networks.
setup_file() {
    start_lab 2
    ((EUID == 0)) || return 0
    lab link node2 right 198.19.2.3/24 200mbit
    lab link head left 198.19.1.1/24 200mbit
    lab link node1 left 198.19.1.2/24 200mbit
    lab link node2 left 198.19.1.3/24 200mbit
    lab link head right 198.19.2.1/24 200mbit
    lab link node1 right 198.19.2.2/24 200mbit
}

mark() {
    local host net
    declare -gA marks
    for host in node1 node2; do
        for net in left right; do marks[$host$net]=$(lab received "$host" "$net"); done
    done
}

# arrived HOST NET: the MiB since the mark.
arrived() { echo $((($(lab received "$1" "$2") - ${marks[$1$2]}) / MIB)); }
has_arrived() { (($(arrived "$1" "$2") >= $3)); }

@test "only the named rails are opened, and each carries a fair share" {
    random_file file $((48 * MIB))
    mark
    run -0 on_head "${PUSH[@]}" "${BOTH[@]}" file /srv/
    assert_line --regexp 'node1: fabric:tcp uses tcp;ofi_rxm on left, .*; and right$'
    assert_line --regexp 'node2: fabric:tcp uses tcp;ofi_rxm on right, .*; and left$'
    assert_on_nodes file 1 2
    for host in node1 node2; do
        has_arrived "$host" left 8
        has_arrived "$host" right 8
    done
}

@test "with no --interface, a large job opens every rail, and a small one only the best" {
    random_file large $((16 * MIB))
    run -0 on_head "${PUSH[@]}" large /srv/
    assert_line --regexp 'node1: fabric:tcp uses .* on eth0, .*; and left; and right$'
    random_file small "$MIB"
    run -0 on_head "${PUSH[@]}" small /srv/
    assert_line --regexp 'node1: fabric:tcp uses .* on eth0, loaded in [0-9.]+ s$'
    assert_on_nodes large 1 2
    assert_on_nodes small 1 2
}

survives_a_cut_of() {
    random_file file $((64 * MIB))
    mark
    lab run head /home/lab/relaycp "${PUSH[@]}" "${BOTH[@]}" file /srv/ >out 2>&1 3>&- &
    job=$!
    eventually has_arrived node1 "$1" 4
    lab cut node1 "$1"
    await_job
    lab mend node1 "$1"
    assert_success
    assert_on_nodes file 1 2
    has_arrived node1 "$2" 40
}

@test "the first rail is cut mid-way, and the other carries the rest" { survives_a_cut_of left right; }
# bats test_tags=slow
@test "the second rail is cut mid-way, and the first carries the rest" { survives_a_cut_of right left; }

@test "hosts link up although the first rail is dead from the start" {
    random_file file $((16 * MIB))
    lab cut node1 left
    run on_head "${PUSH[@]}" "${BOTH[@]}" file /srv/
    lab mend node1 left
    assert_success
    assert_on_nodes file 1 2
}

# The masks differ, so that nothing tells node1 which of its rails leads to the launcher.
@test "a host dials from all its rails to a launcher that has only one" {
    lab link node1 nowhere 198.19.9.2/24
    lab link node1 far 198.19.7.2/24
    lab link head far 198.19.7.1/22
    random_file file $((16 * MIB))
    run -0 on_head push -v --transport fabric:tcp -w node1 --interface nowhere --interface far file /srv/
    assert_line --regexp 'node1: fabric:tcp uses .* on nowhere, .*; and far$'
    assert_line --partial 'node1: reaches the launcher by fabric:tcp 198.19.7.1:'
    assert_on_nodes file 1
}

@test "the library's broadcasts take both rails" {
    mark
    run -0 on_head probe --transport fabric:tcp -w 'node[1-2]' "${BOTH[@]}" --pattern broadcast --size 32M --iterations 2
    has_arrived node2 left 8
    has_arrived node2 right 8
}
