/* rounds KIB: see rounds.h. */
#include <relaycp.h>

#include "tests/bench/programs/rounds.h"

static relaycp_context *job;

static void check(relaycp_status status)
{
    if (status != RELAYCP_OK)
        errx(EXIT_FAILURE, "%s", relaycp_error());
}

static void barrier(void)
{
    check(relaycp_barrier(job));
}

static void broadcast(void *data, size_t size)
{
    check(relaycp_broadcast(job, 0, data, size));
}

int main(int count, char **arguments)
{
    check(relaycp_join(NULL, &job));
    time_rounds(relaycp_rank(job), count, arguments);
    relaycp_leave(job);
    return EXIT_SUCCESS;
}
