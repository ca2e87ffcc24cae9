/*
 * Takes one layer of compression off a stream, and checks it to its very end. Left to itself,
 * libarchive would stop reading at the archive's last entry.
 */
#pragma once

#include "archive/lookahead.h"

struct compression;
struct decompressor;

/* Returns the compression of a stream that begins with `start`, or NULL if it has none. */
const struct compression *compression_of(struct span start);

/* `input` must outlive the decompressor. */
struct decompressor *decompressor_create(const struct compression *compression,
                                         struct lookahead *input, struct error *error);
void decompressor_destroy(struct decompressor *self);

/* Gives the next decompressed bytes. It is a byte_reader, whose context is the decompressor. */
bool decompressor_read(void *context, struct span *bytes, struct error *error);
