#!/usr/bin/env bats
# Six hosts, listed alternately from two racks. The launcher is in the rack of the even ones.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154
# bats file_tags=lab

load common
load lab
load slurm

SIZE=$((8 * MIB))

setup_file() {
    ((EUID == 0)) || return 0
    start_slurm_racks
    printf 'node%d rack=%s\n' 1 odd 2 even 3 odd 4 even 5 odd 6 even >"$(home head)/racks"
    echo 'head rack=even' >>"$(home head)/racks"
    # The agent itself must not count as the payload.
    on_head pipe -q -w 'node[1-6]' -- true </dev/null
}

# Without TOPOLOGY=block, the racks are switches.
start_slurm_racks() {
    local host
    start_lab 6
    use_slurm_system
    for host in node1 node3 node5; do lab rack "$host" odd 400mbit; done
    for host in head node2 node4 node6; do lab rack "$host" even; done
    if [[ ${TOPOLOGY:-} == block ]]; then
        start_slurm TopologyPlugin=topology/block 'BlockName=odd Nodes=node[1,3,5]' \
            'BlockName=even Nodes=node[2,4,6]' BlockSizes=3,6
    else
        start_slurm TopologyPlugin=topology/tree 'SwitchName=top Switches=odd,even' \
            'SwitchName=odd Nodes=node[1,3,5]' 'SwitchName=even Nodes=node[2,4,6]'
    fi
}

in_racks() { on_head "$1" -H /home/lab/racks -x head "${@:2}"; }

# crosses COPIES COMMAND...: it succeeds, and about so many copies cross the uplink, both ways together.
crosses() {
    local before after
    before=$(($(lab uplink odd | tr ' ' +)))
    run -0 "${@:2}"
    after=$(($(lab uplink odd | tr ' ' +)))
    assert_equal "$(((after - before + SIZE * 3 / 4) / SIZE)) copies" "$1 copies"
}

@test "a file crosses the uplink once, as a chain or a tree, and six times without racks" {
    random_file file "$SIZE"
    for schedule in chain tree; do
        crosses 1 in_racks push -v --schedule "$schedule" file "/srv/$schedule/"
        assert_line 'relaycp: rack even: the launcher and node[2,4,6]'
        assert_line --partial "$schedule over 6 hosts of 2 racks"
        for host in $(lab hosts); do cmp file "$(srv "$host")/$schedule/file"; done
    done
    crosses 6 on_head pipe -w 'node[1-6]' --schedule chain --from 'cat file' -- cmp - /srv/chain/file
}

@test "a stream and a pipe cross it once" {
    random_file file "$SIZE"
    crosses 1 in_racks push --from 'cat file' /srv/file
    assert_on_nodes file {1..6}
    crosses 1 in_racks pipe --schedule tree --from 'cat file' -- cmp - /srv/file
}

@test "a host that joins late is served inside its rack" {
    random_file file "$SIZE"
    cat >late-ssh <<'END'
#!/bin/sh
case " $* " in *" -G "*) ;; *" node1 "*) until [ -e /srv/go ]; do sleep 0.05; done ;; esac
exec ssh "$@"
END
    chmod 755 late-ssh
    { eventually test -e "$(srv node5)/file" && touch go; } 3>&- &
    crosses 1 in_racks push -e ./late-ssh --schedule chain file /srv/
    assert_on_nodes file {1..6}
}

@test "a broadcast of the library crosses it once, under run and under srun" {
    for host in $(lab hosts); do cp "$BUILD/docs/examples/checkpoint" "$(srv "$host")"; done
    random_file "$(srv node1)/model" "$SIZE"
    crosses 1 in_racks run -- /srv/checkpoint /srv/model /srv/copy
    cmp "$(srv node1)/model" "$(srv node6)/copy"
    crosses 1 in_job 'RELAYCP_MEET=node1:7000 RELAYCP_SECRET=0123456789abcdef \
        srun /srv/checkpoint /srv/model /srv/again' -N6
    cmp "$(srv node1)/model" "$(srv node6)/again"
}

@test "in a Slurm job the racks come from the topology, and the launcher's from its node" {
    random_file file "$SIZE"
    crosses 1 in_job 'RELAYCP_RACK=even relaycp push -v file /srv/' -N6
    assert_line 'relaycp: rack odd: node[1,3,5]'
    assert_on_nodes file {1..6}
    cp "$(home head)/relaycp" "$(srv node4)"
    run -0 in_job 'srun -N1 -n1 -w node4 /srv/relaycp plan -w "node[1-6]" -k 1' -N6
    assert_line --index 0 '# rack even: the launcher and node[2,4,6]'
}
