#include "base/text.h"

#include <openssl/asn1.h>
#include <string.h>

#include "base/memory.h"

static bool steers_terminals(unsigned long code)
{
    return (code < 0x20 && code != '\t') || (code >= 0x7f && code < 0xa0) ||
           (code >= 0x202a && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
}

/* Returns the length of the UTF-8 character at `at`, or 0 if there is no valid one. */
static size_t decode(struct span text, size_t at, unsigned long *code)
{
    int length = UTF8_getc(text.data + at, (int)MIN(text.length - at, 4), code);

    return length > 0 && *code <= 0x10ffff && (*code < 0xd800 || *code > 0xdfff) ? (size_t)length
                                                                                 : 0;
}

static void put_escaped(struct buffer *buffer, struct span text, bool controls_too)
{
    for (size_t at = 0; at < text.length;) {
        unsigned long code = 0;
        size_t length = decode(text, at, &code);

        if (length > 0 && !(controls_too && steers_terminals(code))) {
            buffer_append(buffer, text.data + at, length);
            at += length;
        } else if (text.data[at] == '\n' || text.data[at] == '\r') {
            buffer_append(buffer, text.data[at++] == '\n' ? "\\n" : "\\r", 2);
        } else {
            buffer_printf(buffer, "\\x%02x", text.data[at++]);
        }
    }
}

void text_put_printable(struct buffer *buffer, struct span text)
{
    put_escaped(buffer, text, true);
}

void text_put_utf8(struct buffer *buffer, struct span text)
{
    put_escaped(buffer, text, false);
}

bool text_is_utf8(struct span text)
{
    for (size_t at = 0, length; at < text.length; at += length)
        if ((length = decode(text, at, &(unsigned long){0})) == 0)
            return false;
    return true;
}

bool text_has_prefix(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

bool text_has_suffix(const char *text, const char *suffix)
{
    size_t length = strlen(text), suffix_length = strlen(suffix);

    return length >= suffix_length && strcmp(text + length - suffix_length, suffix) == 0;
}

struct span text_line_around(const char *text, const char *at)
{
    while (at > text && at[-1] != '\n')
        at--;
    return (struct span){(const uint8_t *)at, strcspn(at, "\r\n")};
}

struct span text_last_line(const char *text)
{
    for (const char *end = text + strlen(text); end > text;)
        if (!strchr("\r\n ", *--end))
            return text_line_around(text, end);
    return (struct span){0};
}
