#!/usr/bin/env bats
# Data that starts on the hosts, over real logins and networks. Each test has its own lab.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154
# bats file_tags=lab

load common
load lab
export LAB_FOR_EACH_TEST=yes

# cluster NODES [RATE]: each node has a shard in /srv/step, and `whole` has them all.
cluster() {
    local node
    start_lab "$@"
    cd "$(srv head)" || return
    mkdir whole
    for node in $(lab hosts); do
        lab run "$node" sh -c "mkdir step && head -c 2M /dev/urandom >step/$node"
        cp "$(srv "$node")/step/$node" whole/
    done
    on_head pipe -q -w "node[1-$1]" true </dev/null
}

# assert_whole PATH NUMBER...
assert_whole() {
    local number
    for number in "${@:2}"; do diff -r whole "$(srv "node$number")/$1" || return; done
}

moved_by_head() { echo $(($(lab sent head) + $(lab received head))); }

@test "hosts need no keys to each other, and the launcher moves next to nothing" {
    cluster 4
    for node in $(lab hosts); do rm -f "$(home "$node")"/.ssh/id_*; done
    before=$(moved_by_head)
    on_head allgather -w 'node[1-4]' /srv/step
    assert_whole step 1 2 3 4
    on_head push -w 'node[1-4]' -x node1 node1:/srv/step/ /srv/copy
    assert_whole copy 2 3 4
    rm -r "$(srv node2)/step"
    on_head repair -w 'node[1-4]' /srv/step
    assert_whole step 1 2 3 4
    (($(moved_by_head) - before < 512 * 1024))
}

@test "origins that nobody can dial call back, or go through the launcher" {
    cluster 3
    lab firewall node1
    lab firewall node2
    on_head gather -w 'node[1-3]' --merge /srv/step/ first
    diff -r whole first
    lab firewall head
    lab firewall node3
    on_head gather -w 'node[1-3]' --merge /srv/step/ second
    diff -r whole second
    on_head allgather -w 'node[1-3]' /srv/step
    assert_whole step 1 2 3
    on_head push -w 'node[1-3]' node2:/srv/step/ /srv/copy
    assert_whole copy 1 2 3
}

@test "an origin that falls silent is given up, and the others go on" {
    cluster 4 20mbit
    before=$(lab received node4)
    (eventually eval '(($(lab received node4) - before > MIB))' && lab cut node3) 3>&- &
    run -1 on_head allgather -w 'node[1-4]' --timeout 4 /srv/step
    assert_line --regexp '^failed +node3 +silent'
    assert_line --regexp '^lost +node3 +node3: '
    rm whole/node3
    assert_whole step 1 2 4
    lab crash node3
}

@test "a ring enters each rack once" {
    cluster 4
    for node in 1 3; do lab rack "node$node" a; done
    for node in 2 4; do lab rack "node$node" b; done
    printf 'node%s rack=%s\n' 1 a 2 b 3 a 4 b >hosts
    on_head allgather -H hosts /srv/step
    assert_whole step 1 2 3 4
    read -r entered _ < <(lab uplink b)
    # Its own two shards leave, and only one of them comes back on its way round.
    ((entered < 7 * MIB))
}
