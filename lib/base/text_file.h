/* Text files as people save them. */
#pragma once

#include "base/wire.h"

/*
 * Reads a text file as UTF-8 without a byte-order mark. A mark also announces UTF-16. Zero bytes
 * are refused, so `buffer_text` gives all of it.
 */
bool read_text_file(const char *path, size_t limit, struct buffer *text, struct error *error);

/* Cuts the next line off `*text`, without a byte-order mark, LF or CRLF. NULL after the last. */
char *next_line(char **text);
