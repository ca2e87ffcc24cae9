#include "files/gauge.h"

#include "base/memory.h"

/* A stretch has to outlast both what queues hold and the scheduler's time slices. */
#define STRETCH_BYTES (64 * MIB)
#define STRETCH_TIME (50 * MILLISECOND)

/* Rates this close count as equal. */
#define TIE 0.95

enum {
    BUSY_SHARE = 4,     /* Below one part in this many of the time, I/O holds nothing up. */
    TRIAL_PATIENCE = 2, /* A trial may take this many times as long as the stretch before it. */
    PAUSE_MIN = 4,
    PAUSE_GROWTH = 4,
    PAUSE_MAX = 128,
};

static void pass_time(struct gauge *gauge, micros now)
{
    /* Threads read the clock before they get the lock, so their times may come out of order. */
    micros passed = gauge->noted_at ? MAX(now - gauge->noted_at, 0) : 0;

    gauge->noted_at = MAX(gauge->noted_at, now);
    gauge->current.elapsed += passed;
    if (gauge->running > 0)
        gauge->current.busy += passed;
}

/*
 * The rate is that of the whole job, which another host or the link may have held down. So direct
 * I/O loses only if the job was slower with it, and it also took more time for each byte.
 *
 * Cached writes seem quicker than they are, since the disk gets them later. That does no harm: if
 * the cache fills faster than the disk can write, the disk is at its full speed either way.
 */
static bool direct_wins(struct gauge_stretch direct, struct gauge_stretch cached)
{
    double scale = (double)direct.bytes / (double)MAX(cached.bytes, 1);

    return TIE * (double)direct.elapsed <= scale * (double)cached.elapsed ||
           (double)direct.busy <= scale * (double)cached.busy;
}

/* A way that has just won is soon tried again, in case that was chance. */
static void end_trial(struct gauge *gauge)
{
    bool is_direct = gauge->is_direct ? direct_wins(gauge->current, gauge->before)
                                      : direct_wins(gauge->before, gauge->current);
    bool has_won = is_direct == gauge->is_direct;

    gauge->pause =
        has_won ? PAUSE_MIN : MIN(MAX(gauge->pause, PAUSE_MIN) * PAUSE_GROWTH, PAUSE_MAX);
    gauge->pause_left = gauge->pause * gauge->current.elapsed;
    gauge->is_direct = is_direct;
    gauge->is_trial = false;
}

static void end_stretch(struct gauge *gauge)
{
    if (gauge->is_trial) {
        end_trial(gauge);
    } else if (gauge->pause_left > gauge->current.elapsed) {
        gauge->pause_left -= gauge->current.elapsed;
    } else if (gauge->current.busy * BUSY_SHARE >= gauge->current.elapsed) {
        gauge->is_direct = !gauge->is_direct;
        gauge->is_trial = true;
    }
    gauge->before = gauge->current;
    gauge->current = (struct gauge_stretch){0};
}

bool gauge_begin(struct gauge *gauge, micros now)
{
    pthread_mutex_lock(&gauge->lock);
    pass_time(gauge, now);
    gauge->running++;
    bool is_direct = gauge->is_direct;
    pthread_mutex_unlock(&gauge->lock);
    return is_direct;
}

void gauge_end(struct gauge *gauge, uint64_t bytes, micros now)
{
    const struct gauge_stretch *current = &gauge->current;

    pthread_mutex_lock(&gauge->lock);
    pass_time(gauge, now);
    gauge->running--;
    gauge->current.bytes += bytes;
    if ((current->bytes >= STRETCH_BYTES && current->elapsed >= STRETCH_TIME) ||
        (gauge->is_trial && current->busy > TRIAL_PATIENCE * gauge->before.elapsed))
        end_stretch(gauge);
    pthread_mutex_unlock(&gauge->lock);
}
