/*
 * All output goes through here, so that the status line gives way to it and no foreign text
 * reaches a terminal as an escape.
 */
#pragma once

#include "base/wire.h"

/* Prints "relaycp: " and one line on standard error. The arguments may hold any bytes. */
PRINTF_LIKE(1) void say(const char *format, ...);

/* The same for the event loop, which a stopped terminal or a full pipe must not hold up. */
void say_when_possible(const char *text);

/* Prints as many of the lines that wait as it can without blocking. */
void try_saying(void);

/* Removes the status line and prints the lines that wait. */
void finish_saying(void);

/* Writes printable text to standard output, and frees it. It is no failure if nobody reads it. */
bool print_result(struct buffer *text, struct error *error);

/* Prints each of a command's lines after "LABEL: ". Any thread may call it, and it may block. */
bool print_labelled(int fd, const char *label, struct span lines, struct error *error);

/* The columns of the window that shows standard output, or SIZE_MAX if there is none. */
size_t result_width(void);

/* The columns that a status line may use, or 0 if standard error is no place for one. */
size_t status_width(void);

/* Replaces the status line, unless that would block. */
void show_status(const char *line);
