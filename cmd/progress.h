/* Builds the text of the progress line. terminal.h shows it. */
#pragma once

#include "job/job.h"

/* What is remembered from one line to the next. It starts as all zeros. */
struct progress_meter {
    micros at; /* When `done` was measured. */
    uint64_t done;
    double rate;         /* The smoothed rate, in bytes a second. */
    const char *slowest; /* The name that is being shown. */
    micros slowest_since;
};

/*
 * Appends a line of at most `width` columns. Parts that do not fit are left out, the least useful
 * first. `slowest` must last as long as the meter.
 */
void progress_put_line(struct buffer *line, struct progress_meter *meter,
                       const struct job_progress *progress, const char *slowest, micros now,
                       size_t width);
