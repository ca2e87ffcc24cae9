/* Tells what a stream is by its first bytes. */
#pragma once

#include "base/wire.h"

/* Whether the stream starts with a header of a tar or a cpio, or with the end marker of a tar. */
bool check_for_tar_or_cpio(struct span start, bool *found, struct error *error);

/* "a 7z archive", for something well known that cannot be unpacked. Otherwise NULL. */
const char *foreign_format_of(struct span start);
