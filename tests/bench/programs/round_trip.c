/* Prints the microseconds of a round trip of 8 bytes between two busy-polling ranks. */
#include <err.h>
#include <relaycp.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/bench/programs/common.h"

static void pass(relaycp_context *job, int sender, uint64_t *word)
{
    relaycp_request *request;
    relaycp_status status = relaycp_rank(job) == sender
                                ? relaycp_send(job, !sender, 0, word, 0, sizeof *word, &request)
                                : relaycp_receive(job, sender, 0, word, 0, sizeof *word, &request);

    if (status || relaycp_wait(&request, 0, NULL))
        errx(EXIT_FAILURE, "%s", relaycp_error());
    ++*word;
}

int main(void)
{
    relaycp_context *job;
    uint64_t word = 0;
    double began = 0;

    if (relaycp_join(&(relaycp_options){.busy_poll = 1}, &job))
        errx(EXIT_FAILURE, "%s", relaycp_error());
    for (int trip = -WARM_TRIPS; trip < TIMED_TRIPS; trip++) {
        began = trip == 0 ? seconds_now() : began;
        pass(job, 0, &word);
        pass(job, 1, &word);
    }
    if (relaycp_rank(job) == 0)
        printf("%.2f\n", (seconds_now() - began) / TIMED_TRIPS * 1e6);
    relaycp_leave(job);
    return EXIT_SUCCESS;
}
