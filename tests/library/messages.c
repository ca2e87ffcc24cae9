#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "tests/library/scenario.h"

static void describe(void)
{
    OK(relaycp_connect_all(job));
    OK(relaycp_barrier(job));
    printf("%d %d %d: %s\n", rank, size, relaycp_local_rank(job), relaycp_describe(job));
}

static uint64_t seed_for(int from, int to, size_t number)
{
    return (uint64_t)from << 40 | (uint64_t)to << 20 | number;
}

/* To every rank, this one too, on two tags, which are received in the other order. */
static void exchange_on(uint32_t operation, size_t count)
{
    size_t total = count * (size_t)size;
    relaycp_request **sends = (void *)zeros(total * sizeof(relaycp_request *));
    relaycp_message message;

    for (size_t i = 0; i < total; i++) {
        uint64_t seed = seed_for(rank, (int)(i / count), i % count);

        OK(relaycp_send(job, (int)(i / count), relaycp_tag(operation, i % count % 2),
                        pattern(seed, awkward_length(seed)), 0, awkward_length(seed), &sends[i]));
    }
    for (int stage = 1; stage >= 0; stage--) {
        for (size_t i = 0; i < total; i++) {
            uint64_t seed = seed_for((int)(i / count), rank, i % count);

            if (i % count % 2 != (size_t)stage)
                continue;
            OK(receive_now((int)(i / count), relaycp_tag(operation, (uint32_t)stage), NULL,
                           RELAYCP_ANY_SIZE, &message));
            CHECK(relaycp_tag_operation(message.tag) == operation &&
                  relaycp_tag_stage(message.tag) == (uint32_t)stage);
            CHECK(message.length == awkward_length(seed) &&
                  is_pattern(message.data, seed, message.length));
            free(message.data);
        }
    }
    for (size_t i = 0; i < total; i++) {
        OK(relaycp_wait(&sends[i], 0, &message));
        CHECK(!sends[i]);
        free(message.data);
    }
    free(sends);
}

static void keep_order(void)
{
    exchange_on(UINT32_MAX, 40);
}

static void *exchange_in_thread(void *operation)
{
    exchange_on(*(const uint32_t *)operation, 10);
    return NULL;
}

static void use_threads(void)
{
    uint32_t operations[] = {1, 2, 3, 4};
    pthread_t threads[COUNT_OF(operations)];

    for (size_t i = 0; i < COUNT_OF(threads); i++)
        CHECK(pthread_create(&threads[i], NULL, exchange_in_thread, &operations[i]) == 0);
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        CHECK(pthread_join(threads[i], NULL) == 0);
}

/* Needs 4 ranks. */
static void choose_senders(void)
{
    relaycp_request *requests[3] = {NULL};
    relaycp_message message;
    size_t ended[3];
    int got[3] = {0};

    CHECK(relaycp_poll(job, RELAYCP_ANY_RANK, 7, &message) == RELAYCP_PENDING);
    OK(relaycp_barrier(job));
    if (rank == 1)
        OK(send_now(0, 7, &rank, sizeof rank));
    if (rank == 0) {
        while (relaycp_poll(job, RELAYCP_ANY_RANK, 7, &message) == RELAYCP_PENDING)
            usleep(100);
        CHECK(message.rank == 1 && message.length == sizeof rank);
        for (size_t i = 1; i < 3; i++)
            OK(relaycp_receive_from(job, (int[]){3, 2}, 2, 7, got, i * sizeof rank, sizeof rank,
                                    &requests[i]));
        CHECK(relaycp_test_some(requests, 3, ended) == 0 &&
              relaycp_test(&requests[1], NULL) == RELAYCP_PENDING);
    }
    OK(relaycp_barrier(job));
    if (rank > 1)
        OK(send_now(0, 7, &rank, sizeof rank));
    for (size_t count; (count = relaycp_wait_some(requests, 3, 0, ended)) > 0;) {
        CHECK(relaycp_test_some(requests, 3, ended) >= count);
        OK(relaycp_test(&requests[ended[0]], &message));
        CHECK(message.rank == got[ended[0]]);
    }
    if (rank == 0) {
        OK(receive_now(RELAYCP_ANY_RANK, 7, got, sizeof got, &message));
        CHECK(message.rank == 1 && got[0] == 1 && got[1] * got[2] == 2 * 3);
    }
}

static void never_cut(void)
{
    for (size_t length = 10; length <= 1000000; length *= 10) {
        unsigned char *data = rank == 0 ? pattern(length, length) : zeros(length),
                      *blank = zeros(length);
        relaycp_message message;

        if (rank == 0) {
            OK(send_now(1, 1, data, length));
        } else if (rank == 1) {
            CHECK(receive_now(0, 1, data, length - 1, &message) == RELAYCP_TOO_SMALL);
            CHECK(message.length == length && blames(0, "has room for") &&
                  memcmp(data, blank, length) == 0);
            OK(receive_now(0, 1, data, length, NULL));
            CHECK(is_pattern(data, length, length));
        }
        free(data);
        free(blank);
    }
}

/* 80 MB that nobody receives stay with their sender, and do not hold up a barrier. */
static void bound_a_flood(void)
{
    enum {
        COUNT = 20000,
        LENGTH = 4000
    };
    static relaycp_request *sends[COUNT];
    static size_t ended[COUNT];
    unsigned char *data = pattern(1, COUNT + LENGTH), got[LENGTH];

    for (size_t i = 0; rank == 0 && i < COUNT; i++)
        OK(relaycp_send(job, 1, 2, data, i, LENGTH, &sends[i]));
    OK(relaycp_barrier(job));
    CHECK(relaycp_test_some(sends, COUNT, ended) * LENGTH <= 512 * KIB);
    OK(relaycp_barrier(job));
    for (size_t i = 0; rank < 2 && i < COUNT; i++) {
        OK(rank == 0 ? relaycp_wait(&sends[i], 0, NULL) : receive_now(0, 2, got, LENGTH, NULL));
        CHECK(rank == 0 || memcmp(got, data + i, LENGTH) == 0);
    }
    free(data);
}

/* Every rank has more partners than places for transfers, and each has messages of every kind. */
static void exchange_with_all(void)
{
    enum {
        RANKS_MAX = 8,
        EACH = 4
    };
    static const size_t lengths[EACH] = {MIB + 1, 200 * KIB, 256 * KIB + 1, 200 * KIB};

    CHECK(size <= RANKS_MAX);
    for (int round = 0; round < 2; round++) {
        relaycp_request *sends[RANKS_MAX * EACH], *receives[RANKS_MAX * EACH];
        unsigned char *data[RANKS_MAX * EACH];
        relaycp_message message;
        int count = size * EACH;

        for (int i = 0; i < count; i++) {
            data[i] = pattern((uint64_t)(round << 16 | rank << 8 | i), lengths[i / size]);
            OK(relaycp_send(job, i % size, 3, data[i], 0, lengths[i / size], &sends[i]));
            OK(relaycp_receive(job, i % size, 3, NULL, 0, RELAYCP_ANY_SIZE, &receives[i]));
        }
        for (int i = 0; i < count; i++) {
            OK(relaycp_wait(&receives[i], 0, &message));
            CHECK(message.length == lengths[i / size] &&
                  is_pattern(message.data,
                             (uint64_t)(round << 16 | i % size << 8 | (i - i % size + rank)),
                             message.length));
            free(message.data);
        }
        for (int i = 0; i < count; i++) {
            OK(relaycp_wait(&sends[i], 0, NULL));
            free(data[i]);
        }
    }
}

/* On a slow link, the last sender's turn comes only after its timeout would have passed. */
static void gather_large_messages(void)
{
    enum {
        RANKS_MAX = 16
    };
    unsigned char *data = pattern((uint64_t)rank, 16 * MIB);
    relaycp_request *requests[RANKS_MAX];
    relaycp_message message;

    CHECK(size <= RANKS_MAX);
    OK(relaycp_barrier(job));
    if (rank > 0) {
        OK(relaycp_send(job, 0, 4, data, 0, 16 * MIB, requests));
        OK(relaycp_wait(requests, 1500, NULL));
    }
    for (int other = 1; rank == 0 && other < size; other++)
        OK(relaycp_receive(job, other, 4, NULL, 0, RELAYCP_ANY_SIZE, &requests[other]));
    for (int other = size - 1; rank == 0 && other > 0; other--) {
        OK(relaycp_wait(&requests[other], 1500, &message));
        CHECK(is_pattern(message.data, (uint64_t)other, 16 * MIB));
        free(message.data);
    }
    free(data);
}

/* A send that is not tiny ends only once it has been received, even if its data went ahead. */
static void hold_a_send(void)
{
    static unsigned char data[100 * KIB];
    relaycp_request *send;

    if (rank == 0)
        OK(relaycp_send(job, 1, 5, data, 0, sizeof data, &send));
    OK(relaycp_barrier(job));
    OK(relaycp_barrier(job));
    CHECK(rank != 0 || relaycp_test(&send, NULL) == RELAYCP_PENDING);
    OK(relaycp_barrier(job));
    if (rank < 2)
        OK(rank == 0 ? relaycp_wait(&send, 0, NULL) : receive_now(0, 5, data, sizeof data, NULL));
}

static void reuse_slots(void)
{
    const size_t half = MIB + 300 * KIB;
    int next = (rank + 1) % size, previous = (rank + size - 1) % size;
    unsigned char *memory = zeros(2 * half);
    relaycp_request *send, *receive;
    relaycp_slot *out, *in;
    relaycp_region *region;

    OK(relaycp_register(job, memory, 2 * half, &region));
    OK(relaycp_bind(region, next, 5, &out));
    OK(relaycp_bind(region, previous, 5, &in));
    send = (relaycp_request *)out; /* A call that fails must not leave this behind. */
    CHECK(relaycp_slot_send(out, half, half + 1, &send) == RELAYCP_INVALID && !send);
    for (size_t i = 0; i < 8; i++) {
        size_t length = i % 2 ? half - i : awkward_length(i);
        unsigned char *data = pattern(seed_for(rank, 0, i), length);

        memcpy(memory + i, data, length);
        free(data);
        OK(relaycp_slot_receive(in, half + i, half - i, &receive));
        CHECK(relaycp_deregister(region) == RELAYCP_INVALID);
        OK(relaycp_barrier(job));
        OK(relaycp_slot_send(out, i, length, &send));
        OK(relaycp_wait(&send, 0, NULL));
        OK(relaycp_wait(&receive, 0, NULL));
        CHECK(is_pattern(memory + half + i, seed_for(previous, 0, i), length));
    }
    OK(relaycp_deregister(region));
    free(memory);
}

static void gather_all(void)
{
    static const size_t lengths[] = {0, 1, 5000, 200001};

    for (const size_t *length = lengths; length < lengths + COUNT_OF(lengths); length++) {
        unsigned char *mine = pattern((uint64_t)rank, *length),
                      *all = zeros(*length * (size_t)size);

        OK(relaycp_allgather(job, mine, *length, all));
        for (int other = 0; other < size; other++)
            CHECK(is_pattern(all + (size_t)other * *length, (uint64_t)other, *length));
        free(mine);
        free(all);
    }
}

/* The ranks must share a folder. Each in turn is late, and leaves a mark before the barrier. */
static void hold_at_barriers(void)
{
    for (int late = 0; late < size; late++) {
        char mark[32];

        snprintf(mark, sizeof mark, "../mark%d", late);
        if (rank == late) {
            usleep(20000);
            CHECK(symlink("here", mark) == 0);
        }
        OK(relaycp_barrier(job));
        CHECK(readlink(mark, (char[8]){0}, 8) == 4);
    }
}

static void refuse_mistakes(void)
{
    relaycp_request *request = NULL;
    relaycp_group *group;
    char byte = 0;

    CHECK(relaycp_send(job, size, 0, &byte, 0, 1, &request) == RELAYCP_INVALID &&
          blames(-1, "there is no rank"));
    CHECK(relaycp_send(job, RELAYCP_ANY_RANK, 0, &byte, 0, 1, &request) == RELAYCP_INVALID);
    CHECK(relaycp_send(job, 0, 0, NULL, 0, 1, &request) == RELAYCP_INVALID);
    CHECK(relaycp_send(job, 0, 0, &byte, SIZE_MAX, 2, &request) == RELAYCP_INVALID);
    CHECK(relaycp_receive(job, 0, 0, &byte, 0, RELAYCP_ANY_SIZE, &request) == RELAYCP_INVALID);
    CHECK(relaycp_receive_from(job, &rank, 0, 0, &byte, 0, 1, &request) == RELAYCP_INVALID);
    CHECK(!request && relaycp_wait(&request, 0, NULL) == RELAYCP_INVALID);
    CHECK(relaycp_broadcast(job, -1, &byte, 1) == RELAYCP_INVALID);
    CHECK(relaycp_allgather(job, &byte, SIZE_MAX / 2 + 1, &byte) == RELAYCP_INVALID);

    const relaycp_group_options wrong[] = {
        {.count = 1},
        {.ranks = (int[]){rank, rank}, .count = 2},
        {.ranks = (int[]){(rank + 1) % size}, .count = 1},
        {.ranks = (int[]){(rank + 1) % size, rank}, .count = 2},
        {.ranks = &rank, .count = 1, .block_size = 4095},
        {.ranks = &rank, .count = 1, .schedule = "star"},
    };
    for (size_t i = 0; i < COUNT_OF(wrong); i++)
        CHECK(relaycp_group_open(job, &wrong[i], &group) == RELAYCP_INVALID && !group);
    OK(relaycp_barrier(job));
}

/* Sanitizers have handlers for faults. */
static void keep_record(void *count, const relaycp_log_record *record)
{
    CHECK(record->rank == rank && record->thread > 0 && record->microseconds > 0 && *record->text);
    ((int *)count)[record->level]++;
}

static void log_to_a_sink(void)
{
    int counts[RELAYCP_LOG_TRACE + 1] = {0};

    relaycp_set_log_sink(keep_record, counts);
    relaycp_set_log_level(RELAYCP_LOG_PRINT);
    relaycp_log(job, RELAYCP_LOG_PRINT, "kept");
    relaycp_log(job, RELAYCP_LOG_WARN, "dropped");
    OK(relaycp_barrier(job));
    relaycp_set_log_level(RELAYCP_LOG_TRACE);
    OK(relaycp_barrier(job));
    relaycp_set_log_level(RELAYCP_LOG_NONE);
    relaycp_set_log_sink(NULL, NULL);
    CHECK(counts[RELAYCP_LOG_PRINT] == 1 && counts[RELAYCP_LOG_WARN] == 0 &&
          counts[RELAYCP_LOG_TRACE] > 0);
}

const struct scenario message_scenarios[] = {
    {"describe", describe},
    {"order", keep_order},
    {"threads", use_threads},
    {"senders", choose_senders},
    {"too-small", never_cut},
    {"flood", bound_a_flood},
    {"slots", reuse_slots},
    {"allgather", gather_all},
    {"barrier", hold_at_barriers},
    {"all-to-all", exchange_with_all},
    {"queue", gather_large_messages},
    {"held", hold_a_send},
    {"mistakes", refuse_mistakes},
    {"log", log_to_a_sink},
    {NULL, NULL},
};
