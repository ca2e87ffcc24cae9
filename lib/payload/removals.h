/* Counts what a job has removed from one host, for the report. */
#pragma once

#include <stdint.h>

struct removals {
    uint64_t paths;         /* The files and folders that --delete has removed. */
    uint64_t partial_bytes; /* The room that `clean` has freed by removing partial copies. */
    uint64_t agent_bytes;   /* The room that it has freed in the cache of agents. */
};
