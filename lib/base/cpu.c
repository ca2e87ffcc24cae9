#include "base/cpu.h"

#include <glob.h>
#include <sched.h>

#include "base/io.h"
#include "base/memory.h"

/* Reads the first two numbers of a file of the kernel's. One that is missing is 0. */
static void read_numbers(const char *path, long long numbers[static 2])
{
    struct buffer text = {0};
    struct error absent;
    char *rest = NULL;

    numbers[0] =
        io_read_file(path, KIB, &text, &absent) ? strtoll(buffer_text(&text), &rest, 10) : 0;
    numbers[1] = rest ? strtoll(rest, NULL, 10) : 0;
    buffer_free(&text);
}

/* A container sees its own control group at the top. The file holds the quota and its period. */
static unsigned quota_in_cores(void)
{
    long long numbers[2];

    read_numbers("/sys/fs/cgroup/cpu.max", numbers);
    if (numbers[0] <= 0 || numbers[1] <= 0)
        return CPU_SETSIZE;
    return (unsigned)MIN(number_divide_up((uint64_t)numbers[0], (uint64_t)numbers[1]), CPU_SETSIZE);
}

unsigned cpu_count(void)
{
    cpu_set_t cores;
    /* The call fails only if there are more cores than the set can name. */
    int count = sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : CPU_SETSIZE;
    unsigned quota = quota_in_cores();

    return MIN((unsigned)count, quota);
}

micros cpu_demand(void)
{
    micros demand = clock_read(CLOCK_PROCESS_CPUTIME_ID);
    long long nanoseconds[2]; /* A thread's time on a core, and its time in the queue for one. */
    glob_t threads;

    if (glob("/proc/self/task/*/schedstat", GLOB_NOSORT, NULL, &threads) == 0) {
        for (size_t i = 0; i < threads.gl_pathc; i++) {
            read_numbers(threads.gl_pathv[i], nanoseconds);
            demand += nanoseconds[1] / 1000;
        }
    }
    globfree(&threads);
    return demand;
}
