#include "payload/reorder.h"

#include <string.h>

#include "base/memory.h"
#include "base/workers.h"

enum {
    WINDOWS_HELD = 2 /* One can arrive while the reader works through another. */
};

bool reorder_init(struct reorder *reorder, const struct sink_config *config, struct error *error)
{
    *reorder = (struct reorder){.config = config,
                                .lock = PTHREAD_MUTEX_INITIALIZER,
                                .changed = PTHREAD_COND_INITIALIZER,
                                .end = UINT64_MAX};
    return block_ring_init(&reorder->ring, WINDOWS_HELD * config->window_max, config->block_size,
                           error);
}

/* The reader's work since it last took a block counts as its time too. */
static void *run_reader(void *argument)
{
    struct reorder *reorder = argument;

    reorder->read(reorder->context);
    pthread_mutex_lock(&reorder->lock);
    reorder->status.reader_ended_at = clock_now();
    if (reorder->taken_at)
        reorder->status.reader_time += reorder->status.reader_ended_at - reorder->taken_at;
    pthread_mutex_unlock(&reorder->lock);
    wakeup_signal(reorder->config->changed);
    return NULL;
}

bool reorder_start(struct reorder *reorder, void (*read)(void *), void *context,
                   struct error *error)
{
    reorder->read = read;
    reorder->context = context;
    reorder->has_reader = workers_start_thread(&reorder->reader, run_reader, reorder, error);
    return reorder->has_reader;
}

bool reorder_free(struct reorder *reorder)
{
    reorder_stop(reorder);
    if (reorder->has_reader && !workers_join_thread(reorder->reader, SECOND))
        return false;
    block_ring_free(&reorder->ring);
    return true;
}

static void unlock_and_wake_reader(struct reorder *reorder)
{
    pthread_mutex_unlock(&reorder->lock);
    pthread_cond_signal(&reorder->changed);
}

struct sink_status reorder_status(struct reorder *reorder)
{
    pthread_mutex_lock(&reorder->lock);
    struct sink_status status = reorder->status;
    status.room = reorder->next + WINDOWS_HELD * (uint64_t)reorder->config->window;
    pthread_mutex_unlock(&reorder->lock);
    return status;
}

bool reorder_put(struct reorder *reorder, const struct block *block, struct error *error)
{
    const struct extent *extent = &block->extents[0];

    if (block->count != 1 || extent->state != EXTENT_PRESENT)
        return FAIL(error, "a block of the stream is malformed");
    pthread_mutex_lock(&reorder->lock);
    uint8_t *data = block_ring_claim(&reorder->ring, block->number, error);
    pthread_mutex_unlock(&reorder->lock);
    if (!data)
        return false;
    memcpy(data, extent->data, extent->length);
    pthread_mutex_lock(&reorder->lock);
    block_ring_at(&reorder->ring, block->number)->length = extent->length;
    reorder->status.unread += extent->length;
    unlock_and_wake_reader(reorder);
    return true;
}

void reorder_finish(struct reorder *reorder, uint64_t blocks)
{
    pthread_mutex_lock(&reorder->lock);
    reorder->end = blocks;
    unlock_and_wake_reader(reorder);
    (void)pthread_join(reorder->reader, NULL); /* It cannot fail for a thread of ours. */
    reorder->has_reader = false;
}

void reorder_stop(struct reorder *reorder)
{
    pthread_mutex_lock(&reorder->lock);
    reorder->stopped = true;
    unlock_and_wake_reader(reorder);
}

static bool is_awaited(const struct reorder *reorder, uint64_t block)
{
    return !reorder->stopped && block < reorder->end &&
           block_ring_at(&reorder->ring, block)->length == 0;
}

bool reorder_would_wait(struct reorder *reorder)
{
    pthread_mutex_lock(&reorder->lock);
    bool would_wait = is_awaited(reorder, reorder->next + reorder->holding);
    pthread_mutex_unlock(&reorder->lock);
    return would_wait;
}

enum reorder_result reorder_take(struct reorder *reorder, struct span *bytes)
{
    pthread_mutex_lock(&reorder->lock);
    if (reorder->holding) {
        reorder->status.reader_time += clock_now() - reorder->taken_at;
        reorder->status.unread -= block_ring_at(&reorder->ring, reorder->next)->length;
        block_ring_release(&reorder->ring, reorder->next++);
        wakeup_signal(reorder->config->changed);
    }

    const struct held_block *held = block_ring_at(&reorder->ring, reorder->next);
    while (is_awaited(reorder, reorder->next))
        pthread_cond_wait(&reorder->changed, &reorder->lock);
    enum reorder_result result = reorder->stopped ? REORDER_STOPPED
                                 : held->length   ? REORDER_DATA
                                                  : REORDER_END;
    reorder->holding = result == REORDER_DATA;
    reorder->taken_at = clock_now();
    *bytes = reorder->holding ? (struct span){held->data, held->length} : (struct span){0};
    pthread_mutex_unlock(&reorder->lock);
    return result;
}
