#!/usr/bin/env bats
# Inside a real Slurm, on nodes that let nobody in by ssh.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154
# bats file_tags=lab

load common
load lab
load slurm

setup_file() {
    ((EUID == 0)) || return 0
    start_slurm_lab 4 SrunPortRange=20001-20100
}

# What a command has on its node: its GPUs, its network cards and its processors.
SHARE='echo "${CUDA_VISIBLE_DEVICES:-none} ${OMPI_MCA_btl_openib_if_include:-none} $SLURM_CPUS_ON_NODE"'

# Brings back a node that has crashed, or that Slurm has marked as down.
revive() {
    lab reboot "$1"
    start_slurm SrunPortRange=20001-20100
}

# Only Slurm's own ports on the launcher are open. "lab mend head" undoes it.
firewall_launcher() {
    ip netns exec "$LAB-head" nft -f - <<'END'
table inet firewall {
    chain in {
        type filter hook input priority 0; policy drop
        iif lo accept
        ct state established,related accept
        tcp dport { 6817, 20001-20100 } accept
    }
}
END
}

has_no_step() { ! lab run head squeue --noheader --steps --format=%j | grep -q relaycp; }
has_no_process() { [[ -z $(lab processes "$1") ]]; }
has_no_srun() { ! lab root head pgrep -x srun >/dev/null; }

@test "with no host option the job's nodes are used, beside a step that fills them" {
    random_file file 3000000
    run -0 in_job 'srun -n8 sh -c "touch full; sleep 100" & until squeue -hs | grep -q .; do sleep 0.1; done
        SLURM_LABELIO=1 SRUN_EXPORT_ENV=NONE relaycp push file /srv/; status=$?; kill $!; wait; exit $status' -n8
    assert_line --regexp '^ok +node\[1-4\] '
    assert_on_nodes file 1 2 3 4
}

@test "srun is not given a download's token" {
    [[ -z ${SLURM_SYSTEM:-} ]] || skip "these hosts have no Python"
    mkdir -p bin files/models/org/model/main
    echo content >files/models/org/model/main/file
    printf '#!/bin/sh\nenv >>/srv/seen\nexec /usr/bin/srun "$@"\n' >bin/srun
    chmod +x bin/srun
    cp "$PROJECT/tests/stand_ins/server.py" .
    run -0 in_job 'python3 server.py /srv 8000 & until [ -s ports ]; do sleep 0.05; done
        PATH=/srv/bin:$PATH HF_TOKEN=hf_secret HF_ENDPOINT=http://127.0.0.1:8000 relaycp push hf://org/model /srv/
        status=$?; kill $!; exit $status'
    assert_equal "$(<"$(srv node4)/file")" content
    assert_equal "$(grep ^HF_ seen)" HF_ENDPOINT=http://127.0.0.1:8000
}

@test "the job's nodes can be the sources, listed or not" {
    for node in $(lab hosts); do lab run "$node" sh -c "mkdir step && head -c 1M /dev/urandom >step/$node"; done
    run -0 in_job 'set -e
        relaycp gather --merge /srv/step/ step
        relaycp allgather /srv/step
        relaycp push -x node4 node4:/srv/step/ /srv/copy
        srun -N1 -n1 -w node2 rm -r /srv/step
        relaycp repair /srv/step
        relaycp verify /srv/step'
    assert_equal "$(find step -type f | wc -l)" 4
    assert_on_nodes step 1 2 3 4
    for number in 1 2 3; do diff -r step "$(srv "node$number")/copy"; done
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
    [[ -z ${SLURM_SYSTEM:-} ]] || skip "these hosts have no tcpdump"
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
    lab run head scancel --user=lab
    eventually lab_is_idle
}

@test "ranks join under srun, and relaycp run starts them in a job" {
    [[ ${SLURM_SYSTEM:-} != debian11 ]] || skip "the test's program needs a newer system"
    for host in head $(lab hosts); do cp "$BUILD/tests/scenarios" "$(srv "$host")"; done
    run -0 in_job 'RELAYCP_MEET=node1:7100 RELAYCP_SECRET=0123456789abcdef srun -n8 /srv/scenarios describe broadcasts' -n8
    assert_line --regexp '^7 8 1: .* on node4'
    run -0 in_job 'srun -N1 -n2 /srv/scenarios describe broadcasts' -n8
    assert_line --regexp '^1 2 1: .* on node1'
    run -0 in_job 'relaycp run --per-host 2 --copy -- ./scenarios describe broadcasts'
    assert_line --regexp '^node4/7: 7 8 1: '
}

@test "under --gpus and -c 1, one step gives commands all that the job has on their nodes" {
    echo "$SHARE" >share
    run -0 in_job 'relaycp push -q share /srv/ && relaycp run -q -- sh /srv/share | sort &&
        relaycp run -q -x "node[2-3]" -- sh /srv/share | sort && relaycp run -q -w node1 -- sh /srv/share &&
        count_steps' --gpus=10 -c1 -n8
    assert_output - <<'END'
node1: 0,1,2,3 none 2
node2: 0,1,2,3 none 2
node3: 0 none 2
node4: 0 none 2
node1: 0,1,2,3 none 2
node4: 0 none 2
node1: 0,1,2,3 none 2
4 steps
END
}

@test "a heterogeneous job gets the files on all its components, in one step" {
    echo "$SHARE" >share
    run -0 in_job 'relaycp push -q share /srv/ && relaycp run -q -w "node[2-3]" -- sh /srv/share | sort &&
        relaycp run -q -w "node[3-4]" -- sh /srv/share | sort && count_steps' -N2 -w 'node[1-2]' --gres=gpu:2 : -N2 -n4
    assert_on_nodes share 1 2 3 4
    assert_output - <<'END'
node2: 0,1 none 1
node3: none none 2
node3: none none 2
node4: none none 2
3 steps
END
}

@test "a job that is submitted from a heterogeneous one takes its own nodes" {
    echo data | tee file >"$(srv node3)/source"
    cp "$(home head)/relaycp" "$(home node3)/"
    in_job 'sbatch -Q --wait -N2 -w node3,node4 -o /srv/log --wrap "\$HOME/relaycp push source /srv/file"' \
        -N1 -w node1 : -N1 -w node2
    assert_on_nodes file 3 4
    [[ ! -e $(srv node1)/file ]]
}

@test "variables that srun takes for options spoil nothing, and commands see the job's but no task's" {
    run -0 in_job 'export SLURM_DEBUG=1 SRUN_OUTPUT=/dev/null SRUN_ERROR=/dev/null SLURM_STDERRMODE=/dev/null \
        SLURM_TASK_PROLOG=/bin/false SLURM_GRES=absent:1 SLURM_MEM_PER_NODE=1T SLURM_EXACT=1 SLURM_SITE="a  \$(b)"
        relaycp pipe -q -- env </dev/null && relaycp pipe -q -w node1 -- env </dev/null' -c2 -J mine
    assert_equal "$(grep -cF ': SLURM_SITE=a  $(b)' <<<"$output")" 5
    assert_line 'node3: SLURM_CPUS_PER_TASK=2'
    assert_line 'node3: SLURM_JOB_NAME=mine'
    assert_line 'node3: SLURMD_NODENAME=node3'
    refute_output --regexp ': (RELAYCP_HIDDEN|SLURM_(PROCID|NTASKS|STEP_[IN]|LABELIO|PTY_PORT))'
}

# bats test_tags=slow
@test "commands keep their GPUs however the job asked for them" {
    for node in $(lab hosts); do echo "$SHARE" >"$(srv "$node")/share"; done
    while IFS='|' read -r options share; do
        # shellcheck disable=SC2086
        run -0 in_job 'relaycp pipe -q -x node2 -- sh /srv/share </dev/null | sort && count_steps' $options </dev/null
        assert_output "$(printf "node%d: $share\n" 1 3 4)"$'\n1 steps'
    done <<'END'
--gres=gpu:3|0,1,2 none 1
--gres=gpu:small:1,nic:1|2 mlx4_4 1
--gpus=16 --gres=nic:1|0,1,2,3 mlx4_4 1
--gpus-per-node=2 --mem-per-gpu=50|0,1 none 1
--gpus-per-task=1 -n8 --mem-per-cpu=50|0,1 none 2
--gpus=8 --cpus-per-gpu=1 --gpus-per-node=2|0,1 none 2
END
}

# bats test_tags=slow
@test "a push works beside a step that holds the GPUs and the memory" {
    echo data >file
    in_job 'srun -n8 sleep 100 & until squeue -hs | grep -q .; do sleep 0.1; done
        relaycp push -q file /srv/; status=$?; kill $!; wait; exit $status' -n8 --gpus=8 --mem=500
    assert_on_nodes file 1 2 3 4
}

# bats test_tags=slow
@test "commands get their GPUs beside a step that holds them, and from inside one" {
    [[ ${SLURM_SYSTEM:-} != debian11 ]] || skip "before Slurm 22.05, steps share only processors"
    echo "$SHARE" | tee share >"$(srv node1)/share"
    cp "$(home head)/relaycp" "$(home node1)/"
    run -0 in_job 'srun -n8 sleep 100 2>/dev/null & until squeue -hs | grep -q .; do sleep 0.1; done
        relaycp push -q share /srv/ && srun --overlap -N1 -n1 -w node1 relaycp run -q -- sh /srv/share | sort
        kill $!; wait' -n8 --gres=gpu:2 --mem=500
    assert_output "$(printf 'node%d: 0,1 none 2\n' 1 2 3 4)"
}

# bats test_tags=slow
@test "sbatch reaches all components of a heterogeneous job, with few --ports" {
    echo "$SHARE" | tee share >"$(srv node1)/share"
    cp "$(home head)/relaycp" "$(home node1)/"
    printf '%s\n' '#!/bin/sh' '#SBATCH -N1 -w node1 -o /srv/log' '#SBATCH hetjob' '#SBATCH -N3 --gpus=3' \
        '$HOME/relaycp push -q --ports 7000-7001 share /srv/ && $HOME/relaycp run -q -w node1,node4 -- sh /srv/share | sort' >script
    lab run head sbatch -Q --wait script
    assert_on_nodes share 2 3 4
    assert_equal "$(<"$(srv node1)/log")" $'node1: none none 1\nnode4: 0 none 1'
}

# bats test_tags=slow
@test "a task of a job array takes its own nodes" {
    for node in $(lab hosts); do cp "$(home head)/relaycp" "$(home "$node")/"; done
    lab run head sbatch -Q --wait --array=1-2 -N2 -n4 -o /srv/log --wrap \
        '$HOME/relaycp run -q -- sh -c "echo \$SLURM_ARRAY_TASK_ID >/srv/task"'
    assert_equal "$(for node in $(lab hosts); do cat "$(srv "$node")/task"; done | sort | xargs)" '1 1 2 2'
}

# bats test_tags=slow
@test "behind a firewall the tasks dial a port of SrunPortRange, and other --ports cost a step each" {
    echo data >file
    firewall_launcher
    run -0 in_job 'relaycp push -q file /srv/ && count_steps && relaycp push -q --ports 7000-7009 file /srv/again'
    lab mend head
    assert_line --index 0 '1 steps'
    assert_line --regexp 'warning: node\[1-4\]: cannot connect to port 700. of the launcher \(no answer\), so each'
    assert_on_nodes file 1 2 3 4
    cmp file "$(srv node4)/again"
}

# bats test_tags=slow
@test "a node without bash takes a step of its own, and the others share one" {
    echo data >file
    lab root node3 mount --bind /dev/null /bin/bash
    run -0 in_job 'relaycp push -q file /srv/ && relaycp run -q -- squeue -hs -o %N | sed -n "s/^node1: //p"'
    lab root node3 umount /bin/bash
    assert_line --regexp 'warning: node3: cannot connect to port [0-9]+ of the launcher \(.*bash.*\)'
    assert_line 'node[1-2,4]'
    assert_line node3
    assert_on_nodes file 1 2 3 4
}

# bats test_tags=slow
@test "a node that is dead or silent, which Slurm does not know yet, costs only that node" {
    echo data >file
    for fault in 'crash 3' 'cut 60'; do
        rm -f ready broken
        in_job "touch ready; until [ -e broken ]; do sleep 0.1; done
            relaycp push --timeout ${fault#* } file /srv/${fault% *}/" --no-kill --gpus=4 >"$WORK/out" 2>&1 3>&- &
        eventually test -e ready
        lab "${fault% *}" node3
        touch broken
        wait $! || (($? == 1))
        lab root head scontrol update NodeName=node3 State=DOWN Reason=lost
        lab mend node3
        revive node3
        run cat "$WORK/out"
        assert_line --regexp '^ok +node\[1-2,4\] '
        assert_line --regexp '^failed +node3 '
        for node in node1 node2 node4; do cmp file "$(srv "$node")/${fault% *}/file"; done
    done
    assert_line --regexp '^failed +node3 +Slurm cannot start a task there: '
}

# bats test_tags=slow
@test "a node that Slurm takes away during a push, or whose connections are reset, costs only that node" {
    mkfifo feed
    random_file file $((4 * MIB))
    in_job 'relaycp pipe -- sh -c "touch /srv/began; cat >/srv/file" <feed' --no-kill >"$WORK/out" 2>&1 3>&- &
    exec 4>feed
    for node in $(lab hosts); do eventually test -e "$(srv "$node")/began"; done
    # A node that has rebooted resets its connections. ss can do so if the kernel lets it.
    ip netns exec "$LAB-node2" ss --kill --tcp state established
    lab crash node2
    lab root head scontrol update NodeName=node3 State=DOWN Reason=lost
    eventually has_no_process node3
    cat file >&4
    exec 4>&-
    wait $! || (($? == 1))
    lab root head scontrol update NodeName=node2 State=DOWN Reason=lost
    lab reboot node3
    revive node2
    run cat "$WORK/out"
    assert_line --regexp '^ok +node\[1,4\] '
    assert_on_nodes file 1 4
}

# bats test_tags=slow
@test "no step or process outlives a launcher that is interrupted or killed" {
    for signal in INT KILL; do
        rm -f "/dev/shm/$LAB.lab/"*/srv/{began,checked}
        in_job 'sh -c "echo \$\$ >launcher; exec env --default-signal relaycp run -- sh -c \"touch /srv/began; sleep 100\""
            until [ -e checked ]; do sleep 0.1; done' >/dev/null 2>&1 3>&- &
        for node in $(lab hosts); do eventually test -e "$(srv "$node")/began"; done
        run -1 has_no_step
        lab run head kill -s "$signal" "$(<launcher)"
        eventually has_no_step
        for node in $(lab hosts); do eventually has_no_process "$node"; done
        eventually has_no_srun
        touch checked
        wait $!
    done
}

# bats test_tags=slow
@test "--sudo works in the step, and a node's own error is reported for that node" {
    [[ -z ${SLURM_SYSTEM:-} ]] || skip "these hosts have no sudo"
    echo data >file
    for node in $(lab hosts); do
        [[ $node == node4 ]] && rule=ALL || rule='NOPASSWD: ALL'
        echo "lab ALL=(ALL) $rule" | lab root "$node" sh -c 'install -m 440 /dev/stdin /run/sudoers &&
            mount --bind /run/sudoers /etc/sudoers && mount -t tmpfs -o mode=700 root /root'
    done
    run -0 in_job 'relaycp push --sudo file /run/closed/; count_steps'
    assert_line --regexp '^failed +node4 +sudo: a password is required'
    assert_line '1 steps'
    for node in node1 node2 node3; do lab root "$node" cat /run/closed/file | cmp - file; done
}

# bats test_tags=slow
@test "a job that has ended, or never was, gives Slurm's reason" {
    echo data >file
    job=$(in_job 'echo $SLURM_JOB_ID')
    run -1 lab run head env SLURM_JOB_ID="$job" SLURM_JOB_NODELIST='node[1-4]' /home/lab/relaycp push file /srv/
    assert_line --regexp '^failed +node\[1-4\] +.*(xpired|has lost)'
    run -2 lab run head env SLURM_JOB_ID=999999 SLURM_JOB_NODELIST='node[1-4]' /home/lab/relaycp push file /srv/
    assert_output --regexp '^relaycp: cannot look up Slurm job 999999: .*Invalid job id'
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
    revive node2
    assert_equal "$(grep -c '^ok  *node\[1,3-4\]' "$WORK/out") $(grep -c '^failed  *node2 ' "$WORK/out")" '2 2'
    assert_on_nodes file 1 3 4
    cmp file "$(srv node4)/again"
    grep -q '^failed  *node2  *Slurm job [0-9]* has lost this node$' "$WORK/out"
}
