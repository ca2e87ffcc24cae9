/*
 * The compression libraries that are called directly, behind one interface. Through libarchive,
 * gzip's CRC would go unchecked, zstd's window could not pass 128 MiB, and data that only needs a
 * newer library or more memory could not be told from damage.
 */
#pragma once

#include <lzma.h>

#include "base/wire.h"

/* liblzma reads lzip since 5.4. libarchive's reader stops early at a member with no data. */
#define HAS_LZIP_DECODER (LZMA_VERSION >= 50040002)

enum decode_result {
    DECODE_GOES_ON,
    DECODE_FRAME_ENDED, /* checked, and all given out; another frame may follow */
    DECODE_FAILED,
};

/* A frame is what one run of the compressor writes: gzip calls it a member, and xz a stream. */
struct decoder {
    /* Gets ready for a frame. `*state` is NULL before the first. False if memory runs out. */
    bool (*start_frame)(void **state);

    /* Takes what it can off `input`, and adds to `output` within its capacity. */
    enum decode_result (*decode)(void *state, struct reader *input, struct buffer *output,
                                 struct error *error);
    void (*destroy)(void *state);
};

extern const struct decoder gzip_decoder, zstd_decoder, xz_decoder, lzma_decoder, lz4_decoder;
#if HAS_LZIP_DECODER
extern const struct decoder lzip_decoder;
#endif
