#include "hosts/hostfile.h"

#include <string.h>

#include "base/io.h"
#include "base/parse.h"
#include "base/text.h"
#include "base/text_file.h"
#include "hosts/expression.h"

#define HOSTFILE_SIZE_MAX (256 * MIB)

/* MPICH writes a slot count where others write a port. Up to here, NAME:N could be either. */
enum {
    PLAUSIBLE_SLOTS_MAX = 1024
};

/* A word of hosts, with the NAME=VALUE words that follow it. */
struct group {
    struct hostlist *list;
    const char *expression;
    const char *user;
    uint16_t port;
};

static bool add_name(void *context, const char *name, struct error *error)
{
    const struct group *group = context;
    struct host host;

    if (!host_parse(name, &host, error))
        return false;
    if (host.port && host.port <= PLAUSIBLE_SLOTS_MAX && !*host.user && *name != '[')
        error_set(error,
                  "'%s' may give a port or a slot count; write '%s port=%u' or '%s slots=%u'", name,
                  host.machine, host.port, host.machine, host.port);
    else if (host_amend(&host, group->user ? group->user : host.user,
                        group->port ? group->port : host.port, error))
        return hostlist_add(group->list, host, error);
    host_free(&host);
    return false;
}

static bool add_group(struct group *group, struct error *error)
{
    return !group->expression || expression_expand(group->expression, add_name, group, error);
}

static bool read_setting(struct group *group, char *setting, struct error *error)
{
    /* These describe a host's size, and so cannot change who is dialled. */
    static const char *const ignored[] = {"slots", "max_slots", "max-slots", "slots_max", "count",
                                          "cpu",   "cpus",      "ncpus",     "np",        "ppn",
                                          "gpus",  "ngpus",     "ifhn",      "binding"};
    const char *name = strsep(&setting, "=");

    if (!group->expression)
        return FAIL(error, "'%s=' must follow a host", name);
    if (strcasecmp(name, "port") == 0)
        return parse_port(setting, &group->port, error);
    if (strcasecmp(name, "user") == 0 || strcasecmp(name, "username") == 0) {
        group->user = setting;
        return check_user_name(setting, error);
    }
    for (size_t i = 0; i < COUNT_OF(ignored); i++)
        if (strcasecmp(name, ignored[i]) == 0)
            return true;
    return FAIL(error, "'%s=' is not known; a host may have port=, user= and slots=", name);
}

static void remove_blanks_around_equals(char *line)
{
    char *kept = line;

    for (const char *at = line; *at;) {
        size_t blanks = strspn(at, " \t");

        if (blanks == 0)
            *kept++ = *at++;
        else if (at[blanks] != '=' && kept > line && kept[-1] != '=')
            *kept++ = ' ';
        at += blanks;
    }
    *kept = '\0';
}

/* Bare numbers after a host were meant as part of it, and would be dialled as addresses. */
static bool check_next_host(const char *word, struct error *error)
{
    if (!word[strspn(word, "0123456789")])
        return FAIL(error, "'%s' is not a host; write slots=%s or port=%s", word, word, word);
    if (*word == '[' && !word[strspn(word, "[]0123456789-/, ")])
        return FAIL(error, "'%s' is not a host; a range follows its name without a space", word);
    return true;
}

static bool read_line(char *line, struct hostlist *list, struct error *error)
{
    struct group group = {.list = list};

    line[strcspn(line, "#")] = '\0';
    remove_blanks_around_equals(line);
    while (*(line += strspn(line, EXPRESSION_SEPARATORS))) {
        char *word = line;

        line += expression_word_length(word);
        if (*line)
            *line++ = '\0';
        if (strchr(word, '=')) {
            if (!read_setting(&group, word, error))
                return false;
            continue;
        }
        if ((group.expression && !check_next_host(word, error)) || !add_group(&group, error))
            return false;
        group = (struct group){.list = list, .expression = word};
    }
    return add_group(&group, error);
}

bool hostfile_parse(char *text, struct hostlist *list, struct error *error)
{
    /* A lone CR ends a line too, or a comment would swallow the hosts after it. */
    for (char *at = text; (at = strchr(at, '\r')); at++)
        if (at[1] != '\n')
            *at = '\n';

    size_t number = 1;
    for (char *line; (line = next_line(&text)); number++)
        if (!read_line(line, list, error))
            return FAIL_WITHIN(error, "line %zu", number);
    return true;
}

bool hostfile_read(const char *path, struct hostlist *list, struct error *error)
{
    struct buffer text = {0};
    bool ok = read_text_file(path, HOSTFILE_SIZE_MAX, &text, error) &&
              (hostfile_parse((char *)text.data, list, error) ||
               FAIL_WITHIN(error, "%s", strcmp(path, "-") == 0 ? "standard input" : path));

    buffer_free(&text);
    return ok;
}
