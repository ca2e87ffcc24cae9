/* Hidden names that no running job owns: telling them from those in use, and removing them. */
#pragma once

#include "files/folder.h"
#include "files/hidden.h"
#include "files/write/claim.h"

/*
 * Tells whose hidden names are in use. Set `claimant`; the rest is zeros to begin with, and
 * `busy.items` is to be freed.
 */
struct sweeper {
    const struct claimant *claimant;
    ARRAY(uint32_t) busy; /* domains that were found to have a holder, which is slow to find */
};

/* Whether a job is at work in the domain of a hidden name in this folder. Changes nothing. */
bool leftover_is_in_use(struct sweeper *sweeper, int folder, uint32_t domain);

/*
 * Whether a partial copy and old content stand side by side, as after a switch that was cut off
 * between its two renames. They may then hold the only names of the user's files.
 */
bool leftover_is_half_switched(const struct child *child, enum hidden_kind kind);

/*
 * Removes a hidden name under its domain's lock. The error's code is EAGAIN if it is in use, or
 * half switched.
 */
bool leftover_remove(struct sweeper *sweeper, struct child *child, enum hidden_kind kind,
                     uint32_t domain, struct error *error);
