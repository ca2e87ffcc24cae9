/*
 * Unpacks a zip. A zip has its modes and links at its end, so it is first copied to a file.
 *
 * libarchive unpacks the copy, but its result differs from unzip's in ways that it gives its caller
 * no means to correct. It invents the mode 664 for an entry that has none, composes Unicode names,
 * takes a backslash in a Unix name for a separator, and mistakes a zip inside a cut one for the
 * whole. So the copy's headers are checked and amended before libarchive sees them.
 */
#pragma once

#include "archive/unpack_members.h"

/* Returns whether a stream begins with a member of a zip. A zip may also begin further in. */
bool zip_starts_at(struct span start);

/*
 * Unpacks `input`, and leaves its copy in the target's folder under the name "zip". Any input that
 * is not of another known format comes here, so this is also where such input is refused.
 */
bool zip_unpack(struct unpacker *unpacker, struct lookahead *input, struct error *error);
