/* Things that were left out and should be told, folded into one warning. Threads may share it. */
#pragma once

#include <errno.h>
#include <stdatomic.h>

#include "base/wire.h"

/* All zeros is an empty list. */
struct omissions {
    atomic_uint_least64_t count;
    struct error first;
};

/* Whether an errno says only that the file system cannot hold a thing, or the user may not make it.
 */
static inline bool omissions_cover(int code)
{
    return code == EPERM || code == EOPNOTSUPP || code == ENOSYS;
}

/* `what` is left out of, or is, the entry at `path`. */
void omissions_add(struct omissions *omissions, const char *path, const char *what);

/* Appends "skipped PATH: WHAT (and 2 more)". False if there is nothing to tell. */
bool omissions_describe(const struct omissions *omissions, struct buffer *text);
