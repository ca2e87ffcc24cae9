/* The command line. One table drives both the parsing and the help. */
#pragma once

#include "cmd/probe/traffic.h"
#include "hosts/hostlist.h"
#include "job/job.h"

/* An option's row in the table has the bits of the subcommands that accept it. */
enum command_bit {
    FOR_PUSH = 1 << 0,
    FOR_PIPE = 1 << 1,
    FOR_VERIFY = 1 << 2,
    FOR_CLEAN = 1 << 3,
    FOR_HOSTS = 1 << 4,
    FOR_PLAN = 1 << 5,
    FOR_RUN = 1 << 6,
    FOR_PROBE = 1 << 7,
    FOR_GATHER = 1 << 8,
    FOR_ALLGATHER = 1 << 9,
    FOR_REPAIR = 1 << 10,

    FOR_RSYNC = FOR_PUSH | FOR_VERIFY | FOR_GATHER, /* These do what people have done with rsync. */
};

/* One -w or -H. */
struct host_source {
    bool is_file;
    const char *text;
};

enum filter_kind {
    FILTER_IGNORE,
    FILTER_INCLUDE,
    FILTER_IGNORE_FROM,
};

/* One --ignore, --include or --ignore-from. Their order matters. */
struct filter {
    enum filter_kind kind;
    const char *text;
};

/* It starts as all zeros. Its strings point into the program's arguments. */
struct options {
    struct job_request job;
    struct strings operands;
    ARRAY(struct host_source) host_sources;
    ARRAY(const char *) exclusions; /* The values of -x. */

    struct buffer interfaces;    /* The values of --interface, as one list. */
    struct buffer older_folders; /* The storage of `job.older_folders`. */
    size_t older_folder_count;
    struct buffer spared;    /* The storage of `job.spared`. */
    struct hostlist hosts;   /* Empty until prepare_hosts fills it. */
    struct host source_host; /* The NAME of sources that are given as NAME:PATH. */
    ARRAY(const char *) source_paths;
    struct buffer folder; /* It may be the storage of `job.destination`. */
    bool json;
    bool progress;
    bool fold;
    bool stats;
    bool quiet;
    bool verbose;
    bool help;

    /* The options that choose files, and what choice_read makes of them. */
    ARRAY(struct filter) filters;
    const char *files_from;
    bool from0;
    bool ignores_something;
    bool ends_with_include;
    struct buffer rules;
    struct buffer listed;

    /* What users of rsync and scp type. See habits.h. */
    bool has_rsync_flags;              /* There is a flag that only a user of rsync would type. */
    bool has_short_help;               /* The help was asked for with -h. */
    bool checksum;                     /* rsync's -c. */
    struct buffer named_hosts;         /* The HOSTS of operands that are given as HOSTS:PATH. */
    ARRAY(const char *) bare_operands; /* The storage of `operands`, once HOSTS is cut off. */

    /* Only `plan` has the options of this group. */
    uint64_t ranks;
    uint64_t blocks;
    bool open_ended;

    bool copy;                     /* The --copy of `run`. */
    ARRAY(const char *) variables; /* The values of --env. */
    struct traffic traffic;        /* The options of `probe`. */
};

/* Returns whether -w, -H or --selector was given. */
static inline bool options_name_hosts(const struct options *options)
{
    return options->host_sources.count > 0 || options->job.launch.selector;
}

/* `arguments[0]` is the subcommand's name. Free `options` even after a failure. */
bool options_parse(struct options *options, enum command_bit command, int count, char **arguments,
                   struct error *error);
void options_free(struct options *options);

/* Appends a line for each common option of the subcommand, and then the names of the others. */
void options_put_help(struct buffer *text, const char *name, enum command_bit command);
