/*
 * Warns of a DEST that is valid, but probably not what the user meant. Such a push succeeds, so
 * nothing else would show the slip.
 */
#pragma once

#include "files/write/placement.h"

/* Adds any warnings to the sink's. It comes after placement_open, and before DEST changes. */
void slips_warn(struct placement *placement);
