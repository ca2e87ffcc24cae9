/* Broadcasts, one after another. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "tests/library/scenario.h"

#define LARGE (3 * MIB + 1)

enum {
    BUFFERS = 300
};

static relaycp_status broadcast_pattern(int root, uint64_t seed, size_t length)
{
    unsigned char *data = root == rank ? pattern(seed, length) : zeros(length);
    relaycp_status status = relaycp_broadcast(job, root, data, length);

    CHECK(status > RELAYCP_PARTIAL || is_pattern(data, seed, length));
    free(data);
    return status;
}

static void broadcast_from_each(void)
{
    for (int turn = 0; turn < 2 * size + 1; turn++)
        OK(broadcast_pattern(turn % size, (uint64_t)turn,
                             turn == 0   ? 0
                             : turn == 1 ? LARGE
                                         : awkward_length((uint64_t)turn)));
}

/* Small ones from other roots come in between, and so does a pause that is longer than any tick. */
static void repeat(void)
{
    for (int turn = 0; turn < 12; turn++) {
        OK(broadcast_pattern(0, (uint64_t)turn, LARGE + (size_t)turn));
        OK(broadcast_pattern(turn % size, (uint64_t)turn, 100));
        if (turn == 5 && rank == 1)
            sleep(2);
    }
}

static void only_small(void)
{
    OK(broadcast_pattern(0, 1, 0));
    OK(broadcast_pattern(1, 2, 64 * KIB));
}

static void change_roots_and_sizes(void)
{
    for (int turn = 0; turn < 16; turn++)
        OK(broadcast_pattern(turn / 3 % size, (uint64_t)turn,
                             awkward_length((uint64_t)turn) * (turn % 5 == 0 ? 30 : 4)));
}

/* Every rank cuts the same bytes up in a way of its own, with empty buffers too. */
static void scatter_into_buffers(void)
{
    for (size_t scale = 1; scale <= 100; scale *= 100) {
        size_t length = scale * 90001, at = 0;
        unsigned char *sent = pattern(scale, length);
        relaycp_buffer buffers[BUFFERS];

        for (size_t i = 0; i < BUFFERS; at += buffers[i++].size) {
            size_t wanted = i % 7 == 0 ? 0 : awkward_length((uint64_t)rank << 16 | i) * scale / 100;
            size_t part = i == BUFFERS - 1 || wanted > length - at ? length - at : wanted;

            buffers[i] = (relaycp_buffer){part > 0 ? zeros(part) : NULL, part};
            if (rank == 0 && part > 0)
                memcpy(buffers[i].data, sent + at, part);
        }
        OK(relaycp_broadcast_buffers(job, 0, buffers, BUFFERS));
        at = 0;
        for (size_t i = 0; i < BUFFERS; at += buffers[i++].size) {
            CHECK(buffers[i].size == 0 || memcmp(buffers[i].data, sent + at, buffers[i].size) == 0);
            free(buffers[i].data);
        }
        free(sent);
    }
    OK(relaycp_broadcast_buffers(job, 0, NULL, 0));
    CHECK(relaycp_broadcast_buffers(job, 0, NULL, 1) == RELAYCP_INVALID);
    CHECK(relaycp_broadcast_buffers(job, 0, (relaycp_buffer[]){{"", PTRDIFF_MAX}, {"", 1}}, 2) ==
          RELAYCP_INVALID);
}

/* This and the next need 4 ranks. */
static void disagree_on_the_size(void)
{
    for (size_t length = 100; length < 4 * MIB; length += LARGE) {
        unsigned char *data = rank == 0 ? pattern(1, length) : zeros(length);
        char text[64];

        OK(broadcast_pattern(0, 2, length));
        CHECK(relaycp_broadcast(job, 0, data, rank == 2 ? length - 1 : length) ==
              (rank == 2 ? RELAYCP_INVALID : RELAYCP_PARTIAL));
        snprintf(text, sizeof text, "rank 2 expects %zu", length - 1);
        CHECK(blames(rank == 2 ? 0 : 2, text) && is_pattern(data, 1, length) == (rank != 2));
        OK(broadcast_pattern(0, 3, length));
        free(data);
    }
    OK(relaycp_barrier(job));
}

static void refuse(void)
{
    for (int refuser = 0; refuser < 3; refuser++) {
        size_t length = refuser == 1 ? 100 : LARGE;
        unsigned char *data = pattern((uint64_t)rank, length);

        CHECK((rank == refuser ? relaycp_refuse_broadcast(job, 0, "it is wrong")
                               : relaycp_broadcast(job, 0, data, length)) == RELAYCP_INVALID);
        CHECK(blames(refuser, "refuses the broadcast: it is wrong") &&
              is_pattern(data, (uint64_t)rank, length));
        OK(broadcast_pattern(0, 3, length));
        free(data);
    }
}

static void check_disagreement(relaycp_status status)
{
    CHECK(status == RELAYCP_INVALID && strstr(relaycp_error(), " call") &&
          relaycp_error_rank() >= 0);
    OK(broadcast_pattern(0, 7, LARGE));
}

static void disagree_on_the_root(void)
{
    unsigned char *data = pattern((uint64_t)rank, LARGE);

    check_disagreement(relaycp_broadcast(job, rank == 2 ? 1 : 0, data, LARGE));
    check_disagreement(relaycp_broadcast(job, rank, data, 100));
    CHECK(is_pattern(data, (uint64_t)rank, LARGE));
    free(data);
}

/* The parts are too large for an envelope, so their senders wait until they are refused. */
static void disagree_on_the_call(void)
{
    unsigned char *data = zeros((size_t)size * MIB);

    check_disagreement(rank == 1 ? relaycp_broadcast(job, 0, data, 100)
                                 : relaycp_allgather(job, data + (size_t)rank * MIB, MIB, data));
    check_disagreement(rank == 3 ? relaycp_barrier(job) : relaycp_broadcast(job, 0, data, 100));
    check_disagreement(rank == 3 ? relaycp_barrier(job)
                                 : relaycp_allgather(job, data + rank, 1, data));
    OK(relaycp_barrier(job));
    free(data);
}

/* What has come must be whole, even if the root ends at once and without leaving. */
static void exit_at_once(void)
{
    CHECK(broadcast_pattern(0, 1, 170 * KIB) == RELAYCP_OK);
    _exit(EXIT_SUCCESS);
}

/* The root keeps away from the library for longer than a silent rank is waited for. */
static void load_slowly(void)
{
    const char *seconds = getenv("LOADING_SECONDS");

    OK(broadcast_pattern(0, 1, LARGE));
    CHECK(seconds);
    if (rank == 0)
        sleep((unsigned)strtoul(seconds, NULL, 10));
    if (rank == 0)
        OK(send_now(1, 1, NULL, 0));
    if (rank == 1)
        OK(receive_now(0, 1, NULL, 0, NULL));
    OK(broadcast_pattern(0, 2, LARGE));
    OK(relaycp_barrier(job));
}

const struct scenario broadcast_scenarios[] = {
    {"broadcasts", broadcast_from_each},
    {"repeats", repeat},
    {"small", only_small},
    {"series", change_roots_and_sizes},
    {"buffers", scatter_into_buffers},
    {"other-size", disagree_on_the_size},
    {"other-root", disagree_on_the_root},
    {"other-call", disagree_on_the_call},
    {"refused", refuse},
    {"sudden-exit", exit_at_once},
    {"slow-root", load_slowly},
    {NULL, NULL},
};
