/*
 * --atomic replaces a folder as a whole, so the extras that are to stay must be in the new folder
 * too. They get there as hard links, which leaves the old folder as it is until the switch.
 */
#pragma once

#include "files/write/placement.h"

/*
 * Links the extras of a folder entry that has MARK_OLD and MARK_STAGED. It is called once to find
 * what cannot be linked while no host has switched. With `is_last`, just before the switch, it
 * catches up with what has happened since, and gives the extras' folders their metadata.
 */
bool carry_extras(struct placement *placement, uint32_t index, bool is_last, struct error *error);

/* Whether the last round of carry_extras has linked this file. */
bool was_carried(const struct placement *placement, const struct stat *status);
