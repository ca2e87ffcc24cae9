/* Sizes, rates and durations as people read them. */
#pragma once

#include "base/clock.h"
#include "base/wire.h"

/* A short text that is returned by value, for use in an argument list: `format_size(n).text`. */
struct phrase {
    char text[72];
};

/* Gives "412 GiB", "1.5 KiB" or "12 B". */
struct phrase format_size(uint64_t bytes);

/* Gives "11.6 GB/s", in powers of ten as networks are rated. */
struct phrase format_rate(double bytes_per_second);

/* Gives "0.42 s", "38 s", "2 min 05 s" or "1 h 10 min". */
struct phrase format_duration(double seconds);

/* Gives lower-case digits for the first 32 bytes at most. */
struct phrase format_hex(const uint8_t *bytes, size_t length);
