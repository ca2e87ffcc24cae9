/*
 * A mover has workers do one direction of a socket's reads or writes, one batch at a time, so that
 * the loop never copies a block. All calls are made on the loop.
 */
#pragma once

#include <sys/uio.h>

#include "base/workers.h"
#include "transport/pair.h"
#include "transport/splicer.h"

enum {
    MOVER_VECTORS_MAX = 64
};

struct mover;

/* What the movers of one transport share. It begins as all zeros. */
struct movers {
    LIST_HEAD(, mover) abandoned; /* Their sockets were closed during a batch. */
    struct splicers splicers;
};

/* How a batch has ended. */
struct movement {
    size_t bytes;
    bool would_block;  /* The socket had no more bytes, or no more room. */
    const char *fault; /* Why the socket is no longer usable, or NULL. */
};

/* When a batch begins. */
enum mover_start {
    MOVE_HERE, /* Next, on the worker that has the bytes in its cache or is about to need them. */
    MOVE_NOW,
    MOVE_WHEN_READY,
};

struct mover_config {
    struct movers *movers;
    struct workers *workers;
    int fd; /* A socket that does not block. */
    enum pair_direction direction;
    void (*moved)(void *context, struct movement movement);
    void *context;
};

struct mover *mover_create(const struct mover_config *config, struct error *error);

/* Whether a batch has begun, and `moved` has yet to be called. */
bool mover_is_busy(const struct mover *mover);

/* Returns the bytes that the batch has moved so far, or 0 if there is none. */
size_t mover_progress(const struct mover *mover);

/* Begins a batch. It ends once at least `needed` bytes have moved, or with a fault. */
void mover_start(struct mover *mover, const struct iovec *vectors, size_t count, size_t needed,
                 enum mover_start start);

/*
 * Begins a batch that sends whole vectors, of `length` bytes in all. The longest is not copied
 * if that can be avoided, so it must stay as it is until the other end has read it.
 */
void mover_start_splicing(struct mover *mover, const struct iovec *vectors, size_t length,
                          enum mover_start start);

/*
 * Closes the socket and frees the mover, at once or when a worker has let go of them. Either way
 * the batch's memory is not touched again, and `moved` is not called.
 */
void mover_close(struct mover *mover);

/* All movers must have been closed, and the workers destroyed. */
void movers_free(struct movers *movers);
