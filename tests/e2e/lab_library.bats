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

loopback_bytes() { lab root "$1" awk '$1 == "lo:" { print $2 }' /proc/net/dev; }

# capture RUN_OPTION...: prints what node2 sends and receives while 6 ranks broadcast a text.
capture() {
    lab root node2 timeout 60 tcpdump -Z root --immediate-mode -U -B 65536 -i any -w /tmp/packets 2>log &
    eventually grep -q listening log
    on_head run -q -w 'node[1-3]' --per-host 2 "$@" --copy -- ./checkpoint /srv/model /srv/copy
    sleep 0.3
    lab root node2 sh -c 'kill "$(pgrep -x tcpdump)"'
    wait $!
    lab root node2 cat /tmp/packets
}

@test "the ranks of a host send nothing over its loopback, and nothing readable to other hosts" {
    cp "$BUILD/docs/examples/checkpoint" .
    seq -f 'secret-content-%g' 200000 >"$(srv node1)/model"
    at_start=$(loopback_bytes node2)
    capture >sealed
    (($(loopback_bytes node2) - at_start < MIB / 8))
    cmp "$(srv node1)/model" "$(srv node3)/copy"
    capture --no-encrypt >clear
    run ! grep -a secret-content sealed
    grep -qa secret-content clear
}

@test "ranks that are said to be on one host, and cannot share memory, use the network" {
    cp "$BUILD/tests/scenarios" .
    run -0 on_head run -w 'node[1-2]' --env RELAYCP_HOST=one --env RELAYCP_LOG=info --copy -- ./scenarios broadcasts
    assert_line --regexp 'has joined as rank 1 of 2, local rank 0 on one'
    assert_line --regexp 'reaches rank 0 by tcp '
}

@test "large messages that wait for their turn do not time out" {
    cp "$BUILD/tests/scenarios" .
    run -0 on_head run -q -w 'node[1-3]' --per-host 3 --copy -- ./scenarios queue
}

@test "ranks reach one that accepts no calls, and keep to --ports" {
    cp "$BUILD/tests/scenarios" .
    lab firewall node3
    run on_head run -q -w 'node[1-4]' --ports 7000-7003 --copy -- ./scenarios order broadcasts all-to-all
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
