/* The progress line. */
#pragma once

#include "job/job.h"

/* All zeros to begin with. */
struct meter {
    micros at;
    uint64_t done;
    double rate; /* bytes a second, smoothed */
    const char *slowest;
    micros slowest_since;
};

/* Appends a line of at most `width` columns. Parts that do not fit are left out, the least useful
 * first. `slowest` must last as long as the meter. */
void put_progress(struct buffer *line, struct meter *meter, const struct job_progress *progress,
                  const char *slowest, micros now, size_t width);
