/* Hashes a tree's files as wholes, for a checksum file. */
#pragma once

#include "files/tree.h"
#include "payload/source.h"

/* Replaces the source's `sums` by those of the tree's files, of which it hashes several at once. */
bool tree_sums_compute(const struct tree *tree, struct source *source, struct error *error);
