#include "api/join/launchers.h"

#include <string.h>

#include "base/memory.h"
#include "base/text.h"
#include "links/network.h"

/*
 * These are relaycp run, torchrun, Open MPI, MPICH and srun. The first that is present wins, and
 * srun is last because it may start mpirun or torchrun, whose ranks inherit its variables.
 */
static const struct launcher launchers[] = {
    {"RELAYCP_RANK", "RELAYCP_SIZE", .local_rank = "RELAYCP_LOCAL_RANK"},
    {"RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE",
     .job_names = {"TORCHELASTIC_RUN_ID", "MASTER_ADDR", "MASTER_PORT"}},
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK",
     "OMPI_COMM_WORLD_LOCAL_SIZE", .job_names = {"PMIX_NAMESPACE", "OMPI_MCA_orte_hnp_uri"}},
    {"PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS",
     .job_names = {"SLURM_STEP_ID", "SLURM_JOB_ID", "SLURM_CLUSTER_NAME"}},
    {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", .host_count = "SLURM_STEP_NUM_NODES",
     .job_names = {"SLURM_STEP_ID", "SLURM_JOB_ID", "SLURM_CLUSTER_NAME"}},
};

const char *launchers_read(const char *name)
{
    const char *text = name ? getenv(name) : NULL;

    return text_is_given(text) ? text : NULL;
}

const struct launcher *launchers_find(void)
{
    for (size_t i = 0; i < COUNT_OF(launchers); i++)
        if (launchers_read(launchers[i].rank) && launchers_read(launchers[i].size))
            return &launchers[i];
    return NULL;
}

static bool has_value(const char *name, const char *value)
{
    const char *text = launchers_read(name);

    return text && value && strcmp(text, value) == 0;
}

bool launcher_uses_one_host(const struct launcher *launcher)
{
    return has_value(launcher->host_count, "1") ||
           has_value(launcher->local_size, launchers_read(launcher->size));
}

/* Jobs on different hosts may all call their meeting point "localhost", so the host counts too. */
bool launcher_name_job(const struct launcher *launcher, struct buffer *name)
{
    for (size_t i = 0; i < COUNT_OF(launcher->job_names); i++) {
        const char *text = launchers_read(launcher->job_names[i]);

        wire_put_string(name, text ? text : "");
    }
    if (launcher_uses_one_host(launcher))
        wire_put_u64(name, network_machine());
    return launchers_read(launcher->job_names[0]) != NULL;
}
