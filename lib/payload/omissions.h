/*
 * Counts the things that were left out of a copy, for one warning that names the first. Several
 * threads may add to it at once.
 */
#pragma once

#include <errno.h>
#include <stdatomic.h>

#include "base/wire.h"

/* All zeros means that nothing was left out. */
struct omissions {
    atomic_uint_least64_t count;
    struct error first;
};

/*
 * Returns whether an errno says only that the file system cannot hold a thing, or that the user may
 * not make it. Such a thing is left out with a warning, and does not fail the copy.
 */
static inline bool omissions_tolerate_errno(int code)
{
    return code == EPERM || code == EOPNOTSUPP || code == ENOSYS;
}

/* Records that the entry at `path`, or a part of it, was left out. `what` says which, or why. */
void omissions_add(struct omissions *omissions, const char *path, const char *what);

/* Appends "skipped PATH: WHAT (and 2 more)". Returns false if nothing was left out. */
bool omissions_describe(const struct omissions *omissions, struct buffer *text);
