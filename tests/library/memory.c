/* One of each kind of call, where any may fail for want of memory, in this rank or in another. */
#include <stdio.h>
#include <string.h>

#include "tests/library/scenario.h"

enum {
    SMALL = 100,
    MIDDLE = 20000,
    LARGE = 300000,
    RANKS_MAX = 4,
};

/* Nothing here is allocated, so that every allocation that can fail is the library's. */
static unsigned char sent[LARGE], received[RANKS_MAX * LARGE];
static bool all_succeeded = true;

static bool succeeds(relaycp_status status)
{
    bool complete = status == RELAYCP_OK || status == RELAYCP_PARTIAL;

    CHECK(status == RELAYCP_OK || *relaycp_error());
    all_succeeded &= status == RELAYCP_OK;
    return complete;
}

static unsigned char byte_of(int sender, size_t at)
{
    return (unsigned char)(1 + ((size_t)sender + at) % 251);
}

static void check_bytes(unsigned char *data, int sender, size_t length)
{
    for (size_t at = 0; at < length; at++)
        CHECK(data[at] == byte_of(sender, at));
    memset(data, 0, length);
}

static int before(void)
{
    return (rank + size - 1) % size;
}

/* Once rank 0 has left, only a duplex link tells that another rank has. */
static void connect_all(void)
{
    succeeds(relaycp_connect_all(job));
}

static void pass_on(size_t length)
{
    relaycp_request *send, *receive;
    relaycp_message message;

    if (!succeeds(relaycp_send(job, (rank + 1) % size, 1, sent, 0, length, &send)))
        return;
    if (succeeds(relaycp_receive_from(job, (int[]){before(), before()}, 2, 1, NULL, 0,
                                      RELAYCP_ANY_SIZE, &receive)) &&
        succeeds(relaycp_wait(&receive, 0, &message))) {
        CHECK(message.length == length);
        check_bytes(message.data, before(), length);
        free(message.data);
    }
    if (all_succeeded)
        succeeds(relaycp_wait(&send, 0, NULL));
}

static void pass_small(void)
{
    pass_on(SMALL);
}

static void pass_middle(void)
{
    pass_on(MIDDLE);
}

static void pass_large(void)
{
    pass_on(LARGE);
}

static void use_slots(void)
{
    relaycp_region *from, *into;
    relaycp_slot *out, *in;
    relaycp_request *send, *receive;

    if (succeeds(relaycp_register(job, sent, LARGE, &from)) &&
        succeeds(relaycp_register(job, received, LARGE, &into)) &&
        succeeds(relaycp_bind(from, (rank + 1) % size, 1, &out)) &&
        succeeds(relaycp_bind(into, before(), 1, &in)) &&
        succeeds(relaycp_slot_send(out, 0, LARGE, &send)) &&
        succeeds(relaycp_slot_receive(in, 0, LARGE, &receive)) &&
        succeeds(relaycp_wait(&receive, 0, NULL))) {
        check_bytes(received, before(), LARGE);
        succeeds(relaycp_wait(&send, 0, NULL));
    }
}

static void gather(void)
{
    if (succeeds(relaycp_allgather(job, sent, SMALL, received)))
        for (int other = 0; other < size; other++)
            check_bytes(received + (size_t)other * SMALL, other, SMALL);
}

static void broadcast(void)
{
    for (size_t length = MIDDLE; length <= LARGE && all_succeeded; length += LARGE - MIDDLE)
        if (succeeds(relaycp_broadcast(job, 1, rank == 1 ? sent : received, length)) && rank != 1)
            check_bytes(received, 1, length);
}

static void *give_room(void *user, size_t length)
{
    CHECK(length == LARGE);
    return received;
}

static void count_complete(void *count, void *data, size_t length, relaycp_status status)
{
    if (status != RELAYCP_OK && status != RELAYCP_PARTIAL)
        return;
    if (rank != 0)
        check_bytes(data, 0, length);
    ++*(int *)count;
}

static void use_a_group(void)
{
    static int complete;
    const relaycp_group_options options = {.ranks = (int[RANKS_MAX]){0, 1, 2, 3},
                                           .count = size,
                                           .incoming = give_room,
                                           .complete = count_complete,
                                           .user = &complete};
    relaycp_group *group;

    if (!succeeds(relaycp_group_open(job, &options, &group)))
        return;
    /* To close the group would tell the others that no message is to come. */
    if (rank == 0 && !succeeds(relaycp_group_send(group, sent, 0, LARGE)))
        return;
    if (succeeds(relaycp_group_close(group)))
        CHECK(complete == 1);
}

/* A rank leaves after its first failure, which is how the others learn of that. */
static void bear_failures(void)
{
    static void (*const steps[])(void) = {connect_all, pass_small, pass_middle, pass_large,
                                          use_slots,   gather,     broadcast,   use_a_group};

    CHECK(size <= RANKS_MAX);
    for (size_t at = 0; at < LARGE; at++)
        sent[at] = byte_of(rank, at);
    for (size_t i = 0; i < COUNT_OF(steps) && all_succeeded; i++)
        steps[i]();
    puts(all_succeeded ? "complete" : relaycp_error());
}

const struct scenario memory_scenarios[] = {
    {"short-of-memory", bear_failures},
    {NULL, NULL},
};
