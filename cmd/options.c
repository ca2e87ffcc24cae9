#include "cmd/options.h"

#include <getopt.h>
#include <string.h>

#include "base/parse.h"
#include "cmd/habits.h"
#include "cmd/hints.h"
#include "cmd/suggest.h"
#include "fetch/downloader.h"
#include "files/older.h"
#include "payload/sink.h"
#include "relay/params.h"
#include "transport/interfaces.h"

#define DEFAULT_TIMEOUT (20 * SECOND)
#define SEND_LIMIT_MIN (32 * KIB)

enum {
    FIRST_LONG_CODE = 256, /* getopt returns this plus the row's index for a long option. */
    HELP_COLUMN = 26,
    HELP_WIDTH = 80,

    FOR_WRITING = FOR_PUSH | FOR_GATHER | FOR_ALLGATHER | FOR_REPAIR,
    FOR_SCHEDULES = FOR_PUSH | FOR_PIPE | FOR_VERIFY,
    FOR_BLOCKS = FOR_SCHEDULES | FOR_WRITING,
    FOR_JOBS = FOR_BLOCKS | FOR_CLEAN | FOR_RUN | FOR_PROBE,
    FOR_LISTS = FOR_JOBS | FOR_HOSTS | FOR_PLAN,
    FOR_TREES = FOR_PUSH | FOR_VERIFY,
};

typedef bool value_parser(struct options *options, const char *value, struct error *error);

/* One row of the table of options. Its fields are in the order in which a row reads best. */
struct option_spec {   /* NOLINT(clang-analyzer-optin.performance.Padding) */
    const char *name;  /* The long form, or NULL. */
    char letter;       /* The short form, or 0. */
    const char *value; /* What the help calls the value, or NULL if the option takes none. */
    unsigned commands;
    value_parser *parse;
    size_t field; /* Without `parse`, the offset in struct options of a bool or a string to set. */
    unsigned common; /* The subcommands whose help explains it, and does not just name it. */
    const char *help;
};

static bool add_hosts(struct options *options, const char *value, struct error *error)
{
    return ARRAY_PUSH(&options->host_sources, ((struct host_source){false, value}), error);
}

static bool add_hostfile(struct options *options, const char *value, struct error *error)
{
    return ARRAY_PUSH(&options->host_sources, ((struct host_source){true, value}), error);
}

static bool add_exclusion(struct options *options, const char *value, struct error *error)
{
    return ARRAY_PUSH(&options->exclusions, value, error);
}

static bool add_ignored(struct options *options, const char *value, struct error *error)
{
    return ARRAY_PUSH(&options->filters, ((struct filter){FILTER_IGNORE, value}), error);
}

static bool add_included(struct options *options, const char *value, struct error *error)
{
    return ARRAY_PUSH(&options->filters, ((struct filter){FILTER_INCLUDE, value}), error);
}

static bool add_ignore_file(struct options *options, const char *value, struct error *error)
{
    return ARRAY_PUSH(&options->filters, ((struct filter){FILTER_IGNORE_FROM, value}), error);
}

static bool add_older_folder(struct options *options, bool links, const char *path,
                             struct error *error)
{
    if (++options->older_folder_count > OLDER_FOLDERS_MAX)
        return FAIL(error, "more than the limit of %d older folders", OLDER_FOLDERS_MAX);
    wire_put_u8(&options->older_folders, links);
    wire_put_string(&options->older_folders, path);
    options->job.older_folders = buffer_span(&options->older_folders);
    return !options->older_folders.failed || FAIL_MEMORY(error);
}

static bool add_copy_dest(struct options *options, const char *value, struct error *error)
{
    return add_older_folder(options, false, value, error);
}

static bool add_link_dest(struct options *options, const char *value, struct error *error)
{
    return add_older_folder(options, true, value, error);
}

static bool set_user(struct options *options, const char *value, struct error *error)
{
    options->job.launch.user = value;
    if (host_check_user(value, error))
        return true;
    if (strchr(value, '='))
        error_advise(error, "to choose pods by their labels, use --selector");
    return false;
}

static bool set_control(struct options *options, const char *value, struct error *error)
{
    bool forward = strcmp(value, "forward") == 0;

    options->job.launch.control = forward ? CONTROL_FORWARD : CONTROL_STDIO;
    return forward || strcmp(value, "stdio") == 0 ||
           FAIL(error, "'%s' is not stdio or forward", value);
}

static bool set_launch_method(struct options *options, const char *value, struct error *error)
{
    return launch_parse_method(value, &options->job.launch.method, error);
}

static bool set_transport(struct options *options, const char *value, struct error *error)
{
    return network_parse_transport(value, &options->job.network, error);
}

static bool set_send_limit(struct options *options, const char *value, struct error *error)
{
    uint64_t *limit = &options->job.network.send_limit;

    return parse_rate(value, limit, error) && (*limit == 0 || *limit >= SEND_LIMIT_MIN ||
                                               FAIL(error, "%s is below 32K a second", value));
}

static bool set_interface(struct options *options, const char *value, struct error *error)
{
    struct buffer *list = &options->interfaces;

    if (!interfaces_check_wanted(value, error))
        return false;
    buffer_printf(list, "%s%s", list->length > 0 && *value ? "," : "", value);
    options->job.network.transport.interface = buffer_text(list);
    return !list->failed || FAIL_MEMORY(error);
}

static bool set_ports(struct options *options, const char *value, struct error *error)
{
    return network_parse_ports(value, &options->job.network.transport, error);
}

static bool set_traffic_class(struct options *options, const char *value, struct error *error)
{
    return network_parse_traffic_class(value, &options->job.network.transport, error);
}

static bool set_service_level(struct options *options, const char *value, struct error *error)
{
    return network_parse_service_level(value, &options->job.network.transport, error);
}

static bool set_timeout(struct options *options, const char *value, struct error *error)
{
    return parse_timeout(value, &options->job.launch.timeout, error);
}

static bool set_wait(struct options *options, const char *value, struct error *error)
{
    options->job.wait = 0;
    return strcmp(value, "0") == 0 || parse_timeout(value, &options->job.wait, error);
}

static bool set_schedule(struct options *options, const char *value, struct error *error)
{
    options->job.schedule_forced = strcmp(value, "auto") != 0;
    return !options->job.schedule_forced || schedule_parse(value, &options->job.schedule, error);
}

static bool set_block_size(struct options *options, const char *value, struct error *error)
{
    uint64_t size;

    if (!parse_size(value, &size, error))
        return false;
    options->job.block_size = (uint32_t)size;
    return (size >= BLOCK_SIZE_MIN && size <= BLOCK_SIZE_MAX) ||
           FAIL(error, "%s is not from 4K to 16M", value);
}

static bool set_ranks(struct options *options, const char *value, struct error *error)
{
    return parse_number(value, SCHEDULE_MEMBERS_MAX, &options->ranks, error);
}

static bool set_blocks(struct options *options, const char *value, struct error *error)
{
    return parse_number(value, UINT32_MAX, &options->blocks, error);
}

static bool parse_count(const char *value, uint32_t highest, uint32_t *count, struct error *error)
{
    uint64_t number;

    if (!parse_number(value, highest, &number, error) || number == 0)
        return FAIL(error, "'%s' is not a number from 1 to %u", value, highest);
    *count = (uint32_t)number;
    return true;
}

static bool set_threads(struct options *options, const char *value, struct error *error)
{
    return parse_count(value, WORKERS_MAX, &options->job.threads, error);
}

static bool set_connections(struct options *options, const char *value, struct error *error)
{
    return parse_count(value, DOWNLOAD_CONNECTIONS_MAX, &options->job.connections, error);
}

static bool set_memory(struct options *options, const char *value, struct error *error)
{
    return params_parse_memory(value, &options->job.memory, error);
}

static bool set_per_host(struct options *options, const char *value, struct error *error)
{
    return parse_count(value, RANKS_PER_HOST_MAX, &options->job.ranks_per_host, error);
}

static bool add_variable(struct options *options, const char *value, struct error *error)
{
    static const char *const own[] = {"RELAYCP_RANK", "RELAYCP_LOCAL_RANK", "RELAYCP_SIZE"};
    size_t length =
        strspn(value, "ABCDEFGHIJKLMNOPQRSTUVWXYZ_abcdefghijklmnopqrstuvwxyz0123456789");

    if (length == 0 || (value[length] != '=' && value[length] != '\0'))
        return FAIL(error, "'%s' is not NAME or NAME=VALUE", value);
    for (size_t i = 0; i < COUNT_OF(own); i++)
        if (span_equal(span_of(own[i]), (struct span){(const uint8_t *)value, length}))
            return FAIL(error, "relaycp sets %s itself", own[i]);
    if (value[length] == '\0' && !getenv(value))
        return FAIL(error, "%s is not set here", value);
    return ARRAY_PUSH(&options->variables, value, error);
}

static bool set_pattern(struct options *options, const char *value, struct error *error)
{
    enum pattern *pattern = &options->traffic.pattern;

    for (*pattern = PATTERN_MESH; *pattern < PATTERNS; ++*pattern)
        if (strcmp(value, pattern_name(*pattern)) == 0)
            return true;
    return FAIL(error, "'%s' is not mesh, ring, gather or broadcast", value);
}

static bool set_method(struct options *options, const char *value, struct error *error)
{
    options->traffic.rma = strcmp(value, "rma") == 0;
    return options->traffic.rma || strcmp(value, "msg") == 0 ||
           FAIL(error, "'%s' is not msg or rma", value);
}

static bool set_size(struct options *options, const char *value, struct error *error)
{
    return parse_size(value, &options->traffic.size, error) &&
           ((options->traffic.size > 0 && options->traffic.size <= 1024 * MIB) ||
            FAIL(error, "%s is not from 1 to 1G", value));
}

static bool set_iterations(struct options *options, const char *value, struct error *error)
{
    return parse_count(value, INT32_MAX, &options->traffic.iterations, error);
}

static bool set_window(struct options *options, const char *value, struct error *error)
{
    return parse_count(value, TRAFFIC_WINDOW_MAX, &options->traffic.window, error);
}

/* rsync needs to be told to keep metadata and partial copies, and relaycp always does. */
static bool accept_habit(struct options *options, const char *value, struct error *error)
{
    options->has_rsync_flags = true;
    return true;
}

static bool set_recursive(struct options *options, const char *value, struct error *error)
{
    options->job.recursive = true;
    return accept_habit(options, value, error);
}

static bool set_checksum(struct options *options, const char *value, struct error *error)
{
    options->checksum = true;
    return accept_habit(options, value, error);
}

/* rsync's -P stands for --partial and --progress, and has no long form of its own. */
static bool set_progress(struct options *options, const char *value, struct error *error)
{
    options->progress = true;
    return accept_habit(options, value, error);
}

/* A row either has its value parsed BY a function, or copied as it is INTO a field. */
#define BY(parser) parser, 0
#define INTO(member) NULL, offsetof(struct options, member)

/* No subcommand's help explains this option, so that each fits on a screen. */
#define RARE 0, NULL

/* clang-format off */
static const struct option_spec specs[] = {
    {"hosts", 'w', "EXPR", FOR_LISTS, BY(add_hosts), FOR_LISTS, "the hosts, such as 'gpu[01-16],user@login:2222'"},
    {"hostfile", 'H', "FILE", FOR_LISTS, BY(add_hostfile), FOR_LISTS, "read the hosts from FILE, or - for standard input"},
    {"exclude", 'x', "EXPR", FOR_LISTS, BY(add_exclusion), FOR_LISTS, "leave these hosts out"},
    {"user", 'l', "NAME", FOR_JOBS, BY(set_user), FOR_CLEAN | FOR_RUN | FOR_PROBE | FOR_PIPE, "log in as NAME"},
    {"rsh", 'e', "COMMAND", FOR_LISTS, INTO(job.launch.remote_shell), FOR_CLEAN | FOR_RUN | FOR_PROBE | FOR_PIPE, "log in with COMMAND, such as 'ssh -J gateway'"},
    {"launcher", 0, "NAME", FOR_LISTS, BY(set_launch_method), RARE},
    {"selector", 0, "LABELS", FOR_LISTS, INTO(job.launch.selector), FOR_HOSTS, "add the Kubernetes pods that have these labels"},
    {"namespace", 0, "NAME", FOR_LISTS, INTO(job.launch.namespace), RARE},
    {"container", 0, "NAME", FOR_LISTS, INTO(job.launch.container), RARE},
    {"sudo", 0, NULL, FOR_JOBS, INTO(job.launch.sudo), FOR_CLEAN | FOR_RUN | FOR_PIPE, "work as root on the hosts, through sudo -n"},
    {"control", 0, "FORM", FOR_JOBS, BY(set_control), RARE},
    {"agent", 0, "FILE", FOR_JOBS, INTO(job.launch.agent_path), RARE},
    {"local", 0, "DIR", FOR_JOBS, INTO(job.launch.local_folder), RARE},
    {"transport", 0, "NAME", FOR_JOBS, BY(set_transport), FOR_PROBE, "auto, tcp, verbs or fabric[:PROVIDER]"},
    {"interface", 0, "NAME|CIDR", FOR_JOBS, BY(set_interface), FOR_PROBE, "use only this interface, network or RDMA device"},
    {"ports", 0, "LO-HI", FOR_JOBS, BY(set_ports), RARE},
    {"traffic-class", 0, "N", FOR_JOBS, BY(set_traffic_class), RARE},
    {"service-level", 0, "N", FOR_JOBS, BY(set_service_level), RARE},
    {"bwlimit", 0, "RATE", FOR_BLOCKS, BY(set_send_limit), FOR_WRITING | FOR_PIPE, "limit what each host sends, such as 50M or 400mbit"},
    {"timeout", 0, "SECONDS", FOR_JOBS, BY(set_timeout), FOR_CLEAN | FOR_RUN, "give up on a silent host after this long (20)"},
    {"schedule", 0, "NAME", FOR_SCHEDULES | FOR_PLAN, BY(set_schedule), FOR_PLAN, "auto, chain, tree, binomial or sequential"},
    {"block-size", 0, "SIZE", FOR_BLOCKS, BY(set_block_size), RARE},
    {"threads", 0, "COUNT", FOR_BLOCKS, BY(set_threads), RARE},
    {"memory", 0, "SIZE", FOR_BLOCKS, BY(set_memory), RARE},
    {"compress", 'z', NULL, FOR_BLOCKS, INTO(job.compress), FOR_GATHER | FOR_PIPE, "compress the data on its way, with zstd"},
    {"no-encrypt", 0, NULL, FOR_BLOCKS | FOR_RUN | FOR_PROBE, INTO(job.no_encrypt), RARE},
    {"from", 0, "COMMAND", FOR_SCHEDULES, INTO(job.producer), FOR_PIPE, "send COMMAND's output, and fail if COMMAND fails"},
    {"extract", 0, NULL, FOR_PUSH, INTO(job.extract), FOR_PUSH, "unpack the source, a tar, zip or cpio, in DEST"},
    {"delete", 0, NULL, FOR_PUSH, INTO(job.delete_extra), FOR_PUSH, "remove files that the source does not have"},
    {"delete", 0, NULL, FOR_VERIFY, INTO(job.delete_extra), FOR_VERIFY, "also name files that the source does not have"},
    {"ignore", 0, "PATTERN", FOR_TREES | FOR_WRITING, BY(add_ignored), FOR_TREES | FOR_WRITING, "leave out matching files, like rsync's --exclude"},
    {"include", 0, "PATTERN", FOR_TREES | FOR_WRITING, BY(add_included), RARE},
    {"ignore-from", 0, "FILE", FOR_TREES | FOR_WRITING, BY(add_ignore_file), RARE},
    {"files-from", 0, "FILE", FOR_TREES, INTO(files_from), RARE},
    {"from0", 0, NULL, FOR_TREES | FOR_WRITING, INTO(from0), RARE},
    {"copy-dest", 0, "DIR", FOR_PUSH, BY(add_copy_dest), RARE},
    {"link-dest", 0, "DIR", FOR_PUSH, BY(add_link_dest), FOR_PUSH, "hard-link unchanged files from this older version"},
    {"delta-from", 0, "DIR", FOR_PUSH, INTO(job.delta_from), RARE},
    {"inplace", 0, NULL, FOR_PUSH, INTO(job.in_place), RARE},
    {"sparse", 'S', NULL, FOR_PUSH, INTO(job.sparse), RARE},
    {"follow-links", 'L', NULL, FOR_TREES | FOR_GATHER, INTO(job.follow_links), FOR_GATHER, "copy what symbolic links point to"},
    {"quick", 0, NULL, FOR_TREES | FOR_GATHER, INTO(job.quick), FOR_VERIFY, "do not read a file whose size and time match"},
    {"write-sums", 0, "FILE", FOR_PUSH, INTO(job.sums_to_write), RARE},
    {"sums", 0, "FILE", FOR_PUSH, INTO(job.sums_of_source), RARE},
    {"sums", 0, "FILE", FOR_VERIFY, INTO(job.sums_to_check), FOR_VERIFY, "compare with a checksum file, in place of SOURCE"},
    {"sums", 0, "FILE", FOR_REPAIR, INTO(job.sums_to_check), FOR_REPAIR, "take the right content from this checksum file"},
    {"merge", 0, NULL, FOR_GATHER, INTO(job.merge), FOR_GATHER, "put all hosts' files in one tree, not in DIR/HOST"},
    {"read-on-hosts", 0, NULL, FOR_TREES, INTO(job.read_on_hosts), RARE},
    {"hf-cache", 0, NULL, FOR_TREES, INTO(job.hf_cache), RARE},
    {"connections", 0, "COUNT", FOR_TREES, BY(set_connections), RARE},
    {"dry-run", 'n', NULL, FOR_WRITING, INTO(job.dry_run), FOR_WRITING, "change nothing, and list what would change"},
    {"atomic", 0, NULL, FOR_WRITING, INTO(job.atomic), FOR_PUSH | FOR_ALLGATHER, "switch over in one step, on all hosts or none"},
    {"wait", 0, "SECONDS", FOR_WRITING, BY(set_wait), RARE},
    {"per-host", 0, "COUNT", FOR_RUN, BY(set_per_host), FOR_RUN, "start this many copies on each host (1)"},
    {"copy", 0, NULL, FOR_RUN, INTO(copy), FOR_RUN, "first send PROGRAM from here to the hosts"},
    {"env", 0, "NAME[=VALUE]", FOR_RUN, BY(add_variable), FOR_RUN, "set this variable for PROGRAM"},
    {"fold", 'b', NULL, FOR_RUN | FOR_PIPE, INTO(fold), FOR_RUN | FOR_PIPE, "print equal output once, for all its hosts"},
    {"keep-going", 0, NULL, FOR_RUN, INTO(job.keep_going), FOR_RUN, "run on the other hosts if some cannot be reached"},
    {"pattern", 0, "NAME", FOR_PROBE, BY(set_pattern), FOR_PROBE, "mesh, ring, gather or broadcast"},
    {"method", 0, "NAME", FOR_PROBE, BY(set_method), FOR_PROBE, "msg for messages, or rma for remote writes"},
    {"size", 0, "SIZE", FOR_PROBE, BY(set_size), FOR_PROBE, "the size of each message (1M)"},
    {"iterations", 0, "COUNT", FOR_PROBE, BY(set_iterations), FOR_PROBE, "the number of messages on each link (16)"},
    {"window", 0, "COUNT", FOR_PROBE, BY(set_window), RARE},
    {"fail-fast", 0, NULL, FOR_JOBS, INTO(job.fail_fast), RARE},
    {"no-sync", 0, NULL, FOR_WRITING, INTO(job.no_sync), RARE},
    {"failed-hosts", 0, "FILE", FOR_JOBS, INTO(job.failed_hosts_path), FOR_VERIFY, "write the hosts that are not ok to FILE, for -H"},
    {"json", 0, NULL, FOR_JOBS, INTO(json), FOR_JOBS, "print the result as one JSON object"},
    {"progress", 0, NULL, FOR_BLOCKS, INTO(progress), FOR_TREES | FOR_WRITING, "report progress to a log too, every 10 seconds"},
    {"stats", 0, NULL, FOR_BLOCKS, INTO(stats), RARE},
    {"quiet", 'q', NULL, FOR_JOBS, INTO(quiet), FOR_CLEAN | FOR_RUN | FOR_PIPE, "do not report the hosts that succeed"},
    {"verbose", 'v', NULL, FOR_JOBS, INTO(verbose), FOR_VERIFY | FOR_REPAIR, "name every path, and show logins and routes"},
    {"ranks", 'n', "COUNT", FOR_PLAN, BY(set_ranks), FOR_PLAN, "the number of hosts, the source included"},
    {"blocks", 'k', "COUNT", FOR_PLAN, BY(set_blocks), FOR_PLAN, "the number of blocks (1)"},
    {"open-ended", 0, NULL, FOR_PLAN, INTO(open_ended), FOR_PLAN, "plan as a real job does, not knowing the end"},
    {"archive", 'a', NULL, FOR_RSYNC, BY(accept_habit), RARE},
    {"recursive", 'r', NULL, FOR_RSYNC, BY(set_recursive), RARE},
    {"checksum", 'c', NULL, FOR_RSYNC, BY(set_checksum), RARE},
    {"partial", 0, NULL, FOR_RSYNC, BY(accept_habit), RARE},
    {NULL, 'P', NULL, FOR_RSYNC, BY(set_progress), RARE},
    {"help", 'h', NULL, FOR_LISTS, INTO(help), RARE},
};
/* clang-format on */

static void put_other_names(struct buffer *text, const char *name, enum command_bit command)
{
    size_t line_start = text->length + 1;

    buffer_printf(text, "\nMore in 'man relaycp-%s':", name);
    for (const struct option_spec *spec = specs; spec < specs + COUNT_OF(specs); spec++) {
        if (!(spec->commands & command) || (spec->common & command) || !spec->name)
            continue;
        if (text->length - line_start + strlen(" --") + strlen(spec->name) > HELP_WIDTH) {
            line_start = text->length + 1;
            buffer_printf(text, "\n ");
        }
        buffer_printf(text, " --%s", spec->name);
    }
    buffer_printf(text, "\n");
}

void options_put_help(struct buffer *text, const char *name, enum command_bit command)
{
    for (const struct option_spec *spec = specs; spec < specs + COUNT_OF(specs); spec++) {
        size_t start = text->length;

        if (!(spec->common & command))
            continue;
        if (spec->letter)
            buffer_printf(text, "  -%c, ", spec->letter);
        buffer_printf(text, "%s--%s %s", spec->letter ? "" : "      ", spec->name,
                      spec->value ? spec->value : "");
        buffer_printf(text, "%*s  %s\n",
                      (int)(HELP_COLUMN + 1 - MIN(text->length - start, HELP_COLUMN + 1)), "",
                      spec->help);
    }
    put_other_names(text, name, command);
}

static const struct option_spec *find_spec(enum command_bit command, int code)
{
    if (code >= FIRST_LONG_CODE)
        return &specs[code - FIRST_LONG_CODE];
    for (const struct option_spec *spec = specs; spec < specs + COUNT_OF(specs); spec++)
        if (code != 0 && spec->letter == code && (spec->commands & command))
            return spec;
    return NULL;
}

static bool apply(struct options *options, const struct option_spec *spec, const char *value,
                  struct error *error)
{
    char *field = (char *)options + spec->field;

    if (spec->value && !*value)
        return FAIL(error, "--%s needs a value, and this one is empty", spec->name);
    if (spec->parse)
        return spec->parse(options, value, error) || FAIL_WITHIN(error, "--%s", spec->name);
    if (spec->value)
        memcpy(field, &value, sizeof value);
    else
        memcpy(field, &(bool){true}, sizeof(bool));
    return true;
}

/* Returns the argument that holds the option that getopt has just taken to its end. */
static const char *word_of(const struct option_spec *spec, char **arguments)
{
    return arguments[optind - (spec->value && optarg == arguments[optind - 1] ? 2 : 1)];
}

/*
 * Returns whether the long option that getopt has just taken was typed in full. An abbreviation
 * that works today would break a script once another option begins with the same letters.
 */
static bool is_spelt_out(const struct option_spec *spec, char **arguments)
{
    return strcspn(word_of(spec, arguments) + 2, "=") == strlen(spec->name);
}

static const char *nearest_option(enum command_bit command, const char *word)
{
    const char *name = word + strspn(word, "-");
    struct suggestion suggestion = {.typed = {(const uint8_t *)name, strcspn(name, "=")}};

    for (const struct option_spec *spec = specs; spec < specs + COUNT_OF(specs); spec++)
        if ((spec->commands & command) && spec->name)
            suggestion_consider(&suggestion, spec->name);
    return suggestion.best;
}

static bool fail_on_option(enum command_bit command, int code, char **arguments,
                           struct error *error)
{
    const struct option_spec *spec = find_spec(command, optopt);

    if (spec)
        return FAIL(error, "--%s %s", spec->name, code == ':' ? "needs a value" : "takes no value");
    const char letter[] = {'-', (char)optopt, '\0'},
               *word = optopt ? letter : arguments[optind - 1];
    const char *nearest = optopt ? NULL : nearest_option(command, word);

    error_set(error, "%s is not an option of %s", word, *arguments);
    if (hints_explain_option(command, word, error))
        return false;
    if (nearest)
        error_advise(error, "did you mean --%s?", nearest);
    else
        error_advise(error, "see relaycp %s --help", *arguments);
    return false;
}

static bool parse_all(struct options *options, enum command_bit command, int count,
                      char **arguments, struct error *error)
{
    struct option longs[COUNT_OF(specs) + 1] = {0}, *next = longs;
    STACK_BUFFER(letters, 2 * COUNT_OF(specs));

    /* "+" stops at the first operand: the options after a command to be run are its own. */
    buffer_printf(&letters, command & (FOR_PIPE | FOR_RUN) ? "+:" : ":");
    for (int i = 0; i < (int)COUNT_OF(specs); i++) {
        if (!(specs[i].commands & command))
            continue;
        if (specs[i].name)
            *next++ =
                (struct option){specs[i].name, specs[i].value != NULL, NULL, FIRST_LONG_CODE + i};
        if (specs[i].letter)
            buffer_printf(&letters, "%c%s", specs[i].letter, specs[i].value ? ":" : "");
    }

    options->job.launch.timeout = DEFAULT_TIMEOUT;
    options->blocks = 1;
    for (int code;
         (code = getopt_long(count, arguments, buffer_text(&letters), longs, NULL)) != -1;) {
        const struct option_spec *spec = find_spec(command, code);

        if (!spec)
            return fail_on_option(command, code, arguments, error);
        if (code >= FIRST_LONG_CODE && !is_spelt_out(spec, arguments))
            return FAIL(error, "options cannot be shortened; did you mean --%s?", spec->name);
        if (code < FIRST_LONG_CODE && spec->value &&
            !habits_check_bundle(word_of(spec, arguments), spec->letter, error))
            return false;
        if (!apply(options, spec, optarg, error))
            return false;
        options->has_short_help |= code == 'h';
        /* No user of relaycp bundles -h with other letters. */
        options->has_rsync_flags |= code == 'h' && strcmp(arguments[optind - 1], "-h") != 0;
    }
    if (!params_check_memory(options->job.memory, options->job.block_size, error))
        return FAIL_WITHIN(error, "--memory");
    options->operands =
        (struct strings){(const char *const *)arguments + optind, (size_t)(count - optind)};
    return true;
}

bool options_parse(struct options *options, enum command_bit command, int count, char **arguments,
                   struct error *error)
{
    bool ok =
        parse_all(options, command, count, arguments, error) && habits_check_flags(options, error);

    /* A command that was meant to copy, with rsync's -h, must not end in the help and status 0. */
    options->help &= ok || !options->has_short_help;
    return ok;
}

void options_free(struct options *options)
{
    free(options->host_sources.items);
    free(options->exclusions.items);
    free(options->filters.items);
    free(options->variables.items);
    buffer_free(&options->rules);
    buffer_free(&options->listed);
    buffer_free(&options->spared);
    buffer_free(&options->older_folders);
    buffer_free(&options->interfaces);
    hostlist_free(&options->hosts);
    host_free(&options->source_host);
    free(options->source_paths.items);
    buffer_free(&options->folder);
    buffer_free(&options->named_hosts);
    free(options->bare_operands.items);
}
