/* Extras: what an old folder holds and the source does not. */
#pragma once

#include "files/write/placement.h"

enum extras_action {
    EXTRAS_COUNT,  /* only look */
    EXTRAS_REPORT, /* as findings, those that --delete would remove */
    EXTRAS_DELETE,
};

/*
 * Reports or deletes the extras of one folder entry that has MARK_OLD, if --delete applies to it.
 * Sets `*found` if there were any.
 */
bool handle_extras(struct placement *placement, uint32_t index, enum extras_action action,
                   bool *found, struct error *error);

/*
 * Fails if `old` is of another kind than the entry, and may not make way for it. As with rsync, a
 * folder must be empty, or be left so by --delete. `action` is to count or to report.
 */
bool check_replaceable(struct placement *placement, uint32_t index, const struct entry *entry,
                       const struct stat *old, enum extras_action action, struct error *error);

/* Whether --delete leaves an extra alone. The child's path starts at the manifest's root. */
bool is_spared(const struct placement *placement, const struct child *child,
               const struct stat *status);

/* Whether hidden names of this domain are this job's own to remove. */
bool is_own_domain(const struct placement *placement, uint32_t domain);

/* Names the manifest's root before an error whose paths start there. Always false. */
bool blame_root(struct placement *placement, struct error *error);
