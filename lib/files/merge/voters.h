/*
 * Hosts that mount one file system see one copy, and damage to it shows on all of them. If each had
 * a vote, that copy could outvote several good ones.
 */
#pragma once

#include "files/merge/merge.h"

/* Sets `has_no_vote` in the roles of all hosts but one of those that see the same copy. */
bool voters_find(const struct merge_request *request, struct merge_role *roles,
                 struct error *error);
