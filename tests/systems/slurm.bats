#!/usr/bin/env bats
# Sixteen nodes under three releases of Slurm, and all of lab_slurm.bats under the other two.
# shellcheck disable=SC2016,SC2030,SC2031,SC2034,SC2154
# bats file_tags=lab

load ../e2e/common
load ../e2e/lab
load ../e2e/slurm

# A test may have to make its root first, and may run a whole file of others.
BATS_TEST_TIMEOUT=1500

setup() {
    require_root
    enter_work_folder
}

teardown() {
    ((EUID == 0)) || return 0
    [[ -z ${LAB:-} ]] || lab down
    leave_work_folder
}

# push_to_sixteen RELEASE
push_to_sixteen() {
    start_slurm_lab 16
    cd "$(srv head)" || return
    random_file file $((2 * MIB))
    run -0 in_job 'srun --version && relaycp push -q file /srv/ && count_steps' -N16 --gpus=20
    assert_line --index 0 --partial " $1."
    assert_line --index 1 '1 steps'
    assert_on_nodes file {1..16}
    run -0 in_job 'relaycp run -q -- squeue --noheader --steps --job="$SLURM_JOB_ID" --format="%j %N" |
        sed -n "s/^node1: //p"' -N16 --gpus=20
    assert_output 'relaycp node[1-16]'
}

run_lab_tests() { bats --tap "$PROJECT/tests/e2e/lab_slurm.bats" 3>&-; }

@test "Slurm 22.05: a push to 16 nodes makes one step" { push_to_sixteen 22.05; }
@test "Slurm 24.11: a push to 16 nodes makes one step" { SLURM_SYSTEM=debian13 push_to_sixteen 24.11; }
@test "Slurm 20.11: a push to 16 nodes makes one step" { SLURM_SYSTEM=debian11 push_to_sixteen 20.11; }
@test "Slurm 24.11 passes the lab's tests" { SLURM_SYSTEM=debian13 run_lab_tests; }
@test "Slurm 20.11 passes the lab's tests" { SLURM_SYSTEM=debian11 run_lab_tests; }

@test "Slurm 24.11 gives racks from switches and from blocks" {
    for topology in tree block; do
        SLURM_SYSTEM=debian13 TOPOLOGY=$topology bats --tap --filter 'srun|Slurm' "$PROJECT/tests/e2e/lab_racks.bats" 3>&-
    done
}
