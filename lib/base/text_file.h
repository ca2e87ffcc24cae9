/* Text files as people save them. */
#pragma once

#include "base/wire.h"

/* Comes with text that is pasted from a web page, and looks like a blank. */
#define NO_BREAK_SPACE "\xc2\xa0"

/*
 * Reads a text file as UTF-8 without a byte-order mark or a final Ctrl-Z. A mark also announces
 * UTF-16. Zero bytes are refused, so `buffer_text` gives all of it.
 */
bool read_text_file(const char *path, size_t limit, struct buffer *text, struct error *error);

/* Cuts the next line off `*text`, without a byte-order mark, LF or CRLF. NULL after the last. */
char *next_line(char **text);
