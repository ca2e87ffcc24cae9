/*
 * Adds advice to errors that come from typing another tool's options or host lists. Each function
 * takes an error that is recorded already, and leaves it alone if it has nothing to add.
 */
#pragma once

#include "cmd/options.h"

/* `word` is an option that the subcommand lacks, such as "-p". Returns whether it has advised. */
bool hints_explain_option(enum command_bit command, const char *word, struct error *error);

/* `source` is a -w or -H that could not be read. */
void hints_explain_hosts(const struct host_source *source, struct error *error);
