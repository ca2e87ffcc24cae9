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

/* Takes the job's latest state. `slowest` is that host's name or NULL, and must last as long as the
 * meter.
 */
void progress_measure(struct progress_meter *meter, const struct job_progress *progress,
                      const char *slowest, micros now);

/*
 * Appends a line of at most `width` columns for a terminal. Parts that do not fit are left out, the
 * least useful first.
 */
void progress_put_line(struct buffer *line, const struct progress_meter *meter,
                       const struct job_progress *progress, size_t width);

/* Appends a line for a log. It has no bar, and nothing is left out. */
void progress_put_log_line(struct buffer *line, const struct progress_meter *meter,
                           const struct job_progress *progress);
