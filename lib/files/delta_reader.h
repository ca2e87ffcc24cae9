/* Reads the bases of differences from the older version that --delta-from names, for a source. */
#pragma once

#include "files/layout.h"

struct delta_reader;

/*
 * The manifest and the layout must outlive the reader. The layout may be NULL if nothing is read.
 */
struct delta_reader *delta_reader_open(const char *path, const struct manifest *manifest,
                                       const struct layout *layout, struct error *error);

/* Accepts NULL. */
void delta_reader_close(struct delta_reader *reader);

/* Does what a block I/O's `read_bases` must do. What cannot be read is no base, and no failure. */
void delta_reader_read(struct delta_reader *reader, unsigned worker, struct block *block);
