/*
 * Takes apart what the switch has moved out of a final name. Programs may have made files in an old
 * folder up to the last moment, and one that works in it still can. So it is never removed blindly:
 * whatever is to stay is moved to the new folder, and only what is then empty is removed.
 */
#pragma once

#include "files/write/placement.h"

/*
 * `old` is the path at which the replaced content of entry `index` is now. replaced_rescue only
 * moves what is to stay, and replaced_remove then also removes the rest. What cannot be removed
 * earns a warning. They fail if something that is to stay may still be in there, and then put the
 * old folder out of the reach of later jobs, under a name that the error gives.
 */
bool replaced_rescue(struct placement *placement, uint32_t index, const char *old,
                     struct error *error);
bool replaced_remove(struct placement *placement, uint32_t index, const char *old,
                     struct error *error);
