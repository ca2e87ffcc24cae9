#!/usr/bin/env bats
# Ranks on hosts of their own.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154
# bats file_tags=lab

load common
load lab

setup_file() { start_lab 4 200mbit; }

@test "with four ranks on each host, a broadcast crosses each link once" {
    cp "$BUILD/docs/examples/checkpoint" .
    random_file "$(srv node1)/model" $((32 * MIB))
    for node in 2 3 4; do before[node]=$(lab received "node$node"); done
    run -0 on_head run -w 'node[1-4]' --per-host 4 --copy -- ./checkpoint /srv/model /srv/copy
    for node in 2 3 4; do
        cmp "$(srv node1)/model" "$(srv "node$node")/copy"
        (($(lab received "node$node") - before[node] < 32 * MIB * 12 / 10))
    done
}

@test "ranks reach one that accepts no calls, and keep to --ports" {
    cp "$BUILD/tests/scenarios" .
    lab firewall node3
    run on_head run -q -w 'node[1-4]' --ports 7000-7003 --copy -- ./scenarios order broadcasts
    lab mend node3
    assert_success
    run -0 lab run head env RELAYCP_LOG=info /home/lab/relaycp run -w 'node[1-2]' --ports 7000-7002 --copy -- ./scenarios order
    assert_line --regexp 'reaches rank 1 by tcp (.*:7001|\(called back\))$'
}

@test "a broadcast reaches two ranks in a row that both accept no calls" {
    cp "$BUILD/docs/examples/checkpoint" .
    random_file "$(srv node1)/model" $((8 * MIB))
    for node in 2 3; do lab firewall "node$node"; done
    run lab run head env RELAYCP_LOG=debug RELAYCP_TIMEOUT=20 /home/lab/relaycp run -w 'node[1-4]' --copy -- \
        ./checkpoint /srv/model /srv/copy
    for node in 2 3; do lab mend "node$node"; done
    assert_success
    assert_line --regexp 'rank [12] and rank [12] cannot connect to each other$'
    refute_output --regexp 'going on|is lost'
    for node in 2 3 4; do cmp "$(srv node1)/model" "$(srv "node$node")/copy"; done
}

@test "a probe names the slow host alone" {
    lab shape node3 20mbit
    run on_head probe -w 'node[1-4]' --json --size 512k --iterations 4
    lab shape node3 200mbit
    assert_success
    assert_equal "$(field '.hosts[] | select(.slow) | .host')" node3
    assert_equal "$(field '.hosts[0].interfaces[0].name')" eth0
}
