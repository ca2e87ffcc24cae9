/*
 * Standard output and error, and the status line at the bottom of a terminal. All output for the
 * user goes through here, so that the status line is erased first, and so that no text from a host
 * reaches a terminal as an escape sequence. Only terminal_print_labelled may be called from a
 * thread other than the main one.
 */
#pragma once

#include "base/wire.h"

/* Prints "relaycp: " and one line on standard error. The arguments may hold any bytes. */
PRINTF_LIKE(1) void terminal_say(const char *format, ...);

/*
 * Queues a message like terminal_say's, and never blocks. This is for the event loop, which a
 * stopped terminal or a full pipe must not hold up. Beyond 1 MiB, messages are dropped.
 */
void terminal_say_later(const char *text);

/* Does the same for a whole line that is printable already, and puts nothing in front of it. */
void terminal_put_later(struct span line);

/* Prints as many of the queued messages as it can without blocking. */
void terminal_try_flush(void);

/* Removes the status line, and prints all queued messages. */
void terminal_flush(void);

/* Writes printable text to standard output, and frees it. It is no failure if nobody reads it. */
bool terminal_print(struct buffer *text, struct error *error);

/* Prints each of a command's lines after "LABEL: ". It may block. */
bool terminal_print_labelled(int fd, const char *label, struct span lines, struct error *error);

/* Returns the columns of the window that shows standard output, or SIZE_MAX if there is none. */
size_t terminal_output_width(void);

/* Returns the columns that a status line may use, or 0 if standard error cannot show one. */
size_t terminal_status_width(void);

/* Replaces the status line, unless that would block. */
void terminal_show_status(const char *line);
