/*
 * --atomic replaces a folder as a whole, so the extras that are to stay must be in the new folder
 * too. They get there as hard links, which leaves the old folder as it is until the switch.
 */
#pragma once

#include "files/write/placement.h"

/*
 * Links the extras of a folder entry that is both old and staged. The first call, in the finish
 * step, finds what cannot be linked while no host has switched. The second, with `is_last` just
 * before the switch, catches up with what has happened since, and gives the extras' folders their
 * metadata.
 */
bool carry_extras(struct placement *placement, uint32_t index, bool is_last, struct error *error);

/* Gives the folder at `staged` this mode, and all other metadata of the folder at `old`. */
bool carry_metadata(struct placement *placement, const char *old, const char *staged, mode_t mode,
                    struct error *error);
