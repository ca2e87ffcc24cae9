/* The command line. One table drives both the parsing and the help. */
#pragma once

#include "cmd/probe/traffic.h"
#include "hosts/hostlist.h"
#include "job/job.h"

enum command_bit {
    FOR_PUSH = 1 << 0,
    FOR_PIPE = 1 << 1,
    FOR_VERIFY = 1 << 2,
    FOR_CLEAN = 1 << 3,
    FOR_HOSTS = 1 << 4,
    FOR_PLAN = 1 << 5,
    FOR_RUN = 1 << 6,
    FOR_PROBE = 1 << 7,
};

struct host_source {
    bool is_file;
    const char *text;
};

/* All zeros to begin with. Strings point into the arguments. */
struct options {
    struct job_request job;
    struct strings operands;
    ARRAY(struct host_source) host_sources;
    ARRAY(const char *) exclusions;
    ARRAY(const char *) ignored;
    struct buffer spared; /* what `job.spared` points into */
    struct hostlist hosts;
    bool json;
    bool stats;
    bool quiet;
    bool verbose;
    bool help;

    uint64_t ranks; /* of `plan` */
    uint64_t blocks;
    bool blocks_given;
    bool open_ended;

    bool copy;              /* of `run` */
    struct traffic traffic; /* of `probe` */
};

/* `arguments[0]` is the subcommand's name. */
bool options_parse(struct options *options, enum command_bit command, int count, char **arguments,
                   struct error *error);
void options_free(struct options *options);

void put_options_help(struct buffer *text, enum command_bit command);
