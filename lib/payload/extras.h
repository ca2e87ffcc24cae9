/* What an old folder holds and the source does not. */
#pragma once

#include "payload/placement.h"

enum extras_action {
    EXTRAS_REPORT, /* as findings, those that --delete would remove */
    EXTRAS_TIDY,   /* remove this DEST's leftovers, and with --delete the extras too */
    EXTRAS_CARRY,  /* link those that are to stay into the folder's staged replacement */
};

/* Deals with the extras of one folder entry that has MARK_OLD. */
bool handle_extras(struct placement *placement, uint32_t index, enum extras_action action,
                   struct error *error);
