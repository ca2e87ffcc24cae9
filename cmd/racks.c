#include "cmd/racks.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"
#include "cmd/terminal.h"
#include "hosts/fold.h"
#include "launch/slurm.h"
#include "launch/slurm_job.h"

/* A slow controller must not hold a job up for what is only a hint. */
#define TOPOLOGY_PATIENCE (5 * SECOND)

/* Whether two names are the same, or one is the other with a domain added. */
static bool is_same_machine(const char *one, const char *other)
{
    size_t shorter = MIN(strlen(one), strlen(other));

    return strncasecmp(one, other, shorter) == 0 && strchr(".", one[shorter]) &&
           strchr(".", other[shorter]);
}

/* Takes the rack of the first host in `list` that is the machine `name`, if any is needed. */
static void adopt_rack(struct job_request *job, const struct hostlist *list, const char *name)
{
    for (size_t i = 0; !*job->launcher_rack && text_is_given(name) && i < list->hosts.count; i++) {
        const struct host *host = &list->hosts.items[i];

        if (host->rack && is_same_machine(host->machine, name))
            snprintf(job->launcher_rack, sizeof job->launcher_rack, "%s", host->rack);
    }
}

static void adopt_rack_by_host_name(struct job_request *job, const struct hostlist *list)
{
    char name[HOST_NAME_MAX + 1] = "";

    if (gethostname(name, sizeof name - 1) == 0)
        adopt_rack(job, list, name);
}

bool racks_find_launcher(struct options *options, struct error *error)
{
    const char *name = getenv(RACK_VARIABLE);

    if (!text_is_given(name)) {
        adopt_rack_by_host_name(&options->job, &options->hosts);
        return true;
    }
    if (!rack_check_name(name, error))
        return FAIL_WITHIN(error, RACK_VARIABLE);
    snprintf(options->job.launcher_rack, sizeof options->job.launcher_rack, "%s", name);
    return true;
}

/* A host may be a node under a longer name, such as node1.ib. */
static const struct host *find_node(const struct hostlist *nodes, const struct host *host)
{
    const struct host *node =
        hostlist_find(nodes, &(struct host){.user = "", .machine = host->machine});
    char name[HOST_NAME_MAX + 1];

    snprintf(name, sizeof name, "%.*s", (int)strcspn(host->machine, "."), host->machine);
    return node ? node : hostlist_find(nodes, &(struct host){.user = "", .machine = name});
}

/* Slurm's names mean nothing beside those of a host file that gives every host a rack. */
static bool should_ask_slurm(const struct options *options)
{
    const struct launch_options *launch = &options->job.launch;
    bool any_lacks_rack = false;

    for (size_t i = 0; i < options->hosts.hosts.count; i++)
        any_lacks_rack |= !options->hosts.hosts.items[i].rack;
    return any_lacks_rack && options->hosts.hosts.count > 1 && slurm_in_job() &&
           !launch->local_folder && !launch_enters_containers(launch->method);
}

bool racks_ask_slurm(struct options *options, struct error *error)
{
    struct hostlist nodes = {0};
    struct error cause;
    bool ok = true;

    if (!should_ask_slurm(options))
        return true;
    if (!slurm_topology_load(&nodes, MIN(options->job.launch.timeout, TOPOLOGY_PATIENCE), &cause)) {
        if (options->verbose)
            terminal_say("going on without Slurm's racks: %s", cause.text);
        hostlist_free(&nodes);
        return true;
    }
    adopt_rack(&options->job, &nodes, getenv("SLURMD_NODENAME"));
    adopt_rack_by_host_name(&options->job, &nodes);
    for (size_t i = 0; ok && i < options->hosts.hosts.count; i++) {
        struct host *host = &options->hosts.hosts.items[i];
        const struct host *node = host->rack ? NULL : find_node(&nodes, host);

        ok = !node || host_set_rack(host, node->rack, error);
    }
    hostlist_free(&nodes);
    return ok;
}

/* Returns NULL or "" if the rack is not known. */
static const char *rack_of(const struct options *options, host_id id)
{
    return id == LAUNCHER_HOST ? options->job.launcher_rack
                               : options->hosts.hosts.items[id - 1].rack;
}

static int compare_hosts(const void *left, const void *right, void *numbers)
{
    host_id one = *(const host_id *)left, other = *(const host_id *)right;
    const uint32_t *number = numbers;
    int order = number_compare(number[one], number[other]);

    return order ? order : number_compare(one, other);
}

static void sort_by_rack(struct racks *racks, uint32_t *numbers, host_id count)
{
    for (host_id id = 0; id < count; id++)
        racks->order[id] = id;
    qsort_r(racks->order, count, sizeof *racks->order, compare_hosts, numbers);
    racks->layout.starts = racks->starts;
    for (uint32_t at = 0; at < count; at++)
        if (at == 0 || numbers[racks->order[at]] != numbers[racks->order[at - 1]])
            racks->starts[racks->layout.count++] = at;
    racks->starts[racks->layout.count] = count;
}

bool racks_arrange(struct racks *racks, const struct options *options, struct error *error)
{
    host_id count = (host_id)options->hosts.hosts.count + 1;
    uint64_t *ids = memory_allocate(count, sizeof *ids, error);
    uint32_t *numbers = NULL;
    bool ok = ids && (numbers = memory_allocate(count, sizeof *numbers, error)) &&
              (racks->order = memory_allocate(count, sizeof *racks->order, error)) &&
              (racks->starts = memory_allocate(count + 1, sizeof *racks->starts, error));

    for (host_id id = 0; ok && id < count; id++)
        ids[id] = rack_id(rack_of(options, id));
    ok = ok && rack_number(ids, count, numbers, &racks->receiving, error);
    if (ok)
        sort_by_rack(racks, numbers, count);
    free(ids);
    free(numbers);
    return ok;
}

void racks_free(struct racks *racks)
{
    free(racks->order);
    free(racks->starts);
}

/* `labels` is scratch. */
static void describe_rack(struct buffer *lines, const struct racks *racks, uint32_t rack,
                          const struct options *options, const char **labels)
{
    const char *name = rack_of(options, racks->order[racks->starts[rack]]);
    size_t count = 0;

    for (uint32_t at = MAX(racks->starts[rack], 1); at < racks->starts[rack + 1]; at++)
        labels[count++] = options->hosts.hosts.items[racks->order[at] - 1].label;
    if (text_is_given(name))
        buffer_printf(lines, "rack %s: ", name);
    else
        buffer_printf(lines, "no known rack: ");
    if (rack == 0)
        buffer_printf(lines, "the launcher%s", count > 0 ? " and " : "");
    if (count > 0)
        fold_names(lines, labels, count);
    wire_put_u8(lines, 0);
}

void racks_describe(struct buffer *lines, const struct racks *racks, const struct options *options)
{
    /* With one rack of hosts, the first host speaks for all. */
    if (racks->receiving == 1 && !options->hosts.hosts.items[0].rack)
        return;

    const char **labels = calloc(options->hosts.hosts.count, sizeof *labels);
    lines->failed |= !labels;
    for (uint32_t rack = 0; labels && rack < racks->layout.count; rack++)
        describe_rack(lines, racks, rack, options, labels);
    free(labels);
}
