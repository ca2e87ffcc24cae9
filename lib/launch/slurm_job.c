#include "launch/slurm_job.h"

#include <stdio.h>
#include <string.h>

#include "base/capture.h"
#include "base/parse.h"
#include "base/text.h"
#include "hosts/rack.h"

/* Returns what follows `prefix`, or NULL if the text does not begin with it. */
static char *after(char *text, const char *prefix)
{
    return text_has_prefix(text, prefix) ? text + strlen(prefix) : NULL;
}

/*
 * Reads a record's first line, such as "JobId=10 HetJobId=9 HetJobOffset=1 JobName=train". Gives
 * a new component, or NULL for another job's record: scontrol also lists the rest of a job array.
 */
static bool begin_record(struct slurm_job *job, char *line, struct slurm_component **component,
                         struct error *error)
{
    uint64_t group = 0;
    bool is_ours = false;

    for (char *word, *value; (word = strsep(&line, " ")) && !after(word, "JobName=");) {
        if ((value = after(word, "JobId=")) || (value = after(word, "HetJobId=")))
            is_ours |= strcmp(value, job->id) == 0;
        if ((value = after(word, "HetJobOffset=")) &&
            !parse_number(value, UINT16_MAX, &group, error))
            return FAIL_WITHIN(error, "HetJobOffset");
    }
    *component = NULL;
    if (!is_ours)
        return true;
    if (!ARRAY_PUSH(&job->components, (struct slurm_component){.group = (unsigned)group}, error))
        return false;
    *component = &job->components.items[job->components.count - 1];
    return true;
}

static bool is_gpu(const char *gres)
{
    return strcspn(gres, ":=(,") == strlen("gpu") && text_has_prefix(gres, "gpu");
}

/* Reads a line such as "Nodes=n[1-2] CPU_IDs=0-1 Mem=200 GRES=nic:1(IDX:0),gpu:a100:2(IDX:0,3)". */
static bool lists_gpus(const char *line)
{
    const char *list = strstr(line, " GRES=");

    for (const char *at = list ? strchr(list, '=') : NULL; at; at = strchr(at + 1, ','))
        if (is_gpu(at + 1))
            return true;
    return false;
}

/* By release, each item of the list begins with "gres:", "gres/" or neither. */
static bool take_other_gres(struct buffer *other, char *list, struct error *error)
{
    for (char *item; (item = strsep(&list, ","));) {
        if (after(item, "gres:") || after(item, "gres/"))
            item += strlen("gres:");
        if (!is_gpu(item))
            buffer_printf(other, "%s%s", other->length > 0 ? "," : "", item);
    }
    return !other->failed || FAIL_MEMORY(error);
}

bool slurm_job_parse(struct slurm_job *job, const char *id, char *text, struct error *error)
{
    struct slurm_component *component = NULL;
    bool ok = true, lacks_gpus = false;

    job->id = id;
    for (char *line, *value; ok && (line = strsep(&text, "\n"));) {
        if (after(line, "JobId=")) {
            lacks_gpus = false;
            ok = begin_record(job, line, &component, error);
        } else if (!component) {
            continue;
        } else if ((value = after(line, "   NodeList="))) {
            value[strcspn(value, " ")] = '\0';
            ok = strcmp(value, "(null)") == 0 ||
                 hostlist_add_expression(&component->nodes, value, error) ||
                 FAIL_WITHIN(error, "NodeList");
        } else if (after(line, "     Nodes=")) {
            lacks_gpus |= !lists_gpus(line);
            component->has_gpus = !lacks_gpus;
        } else if ((value = after(line, "   TresPerNode="))) {
            ok = take_other_gres(&component->other_gres, value, error);
        }
    }
    return ok && (job->components.count > 0 || FAIL(error, "scontrol does not list it"));
}

/* `what` and `which` are the words after "scontrol show". `which` may be NULL. */
static bool show(const char *what, const char *which, micros timeout, struct buffer *text,
                 struct error *error)
{
    static const char *const command[] = {"scontrol", "--all", "--details", "show"};
    struct buffer arguments = {0};

    for (size_t i = 0; i < COUNT_OF(command); i++)
        wire_put_string(&arguments, command[i]);
    wire_put_string(&arguments, what);
    if (which)
        wire_put_string(&arguments, which);

    bool ok = capture_output(&arguments, timeout, text, error);
    buffer_free(&arguments);
    wire_put_u8(text, 0);
    return ok && (!text->failed || FAIL_MEMORY(error));
}

bool slurm_job_load(struct slurm_job *job, const char *id, micros timeout, struct error *error)
{
    struct buffer text = {0};
    bool ok = parse_number(id, UINT32_MAX, &(uint64_t){0}, error) &&
              show("job", id, timeout, &text, error) &&
              slurm_job_parse(job, id, (char *)text.data, error);

    buffer_free(&text);
    return ok || FAIL_WITHIN(error, "cannot look up Slurm job %s", id);
}

void slurm_job_free(struct slurm_job *job)
{
    for (size_t i = 0; i < job->components.count; i++) {
        hostlist_free(&job->components.items[i].nodes);
        buffer_free(&job->components.items[i].other_gres);
    }
    free(job->components.items);
    *job = (struct slurm_job){0};
}

const struct slurm_component *slurm_job_find(const struct slurm_job *job, const struct host *node)
{
    for (size_t i = 0; i < job->components.count; i++)
        if (hostlist_has(&job->components.items[i].nodes, node))
            return &job->components.items[i];
    return NULL;
}

/* The line is "SrunPortRange           = 60001-63000", with 0-0 if there is no range. */
bool slurm_ports_parse(struct slurm_ports *ports, const char *text, struct error *error)
{
    const char *line = strstr(text, "\nSrunPortRange ");
    char lowest[8], highest[8];

    *ports = (struct slurm_ports){0};
    if (!line || sscanf(line, " SrunPortRange = %7[0-9]-%7[0-9]", lowest, highest) != 2)
        return FAIL(error, "scontrol does not show it");
    return strcmp(lowest, "0") == 0 || (parse_port(lowest, &ports->lowest, error) &&
                                        parse_port(highest, &ports->highest, error));
}

bool slurm_ports_load(struct slurm_ports *ports, micros timeout, struct error *error)
{
    struct buffer text = {0};
    bool ok = show("config", NULL, timeout, &text, error) &&
              slurm_ports_parse(ports, (const char *)text.data, error);

    buffer_free(&text);
    return ok || FAIL_WITHIN(error, "cannot look up Slurm's SrunPortRange");
}

/*
 * Reads a line such as "SwitchName=s1 Level=0 LinkSpeed=1 Nodes=n[1-4]" or "BlockName=b1
 * BlockIndex=0 Nodes=n[1-4]". A higher switch lists the nodes of all below it, and is passed over.
 */
static bool read_topology_line(struct hostlist *nodes, char *line, struct error *error)
{
    const char *name = NULL, *list = NULL;
    size_t first_new = nodes->hosts.count;

    for (char *word, *value; (word = strsep(&line, " "));) {
        if ((value = after(word, "SwitchName=")) || (value = after(word, "BlockName=")))
            name = value;
        else if ((value = after(word, "Nodes=")) && strcmp(value, "(null)") != 0)
            list = value;
        else if ((value = after(word, "Level=")) && strcmp(value, "0") != 0)
            return true;
    }
    if (!name || !list)
        return true;

    bool ok = rack_check_name(name, error) && hostlist_add_expression(nodes, list, error);
    for (size_t i = first_new; ok && i < nodes->hosts.count; i++)
        ok = host_set_rack(&nodes->hosts.items[i], name, error);
    return ok || FAIL_WITHIN(error, "'%s'", name);
}

bool slurm_topology_parse(struct hostlist *nodes, char *text, struct error *error)
{
    for (char *line; (line = strsep(&text, "\n"));)
        if (!read_topology_line(nodes, line, error))
            return false;
    return true;
}

bool slurm_topology_load(struct hostlist *nodes, micros timeout, struct error *error)
{
    struct buffer text = {0};
    bool ok = show("topology", NULL, timeout, &text, error) &&
              slurm_topology_parse(nodes, (char *)text.data, error);

    buffer_free(&text);
    return ok || FAIL_WITHIN(error, "cannot look up Slurm's topology");
}
