/* Text for people: sizes, durations, and foreign bytes made harmless. */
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

/*
 * Appends `text` as valid UTF-8 that a terminal only displays: control characters but tab,
 * direction overrides and stray bytes become \n, \r or \xNN.
 */
void put_printable(struct buffer *buffer, struct span text);

/* Appends `text` as valid UTF-8, with only the stray bytes as \xNN. */
void put_utf8(struct buffer *buffer, struct span text);

struct span span_of(const char *text);
bool span_equal(struct span left, struct span right);
bool has_prefix(const char *text, const char *prefix);
bool has_suffix(const char *text, const char *suffix);

/* For settings, in which NULL and "" both mean none. */
static inline bool is_given(const char *text)
{
    return text && *text;
}
