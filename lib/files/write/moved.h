/* Finds files that were renamed or moved, by their size and time, and makes them donors. */
#pragma once

#include "files/write/placement.h"

/*
 * Searches DEST and the older folders, for the entries that have no old version of their own size
 * and time. All entries must have been inspected. It fails only if memory is short.
 */
bool moved_find(struct placement *placement, struct error *error);
