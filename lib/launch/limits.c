#include "launch/limits.h"

#include <glob.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include "base/memory.h"

enum {
    OWN_FILES = 64,
    OWN_THREADS = 4, /* The launcher's threads, not counting its workers. */
};

bool limits_raise_files(size_t hosts, size_t files_per_host, struct error *error)
{
    struct rlimit limit;
    size_t needed = hosts * files_per_host + OWN_FILES;

    if (getrlimit(RLIMIT_NOFILE, &limit) < 0)
        return FAIL_ERRNO(error, "cannot read the limit on open files");
    if (limit.rlim_max < needed)
        return FAIL(error, "%zu hosts need %zu open files, and the hard limit (ulimit -Hn) is %ju",
                    hosts, needed, (uintmax_t)limit.rlim_max);
    limit.rlim_cur = MAX(limit.rlim_cur, MIN(limit.rlim_max, 2 * needed + 1024));
    return setrlimit(RLIMIT_NOFILE, &limit) == 0 ||
           FAIL_ERRNO(error, "cannot raise the limit on open files");
}

static size_t count_own_tasks(void)
{
    struct stat status;
    glob_t tasks;
    size_t count = 0;

    if (glob("/proc/[0-9]*/task/*", GLOB_NOSORT, NULL, &tasks) == 0)
        for (size_t i = 0; i < tasks.gl_pathc; i++)
            count += stat(tasks.gl_pathv[i], &status) == 0 && status.st_uid == getuid();
    globfree(&tasks);
    return count;
}

bool limits_raise_tasks(size_t hosts, size_t tasks_per_host, size_t workers, struct error *error)
{
    struct rlimit limit;
    struct sysinfo machine;
    size_t needed = hosts * tasks_per_host + workers + OWN_THREADS;

    if (getrlimit(RLIMIT_NPROC, &limit) < 0 || sysinfo(&machine) < 0)
        return FAIL_ERRNO(error, "cannot read the limit on processes");
    /*
     * The limit does not bind root. Counting this user's tasks is slow, and is needless if the
     * tasks of the whole machine would fit.
     */
    if (getuid() == 0 || needed + machine.procs <= limit.rlim_cur)
        return true;
    needed += count_own_tasks();
    if (limit.rlim_max < needed)
        return FAIL(error,
                    "%zu hosts need %zu processes and threads, with those that you run already, "
                    "and the hard limit (ulimit -Hu) is %ju",
                    hosts, needed, (uintmax_t)limit.rlim_max);
    limit.rlim_cur = limit.rlim_max;
    return setrlimit(RLIMIT_NPROC, &limit) == 0 ||
           FAIL_ERRNO(error, "cannot raise the limit on processes");
}
