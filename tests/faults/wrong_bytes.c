/*
 * With WRONG_BYTES set, an agent stores one block with a wrong byte and a checksum that matches it,
 * as a bug behind the seal's check could. Only the digest of the whole transfer can show that. With
 * WRONG_PREAMBLE it does so with the preamble, as if a host had passed for the launcher.
 */
#include <stdatomic.h>
#include <stdlib.h>

#include "relay/codec.h"
#include "tests/faults/wrap.h"

WRAP(bool, codec_unpack, struct codec *codec, uint64_t number, struct packed_block packed,
     struct buffer room, struct block *block)
{
    static atomic_flag done = ATOMIC_FLAG_INIT;
    struct extent *extent = &block->extents[0];

    if (!REAL(codec_unpack)(codec, number, packed, room, block))
        return false;
    if (getenv(block->preamble ? "WRONG_PREAMBLE" : "WRONG_BYTES") &&
        extent->state == EXTENT_PRESENT && !atomic_flag_test_and_set(&done)) {
        *(uint8_t *)extent->data ^= 1;
        extent->sum = checksum_of(extent->data, extent->length);
    }
    return true;
}
