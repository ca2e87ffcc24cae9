/* Reads the blocks of a file tree, and notices when a file is not what the manifest says. */
#pragma once

#include "files/tree.h"
#include "payload/source.h"

/* The tree must outlive the source. */
struct source *tree_source_create(const struct tree *tree, struct error *error);
