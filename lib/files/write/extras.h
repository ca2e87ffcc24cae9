/* Finds, reports and deletes extras: the names that an old folder holds and the source does not. */
#pragma once

#include "files/write/placement.h"

enum extras_action {
    EXTRAS_LOOK,   /* Only look. */
    EXTRAS_REPORT, /* List those that --delete would remove among the sink's findings. */
    EXTRAS_DELETE,
};

/*
 * Reports or deletes the extras of an old folder entry, if --delete applies to it. Sets `*found` if
 * there were any that --delete does not spare.
 */
bool extras_handle(struct placement *placement, uint32_t index, enum extras_action action,
                   bool *found, struct error *error);

/*
 * Fails if `old` is of another kind than the entry, and may not make way for it. As with rsync, a
 * folder must be empty, or be left so by --delete. `action` is to look or to report.
 */
bool extras_check_replaceable(struct placement *placement, uint32_t index,
                              const struct entry *entry, const struct stat *old,
                              enum extras_action action, struct error *error);

/*
 * Returns whether --delete leaves an extra alone. The child's path starts at the manifest's root.
 */
bool extras_is_spared(const struct placement *placement, const struct child *child,
                      const struct stat *status);

/* Counts an extra that --delete has removed, and lists it if the request asks for that. */
void extras_record_removal(struct placement *placement, const struct child *child);
