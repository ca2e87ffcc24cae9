#include <string.h>

#include "tests/library/scenario.h"

enum {
    GROUPS = 4,
    RANKS_MAX = 64,
    OFFSET = 3,
};

struct member {
    uint64_t id;
    size_t arrived;
    size_t completed;
    size_t refuses_at; /* the number of a message, plus one; or 0 */
    relaycp_status last;
    bool sends;
};

static size_t length_of(uint64_t id, size_t number)
{
    return number == 5 ? 3 * MIB + id : awkward_length(id << 16 | number);
}

static void *incoming(void *user, size_t length)
{
    struct member *member = user;

    CHECK(!member->sends && length == length_of(member->id, member->arrived));
    return ++member->arrived == member->refuses_at ? NULL : zeros(OFFSET + length) + OFFSET;
}

static void complete(void *user, void *data, size_t length, relaycp_status status)
{
    struct member *member = user;

    CHECK(length == length_of(member->id, member->completed));
    CHECK(status > RELAYCP_PARTIAL ||
          is_pattern(data, member->id << 16 | member->completed, length));
    member->completed++;
    member->last = status;
    if (data)
        free((unsigned char *)data - OFFSET);
}

static relaycp_group *open_group(struct member *member, relaycp_group_options options)
{
    relaycp_group *group;

    member->sends = options.ranks[0] == rank;
    options.incoming = incoming;
    options.complete = complete;
    options.user = member;
    OK(relaycp_group_open(job, &options, &group));
    return group;
}

static void send_all(relaycp_group *group, const struct member *member, size_t count)
{
    for (size_t number = 0; member->sends && number < count; number++) {
        size_t length = length_of(member->id, number);
        unsigned char *data = pattern(member->id << 16 | number, length),
                      *shifted = zeros(OFFSET + length);

        memcpy(shifted + OFFSET, data, length);
        free(data);
        OK(relaycp_group_send(group, shifted, OFFSET, length));
    }
}

/* Each has its own sender, order, schedule and block size, and all but one leave a rank out. */
static void overlap_groups(size_t messages)
{
    static const char *const schedules[GROUPS] = {"chain", "tree", "binomial", "sequential"};
    static const size_t block_sizes[GROUPS] = {4 * KIB, 0, 20001, 8 * KIB};
    relaycp_group *groups[GROUPS] = {NULL};
    struct member members[GROUPS];

    CHECK(size <= RANKS_MAX);
    for (int id = 0; id < GROUPS; id++) {
        int ranks[RANKS_MAX], count = id > 0 && size > 1 ? size - 1 : size;
        bool listed = false;

        for (int i = 0; i < count; i++)
            listed |= (ranks[i] = (id + (id % 2 ? size - i : i)) % size) == rank;
        members[id] = (struct member){.id = (uint64_t)id};
        if (listed)
            groups[id] =
                open_group(&members[id], (relaycp_group_options){.id = 9,
                                                                 .ranks = ranks,
                                                                 .count = count,
                                                                 .block_size = block_sizes[id],
                                                                 .schedule = schedules[id]});
    }
    for (int id = 0; id < GROUPS; id++)
        send_all(groups[id], &members[id], messages);
    for (int id = 0; id < GROUPS; id++) {
        OK(relaycp_group_close(groups[id]));
        CHECK(!groups[id] || (members[id].completed == messages && members[id].last == RELAYCP_OK));
    }
}

static void overlap_long_groups(void)
{
    overlap_groups(150);
    overlap_groups(0);
}

static void overlap_short_groups(void)
{
    overlap_groups(5);
}

/* This and the next need 4 ranks. */
static void refuse_a_message(void)
{
    struct member member = {.refuses_at = rank == 1 ? 6 : 0};
    relaycp_group *group = open_group(
        &member,
        (relaycp_group_options){.ranks = (int[]){0, 1, 2, 3}, .count = 4, .schedule = "chain"});

    send_all(group, &member, 10);
    CHECK(relaycp_group_close(group) == (rank == 1 ? RELAYCP_TOO_SMALL : RELAYCP_PARTIAL));
    CHECK(rank == 1
              ? member.last == RELAYCP_TOO_SMALL
              : blames(1, "no room") && member.completed == 10 && member.last == RELAYCP_PARTIAL);
    CHECK(relaycp_lost(job, NULL, 0) == 0);
    OK(relaycp_barrier(job));
}

static void disagree_on_the_list(void)
{
    struct member member = {0};
    relaycp_group *group = open_group(
        &member, (relaycp_group_options){
                     .ranks = rank == 2 ? (int[]){0, 2, 1, 3} : (int[]){0, 1, 2, 3}, .count = 4});

    send_all(group, &member, 2);
    CHECK(relaycp_group_close(group) == (rank == 2 ? RELAYCP_INVALID : RELAYCP_PARTIAL));
    CHECK(blames(rank == 2 ? 0 : 2, "list of ranks") && member.completed == (rank == 2 ? 0 : 2));
    OK(relaycp_barrier(job));
}

const struct scenario group_scenarios[] = {
    {"long-groups", overlap_long_groups},
    {"groups", overlap_short_groups},

    {"refusal", refuse_a_message},
    {"other-list", disagree_on_the_list},

    {NULL, NULL},
};
