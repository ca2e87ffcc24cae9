/* Runs a short-lived program, such as one that lists hosts, and takes what it prints. */
#pragma once

#include "base/clock.h"
#include "base/wire.h"

/*
 * Appends the program's standard output to `output`. `arguments` holds strings, the first of which
 * is looked up in PATH. The program has no input and no terminal. This blocks until it has ended,
 * and kills it after `timeout`. If it fails, the error has the last line of its standard error.
 */
bool capture_output(const struct buffer *arguments, micros timeout, struct buffer *output,
                    struct error *error);
