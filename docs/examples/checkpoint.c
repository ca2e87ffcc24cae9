/*
 * Rank 0 reads a checkpoint, and every rank ends up with it in memory.
 *
 *     cc checkpoint.c -o checkpoint -l:librelaycp.a -lcrypto
 *     relaycp run -w 'gpu[1-16]' --copy -- ./checkpoint /data/model.bin /tmp/model.bin
 */
#include <err.h>
#include <relaycp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

/* After RELAYCP_PARTIAL the data is whole here, though some other rank has dropped out. */
static void check(relaycp_status status)
{
    if (status == RELAYCP_PARTIAL)
        warnx("going on: %s", relaycp_error());
    else if (status != RELAYCP_OK)
        errx(EXIT_FAILURE, "%s", relaycp_error());
}

int main(int count, char **arguments)
{
    relaycp_context *job;
    struct stat file = {0};
    FILE *source = NULL;

    if (count != 3)
        errx(EXIT_FAILURE, "usage: checkpoint SOURCE COPY");
    check(relaycp_join(NULL, &job));
    if (relaycp_rank(job) == 0 &&
        (!(source = fopen(arguments[1], "rb")) || fstat(fileno(source), &file) < 0))
        err(EXIT_FAILURE, "%s", arguments[1]);

    size_t size = (size_t)file.st_size;
    check(relaycp_broadcast(job, 0, &size, sizeof size));

    char *weights = malloc(size + 1);
    if (!weights || (source && (fread(weights, 1, size, source) != size || fclose(source) != 0)))
        errx(EXIT_FAILURE, "cannot hold %s in memory", arguments[1]);
    check(relaycp_broadcast(job, 0, weights, size));

    if (relaycp_local_rank(job) == 0) {
        FILE *copy = fopen(arguments[2], "wb");

        if (!copy || fwrite(weights, 1, size, copy) != size || fclose(copy) != 0)
            err(EXIT_FAILURE, "%s", arguments[2]);
    }
    relaycp_leave(job);
    free(weights);
    return EXIT_SUCCESS;
}
