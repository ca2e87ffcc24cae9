/*
 * Stops an agent at the moment that PAUSE_AT names, so that a test can change files just then. The
 * agent makes the file that PAUSE_FILE names, and goes on when that is removed.
 */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/kernel.h"
#include "files/write/stage.h"
#include "relay/pipeline.h"
#include "tests/faults/wrap.h"

/* Every thread that comes to the moment waits, until the first goes on. */
static void pause_at(const char *moment)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static bool done;
    const char *wanted = getenv("PAUSE_AT"), *path = getenv("PAUSE_FILE");

    if (!wanted || !path || strcmp(wanted, moment) != 0)
        return;
    pthread_mutex_lock(&lock);
    if (!done && close(open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0644)) < 0)
        abort();
    while (!done && access(path, F_OK) == 0)
        (void)usleep(2000);
    done = true;
    pthread_mutex_unlock(&lock);
}

WRAP(bool, stage_prepare, struct placement *placement, struct error *error)
{
    bool ok = REAL(stage_prepare)(placement, error);

    pause_at("prepare");
    return ok;
}

WRAP(enum check_result, pipeline_check, struct pipeline *pipeline, unsigned worker, uint64_t number,
     struct span old_sums, struct packed_block packed, struct block *block, struct error *error)
{
    if (old_sums.length > 0)
        pause_at("hashed");
    return REAL(pipeline_check)(pipeline, worker, number, old_sums, packed, block, error);
}

WRAP(bool, stage_finish, struct placement *placement, struct error *error)
{
    pause_at("written");

    bool ok = REAL(stage_finish)(placement, error);

    pause_at("finish");
    return ok;
}

WRAP(bool, stage_commit, struct placement *placement, struct error *error)
{
    pause_at("commit");
    return REAL(stage_commit)(placement, error);
}

WRAP(bool, stage_check, struct placement *placement, struct error *error)
{
    bool ok = REAL(stage_check)(placement, error);

    pause_at("check");
    return ok;
}

WRAP(bool, kernel_rename, int from_folder, const char *from, int to_folder, const char *to,
     unsigned flags)
{
    bool ok = REAL(kernel_rename)(from_folder, from, to_folder, to, flags);

    if (ok && flags == RENAME_EXCHANGE)
        pause_at("switch");
    return ok;
}
