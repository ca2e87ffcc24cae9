/*
 * Takes gzip, zstd, xz or bzip2 off a stream, if it has one, and checks it to its very end.
 * libarchive would stop reading at the archive's last entry, and never checks gzip's CRC.
 */
#pragma once

#include "base/wire.h"

/* Gives the next bytes, which last until the next call, or none at the end. */
typedef bool byte_supplier(void *context, struct span *bytes, struct error *error);

struct decompressor;

struct decompressor *decompressor_create(byte_supplier *supply, void *context, struct error *error);
void decompressor_destroy(struct decompressor *self);

/* A byte_supplier. */
bool decompressor_read(struct decompressor *self, struct span *bytes, struct error *error);
