/* Tests on strings, and foreign bytes made safe to print. */
#pragma once

#include "base/wire.h"

/*
 * Appends `text` as valid UTF-8 that a terminal only displays. Invalid bytes, direction overrides
 * and all control characters except tab become \n, \r or \xNN.
 */
void text_put_printable(struct buffer *buffer, struct span text);

/* Appends `text` as valid UTF-8, in which only the invalid bytes become \xNN. */
void text_put_utf8(struct buffer *buffer, struct span text);

bool text_is_utf8(struct span text);
bool text_has_prefix(const char *text, const char *prefix);
bool text_has_suffix(const char *text, const char *suffix);

/* Returns the line of `text` that holds the character `at`, without its LF or CRLF. */
struct span text_line_around(const char *text, const char *at);

/* Returns the last line that is not blank, or an empty span. */
struct span text_last_line(const char *text);

/* Returns false for NULL and "", which both mean that a setting is absent. */
static inline bool text_is_given(const char *text)
{
    return text && *text;
}
