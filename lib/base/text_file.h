/* Text files as people save them. */
#pragma once

#include "base/wire.h"

/* Comes with text that is pasted from a web page, and looks like a blank. */
#define NO_BREAK_SPACE "\xc2\xa0"

/* Gets a line without a byte-order mark, LF or CRLF, and may cut it up. */
typedef bool line_visitor(void *context, char *line, struct error *error);

/*
 * Calls `visit` with each line of the file, or of standard input for "-", as soon as it is read, so
 * that a wrong file is refused early. The lines are UTF-8: a byte-order mark announces UTF-16, zero
 * bytes are refused, and a final Ctrl-Z is dropped. Every error names the file.
 */
bool text_file_read(const char *path, size_t limit, line_visitor *visit, void *context,
                    struct error *error);

/* The same for UTF-8 in memory, which it cuts up. */
bool text_file_visit(char *text, line_visitor *visit, void *context, struct error *error);
