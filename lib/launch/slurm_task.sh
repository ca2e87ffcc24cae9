#!/bin/sh
# What srun runs on each node. $1 is the bootstrap's command. In a step for several nodes, $2 is
# slurm_dial.sh and $3 is the launcher's port. slurm_step.h describes the lines that it prints.
#
# The build joins this file into one line (see the Makefile), so a comment has lines of its own.
# Variables have names that a user is unlikely to export, since the agent would inherit them.

# srun has made these describe our step, and not the job.
unset SLURM_JOB_NAME SLURM_JOB_NODELIST SRUN_DEBUG

# Gives back the variables that were hidden from srun (see slurm_srun.c), unless Slurm has set them
# for this node. The launcher has checked that each name is a plain word.
for hidden_name in $RELAYCP_HIDDEN; do
    eval "export $hidden_name=\"\${$hidden_name-\$RELAYCP_HIDDEN_$hidden_name}\""
    unset "RELAYCP_HIDDEN_$hidden_name"
done
unset RELAYCP_HIDDEN
launcher_address=$SLURM_LAUNCH_NODE_IPADDR

# With these, MPI or PyTorch in a command of `pipe` or `run` would take itself for a task of srun.
unset SLURM_PROCID SLURM_LOCALID SLURM_NODEID SLURM_GTIDS SLURM_TASK_PID
unset SLURM_NTASKS SLURM_NPROCS SLURM_NNODES SLURM_TASKS_PER_NODE SLURM_NTASKS_PER_NODE
unset SLURM_STEP_ID SLURM_STEPID SLURM_STEP_NODELIST SLURM_STEP_NUM_NODES SLURM_STEP_NUM_TASKS
unset SLURM_STEP_TASKS_PER_NODE SLURM_STEP_LAUNCHER_PORT SLURM_STEP_RESV_PORTS
unset SLURM_SRUN_COMM_HOST SLURM_SRUN_COMM_PORT SLURM_LAUNCH_NODE_IPADDR
# An srun in such a command would take these for its options.
unset SLURM_LABELIO SLURM_DISTRIBUTION SLURM_PTY_PORT
unset SLURM_CPU_BIND SLURM_CPU_BIND_LIST SLURM_CPU_BIND_TYPE SLURM_CPU_BIND_VERBOSE

[ $# -gt 1 ] || exec /bin/sh -c "$1"

# The agent gets these signals too. If this shell ended first, Slurm would not let it tidy up.
trap : HUP INT TERM
echo "relaycp-task:started $SLURMD_NODENAME" >&2
# With -p, bash reads no start-up file.
bash -p -c "$2" bash "$1" "$launcher_address" "$3"
echo relaycp-task:ended >&2
