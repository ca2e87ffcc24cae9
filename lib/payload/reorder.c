#include "payload/reorder.h"

#include <string.h>

#include "base/memory.h"
#include "base/workers.h"

bool reorder_init(struct reorder *reorder, uint32_t capacity, uint32_t block_size,
                  struct wakeup *status_changed, struct error *error)
{
    *reorder = (struct reorder){.lock = PTHREAD_MUTEX_INITIALIZER,
                                .changed = PTHREAD_COND_INITIALIZER,
                                .status_changed = status_changed,
                                .capacity = capacity,
                                .block_size = block_size,
                                .end = UINT64_MAX,
                                .status.room = capacity};
    reorder->ring = memory_allocate(capacity, block_size, error);
    reorder->lengths = memory_allocate(capacity, sizeof *reorder->lengths, error);
    return reorder->ring && reorder->lengths;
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
    wakeup_signal(reorder->status_changed);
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
    free(reorder->ring);
    free(reorder->lengths);
    return true;
}

static uint8_t *data_of(const struct reorder *reorder, uint64_t block)
{
    return reorder->ring + block % reorder->capacity * reorder->block_size;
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
    pthread_mutex_unlock(&reorder->lock);
    return status;
}

bool reorder_put(struct reorder *reorder, const struct block *block, struct error *error)
{
    const struct extent *extent = &block->extents[0];

    if (block->count != 1 || extent->state != EXTENT_PRESENT)
        return FAIL(error, "a block of the stream is malformed");
    memcpy(data_of(reorder, block->number), extent->data, extent->length);
    pthread_mutex_lock(&reorder->lock);
    reorder->lengths[block->number % reorder->capacity] = extent->length;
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
           reorder->lengths[block % reorder->capacity] == 0;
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
        reorder->status.unread -= reorder->lengths[reorder->next % reorder->capacity];
        reorder->lengths[reorder->next++ % reorder->capacity] = 0;
        reorder->status.room++;
        wakeup_signal(reorder->status_changed);
    }

    const uint32_t *length = &reorder->lengths[reorder->next % reorder->capacity];
    while (is_awaited(reorder, reorder->next))
        pthread_cond_wait(&reorder->changed, &reorder->lock);
    enum reorder_result result = reorder->stopped ? REORDER_STOPPED
                                 : *length        ? REORDER_DATA
                                                  : REORDER_END;
    reorder->holding = result == REORDER_DATA;
    reorder->taken_at = clock_now();
    *bytes = (struct span){data_of(reorder, reorder->next), reorder->holding ? *length : 0};
    pthread_mutex_unlock(&reorder->lock);
    return result;
}
