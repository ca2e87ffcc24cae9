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

bool scheduler_add_hosts(struct hostlist *hosts, struct buffer *warnings, struct error *error)
{
    /* LSF leaves out LSB_HOSTS when it would be long, so that is the last of its three. */
    static const struct {
        const char *variable;
        host_reader *read;
    } lists[] = {
        {"PBS_NODEFILE", hostfile_read},
        {"WCOLL", hostfile_read},
        {"LSB_MCPU_HOSTS", read_names_and_counts},
        {"LSB_DJOB_HOSTFILE", read_first_column},
        {"LSB_HOSTS", read_names},
        {"PE_HOSTFILE", read_first_column},
    };

    if (slurm_in_job())
        return slurm_add_nodes(hosts, error);
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        const char *value = getenv(lists[i].variable);

        if (text_is_given(value))
            return lists[i].read(value, hosts, warnings, error) ||
                   FAIL_WITHIN(error, "%s", lists[i].variable);
    }
    return FAIL(error, "no hosts; name them with -w or -H");
}
