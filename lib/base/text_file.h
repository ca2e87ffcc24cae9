/* Reads text files line by line, however an editor on Linux or Windows has saved them. */
#pragma once

#include "base/wire.h"

/* This character comes with text that is pasted from a web page, and looks like a blank. */
#define NO_BREAK_SPACE "\xc2\xa0"

/* A visitor gets a line without its byte-order mark, LF or CRLF, and may change it. */
typedef bool line_visitor(void *context, char *line, struct error *error);

/*
 * Calls `visit` with each line of the file, or of standard input for "-", as soon as it is read, so
 * that a wrong file is refused early. The lines are UTF-8: a byte-order mark announces UTF-16, zero
 * bytes are refused, and a final Ctrl-Z is dropped. Every error names the file.
 */
bool text_file_read(const char *path, size_t limit, line_visitor *visit, void *context,
                    struct error *error);

/* Calls `visit` with each line of UTF-8 text in memory, which it changes. */
bool text_file_visit(char *text, line_visitor *visit, void *context, struct error *error);
