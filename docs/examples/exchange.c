/*
 * Every rank greets rank 0, which takes the greetings as they come and answers each.
 *
 *     cc exchange.c -o exchange -l:librelaycp.a -lcrypto
 *     relaycp run -w 'node[1-4]' --copy -- ./exchange
 */
#include <err.h>
#include <relaycp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    ROLL_CALL = 1
};

enum {
    GREETING,
    ANSWER,
};

static void check(relaycp_status status)
{
    if (status != RELAYCP_OK)
        errx(EXIT_FAILURE, "%s", relaycp_error());
}

static void take_the_roll(relaycp_context *job)
{
    for (int place = 1; place < relaycp_size(job); place++) {
        relaycp_request *request;
        relaycp_message greeting;

        check(relaycp_receive(job, RELAYCP_ANY_RANK, relaycp_tag(ROLL_CALL, GREETING), NULL, 0,
                              RELAYCP_ANY_SIZE, &request));
        check(relaycp_wait(&request, 0, &greeting));
        printf("heard from %.*s\n", (int)greeting.length, (const char *)greeting.data);
        free(greeting.data);

        check(relaycp_send(job, greeting.rank, relaycp_tag(ROLL_CALL, ANSWER), &place, 0,
                           sizeof place, &request));
        check(relaycp_wait(&request, 0, NULL));
    }
}

static void answer_the_roll(relaycp_context *job)
{
    const char *greeting = relaycp_describe(job);
    relaycp_request *send, *receive;
    int place = 0;

    check(
        relaycp_receive(job, 0, relaycp_tag(ROLL_CALL, ANSWER), &place, 0, sizeof place, &receive));
    check(relaycp_send(job, 0, relaycp_tag(ROLL_CALL, GREETING), greeting, 0, strlen(greeting),
                       &send));
    check(relaycp_wait(&send, 0, NULL));
    check(relaycp_wait(&receive, 0, NULL));
    printf("came in as number %d\n", place);
}

int main(void)
{
    relaycp_context *job;

    check(relaycp_join(NULL, &job));
    if (relaycp_rank(job) == 0)
        take_the_roll(job);
    else
        answer_the_roll(job);
    relaycp_leave(job);
    return EXIT_SUCCESS;
}
