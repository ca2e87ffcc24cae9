/* Each of these needs 4 ranks, and must be the last that they play. */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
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

static void say_complete(void)
{
    puts("complete");
    CHECK(fflush(stdout) == 0);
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
    say_complete();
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

/* A child, such as a data loader's, holds all of its parent's sockets while it lives. */
static void join_again_with_a_child(void)
{
    int ends[2];

    OK(relaycp_connect_all(job));
    CHECK(pipe(ends) == 0);

    pid_t child = fork();
    if (child == 0)
        _exit(close(ends[1]) != 0 || read(ends[0], &(char){0}, 1) != 0);
    CHECK(child > 0);
    OK(relaycp_barrier(job));
    if (rank == 0)
        CHECK(receive_now(RELAYCP_ANY_RANK, 1, NULL, 0, NULL) == RELAYCP_LOST);
    relaycp_leave(job);
    OK(relaycp_join(NULL, &job));
    OK(relaycp_barrier(job));
    CHECK(close(ends[1]) == 0 && close(ends[0]) == 0 && waitpid(child, NULL, 0) == child);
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

/* Rank 1 has stopped before the call, so only its missing heartbeats tell of it. */
static void stop_before_a_broadcast(void)
{
    unsigned char *data = rank == 0 ? pattern(1, LARGE) : zeros(LARGE);
    int lost = -1;

    OK(relaycp_connect_all(job));
    report_to_rank_0();
    if (rank == 1)
        CHECK(raise(SIGSTOP) == 0);
    CHECK(relaycp_broadcast(job, 0, data, LARGE) == RELAYCP_PARTIAL && blames(1, "silent"));
    CHECK(is_pattern(data, 1, LARGE) && relaycp_lost(job, &lost, 1) == 1 && lost == 1);
    free(data);
    say_complete();
}

static void stop_before_a_message(void)
{
    OK(relaycp_connect_all(job));
    report_to_rank_0();
    if (rank == 1)
        CHECK(raise(SIGSTOP) == 0);
    CHECK(receive_now(1, 1, NULL, 0, NULL) == RELAYCP_TIMEOUT && blames(1, "rank 1 has not sent"));
    say_complete();
}

/* A process may run on for a moment after kill has returned. */
static void stop_process(pid_t process)
{
    char path[64], state = 0;

    snprintf(path, sizeof path, "/proc/%d/stat", (int)process);
    CHECK(kill(process, SIGSTOP) == 0);
    for (; state != 'T'; usleep(1000)) {
        FILE *file = fopen(path, "re");

        CHECK(file && fscanf(file, "%*d %*s %c", &state) == 1 && fclose(file) == 0);
    }
}

/*
 * It needs 6 ranks. Four stop with their messages offered, and so take all of rank 0's places. Once
 * one has been given up, nothing waits for a place, so the other three may be spared.
 */
static void stop_four_senders(void)
{
    unsigned char *data = pattern((uint64_t)rank, 5 * MIB);
    relaycp_request *requests[5];
    pid_t processes[6];
    int lost = -1;

    OK(relaycp_allgather(job, &(pid_t){getpid()}, sizeof(pid_t), processes));
    if (rank > 0)
        OK(relaycp_send(job, 0, 1, data, 0, MIB, &requests[0]));
    report_to_rank_0();
    if (rank > 0) {
        OK(relaycp_wait(&requests[0], 0, NULL));
    } else {
        for (int other = 1; other < 5; other++)
            stop_process(processes[other]);
        for (int other = 1; other <= 5; other++)
            OK(relaycp_receive(job, other, 1, data, (size_t)(other - 1) * MIB, MIB,
                               &requests[other - 1]));
        OK(relaycp_wait(&requests[4], 0, NULL));
        CHECK(is_pattern(data + 4 * MIB, 5, MIB));
        CHECK(relaycp_lost(job, &lost, 1) >= 1 && lost >= 1 && lost < 5);
        for (int other = 1; other < 5; other++) {
            CHECK(kill(processes[other], SIGKILL) == 0);
            CHECK(relaycp_wait(&requests[other - 1], 0, NULL) == RELAYCP_LOST);
            CHECK(other != lost || blames(other, "silent"));
        }
    }
    free(data);
    say_complete();
}

static void *strike_soon(void *signal)
{
    usleep(500000);
    CHECK(kill(getpid(), *(const int *)signal) == 0);
    return NULL;
}

/* Rank 1 has come to the call when it is struck, and the root is still waiting for rank 3. */
static relaycp_status lose_an_early_rank(size_t length, int signal)
{
    unsigned char *data = rank == 0 ? pattern(1, length) : zeros(length);
    pthread_t thread;

    OK(relaycp_connect_all(job));
    OK(relaycp_barrier(job));
    if (rank == 1)
        CHECK(pthread_create(&thread, NULL, strike_soon, &signal) == 0);
    if (rank == 3)
        sleep(2);

    relaycp_status status = relaycp_broadcast(job, 0, data, length);
    CHECK(status == RELAYCP_OK || (status == RELAYCP_PARTIAL && blames(1, "rank 1 is lost")));
    CHECK(is_pattern(data, 1, length));
    CHECK(relaycp_broadcast(job, 0, data, length) == RELAYCP_PARTIAL);
    free(data);
    return status;
}

static void kill_an_early_rank(void)
{
    CHECK(lose_an_early_rank(100, SIGKILL) == RELAYCP_PARTIAL);
    say_complete();
}

static void stop_before_the_group(void)
{
    CHECK(lose_an_early_rank(4 * MIB, SIGSTOP) == RELAYCP_PARTIAL);
    say_complete();
}

/* The others have their answers before the root can know. */
static void stop_before_the_answer(void)
{
    CHECK(lose_an_early_rank(64 * KIB, SIGSTOP) == (rank == 0 ? RELAYCP_PARTIAL : RELAYCP_OK));
    say_complete();
}

/* Most ranks have no word with rank 0 in a barrier, and all stay until the last has learnt of it.
 */
static void leave_before_a_barrier(void)
{
    OK(relaycp_connect_all(job));
    report_to_rank_0();
    if (rank == 0)
        return;
    for (int turn = 0; turn < 2; turn++)
        CHECK(relaycp_barrier(job) == RELAYCP_LOST && blames(0, "rank 0 has left"));
    for (int other = 1; other < size; other++)
        OK(send_now(other, 1, NULL, 0));
    for (int other = 1; other < size; other++)
        OK(receive_now(other, 1, NULL, 0, NULL));
}

/* The group of the first broadcast is resting when its relay dies. */
static void kill_between_broadcasts(void)
{
    unsigned char *data = zeros(LARGE);

    OK(relaycp_broadcast(job, 0, data, LARGE));
    report_to_rank_0();
    if (rank == 1)
        CHECK(raise(SIGKILL) == 0);
    for (uint64_t seed = 1; seed < 3; seed++) {
        free(data);
        data = rank == 0 ? pattern(seed, LARGE) : zeros(LARGE);
        CHECK(relaycp_broadcast(job, 0, data, LARGE) == RELAYCP_PARTIAL &&
              blames(1, "rank 1 is lost"));
        CHECK(is_pattern(data, seed, LARGE));
    }
    free(data);
    puts("complete");
}

static void *abort_soon(void *fd)
{
    usleep(100000);
    CHECK(write(*(int *)fd, "", 1) == 1);
    return NULL;
}

/* A rank is interrupted while it waits for a message, and then while it waits for others to join.
 */
static void interrupt(void)
{
    for (int joins = 0; joins < 2; joins++) {
        relaycp_request *request;
        relaycp_context *other;
        pthread_t thread;
        int ends[2];

        CHECK(pipe(ends) == 0 && pthread_create(&thread, NULL, abort_soon, &ends[1]) == 0);

        char folder[] = {'m', (char)('0' + rank), '\0'};
        relaycp_status status =
            relaycp_join(&(relaycp_options){joins ? rank % 2 : 0, 1 + joins, .folder = folder,
                                            .interface = "lo", .abort_fd = &ends[0]},
                         &other);
        if (!joins && status == RELAYCP_OK) {
            OK(relaycp_receive(other, 0, 1, NULL, 0, 0, &request));
            status = relaycp_wait(&request, 0, NULL);
        }
        CHECK(status == RELAYCP_FAILED && strstr(relaycp_error(), "interrupted"));
        relaycp_leave(other);
        CHECK(pthread_join(thread, NULL) == 0 && close(ends[0]) == 0 && close(ends[1]) == 0);
    }
}

const struct scenario failure_scenarios[] = {
    {"stopped-before-broadcast", stop_before_a_broadcast},
    {"stopped-before-message", stop_before_a_message},
    {"killed-between", kill_between_broadcasts},
    {"killed-early", kill_an_early_rank},
    {"stopped-before-group", stop_before_the_group},
    {"stopped-before-answer", stop_before_the_answer},
    {"stopped-senders", stop_four_senders},
    {"left-before-barrier", leave_before_a_barrier},
    {"interrupt", interrupt},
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
    {"again-with-child", join_again_with_a_child},
    {"strangers", await_strangers},
    {NULL, NULL},
};
