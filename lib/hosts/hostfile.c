#include "hosts/hostfile.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "base/io.h"
#include "base/parse.h"
#include "base/text.h"
#include "base/text_file.h"
#include "hosts/columns.h"
#include "hosts/expression.h"
#include "hosts/line_racks.h"
#include "hosts/rack.h"

#define HOSTFILE_SIZE_MAX (256 * MIB)

/* In NAME:N, MPICH means a slot count and others a port. An N up to this could be either. */
enum {
    PLAUSIBLE_SLOTS_MAX = 1024
};

struct parser {
    struct hostlist *list;
    size_t line_number;
    struct columns columns;

    /*
     * A host's name may be a number. But in a file that also has other names, a number is a count
     * if it shares its line or comes twice. If it does neither it may be either, and draws a
     * warning.
     */
    struct line_example number; /* The first word that is a number. Without one, it is all zeros. */
    bool has_name;              /* Some word is not a number. */
    bool has_count;             /* Some number shares its line, or comes twice. */
};

/* What has been read of one line. */
struct line {
    const char *first;    /* The first host expression, or NULL. */
    bool first_is_new;    /* Whether `first` added a host to the list. */
    bool at_further_word; /* The present word follows a host, and is not a setting. */
    enum line_look look;
    const char *deciding_word; /* The word that gave the line its look. */
    bool names_racks;          /* Without a `rack=`, `racks` need not remember the hosts. */
    struct line_racks racks;
};

/* A host expression, with the NAME=VALUE settings that follow it. */
struct group {
    struct hostlist *list;
    struct line *line;
    const char *expression;
    const char *user;
    uint16_t port;
    const char *rack;
};

static bool add_name(void *context, const char *name, struct error *error)
{
    const struct group *group = context;
    struct host host, amended;

    if (!host_parse(name, &host, error))
        return false;

    bool ambiguous = host.port && host.port <= PLAUSIBLE_SLOTS_MAX && !*host.user && *name != '[';
    if (ambiguous)
        error_set(error,
                  "'%s' may give a port or a slot count; write '%s port=%u' or '%s slots=%u'", name,
                  host.machine, host.port, host.machine, host.port);

    const struct host key = {.user = group->user ? group->user : host.user,
                             .machine = host.machine,
                             .port = group->port ? group->port : host.port};
    bool ok = !ambiguous && host_init(&amended, key.user, key.machine, key.port, error) &&
              hostlist_add(group->list, amended, error) &&
              (!group->line->names_racks ||
               line_racks_add_host(&group->line->racks, hostlist_find(group->list, &key), error));
    host_free(&host);
    return ok;
}

/* Adds the group's hosts to the list, if it has any yet, and updates the line's look. */
static bool add_group(struct group *group, struct line *line, struct error *error)
{
    size_t old_count = group->list->hosts.count;

    if (group->expression && !expression_expand(group->expression, add_name, group, error))
        return false;
    if (group->rack && !line_racks_add_setting(&line->racks, group->rack, error))
        return false;
    if (!group->expression)
        return true;

    bool is_new = group->list->hosts.count > old_count;
    if (!line->first) {
        line->first = line->deciding_word = group->expression;
        line->first_is_new = is_new;
        return true;
    }

    enum line_look look =
        columns_judge_word(line->first, group->expression, line->first_is_new && !is_new);
    if (look > line->look) {
        line->look = look;
        line->deciding_word = group->expression;
    }
    return true;
}

static bool read_setting(struct group *group, char *setting, struct error *error)
{
    /* These describe a host's size. Ignoring them cannot change which host is reached. */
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
        return host_check_user(setting, error);
    }
    for (size_t i = 0; i < COUNT_OF(ignored); i++)
        if (strcasecmp(name, ignored[i]) == 0)
            return true;
    return FAIL(
        error,
        "'%s=' is not known; a host may have port=, user=, rack= and slots=; " COLUMNS_ADVICE,
        name);
}

static bool set_rack(struct group *group, const char *rack, struct error *error)
{
    if (group->rack && rack_id(group->rack) != rack_id(rack))
        return FAIL(error, "a host cannot be in rack '%s' and in rack '%s'", group->rack, rack);
    group->rack = rack;
    return true;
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

static bool is_number(const char *word)
{
    return !word[strspn(word, "0123456789")];
}

/* A bare number after a host was meant as part of that host. ssh would take it for an address. */
static bool check_next_host(const char *word, struct error *error)
{
    if (is_number(word))
        return FAIL(error, "'%s' is not a host; write slots=%s or port=%s", word, word, word);
    if (*word == '[' && !word[strspn(word, "[]0123456789-/, ")])
        return FAIL(error, "'%s' is not a host; a range follows its name without a space", word);
    return true;
}

/* Recognises `[name]`, `[name:vars]`, `name:` and `---`, none of which could be a host. */
static bool is_heading(const char *word)
{
    if (strcmp(word, "---") == 0)
        return true;
    if (text_has_suffix(word, ":"))
        return !text_has_suffix(word, "::");
    return *word == '[' && isalpha((unsigned char)word[1]) && text_has_suffix(word, "]") &&
           strchr(word, ':') == strrchr(word, ':') && !strchr(word, '.');
}

static bool check_first_host(const char *word, struct error *error)
{
    return !is_heading(word) ||
           FAIL(error,
                "'%s' is a heading, as in an Ansible inventory, and not a host; pass only the "
                "hosts, as in "
                "ansible -i FILE --list-hosts all | tail -n +2 | relaycp ... -H -",
                word);
}

static void record_numbers(struct parser *parser, const char *word)
{
    if (!is_number(word)) {
        parser->has_name = true;
    } else if (parser->number.line_number == 0) {
        parser->number.line_number = parser->line_number;
        snprintf(parser->number.word.text, sizeof parser->number.word.text, "%s", word);
    }
}

static bool read_words(struct parser *parser, char *text, struct line *line, struct error *error)
{
    struct group group = {.list = parser->list, .line = line};

    for (;;) {
        const char *rack;

        line->at_further_word = false;
        if (!line_racks_cut_setting(&text, &rack, error) ||
            (rack && !set_rack(&group, rack, error)))
            return false;
        if (rack)
            continue;

        char *word = expression_next_word(&text);
        if (!word)
            break;
        line->at_further_word = group.expression && !strchr(word, '=');
        if (strchr(word, '=')) {
            if (!read_setting(&group, word, error))
                return false;
            continue;
        }
        if (!(group.expression ? check_next_host(word, error) : check_first_host(word, error)) ||
            !add_group(&group, line, error))
            return false;
        record_numbers(parser, word);
        group = (struct group){.list = parser->list, .line = line, .expression = word};
    }
    line->at_further_word = line->first != NULL;
    return add_group(&group, line, error);
}

static bool read_line(struct parser *parser, char *text, struct error *error)
{
    struct line line = {.racks.list = parser->list};

    parser->line_number++;
    text[strcspn(text, "#")] = '\0';
    remove_blanks_around_equals(text);
    line.names_racks = strcasestr(text, "rack=") != NULL;

    bool ok = read_words(parser, text, &line, error);
    if (!ok && line.at_further_word && !line.names_racks)
        error_advise(error, "%s", COLUMNS_ADVICE);
    ok = ok && line_racks_check(&line.racks, error);
    line_racks_free(&line.racks);
    if (!ok)
        return FAIL_WITHIN(error, "line %zu", parser->line_number);
    if (!line.first)
        return true;
    parser->has_count |=
        is_number(line.first) && (line.look != LOOK_ONE_HOST || !line.first_is_new);
    columns_add_line(&parser->columns, line.look, parser->line_number, line.first,
                     line.deciding_word);
    return true;
}

/* A lone CR ends a line too, or a comment would swallow the hosts after it. */
static bool take_line(void *context, char *text, struct error *error)
{
    while (text)
        if (!read_line(context, strsep(&text, "\r"), error))
            return false;
    return true;
}

static bool check_whole_file(const struct parser *parser, struct error *error)
{
    const struct line_example *number = &parser->number;

    if (parser->has_count && parser->has_name)
        return FAIL(error,
                    "line %zu: '%s' seems to be a count, and not a host; pass only the column of "
                    "hosts, or write [%s] for a host of that name",
                    number->line_number, number->word.text, number->word.text);
    return columns_check(&parser->columns, error);
}

bool hostfile_read(const char *path, struct hostlist *list, struct buffer *warnings,
                   struct error *error)
{
    struct parser parser = {.list = list};

    if (!text_file_read(path, HOSTFILE_SIZE_MAX, take_line, &parser, error))
        return false;
    if (!check_whole_file(&parser, error))
        return FAIL_WITHIN(error, "%s", io_input_name(path));
    columns_warn(&parser.columns, io_input_name(path), warnings);
    if (parser.number.line_number > 0 && parser.has_name)
        buffer_printf(warnings,
                      "%s: '%s' on line %zu was read as a host; if it is a count, write slots=%s "
                      "after its host%c",
                      io_input_name(path), parser.number.word.text, parser.number.line_number,
                      parser.number.word.text, '\0');
    return !warnings->failed || FAIL_MEMORY(error);
}
