/* Turns the options that choose files, and the files that they name, into rules and a list. */
#pragma once

#include "cmd/options.h"

/* Sets the job's `rules` and `listed`. It may read standard input. */
bool choice_read(struct options *options, struct error *error);

/* Returns how many of those options read standard input. */
size_t choice_count_input_readers(const struct options *options);
