#include "launch/slurm.h"

#include <stdio.h>
#include <string.h>

#include "base/format.h"
#include "base/parse.h"
#include "base/text.h"

enum {
    COMPONENTS_MAX = 1024 /* Slurm itself allows 128. */
};

/*
 * A heterogeneous job has variables such as SLURM_JOB_NODELIST_HET_GROUP_0 for each component. The
 * plain SLURM_JOB_NODELIST is then unset, or names the first component alone.
 */
static struct phrase component_variable(const char *stem, unsigned component)
{
    struct phrase name;

    snprintf(name.text, sizeof name.text, "%s_HET_GROUP_%u", stem, component);
    return name;
}

/*
 * Returns 0 unless the job is heterogeneous. A job that was submitted from inside such a job
 * inherits its variables, so they count only if they name this job, and only as many as it has.
 */
static unsigned count_components(void)
{
    const char *own = getenv("SLURM_JOB_ID"), *size = getenv("SLURM_HET_SIZE");
    bool is_among = false;
    struct error ignored;
    uint64_t count;

    if (!own || !size || !parse_number(size, COMPONENTS_MAX, &count, &ignored))
        return 0;
    for (unsigned i = 0; i < count; i++) {
        const char *id = getenv(component_variable("SLURM_JOB_ID", i).text);

        is_among |= id && strcmp(id, own) == 0;
    }
    return is_among ? (unsigned)count : 0;
}

bool slurm_in_job(void)
{
    return text_is_given(getenv("SLURM_JOB_ID")) &&
           (text_is_given(getenv("SLURM_JOB_NODELIST")) || count_components() > 0);
}

const char *slurm_job_id(void)
{
    const char *first = getenv("SLURM_JOB_ID_HET_GROUP_0");

    return first && count_components() > 0 ? first : getenv("SLURM_JOB_ID");
}

static bool add_from(const char *variable, struct hostlist *nodes, struct error *error)
{
    if (!text_is_given(getenv(variable)))
        return FAIL(error, "%s is not set", variable);
    return hostlist_add_expression(nodes, getenv(variable), error) ||
           FAIL_WITHIN(error, "%s", variable);
}

bool slurm_add_nodes(struct hostlist *nodes, struct error *error)
{
    if (!slurm_in_job())
        return FAIL(error, "this is not inside a Slurm job; start it with salloc or sbatch");

    unsigned components = count_components();
    if (components == 0)
        return add_from("SLURM_JOB_NODELIST", nodes, error);
    for (unsigned i = 0; i < components; i++)
        if (!add_from(component_variable("SLURM_JOB_NODELIST", i).text, nodes, error))
            return false;
    return true;
}

bool slurm_check_hosts(const struct host *hosts, size_t count, struct error *error)
{
    struct hostlist nodes = {0};
    bool ok = slurm_add_nodes(&nodes, error);

    for (size_t i = 0; ok && i < count; i++)
        ok = hostlist_has(&nodes, &hosts[i]) ||
             FAIL(error, "%s is not a node of Slurm job %s", hosts[i].label, slurm_job_id());
    hostlist_free(&nodes);
    return ok;
}
