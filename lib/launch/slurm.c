#include "launch/slurm.h"

#include <inttypes.h>

#include "base/text.h"
#include "launch/bootstrap.h"

bool slurm_in_job(void)
{
    return text_is_given(getenv("SLURM_JOB_ID")) && text_is_given(getenv("SLURM_JOB_NODELIST"));
}

bool slurm_add_nodes(struct hostlist *nodes, struct error *error)
{
    if (!slurm_in_job())
        return FAIL(error, "this is not inside a Slurm job; start it with salloc or sbatch");
    return hostlist_add_expression(nodes, getenv("SLURM_JOB_NODELIST"), error) ||
           FAIL_WITHIN(error, "SLURM_JOB_NODELIST");
}

bool slurm_check_hosts(const struct host *hosts, size_t count, struct error *error)
{
    struct hostlist nodes = {0};
    bool ok = slurm_add_nodes(&nodes, error);

    for (size_t i = 0; ok && i < count; i++)
        ok = hostlist_has(&nodes, &hosts[i]) || FAIL(error, "%s is not a node of Slurm job %s",
                                                     hosts[i].label, getenv("SLURM_JOB_ID"));
    hostlist_free(&nodes);
    return ok;
}

void slurm_put_step(struct buffer *arguments, struct buffer *settings, const struct host *host,
                    micros timeout)
{
    /*
     * Both --nodes and --ntasks are needed, since an inherited count would win otherwise. Only with
     * --unbuffered does srun pass bytes on unchanged.
     */
    static const char *const options[] = {"srun",         "--overlap",  "--nodes=1",
                                          "--ntasks=1",   "--no-kill",  "--unbuffered",
                                          "--export=ALL", "--mpi=none", "--cpu-bind=none",
                                          "--chdir=/",    "--quiet",    "--job-name=relaycp"};
    /* srun reads these as options. They describe the user's own steps, and would spoil this one. */
    static const char *const unwanted[] = {
        "SLURM_LABELIO",      "SLURM_STDINMODE", "SLURM_STDOUTMODE",      "SLURM_STDERRMODE",
        "SLURM_BCAST",        "SLURM_SEND_LIBS", "SLURM_NTASKS_PER_NODE", "SLURM_NTASKS_PER_GPU",
        "SLURM_DISTRIBUTION", "SLURM_HOSTFILE",  "SLURM_EXCLUSIVE",       "SLURM_EXACT",
        "SRUN_CPUS_PER_TASK", "SRUN_CONTAINER"};

    for (size_t i = 0; i < COUNT_OF(options); i++)
        wire_put_string(arguments, options[i]);
    /*
     * Without --immediate, a step on a node that the job has lost would wait for ever. With less
     * than 2 s, even a good step may be refused.
     */
    buffer_printf(arguments, "--immediate=%" PRId64 "%c--nodelist=%s%c", MAX(timeout / SECOND, 2),
                  '\0', host->machine, '\0');
    wire_put_string(arguments, "/bin/sh");
    wire_put_string(arguments, "-c");
    wire_put_string(arguments, bootstrap_command);
    for (size_t i = 0; i < COUNT_OF(unwanted); i++)
        wire_put_string(settings, unwanted[i]);
}
