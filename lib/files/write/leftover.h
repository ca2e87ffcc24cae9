/* Tells hidden names that no running job owns from those in use, and removes them. */
#pragma once

#include "files/folder.h"
#include "files/hidden.h"
#include "files/write/claim.h"

/* Set `claimant`, and start with the rest as zeros. Free `busy.items`. */
struct sweeper {
    const struct claimant *claimant;
    uint64_t *freed;      /* Unless it is NULL, the room that removed files took is added to it. */
    ARRAY(uint32_t) busy; /* The ids of locks that were found held, which is slow to find out. */
};

enum leftover_result {
    LEFTOVER_REMOVED,
    LEFTOVER_KEPT, /* It is in use, or half switched. The error says which. */
    LEFTOVER_FAILED,
};

/* Returns whether a job holds the lock of a hidden name in this folder. It changes nothing. */
bool leftover_is_in_use(struct sweeper *sweeper, int folder, uint32_t lock_id);

/*
 * Returns whether a partial copy and old content stand side by side, as after a switch that was cut
 * off between its two renames. They may then hold the only names of the user's files.
 */
bool leftover_is_half_switched(const struct child *child, enum hidden_kind kind);

/* Takes the lock of a hidden name, and removes the name. */
enum leftover_result leftover_remove(struct sweeper *sweeper, struct child *child,
                                     enum hidden_kind kind, uint32_t lock_id, struct error *error);
