/* Decides which version of each path is right. A path that has none is named, and left alone. */
#pragma once

#include "files/merge/catalog.h"

/*
 * Sets each node's `state` and `model`, and each role's `receives` and `differs`, and reports the
 * findings.
 */
bool verdict_reach(struct catalog *catalog, const struct merge_request *request,
                   struct merge *merge, struct error *error);
