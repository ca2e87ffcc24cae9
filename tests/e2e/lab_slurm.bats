#!/usr/bin/env bats
# Inside a real Slurm, on nodes that let nobody in by ssh.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154
# bats file_tags=lab

load common
load lab

setup_file() {
    ((EUID == 0)) || return 0
    start_lab 4
    for node in $(lab hosts); do rm "$(home "$node")/.ssh/authorized_keys"; done
    start_slurm
}

start_slurm() { "$PROJECT/tests/tools/lab-slurm" 3>&-; }

# in_job SCRIPT [SALLOC_OPTION...]
in_job() { lab run head salloc -Q -N4 "${@:2}" sh -c "PATH=/home/lab:\$PATH; $1"; }

@test "with no host option the job's nodes are used, beside a step that fills them" {
    random_file file 3000000
    run -0 in_job 'srun -n8 sh -c "touch full; sleep 100" & until squeue -hs | grep -q .; do sleep 0.1; done
        SLURM_LABELIO=1 SRUN_EXPORT_ENV=NONE relaycp push file /srv/; status=$?; kill $!; wait; exit $status' -n8
    assert_line --regexp '^ok +node\[1-4\] '
    assert_on_nodes file 1 2 3 4
}

@test "-w and -x pick a part of the job, and --launcher overrides the choice" {
    echo data >file
    run -0 in_job 'relaycp hosts -x node2 && relaycp push -q -w "node[2-4]" -x node3 file /srv/'
    assert_output $'node1\nnode3\nnode4'
    assert_on_nodes file 2 4
    [[ ! -e $(srv node1)/file && ! -e $(srv node3)/file ]]
    run -1 in_job 'relaycp push --launcher ssh file /srv/'
    assert_line --regexp '^failed .*Permission denied'
    run -2 in_job 'relaycp push --launcher slurm -w node4 file /srv/' -N2 -w 'node[1-2]'
    assert_output --regexp '^relaycp: node4 is not a node of Slurm job [0-9]+$'
    run -2 on_head push --launcher slurm file /srv/
    assert_output --partial 'not inside a Slurm job'
}

@test "it works in an sbatch script, whose own node is among the hosts" {
    random_file file 1000000
    cp file "$(home head)/relaycp" "$(home node1)/"
    lab run head sbatch -Q --wait -N4 --ntasks-per-node 2 -o /srv/log --wrap \
        'cd && ./relaycp push file /srv/ && ./relaycp pipe -- cksum <file'
    assert_on_nodes file 1 2 3 4
    assert_equal "$(grep -c "^node.: $(cksum <file)" "$(srv node1)/log")" 4
}

@test "nothing of the control channel crosses Slurm in clear" {
    echo data >file
    lab root node2 timeout 60 tcpdump -Z root --immediate-mode -U -B 65536 -i eth0 -w /tmp/packets 2>log &
    eventually grep -q listening log
    in_job 'relaycp push -q file /srv/secret-place/'
    sleep 0.3
    lab root node2 sh -c 'kill "$(pgrep -x tcpdump)"'
    wait $!
    lab root node2 grep -qa relaycp-boot:ready /tmp/packets
    run -1 lab root node2 grep -a /srv/secret-place /tmp/packets
}

@test "scancel leaves no process" {
    in_job 'relaycp pipe --from "sleep 100" -- sh -c "touch /srv/began; cat"' >/dev/null 2>&1 3>&- &
    for node in $(lab hosts); do eventually test -e "$(srv "$node")/began"; done
    lab run head scancel --me
    eventually lab_is_idle
}

@test "ranks join under srun, and relaycp run starts them in a job" {
    for host in head $(lab hosts); do cp "$BUILD/tests/scenarios" "$(srv "$host")"; done
    run -0 in_job 'RELAYCP_MEET=node1:7100 RELAYCP_SECRET=0123456789abcdef srun -n8 /srv/scenarios describe broadcasts' -n8
    assert_line --regexp '^7 8 1: .* on node4'
    run -0 in_job 'relaycp run --per-host 2 --copy -- ./scenarios describe broadcasts'
    assert_line --regexp '^node4/7: 7 8 1: '
}

@test "in a --no-kill allocation a lost node costs only that node" {
    random_file file $((16 * MIB))
    lab shape head 80mbit
    in_job 'relaycp push --timeout 3 file /srv/; echo "status $?"
        until [ -e down ]; do sleep 0.1; done; relaycp push --timeout 3 file /srv/again' --no-kill >"$WORK/out" 2>&1 3>&- &
    eventually has_partial "$(srv node2)" 4096
    lab crash node2
    eventually grep -q 'status 1' "$WORK/out"
    lab shape head none
    lab root head scontrol update NodeName=node2 State=DOWN Reason=lost
    touch down
    wait $! || (($? == 1))
    lab boot node2
    assert_equal "$(grep -c '^ok  *node\[1,3-4\]' "$WORK/out") $(grep -c '^failed  *node2 ' "$WORK/out")" '2 2'
    assert_on_nodes file 1 3 4
    cmp file "$(srv node4)/again"
}
