/*
 * The compression libraries that are called directly, behind one interface. Through libarchive,
 * gzip's CRC would go unchecked, zstd's window could not pass 128 MiB, and data that only needs a
 * newer library or more memory could not be told from damage.
 */
#pragma once

#define ZLIB_CONST
#include <lz4frame.h>
#include <lzma.h>
#include <zlib.h>
#include <zstd.h>

#include "base/wire.h"

/*
 * liblzma reads lzip since 5.4, and is preferred because libarchive stops early at an empty frame.
 */
#define HAS_LZIP_DECODER (LZMA_VERSION >= 50040002)

enum decode_result {
    DECODE_GOES_ON,
    DECODE_FRAME_ENDED, /* The frame is checked and all given out. Another may follow. */
    DECODE_FAILED,
};

struct decoder_stream {
    const char *name; /* The format's name, for errors. */
    struct reader input;
    struct buffer output;

    /* Each decoder uses the state of one library. They all start as zeros. */
    z_stream zlib;
    lzma_stream lzma;
    ZSTD_DCtx *zstd;
    LZ4F_dctx *lz4;
};

/* A frame is what one run of the compressor writes: gzip calls it a member, and xz a stream. */
struct decoder {
    /* Gets ready for a frame. Fails only for lack of memory. */
    bool (*start_frame)(struct decoder_stream *stream);

    /* Takes what it can off `input`, and adds to `output` within its capacity. */
    enum decode_result (*decode)(struct decoder_stream *stream, struct error *error);
};

void decoder_stream_free(struct decoder_stream *stream);

extern const struct decoder decoder_gzip, decoder_zstd, decoder_xz, decoder_lzma, decoder_lz4;
#if HAS_LZIP_DECODER
extern const struct decoder decoder_lzip;
#endif
