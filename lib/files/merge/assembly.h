/*
 * Writes a merge's manifest, and gives each origin its files. These come in one run and in the
 * order of its own listing, so that it can lay out its blocks without seeing the manifest.
 */
#pragma once

#include "files/merge/catalog.h"

/* Takes the nodes that are NODE_SENT, and what they depend on. */
bool assembly_join(struct merge *merge, const struct merge_request *request,
                   struct catalog *catalog, struct error *error);

/* Puts all that each live host has listed in a folder of that host's name. */
bool assembly_keep_apart(struct merge *merge, const struct merge_request *request,
                         struct error *error);
