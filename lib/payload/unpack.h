/*
 * Reads a tar, zip or cpio into a manifest, and the content of its files into one flat folder,
 * each under its entry's number. No name from the archive is used as a path here, and the manifest
 * refuses any that would leave the tree.
 */
#pragma once

#include "payload/decompress.h"
#include "payload/placement.h"

/* Succeeds only if the archive was whole and undamaged to its last byte. */
bool unpack_archive(struct placement *placement, int folder, byte_supplier *supply, void *context,
                    struct error *error);

struct phrase unpacked_name(uint32_t index);
