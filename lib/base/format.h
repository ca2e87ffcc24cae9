/* Sizes, rates and durations as people read them. */
#pragma once

#include "base/clock.h"
#include "base/wire.h"

/* Returned by value, so that it can stand in an argument list: `format_size(n).text`. */
struct phrase {
    char text[72];
};

/* "412 GiB", "1.5 KiB", "12 B" */
struct phrase format_size(uint64_t bytes);

/* "11.6 GB/s", in powers of ten as links are rated */
struct phrase format_rate(double bytes_per_second);

/* "0.42 s", "38 s", "2 min 05 s", "1 h 10 min" */
struct phrase format_duration(double seconds);

/* Lower-case digits for up to 32 bytes. */
struct phrase format_hex(const uint8_t *bytes, size_t length);
