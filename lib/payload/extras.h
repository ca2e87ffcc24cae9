/* What an old folder holds and the source does not. */
#pragma once

#include "payload/placement.h"

enum extras_action {
    EXTRAS_COUNT,  /* only look */
    EXTRAS_REPORT, /* as findings, those that --delete would remove */
    EXTRAS_TIDY,   /* remove this DEST's leftovers, and with --delete the extras too */
    EXTRAS_CARRY,  /* link those that are to stay into the folder's staged replacement */
};

/* Deals with the extras of one folder entry that has MARK_OLD. */
bool handle_extras(struct placement *placement, uint32_t index, enum extras_action action,
                   struct error *error);

/*
 * Fails if `old` is of another kind than the entry, and may not make way for it. As with rsync, a
 * folder must be empty, or be left so by --delete. `action` is to count or to report.
 */
bool check_replaceable(struct placement *placement, uint32_t index, const struct entry *entry,
                       const struct stat *old, enum extras_action action, struct error *error);
