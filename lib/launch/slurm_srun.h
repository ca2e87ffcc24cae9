/* The command line and the environment of an srun that starts one task on each of some nodes. */
#pragma once

#include "launch/launch.h"
#include "launch/slurm_job.h"

struct slurm_request {
    const struct slurm_job *job;
    const struct host *const *nodes; /* The job must still have each of them. */
    size_t count;
    const char *command; /* The bootstrap's command. */
    /*
     * The port at which the tasks dial the launcher. With 0 there is one node, and the command runs
     * on srun's own standard input and output.
     */
    uint16_t port;
    const struct launch_options *options;
};

/* Appends srun's arguments and the changes to its environment, as strings for struct spawn. */
void slurm_srun_put(struct buffer *arguments, struct buffer *settings,
                    const struct slurm_request *request);
