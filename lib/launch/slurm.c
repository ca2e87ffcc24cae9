#include "launch/slurm.h"

#include <stdio.h>

#include "base/format.h"
#include "base/text.h"

/*
 * A heterogeneous job has such a variable for each component. The plain SLURM_JOB_NODELIST is then
 * unset, or names the first component alone.
 */
static struct phrase component_variable(unsigned component)
{
    struct phrase name;

    snprintf(name.text, sizeof name.text, "SLURM_JOB_NODELIST_HET_GROUP_%u", component);
    return name;
}

static bool has_component(unsigned component)
{
    return text_is_given(getenv(component_variable(component).text));
}

bool slurm_in_job(void)
{
    return text_is_given(getenv("SLURM_JOB_ID")) &&
           (text_is_given(getenv("SLURM_JOB_NODELIST")) || has_component(0));
}

const char *slurm_job_id(void)
{
    const char *first = getenv("SLURM_JOB_ID_HET_GROUP_0");

    return text_is_given(first) ? first : getenv("SLURM_JOB_ID");
}

static bool add_from(const char *variable, struct hostlist *nodes, struct error *error)
{
    return hostlist_add_expression(nodes, getenv(variable), error) ||
           FAIL_WITHIN(error, "%s", variable);
}

bool slurm_add_nodes(struct hostlist *nodes, struct error *error)
{
    if (!slurm_in_job())
        return FAIL(error, "this is not inside a Slurm job; start it with salloc or sbatch");
    if (!has_component(0))
        return add_from("SLURM_JOB_NODELIST", nodes, error);
    for (unsigned i = 0; has_component(i); i++)
        if (!add_from(component_variable(i).text, nodes, error))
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
