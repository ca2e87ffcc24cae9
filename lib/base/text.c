#include "base/text.h"

#include <openssl/asn1.h>
#include <stdio.h>
#include <string.h>

#include "base/memory.h"

static struct phrase format_scaled(double value, double step, const char *const units[static 6])
{
    struct phrase phrase;
    size_t unit = 0;

    for (; value >= 999.5 && unit < 5; unit++)
        value /= step;
    int decimals = unit > 0 && value < 99.95;
    snprintf(phrase.text, sizeof phrase.text, "%.*f %s", decimals, value, units[unit]);
    return phrase;
}

struct phrase format_size(uint64_t bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB"};

    return format_scaled((double)bytes, 1024, units);
}

struct phrase format_rate(double bytes_per_second)
{
    static const char *const units[] = {"B/s", "kB/s", "MB/s", "GB/s", "TB/s", "PB/s"};

    return format_scaled(bytes_per_second, 1000, units);
}

struct phrase format_duration(double seconds)
{
    struct phrase phrase;
    long whole = (long)MIN(seconds + 0.5, 1e9);

    if (whole >= 3600)
        snprintf(phrase.text, sizeof phrase.text, "%ld h %02ld min", whole / 3600, whole / 60 % 60);
    else if (whole >= 100)
        snprintf(phrase.text, sizeof phrase.text, "%ld min %02ld s", whole / 60, whole % 60);
    else if (seconds < 0.01)
        snprintf(phrase.text, sizeof phrase.text, "%.2f s", seconds);
    else
        snprintf(phrase.text, sizeof phrase.text, "%.2g s", seconds);
    return phrase;
}

struct phrase format_hex(const uint8_t *bytes, size_t length)
{
    struct phrase phrase = {""};

    for (size_t i = 0; i < MIN(length, 32); i++)
        snprintf(phrase.text + 2 * i, 3, "%02x", bytes[i]);
    return phrase;
}

static bool steers_terminals(unsigned long code)
{
    return (code < 0x20 && code != '\t') || (code >= 0x7f && code < 0xa0) ||
           (code >= 0x202a && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
}

static void put_escaped(struct buffer *buffer, struct span text, bool controls_too)
{
    for (size_t at = 0; at < text.length;) {
        unsigned long code = 0;
        int length = UTF8_getc(text.data + at, (int)MIN(text.length - at, 4), &code);
        bool valid = length > 0 && code <= 0x10ffff && (code < 0xd800 || code > 0xdfff);

        if (valid && !(controls_too && steers_terminals(code))) {
            put_raw(buffer, text.data + at, (size_t)length);
            at += (size_t)length;
        } else if (text.data[at] == '\n' || text.data[at] == '\r') {
            put_raw(buffer, text.data[at++] == '\n' ? "\\n" : "\\r", 2);
        } else {
            buffer_printf(buffer, "\\x%02x", text.data[at++]);
        }
    }
}

void put_printable(struct buffer *buffer, struct span text)
{
    put_escaped(buffer, text, true);
}

void put_utf8(struct buffer *buffer, struct span text)
{
    put_escaped(buffer, text, false);
}

struct span span_of(const char *text)
{
    return (struct span){(const uint8_t *)text, strlen(text)};
}

bool span_equal(struct span left, struct span right)
{
    return left.length == right.length &&
           (left.length == 0 || memcmp(left.data, right.data, left.length) == 0);
}

bool has_prefix(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

bool has_suffix(const char *text, const char *suffix)
{
    size_t length = strlen(text), suffix_length = strlen(suffix);

    return length >= suffix_length && strcmp(text + length - suffix_length, suffix) == 0;
}
