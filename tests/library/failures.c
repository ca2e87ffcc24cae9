/* Each of these needs 4 ranks, and must be the last that they play. */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "tests/library/scenario.h"

#define LARGE (48 * MIB)
#define TAG_READY 100

struct trap {
    const volatile uint64_t *word;
    pid_t victim;
    int signal;
};

/*
 * It reads beside the library's writing, to strike in the middle of a broadcast. On a busy machine
 * a thread that sleeps is run sooner than one that yields.
 */
__attribute__((no_sanitize("thread"))) static void *spring(void *argument)
{
    const struct trap *trap = argument;

    while (*trap->word == 0)
        usleep(100);
    kill(trap->victim, trap->signal);
    return NULL;
}

static void set_trap(const unsigned char *data, pid_t victim, int signal)
{
    static struct trap trap;
    pthread_t thread;

    trap = (struct trap){(const void *)(data + MIB), victim, signal};
    CHECK(pthread_create(&thread, NULL, spring, &trap) == 0 && pthread_detach(thread) == 0);
}

static void lose_a_relay(int signal)
{
    unsigned char *data = rank == 0 ? pattern(1, LARGE) : zeros(LARGE);
    int lost = -1;

    if (rank == 1)
        set_trap(data, getpid(), signal);
    CHECK(relaycp_broadcast(job, 0, data, LARGE) == RELAYCP_PARTIAL && blames(1, "rank 1 is lost"));
    CHECK(is_pattern(data, 1, LARGE) && relaycp_lost(job, &lost, 1) == 1 && lost == 1);

    /* The others can go on, but for the calls that need all. */
    CHECK(relaycp_barrier(job) == RELAYCP_LOST && blames(1, "is lost"));
    CHECK(send_now(1, 0, data, 1) == RELAYCP_LOST);
    data[0] = (unsigned char)rank;
    CHECK(relaycp_broadcast(job, 3, data, 1) == RELAYCP_PARTIAL && data[0] == 3);
    free(data);
    puts("complete");
    CHECK(fflush(stdout) == 0);
}

static void kill_a_relay(void)
{
    lose_a_relay(SIGKILL);
}

static void stop_a_relay(void)
{
    lose_a_relay(SIGSTOP);
}

static void kill_the_sender(void)
{
    unsigned char *data = rank == 0 ? pattern(1, LARGE) : zeros(LARGE);
    pid_t processes[4];

    OK(relaycp_allgather(job, &(pid_t){getpid()}, sizeof(pid_t), processes));
    if (rank == 1)
        set_trap(data, processes[0], SIGKILL);
    CHECK(relaycp_broadcast(job, 0, data, LARGE) == RELAYCP_LOST && blames(0, "rank 0 is lost"));
    free(data);
    puts("told");
}

/* A barrier would not do: a rank that is still in it fails if another is then lost. */
static void report_to_rank_0(void)
{
    if (rank > 0)
        OK(send_now(0, TAG_READY, NULL, 0));
    for (int other = 1; rank == 0 && other < size; other++)
        OK(receive_now(other, TAG_READY, NULL, 0, NULL));
}

/* Rank 3 is alive, and sends nothing until its own receive learns that rank 0 has failed. */
static void time_out(void)
{
    relaycp_request *wanted, *other, *offer;
    unsigned char *data = zeros(MIB);

    report_to_rank_0();
    if (rank == 0) {
        OK(relaycp_receive(job, 1, 8, data, 0, 1, &other));
        OK(relaycp_send(job, 2, 8, data, 1, MIB - 1, &offer));
        OK(relaycp_receive(job, 3, 9, data, 0, 1, &wanted));
        CHECK(relaycp_wait(&wanted, 200, NULL) == RELAYCP_TIMEOUT &&
              blames(3, "rank 3 has not sent a message with tag 0x9"));
        CHECK(relaycp_test(&other, NULL) == RELAYCP_TIMEOUT && blames(3, "rank 3"));
        CHECK(relaycp_test(&offer, NULL) == RELAYCP_TIMEOUT);
        CHECK(relaycp_barrier(job) == RELAYCP_TIMEOUT &&
              relaycp_broadcast(job, 0, data, 1) == RELAYCP_TIMEOUT);
    } else {
        CHECK(receive_now(0, 1, data, 1, NULL) == RELAYCP_LOST && blames(0, "rank 3 has not sent"));
    }
    free(data);
}

/* Whoever times out first names rank 2, and the others hear that from it. */
static void miss_a_broadcast(void)
{
    relaycp_request *until_all_have_gone;
    char byte = 0;

    OK(relaycp_barrier(job));
    if (rank != 2) {
        CHECK(relaycp_broadcast(job, 0, &byte, 1) > RELAYCP_PARTIAL &&
              strstr(relaycp_error(), "rank 2 has not done its part"));
        return;
    }
    OK(relaycp_receive(job, RELAYCP_ANY_RANK, 0, NULL, 0, 0, &until_all_have_gone));
    CHECK(relaycp_wait(&until_all_have_gone, 60000, NULL) == RELAYCP_LOST);
}

/* What a rank has sent arrives although it leaves at once, and then its leaving is known. */
static void leave_early(void)
{
    relaycp_request *pending;
    int got = 0;

    if (rank > 0) {
        OK(send_now(0, 1, &rank, sizeof rank));
        OK(relaycp_receive(job, 0, 1, NULL, 0, RELAYCP_ANY_SIZE, &pending));
        return;
    }
    CHECK(receive_now(RELAYCP_ANY_RANK, 2, NULL, 0, NULL) == RELAYCP_LOST &&
          strstr(relaycp_error(), "has left"));
    for (int other = 1; other < size; other++)
        CHECK(receive_now(other, 1, &got, sizeof got, NULL) == RELAYCP_OK && got == other);
    CHECK(relaycp_lost(job, NULL, 0) == 0);
}

/* In the middle of a large message, and of a collective call. */
static void kill_a_partner(void)
{
    unsigned char *data = rank == 0 ? pattern(1, LARGE) : zeros(LARGE);

    report_to_rank_0();
    if (rank == 1) {
        set_trap(data, getpid(), SIGKILL);
        OK(receive_now(0, 1, data, LARGE, NULL));
    }
    CHECK(rank != 0 || (send_now(1, 1, data, LARGE) == RELAYCP_LOST && blames(1, "is lost")));
    CHECK(relaycp_allgather(job, data, MIB, data) == RELAYCP_LOST);
    free(data);
    puts("told");
}

static void lose_an_offer(void)
{
    static char data[MIB];
    relaycp_request *offer;

    OK(relaycp_barrier(job));
    if (rank == 1) {
        OK(relaycp_send(job, 0, 1, data, 0, MIB, &offer));
        OK(send_now(0, 1, data, 1));
    } else if (rank == 0) {
        CHECK(receive_now(1, 2, NULL, 0, NULL) == RELAYCP_LOST);
        CHECK(receive_now(1, 1, data, MIB, NULL) == RELAYCP_LOST);
        OK(receive_now(1, 1, data, 1, NULL));
    }
}

static void keep_status(void *kept, void *data, size_t length, relaycp_status status)
{
    *(relaycp_status *)kept = status;
}

/* The others never open the group. */
static void leave_in_mid_group(void)
{
    relaycp_status status = RELAYCP_PENDING;
    relaycp_group *group;

    OK(relaycp_barrier(job));
    if (rank > 0) {
        CHECK(receive_now(0, 1, NULL, 0, NULL) == RELAYCP_LOST);
        return;
    }
    OK(relaycp_group_open(
        job,
        &(relaycp_group_options){
            .ranks = (int[]){0, 1, 2, 3}, .count = 4, .complete = keep_status, .user = &status},
        &group));
    OK(relaycp_group_send(group, "x", 0, 1));
    relaycp_leave(job);
    job = NULL;
    CHECK(status == RELAYCP_LOST);
}

/* The others come back while rank 0 is still in the old job. */
static void join_again(void)
{
    for (int round = 0; round < 3; round++) {
        OK(relaycp_barrier(job));
        if (rank == 0)
            usleep(100000);
        relaycp_leave(job);
        OK(relaycp_join(NULL, &job));
    }
    OK(relaycp_barrier(job));
}

static void await_strangers(void)
{
    relaycp_request *request;

    if (rank == 1) {
        OK(relaycp_receive_from(job, (int[]){2, 3}, 2, 1, NULL, 0, 0, &request));
        CHECK(relaycp_wait(&request, 0, NULL) == RELAYCP_LOST);
    }
    CHECK(rank != 0 || receive_now(1, 1, NULL, 0, NULL) == RELAYCP_LOST);
}

const struct scenario failure_scenarios[] = {
    {"killed-relay", kill_a_relay},
    {"stopped-relay", stop_a_relay},
    {"killed-sender", kill_the_sender},
    {"killed-partner", kill_a_partner},
    {"timeout", time_out},
    {"absentee", miss_a_broadcast},
    {"early-leave", leave_early},
    {"lost-offer", lose_an_offer},
    {"mid-group", leave_in_mid_group},
    {"again", join_again},
    {"strangers", await_strangers},
    {NULL, NULL},
};
