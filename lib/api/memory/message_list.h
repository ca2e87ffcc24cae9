/*
 * The messages that one transfer is moving, in their order. It is that transfer's block I/O, and so
 * the one place where blocks meet the caller's memory.
 *
 * A block that lies in one buffer on the host is sealed from there, and opened there. One on a GPU
 * passes through its worker's pinned memory, so that while one worker waits for the GPU, the others
 * and the network go on.
 */
#pragma once

#include <pthread.h>
#include <sys/queue.h>

#include "api/memory/cuda.h"
#include "api/memory/user_memory.h"
#include "base/workers.h"
#include "relay/block_io.h"

/* The ledger of a list's transfer keeps the checksums of so many blocks. */
#define MESSAGE_LIST_CHECKSUMS_KEPT (1U << 18)

/* Each worker's pinned memory, which all lists of a context share. It begins as all zeros. */
struct staging {
    struct cuda_pinned by_worker[WORKERS_MAX];
};

void staging_free(struct staging *staging);

/* Each message begins a new block. */
struct listed_message {
    uint64_t number;
    size_t size;
    uint64_t first_block;
    uint64_t end_block;
    STAILQ_ENTRY(listed_message) link;

    /* The list's owner sets and owns these, before a worker gets any of the blocks. */
    struct user_memory *memory;
    void *subject; /* Whatever else it has to know about the message. */
};

struct message_list {
    struct block_io io;
    struct staging *staging;
    pthread_mutex_t lock; /* It keeps the workers off the list while that changes. */
    STAILQ_HEAD(, listed_message) list;
    uint32_t block_size; /* Set it before the first message is added. */
    uint64_t count;      /* How many messages have ever been added. */
    uint64_t blocks;     /* The first block of the next message. */
};

void message_list_init(struct message_list *messages, struct staging *staging);
struct listed_message *message_list_add(struct message_list *messages, size_t size,
                                        struct error *error);

/* Returns NULL if that message has been dropped, or is yet to come. */
struct listed_message *message_list_find(const struct message_list *messages, uint64_t number);

/* No worker may be using the first message. */
void message_list_drop_first(struct message_list *messages);
