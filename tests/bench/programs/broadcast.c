/*
 * broadcast SIZE FILE: rank 0 reads the file, and the others write it. Each prints the seconds from
 * a barrier to the end of the broadcast, and the MiB that it has used beyond its buffer.
 */
#include <err.h>
#include <relaycp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "tests/bench/programs/common.h"

static void check(relaycp_status status)
{
    if (status != RELAYCP_OK)
        errx(EXIT_FAILURE, "%s", relaycp_error());
}

int main(int count, char **arguments)
{
    size_t size = count == 3 ? strtoul(arguments[1], NULL, 10) : 0;
    char *data = size ? malloc(size) : NULL;
    struct rusage usage;
    relaycp_context *job;

    if (!data)
        errx(EXIT_FAILURE, "usage: broadcast SIZE FILE");
    check(relaycp_join(NULL, &job));

    FILE *file = fopen(arguments[2], relaycp_rank(job) == 0 ? "r" : "w");
    memset(data, 1, size); /* a program's weights are in memory before it loads new ones */
    if (!file || (relaycp_rank(job) == 0 && fread(data, size, 1, file) != 1))
        err(EXIT_FAILURE, "%s", arguments[2]);
    check(relaycp_barrier(job));

    double began = seconds_now();
    check(relaycp_broadcast(job, 0, data, size));

    double seconds = seconds_now() - began;
    check(relaycp_barrier(job));
    if (getrusage(RUSAGE_SELF, &usage) < 0 ||
        (relaycp_rank(job) > 0 && fwrite(data, size, 1, file) != 1) || fclose(file) != 0)
        err(EXIT_FAILURE, "%s", arguments[2]);
    printf("%.4f %.1f\n", seconds, ((double)usage.ru_maxrss - (double)size / 1024) / 1024);
    relaycp_leave(job);
    free(data);
    return EXIT_SUCCESS;
}
