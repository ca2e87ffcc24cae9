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
#include "tests/faults/wrap.h"

static void pause_at(const char *moment)
{
    static atomic_flag done = ATOMIC_FLAG_INIT;
    const char *wanted = getenv("PAUSE_AT"), *path = getenv("PAUSE_FILE");

    if (!wanted || !path || strcmp(wanted, moment) != 0 || atomic_flag_test_and_set(&done))
        return;
    if (close(open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0644)) < 0)
        abort();
    while (access(path, F_OK) == 0)
        (void)usleep(2000);
}

WRAP(bool, stage_prepare, struct placement *placement, struct error *error)
{
    bool ok = REAL(stage_prepare)(placement, error);

    pause_at("prepare");
    return ok;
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
