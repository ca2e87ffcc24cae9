/* What the programs that start ranks say about them in the environment. */
#pragma once

#include "base/wire.h"

/* The names of one launcher's variables. Those that it lacks are NULL. */
struct launcher {
    const char *rank;
    const char *size;
    const char *local_rank;
    const char *local_size; /* The number of ranks on this host. */
    const char *host_count;

    /*
     * Together, these are the same in all ranks of a job, and differ from those of any other job
     * that is running. The first is always set if it is really this launcher that has run.
     */
    const char *job_names[3];
};

/* Returns the launcher that has started this process, or NULL. */
const struct launcher *launchers_find(void);

/* Returns the variable's value, or NULL if it is empty or not set, or if `name` is NULL. */
const char *launchers_read(const char *name);

/* Whether the launcher is known to have put all of the job's ranks on this host. */
bool launcher_uses_one_host(const struct launcher *launcher);

/* Appends what names the job. Returns false if the launcher has not told. */
bool launcher_name_job(const struct launcher *launcher, struct buffer *name);
