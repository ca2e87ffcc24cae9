#include "cmd/habits.h"

#include <ctype.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"
#include "cmd/remote_source.h"
#include "cmd/terminal.h"
#include "files/ignore.h"
#include "hosts/expression.h"
#include "launch/scheduler.h"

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
                            bool has_sources, struct error *error)
{
    char *copy = memory_copy_string(value, error), *rest = copy;
    bool warned = false;

    if (!copy)
        return false;
    for (char *word; (word = expression_next_word(&rest));) {
        if (names_a_host(search, word))
            continue;
        if (!has_sources) {
            terminal_say("warning: -x leaves out '%s', which is none of the hosts", word);
            break;
        }
        if (options->has_rsync_flags) {
            error_set(error,
                      "unlike rsync's, -x and --exclude leave out hosts, and '%s' is none of them; "
                      "to leave out files, use --ignore",
                      word);
            free(copy);
            return false;
        }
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

bool habits_check_exclusions(struct options *options, bool has_sources, struct error *error)
{
    struct host_search search = {0};
    bool ok = list_machines(&options->hosts, &search.machines, error);

    for (size_t i = 0; ok && i < options->exclusions.count; i++)
        ok = check_exclusion(options, &search, options->exclusions.items[i], has_sources, error);
    hostlist_free(&search.machines);
    options->job.spared = buffer_span(&options->spared);
    return ok && (!options->spared.failed || FAIL_MEMORY(error));
}

bool habits_check_bundle(const char *word, char letter, struct error *error)
{
    size_t before = strcspn(word, (const char[]){letter, '\0'});
    const char *advice = letter == 'H'   ? "names a host file here, and hard links are always kept"
                         : letter == 'l' ? "names a user here, and links are always kept"
                         : letter == 'x'
                             ? "leaves out hosts here; to leave out a mount, use --ignore"
                             : NULL;

    return !advice || strcspn(word, "arcP") >= before ||
           FAIL(error, "%s: unlike rsync's, -%c %s", word, letter, advice);
}

/* kubectl's -n and -c take a value, which here would count as the first of several sources. */
static bool has_stray_value(const struct options *options)
{
    return options->job.launch.selector && (options->job.dry_run || options->checksum) &&
           options->operands.count > 2 && !strpbrk(*options->operands.items, "/:") &&
           access(*options->operands.items, F_OK) < 0;
}

bool habits_check_flags(const struct options *options, struct error *error)
{
    if (has_stray_value(options))
        return FAIL(error,
                    "%s: there is no such file; unlike kubectl's, -n and -c take no value, so "
                    "write --namespace or --container",
                    *options->operands.items);
    if (options->has_short_help && (options->has_rsync_flags || options->progress) &&
        options->operands.count > 0)
        return FAIL(error, "unlike rsync's, -h only prints the help; sizes are always readable");
    return !options->checksum || !options->job.quick ||
           FAIL(error, "--checksum compares every file's content, so it does not go with --quick");
}

/* Returns the colon that would end the HOSTS of HOSTS:PATH, or NULL. A host may have a port. */
static const char *find_end_of_hosts(const char *operand)
{
    const char *colon = remote_source_find_colon(operand);

    while (colon && colon != operand) {
        const char *port = colon + 1, *after = port + strspn(port, "0123456789");

        if (after == port || (*after != ':' && *after != ',') || !remote_source_find_colon(after))
            break;
        if (*after == ':')
            return after;
        colon = remote_source_find_colon(after);
    }
    return colon == operand ? NULL : colon;
}

/* Returns whether the colon is followed by nothing, or by a path that begins with "/" or "~". */
static bool leads_to_full_path(const char *colon)
{
    return !colon[1] || strchr("/~", colon[1]);
}

/*
 * Finds out whether the operand is meant as HOSTS:PATH, although the job has these hosts anyway. A
 * colon alone proves nothing, since it is common in names that hold a time of day.
 */
static bool is_meant_as_hosts(const char *operand, const char *colon, const struct hostlist *hosts,
                              bool *is_meant, struct error *error)
{
    struct host_search search = {0};
    char *before = memory_copy_string(operand, error);
    bool ok = before && list_machines(hosts, &search.machines, error);

    if (ok) {
        before[colon - operand] = '\0';
        *is_meant = leads_to_full_path(colon) || names_a_host(&search, before);
    }
    free(before);
    hostlist_free(&search.machines);
    return ok;
}

static bool overrides_default_hosts(const char *operand, const char *colon, bool *overrides,
                                    struct error *error)
{
    struct hostlist defaults = {0};
    struct buffer warnings = {0}; /* They come again if the defaults are used. */
    bool ok = scheduler_add_hosts(&defaults, &warnings, error) &&
              is_meant_as_hosts(operand, colon, &defaults, overrides, error);

    buffer_free(&warnings);
    hostlist_free(&defaults);
    return ok;
}

/* Cuts `length` bytes of HOSTS and its colon off the operands from `first` to before `end`. */
static bool cut_off_hosts(struct options *options, size_t first, size_t end, size_t length,
                          struct error *error)
{
    const char *const *operands = options->operands.items;

    for (size_t i = 0; i < options->operands.count; i++) {
        const char *path = operands[i];

        if (i >= first && i < end) {
            if (strncmp(path, operands[first], length) != 0)
                return FAIL(error, "%s and %s do not name the same hosts; use -w for all of them",
                            operands[first], path);
            path = path[length] ? path + length : ".";
        }
        if (!ARRAY_PUSH(&options->bare_operands, path, error))
            return false;
    }
    options->operands.items = options->bare_operands.items;
    buffer_printf(&options->named_hosts, "%.*s", (int)length - 1, operands[first]);

    const struct host_source source = {false, buffer_text(&options->named_hosts)};
    return (!options->named_hosts.failed || FAIL_MEMORY(error)) &&
           ARRAY_PUSH(&options->host_sources, source, error);
}

bool habits_take_hosts(struct options *options, enum host_operands which, struct error *error)
{
    size_t count = options->operands.count;

    if (which == HOST_OPERANDS_NONE || count < (which == HOST_OPERANDS_LAST ? 1 : 2) ||
        options_name_hosts(options))
        return true;

    size_t first = which == HOST_OPERANDS_LAST ? count - 1 : 0;
    size_t end = which == HOST_OPERANDS_LAST ? count : count - 1;
    const char *operand = options->operands.items[first], *colon = find_end_of_hosts(operand);
    bool takes = true;

    if (!colon || text_has_prefix(colon, "://"))
        return true;
    if (scheduler_has_hosts() && !leads_to_full_path(colon) &&
        !overrides_default_hosts(operand, colon, &takes, error))
        return false;
    if (takes && colon[1] == ':')
        return FAIL(error, "%s: there is no rsync daemon here; write HOSTS:PATH, with one colon",
                    operand);
    return !takes || cut_off_hosts(options, first, end, (size_t)(colon + 1 - operand), error);
}

bool habits_check_destination(const struct options *options, struct error *error)
{
    const char *destination = options->job.destination;
    const char *colon = destination ? find_end_of_hosts(destination) : NULL;
    bool is_meant = false;

    if (!colon || options->named_hosts.length > 0)
        return true;
    if (!is_meant_as_hosts(destination, colon, &options->hosts, &is_meant, error))
        return false;
    if (is_meant)
        return FAIL(error,
                    "%s: the hosts are named already, so give only the path: %s; for a name with a "
                    "colon, write ./%s",
                    destination, colon[1] ? colon + 1 : ".", destination);
    if (!isdigit((unsigned char)colon[1]))
        terminal_say("warning: '%.*s' is none of the hosts, so %s is taken as a name with a colon; "
                     "write ./%s if that is meant, and name other hosts with -w",
                     (int)(colon - destination), destination, destination, destination);
    return true;
}
