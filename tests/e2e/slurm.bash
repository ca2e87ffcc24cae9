# A lab with a real Slurm, whose nodes let nobody in by ssh. SLURM_SYSTEM may name a system of
# system-root, whose release of Slurm is then used.
# shellcheck shell=bash disable=SC2016

start_slurm() { "$PROJECT/tests/tools/lab-slurm" "$@" 3>&-; }

use_slurm_system() {
    local host root
    [[ -n ${SLURM_SYSTEM:-} ]] || return 0
    root=$("$PROJECT/tests/tools/system-root" "$SLURM_SYSTEM" slurmctld slurmd slurm-client munge)
    for host in head $(lab hosts); do lab system "$host" "$root"; done
    install -m 755 "$BUILD/relaycp-static" "$(home head)/relaycp"
}

# start_slurm_lab NODES [SETTING...]
start_slurm_lab() {
    local host
    start_lab "$1"
    use_slurm_system
    for host in $(lab hosts); do rm "$(home "$host")/.ssh/authorized_keys"; done
    start_slurm "${@:2}"
}

no_job_is_ending() { [[ -z $(lab run head squeue --noheader --states=completing) ]]; }

# in_job SCRIPT [SALLOC_OPTION...]
# The script may call count_steps once. Slurm numbers a job's steps from 0, so the number of one
# more is the count of those so far.
in_job() {
    # Until a job has left its nodes, they keep calling any srun of it that was killed. A new salloc
    # may draw the same port, and fails if it gets such a call while it waits for those nodes.
    eventually no_job_is_ending || return
    lab run head salloc -Q -N4 "${@:2}" sh -c '
        count_steps() {
            env -i PATH="$PATH" srun --jobid="$SLURM_JOB_ID" ${SLURM_HET_SIZE:+--het-group=0} -N1 -n1 --gres=none \
                sh -c "echo \$SLURM_STEP_ID steps"
        }
        PATH=/home/lab:$PATH
        '"$1"
}
