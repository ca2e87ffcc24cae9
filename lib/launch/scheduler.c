#include "launch/scheduler.h"

#include <string.h>

#include "base/parse.h"
#include "base/text.h"
#include "base/text_file.h"
#include "hosts/hostfile.h"
#include "launch/slurm.h"

#define TABLE_SIZE_MAX (64 * MIB)
#define BLANKS " \t\n"

/* Each of these adds the hosts that a variable's value gives. */
typedef bool host_reader(const char *value, struct hostlist *hosts, struct buffer *warnings,
                         struct error *error);

static bool add_host(struct hostlist *hosts, const char *name, struct error *error)
{
    struct host host;

    return host_parse(name, &host, error) && hostlist_add(hosts, host, error);
}

/* The value is a list such as "node1 4 node2 4". */
static bool read_names_and_counts(const char *value, struct hostlist *hosts,
                                  struct buffer *warnings, struct error *error)
{
    char *copy = memory_copy_string(value, error), *rest = NULL;
    bool ok = copy;

    for (const char *name = ok ? strtok_r(copy, BLANKS, &rest) : NULL; ok && name;
         name = strtok_r(NULL, BLANKS, &rest)) {
        const char *count = strtok_r(NULL, BLANKS, &rest);

        ok = count && parse_number(count, UINT32_MAX, &(uint64_t){0}, error)
                 ? add_host(hosts, name, error)
                 : FAIL(error, "no count of slots follows '%s'", name);
    }
    free(copy);
    return ok;
}

static bool read_names(const char *value, struct hostlist *hosts, struct buffer *warnings,
                       struct error *error)
{
    return hostlist_add_expression(hosts, value, error);
}

static bool add_first_word(void *context, char *line, struct error *error)
{
    char *rest;
    const char *name = strtok_r(line, BLANKS, &rest);

    return !name || add_host(context, name, error);
}

/* The value is a file whose lines are such as "node1 4 all.q@node1 UNDEFINED". */
static bool read_first_column(const char *value, struct hostlist *hosts, struct buffer *warnings,
                              struct error *error)
{
    return text_file_read(value, TABLE_SIZE_MAX, add_first_word, hosts, error);
}

struct host_variable {
    const char *name;
    host_reader *read;
};

/* Returns the first of the variables that is set, or NULL. */
static const struct host_variable *find_variable(void)
{
    /* LSF leaves out LSB_HOSTS when it would be long, so that is the last of its three. */
    static const struct host_variable variables[] = {
        {"PBS_NODEFILE", hostfile_read},
        {"WCOLL", hostfile_read},
        {"LSB_MCPU_HOSTS", read_names_and_counts},
        {"LSB_DJOB_HOSTFILE", read_first_column},
        {"LSB_HOSTS", read_names},
        {"PE_HOSTFILE", read_first_column},
    };

    for (size_t i = 0; i < COUNT_OF(variables); i++)
        if (text_is_given(getenv(variables[i].name)))
            return &variables[i];
    return NULL;
}

bool scheduler_has_hosts(void)
{
    return slurm_in_job() || find_variable();
}

bool scheduler_add_hosts(struct hostlist *hosts, struct buffer *warnings, struct error *error)
{
    const struct host_variable *variable = find_variable();

    if (slurm_in_job())
        return slurm_add_nodes(hosts, error);
    if (!variable)
        return FAIL(error, "no hosts; name them with -w or -H");
    return variable->read(getenv(variable->name), hosts, warnings, error) ||
           FAIL_WITHIN(error, "%s", variable->name);
}
