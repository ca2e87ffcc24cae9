/* Takes a stream's blocks from the workers in any order, and gives them to one thread in order. */
#pragma once

#include <pthread.h>

#include "payload/sink.h"

struct reorder {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct wakeup *news; /* rung when there is more room, and when the reader ends */
    uint8_t *ring;
    uint32_t *lengths; /* 0 where a block has yet to come */
    uint32_t capacity;
    uint32_t block_size;
    uint64_t next; /* the block that the reader holds, or will take */
    bool holding;
    uint64_t end;
    uint64_t unread;
    micros taken_at;
    micros reader_time;
    micros reader_ended_at;
    bool stopped;
};

enum reorder_result {
    REORDER_DATA,
    REORDER_END,
    REORDER_STOPPED,
};

/* Call reorder_free even if this fails. */
bool reorder_init(struct reorder *reorder, uint32_t capacity, uint32_t block_size,
                  struct wakeup *news, struct error *error);
void reorder_free(struct reorder *reorder);

/* Tells which blocks may be put, and how much waits to be taken. */
struct sink_status reorder_status(struct reorder *reorder);
bool reorder_put(struct reorder *reorder, const struct block *block, struct error *error);
void reorder_set_end(struct reorder *reorder, uint64_t blocks);
void reorder_stop(struct reorder *reorder);

/* Waits for the next block, whose bytes last until the next call. */
enum reorder_result reorder_take(struct reorder *reorder, struct span *bytes);

/* The reader's last call. What it has done since it last took counts as its time too. */
void reorder_end_reading(struct reorder *reorder);
