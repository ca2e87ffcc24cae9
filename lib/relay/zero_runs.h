/* Leaves runs of zeros out of a block's data, at far less cost than compression has. */
#pragma once

#include "base/wire.h"

/* Returns whether one of the parts has a whole page of zeros, which makes their packed form
 * shorter. */
bool zero_runs_found(const struct span *parts, size_t count);

/*
 * Appends the packed form: for each run its length and kind, and its bytes unless they are zeros.
 */
void zero_runs_pack(const struct span *parts, size_t count, struct buffer *packed);

/* Appends the data. Returns false if `packed` is malformed, or if the data does not fit. */
bool zero_runs_unpack(struct span packed, struct buffer *data);
