/*
 * Blocks as they travel. Whoever loads a block packs it once. Other hosts unpack it to check
 * it, and forward the packed bytes as they are.
 *
 *   data      sealed, unless the transfer is not encrypted and the block is not the preamble's
 *   table     the extents and their checksums, sealed with the trailer bound in
 *   trailer   transfer, block number, salt, the table's nonce, and the table's length
 *
 * The data comes first, so that it can be read into a slot and written from one, also by direct
 * I/O. Its nonce is the one after the table's.
 */
#pragma once

#include "base/seal.h"
#include "relay/block_io.h"
#include "relay/params.h"

enum {
    CODEC_COMPRESSION_LEVEL = 1
};

struct packed_block {
    struct span bytes;
    struct span apart; /* The clear data, if `bytes` has only a gap for it. Else it is empty. */
};

/* One thread's keys and working memory. */
struct codec;

struct codec *codec_create(const struct key *job_key, uint32_t transfer,
                           const struct transfer_params *params, struct error *error);
void codec_destroy(struct codec *codec);

/* Returns the room that a packed block needs, which is a multiple of BLOCK_ALIGNMENT. */
size_t codec_packed_size_max(const struct transfer_params *params);

/* Returns a block's worth of room that neither packing nor unpacking touches. */
uint8_t *codec_scratch(struct codec *codec);

/*
 * Writes the block into `packed`, which must be empty, with room for codec_packed_size_max. Data
 * that is not to be sealed may lie in that room already, in its order, and is then overwritten.
 *
 * If `is_apart` points to true, clear data may stay where it is, with a gap for it in `packed`. It
 * is set to whether that was done. It may be NULL.
 */
bool codec_pack(struct codec *codec, const struct block *block, bool *is_apart,
                struct buffer *packed, struct error *error);

/*
 * Checks the seal, the block's number and the checksums of present extents. False if any is wrong.
 * The extents' data is valid until the next call, and while `packed` is. Any that is sealed has
 * been copied, and any other may have been left where it is. Sealed data that is not
 * compressed, and has just the size of `room`, is opened there, even if it turns out to be wrong.
 */
bool codec_unpack(struct codec *codec, uint64_t number, struct packed_block packed,
                  struct buffer room, struct block *block);

/* Copies a block out of a slot that might change while it is read. The next copy replaces it. */
struct span codec_copy(struct codec *codec, struct span packed);

/* Returns the block's term in the transfer's digest, which is the sum of all blocks' terms. */
struct checksum codec_block_digest(const struct block *block);
