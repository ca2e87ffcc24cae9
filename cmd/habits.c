#include "cmd/habits.h"

#include <string.h>

#include "cmd/terminal.h"
#include "files/ignore.h"
#include "hosts/expression.h"

struct host_search {
    struct hostlist machines; /* The job's hosts, without their users and ports. */
    bool found;
};

static bool list_machines(const struct hostlist *hosts, struct hostlist *machines,
                          struct error *error)
{
    struct host machine;

    for (size_t i = 0; i < hosts->hosts.count; i++)
        if (!host_parse(hosts->hosts.items[i].machine, &machine, error) ||
            !hostlist_add(machines, machine, error))
            return false;
    return true;
}

static bool look_up(void *context, const char *name, struct error *error)
{
    struct host_search *search = context;
    struct host host;

    if (!host_parse(name, &host, error))
        return false;
    search->found |=
        hostlist_has(&search->machines, &(struct host){.user = "", .machine = host.machine});
    host_free(&host);
    return true;
}

static bool names_a_host(struct host_search *search, const char *expression)
{
    struct error ignored; /* What is no expression names no host. */

    search->found = false;
    return expression_expand(expression, look_up, search, &ignored) && search->found;
}

/*
 * Keeps --delete away from what the pattern matches. A word that is no valid pattern, such as
 * n[9-10], is passed over, since rsync would not have spared anything by it either.
 */
static void spare(struct options *options, const char *pattern)
{
    struct error ignored; /* A lack of memory shows in the buffer. */

    (void)ignore_put_rule(&options->spared, VERDICT_IGNORE, pattern, &ignored);
}

/* The whole value is spared too, since a file's name may hold blanks and commas. */
static bool check_exclusion(struct options *options, struct host_search *search, const char *value,
                            struct error *error)
{
    char *copy = memory_copy_string(value, error), *rest = copy;
    bool warned = false;

    if (!copy)
        return false;
    for (char *word; (word = expression_next_word(&rest));) {
        if (names_a_host(search, word))
            continue;
        spare(options, word);
        if (!warned && strcmp(word, value) != 0)
            spare(options, value);
        if (!warned)
            terminal_say(
                "warning: --exclude leaves out hosts, and '%s' is none of them%s; to leave out "
                "files, use --ignore",
                word, options->job.delete_extra ? ", so --delete spares what it matches" : "");
        warned = true;
    }
    free(copy);
    return true;
}

bool habits_check_exclusions(struct options *options, struct error *error)
{
    struct host_search search = {0};
    bool ok = list_machines(&options->hosts, &search.machines, error);

    for (size_t i = 0; ok && i < options->exclusions.count; i++)
        ok = check_exclusion(options, &search, options->exclusions.items[i], error);
    hostlist_free(&search.machines);
    options->job.spared = buffer_span(&options->spared);
    return ok && (!options->spared.failed || FAIL_MEMORY(error));
}

/* A colon alone proves nothing, since it is common in names that hold a time of day. */
bool habits_check_destination(const struct options *options, struct error *error)
{
    const char *destination = options->job.destination;
    const char *colon = destination ? memrchr(destination, ':', strcspn(destination, "/")) : NULL;

    if (!colon || colon == destination)
        return true;

    struct host_search search = {0};
    char *before = memory_copy_string(destination, error);
    bool ok = before && list_machines(&options->hosts, &search.machines, error);
    if (ok) {
        before[colon - destination] = '\0';
        if (!colon[1] || colon[1] == '/' || colon[1] == '~' || names_a_host(&search, before))
            ok =
                FAIL(error,
                     "%s: DEST is a path on every host, and -w or -H names those, so give only the "
                     "path: %s; for a name with a colon, write ./%s",
                     destination, colon[1] ? colon + 1 : ".", destination);
    }
    free(before);
    hostlist_free(&search.machines);
    return ok;
}
