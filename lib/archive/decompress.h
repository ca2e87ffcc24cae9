/*
 * Takes one layer of compression off a stream, and checks it to its very end. Left to itself,
 * libarchive would stop reading at the archive's last entry.
 */
#pragma once

#include "archive/lookahead.h"

#define COMPRESSION_NAMES "gzip, zstd, xz, lzma, bzip2, lz4, lzip or compress"

struct compression;
struct decompressor;

/* The compression of a stream that starts so, or NULL. */
const struct compression *compression_of(struct span start);

/* `input` must outlive the decompressor. */
struct decompressor *decompressor_create(const struct compression *compression,
                                         struct lookahead *input, struct error *error);
void decompressor_destroy(struct decompressor *self);

/* A byte_supplier, whose context is the decompressor. */
bool decompressor_read(void *context, struct span *bytes, struct error *error);
