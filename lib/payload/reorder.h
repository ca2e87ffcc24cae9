/*
 * Takes a stream's blocks from the workers in any order, and gives them in order to one thread, the
 * reader.
 */
#pragma once

#include <pthread.h>

#include "payload/block_ring.h"
#include "payload/sink.h"

struct reorder {
    /* Its `changed` is signalled for more room, and at the end. */
    const struct sink_config *config;
    void (*read)(void *context);
    void *context;
    pthread_t reader;
    bool has_reader; /* The reader has been started, and not yet joined. */

    /* The lock guards the fields below it. */
    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct block_ring ring; /* A block has no length until it has come. */
    uint64_t next;          /* The block that the reader holds, or will take. */
    uint64_t end; /* The number of blocks in the stream, or UINT64_MAX until it is known. */
    bool holding; /* The reader is using the bytes of block `next`. */
    bool stopped;
    micros taken_at; /* When reorder_take last returned. */
    struct sink_status status;
};

enum reorder_result {
    REORDER_DATA,
    REORDER_END,
    REORDER_STOPPED,
};

/* Call reorder_free even if this fails. */
bool reorder_init(struct reorder *reorder, const struct sink_config *config, struct error *error);

/* Starts the reader. `read` calls reorder_take until that gives no data, or it wants no more. */
bool reorder_start(struct reorder *reorder, void (*read)(void *), void *context,
                   struct error *error);

/* Gives the number of blocks in the stream, and waits for the reader to end. */
void reorder_finish(struct reorder *reorder, uint64_t blocks);

/* Stops the reader. Returns false, and frees nothing, if that is still running a second later. */
bool reorder_free(struct reorder *reorder);

/* Tells which blocks may be put, and how the reader is doing. Call it on the loop. */
struct sink_status reorder_status(struct reorder *reorder);

/* Copies a block, whose number must be below the status's `room`. */
bool reorder_put(struct reorder *reorder, const struct block *block, struct error *error);

/* Makes reorder_take return REORDER_STOPPED, now and from now on. */
void reorder_stop(struct reorder *reorder);

/* Returns whether the reader's next reorder_take would wait, as things stand. */
bool reorder_would_wait(struct reorder *reorder);

/* Waits for the next block, whose bytes last until the next call. Without one, `bytes` is empty. */
enum reorder_result reorder_take(struct reorder *reorder, struct span *bytes);
