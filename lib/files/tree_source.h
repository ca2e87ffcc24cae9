/* The source for a file tree. It reads blocks from the files, and notices when one has changed. */
#pragma once

#include "files/tree.h"
#include "payload/source.h"

/* The tree must outlive the source. */
struct source *tree_source_create(const struct tree *tree, struct error *error);
