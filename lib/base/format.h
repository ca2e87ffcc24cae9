/* Text for people: sizes, rates and durations, and the arguments of a printf-like function. */
#pragma once

#include <stdarg.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/wire.h"

/* In a function that ends in `format, ...`: fills the array `text`, as far as it has room. */
#define FORMAT_INTO(text, format)                         \
    do {                                                  \
        va_list arguments;                                \
        va_start(arguments, format);                      \
        vsnprintf(text, sizeof(text), format, arguments); \
        va_end(arguments);                                \
    } while (0)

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

/* Gives "2026-03-01 14:05:09 UTC", or the number of seconds if that is beyond the calendar. */
struct phrase format_date(time_t time);

/* Gives lower-case digits for the first 32 bytes at most. */
struct phrase format_hex(const uint8_t *bytes, size_t length);
