/*
 * An entry's owner, mode, time and extended attributes, on a path that is never followed if it is
 * a link. As with rsync, only root sets owners, and attributes outside `user.` and ACLs.
 */
#pragma once

#include "files/manifest.h"
#include "payload/omissions.h"

#define ACCESS_ACL "system.posix_acl_access"
#define DEFAULT_ACL "system.posix_acl_default"

/* Whether an extended attribute travels, apart from the two ACLs. */
bool is_carried_attribute(const char *name);

/* `value` may be NULL. */
bool find_attribute(struct span attributes, const char *name, struct span *value);

/* Whether metadata_apply would change nothing. `status` is the path's. */
bool metadata_matches(const char *path, const struct stat *status, const struct entry *entry);

/*
 * `fd` is -1, or a descriptor of the file at `path`, which spares each call the look-up. What the
 * file system cannot hold is noted under the name `shown`, and is no failure.
 */
bool metadata_apply(const char *path, int fd, const struct entry *entry, const char *shown,
                    struct omissions *omissions, struct error *error);

/* Gives the folder `to` this mode, and all other metadata of the folder `from`. */
bool metadata_copy(const char *from, const char *to, mode_t mode, struct omissions *omissions,
                   struct error *error);

static inline bool times_equal(struct timespec left, struct timespec right)
{
    return left.tv_sec == right.tv_sec && left.tv_nsec == right.tv_nsec;
}

/* Whether `found` is the time `wanted`, or what a file system with whole seconds makes of it. */
static inline bool time_fits(struct timespec found, struct timespec wanted)
{
    return found.tv_sec == wanted.tv_sec && (found.tv_nsec == wanted.tv_nsec || found.tv_nsec == 0);
}
