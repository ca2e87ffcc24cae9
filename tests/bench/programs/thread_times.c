/*
 * thread_times PID: follows a process until it ends. Prints the processor seconds of its main
 * thread, of its busiest thread, and of all its threads together.
 */
#include <err.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

enum {
    THREADS_MAX = 256,
    MICROSECONDS_BETWEEN_LOOKS = 10000,
};

static struct {
    long id;
    double seconds;
} threads[THREADS_MAX];

/* A thread that has just ended keeps the time of the look before. */
static void look_at(const char *path)
{
    long id = strtol(strstr(path, "task/") + strlen("task/"), NULL, 10);
    FILE *file = fopen(path, "r");
    char nanoseconds[64];
    size_t at = 0;

    while (threads[at].id != 0 && threads[at].id != id)
        if (++at == THREADS_MAX)
            errx(1, "too many threads");
    threads[at].id = id;
    if (file && fgets(nanoseconds, sizeof nanoseconds, file))
        threads[at].seconds = strtod(nanoseconds, NULL) / 1e9;
    if (file)
        (void)fclose(file);
}

int main(int count, char **arguments)
{
    char pattern[64];
    double busiest = 0, total = 0;

    if (count != 2)
        errx(2, "usage: thread_times PID");
    snprintf(pattern, sizeof pattern, "/proc/%s/task/*/schedstat", arguments[1]);
    for (glob_t found; glob(pattern, GLOB_NOSORT, NULL, &found) == 0; globfree(&found)) {
        for (size_t i = 0; i < found.gl_pathc; i++)
            look_at(found.gl_pathv[i]);
        (void)usleep(MICROSECONDS_BETWEEN_LOOKS);
    }
    for (size_t i = 0; i < THREADS_MAX; i++) {
        busiest = MAX(busiest, threads[i].seconds);
        total += threads[i].seconds;
    }
    if (total == 0)
        errx(1, "process %s was not found", arguments[1]);
    /* The kernel lists the main thread first. */
    printf("%.4f %.4f %.4f\n", threads[0].seconds, busiest, total);
    return 0;
}
