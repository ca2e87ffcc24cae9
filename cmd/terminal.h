/*
 * All output goes through here, so that the status line gives way to it and no foreign text
 * reaches a terminal as an escape.
 */
#pragma once

#include "base/wire.h"

/* Prints "relaycp: " and one line on standard error. The arguments may hold any bytes. */
PRINTF_LIKE(1) void say(const char *format, ...);

/* Writes text that is already printable to standard output. Nobody reading it is no failure. */
bool print_result(struct buffer *text, struct error *error);

/* Prints each of a command's lines after "LABEL: ". Any thread may call it, and it may block. */
bool print_labelled(int fd, const char *label, struct span lines, struct error *error);

/* The columns that a status line may use, or 0 if standard error is no place for one. */
size_t status_width(void);

/* Replaces the status line; "" removes it. */
void show_status(const char *line);
