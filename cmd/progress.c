#include "cmd/progress.h"

#include <string.h>

#include "base/format.h"

#define SMOOTHING_TIME (2 * SECOND)
#define NAME_SHOWN_FOR (2 * SECOND)

enum {
    BAR_WIDTH_MIN = 10,
    BAR_WIDTH_MAX = 40,
    PART_SIZE = 400,
};

/* The parts of the line, from left to right. */
enum part {
    PART_SHARE,
    PART_AMOUNT,
    PART_RATE,
    PART_TIME_LEFT,
    PART_SLOWEST,
    PART_CONNECTING,
    PART_SUCCEEDED,
    PART_FAILED,
    PARTS,
};

/* When the slowest host changes to one that is further back, the rate starts afresh. */
static void update_meter(struct progress_meter *meter, uint64_t done, micros now)
{
    micros elapsed = now - meter->at;

    if (meter->at > 0 && elapsed > 0 && done >= meter->done) {
        double rate = (double)(done - meter->done) / clock_seconds(elapsed);
        double weight = meter->rate > 0 ? (double)elapsed / (double)(elapsed + SMOOTHING_TIME) : 1;

        meter->rate += weight * (rate - meter->rate);
    } else {
        meter->rate = 0;
    }
    meter->at = now;
    meter->done = done;
}

/* Among hosts that are level, the slowest changes too often to be read. So a name stays a while. */
static void update_slowest(struct progress_meter *meter, const char *slowest, micros now)
{
    if (meter->slowest &&
        (slowest == meter->slowest || now - meter->slowest_since < NAME_SHOWN_FOR))
        return;
    meter->slowest = slowest;
    meter->slowest_since = now;
}

static bool is_moving(const struct job_progress *progress)
{
    return !progress->total_known || progress->done < progress->total;
}

/* Returns false also when the working hosts have everything, and only wait for another's login. */
static bool is_transferring(const struct job_progress *progress)
{
    return progress->started && progress->working > 0 &&
           (is_moving(progress) || progress->connecting == 0);
}

static void describe_transfer(struct buffer parts[static PARTS], const struct progress_meter *meter,
                              const struct job_progress *progress)
{
    bool moving = is_moving(progress);

    if (!moving)
        buffer_printf(&parts[PART_SHARE], "finishing");
    else if (progress->total_known)
        buffer_printf(&parts[PART_SHARE], "%2d%%",
                      (int)(100.0 * (double)progress->done / (double)progress->total));
    buffer_printf(&parts[progress->total_known ? PART_AMOUNT : PART_SHARE], "%s",
                  format_size(progress->done).text);
    if (moving)
        buffer_printf(&parts[PART_RATE], "%s", format_rate(meter->rate).text);
    if (moving && progress->total_known && meter->rate >= 1)
        buffer_printf(
            &parts[PART_TIME_LEFT], "%s left",
            format_duration(MAX((double)(progress->total - progress->done) / meter->rate, 1)).text);
}

static void describe(struct buffer parts[static PARTS], const struct progress_meter *meter,
                     const struct job_progress *progress)
{
    size_t hosts = progress->connecting + progress->surveying + progress->working +
                   progress->succeeded + progress->failed;

    if (is_transferring(progress)) {
        describe_transfer(parts, meter, progress);
        if (hosts > 1 && meter->slowest)
            buffer_printf(&parts[PART_SLOWEST],
                          progress->others_wait ? "slowest reader %s" : "slowest %s",
                          meter->slowest);
        /* The share will fall back when such a host joins, so say that it is to come. */
        if (progress->connecting > 0)
            buffer_printf(&parts[PART_CONNECTING], "%zu logging in", progress->connecting);
    } else if (progress->surveying > 0 && progress->connecting == 0) {
        buffer_printf(&parts[PART_SHARE], "looking at the files of %zu host%s", progress->surveying,
                      progress->surveying == 1 ? "" : "s");
    } else if (progress->started && progress->connecting == 0) {
        buffer_printf(&parts[PART_SHARE], "finishing");
    } else {
        buffer_printf(&parts[PART_SHARE], "logging in: %zu of %zu",
                      progress->working + progress->succeeded, hosts);
    }
    if (progress->succeeded > 0)
        buffer_printf(&parts[PART_SUCCEEDED], "%zu done", progress->succeeded);
    if (progress->failed > 0)
        buffer_printf(&parts[PART_FAILED], "%zu failed", progress->failed);
}

static void put_bar(struct buffer *line, const struct job_progress *progress, size_t width)
{
    double share = progress->total ? (double)progress->done / (double)progress->total : 1;

    wire_put_u8(line, '[');
    for (size_t i = 0; i < width; i++)
        wire_put_u8(line, (double)(i + 1) <= share * (double)width ? '#' : '.');
    buffer_printf(line, "] ");
}

/* `bar` is the width of the bar, which is left out if that is too little. */
static void put_parts(struct buffer *line, const struct progress_meter *meter,
                      const struct job_progress *progress, size_t width, size_t bar)
{
    static const enum part by_importance[PARTS] = {PART_SHARE,     PART_FAILED,    PART_CONNECTING,
                                                   PART_RATE,      PART_TIME_LEFT, PART_SLOWEST,
                                                   PART_SUCCEEDED, PART_AMOUNT};
    char storage[PARTS][PART_SIZE];
    struct buffer parts[PARTS];
    size_t used = 0;

    for (size_t i = 0; i < PARTS; i++)
        parts[i] = buffer_over(storage[i], PART_SIZE);
    describe(parts, meter, progress);
    if (bar >= BAR_WIDTH_MIN && is_transferring(progress) && progress->total_known) {
        put_bar(line, progress, bar);
        used = bar + strlen("[] ");
    }
    for (size_t i = 0; i < PARTS; i++) {
        struct buffer *part = &parts[by_importance[i]];
        size_t needed = part->length + (i > 0 ? 2 : 0);

        if (used + needed > width)
            part->length = 0;
        used += part->length ? needed : 0;
    }
    for (size_t i = 0; i < PARTS; i++)
        if (parts[i].length > 0)
            buffer_printf(line, "%s%s", i > 0 ? "  " : "", buffer_text(&parts[i]));
}

void progress_measure(struct progress_meter *meter, const struct job_progress *progress,
                      const char *slowest, micros now)
{
    if (progress->started)
        update_meter(meter, progress->done, now);
    if (is_transferring(progress))
        update_slowest(meter, slowest, now);
}

void progress_put_line(struct buffer *line, const struct progress_meter *meter,
                       const struct job_progress *progress, size_t width)
{
    /* The bar's width depends on the window alone, so that it does not jump about. */
    put_parts(line, meter, progress, width, MIN(width / 4, BAR_WIDTH_MAX));
}

void progress_put_log_line(struct buffer *line, const struct progress_meter *meter,
                           const struct job_progress *progress)
{
    put_parts(line, meter, progress, SIZE_MAX, 0);
}
