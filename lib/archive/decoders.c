#include "archive/decoders.h"

#include <limits.h>
#include <string.h>
#include <zstd_errors.h>

#include "base/format.h"
#include "base/memory.h"

/* Adding 16 to the window bits makes zlib accept the gzip format and no other. */
#define GZIP_ONLY (16 + MAX_WBITS)

#define FAIL_DECODE(error, ...) (error_set(error, __VA_ARGS__), DECODE_FAILED)

static uint8_t *output_end(const struct decoder_stream *stream)
{
    return stream->output.data + stream->output.length;
}

static size_t room_in(const struct decoder_stream *stream)
{
    return stream->output.capacity - stream->output.length;
}

static void advance(struct decoder_stream *stream, size_t taken, size_t given)
{
    wire_get_span(&stream->input, taken);
    stream->output.length += given;
}

static bool start_gzip(struct decoder_stream *stream)
{
    z_stream *zlib = &stream->zlib;

    return (zlib->state ? inflateReset(zlib) : inflateInit2(zlib, GZIP_ONLY)) == Z_OK;
}

static enum decode_result decode_gzip(struct decoder_stream *stream, struct error *error)
{
    z_stream *zlib = &stream->zlib;
    uInt offered = (uInt)MIN(stream->input.left, UINT_MAX);

    zlib->next_in = stream->input.at;
    zlib->avail_in = offered;
    zlib->next_out = output_end(stream);
    zlib->avail_out = (uInt)room_in(stream);

    int result = inflate(zlib, Z_NO_FLUSH);
    advance(stream, offered - zlib->avail_in, room_in(stream) - zlib->avail_out);
    if (result == Z_OK || result == Z_BUF_ERROR)
        return DECODE_GOES_ON;
    if (result == Z_STREAM_END)
        return DECODE_FRAME_ENDED;
    if (result == Z_MEM_ERROR)
        return FAIL_DECODE(error, "out of memory");
    return FAIL_DECODE(error, "the gzip data is damaged: %s",
                       zlib->msg ? zlib->msg : zError(result));
}

const struct decoder decoder_gzip = {start_gzip, decode_gzip};

/* Returns log2 of the largest window that zstd can write, which is 2 GiB on 64-bit machines. */
static int zstd_window_log_max(void)
{
    return ZSTD_dParam_getBounds(ZSTD_d_windowLogMax).upperBound;
}

static bool start_zstd(struct decoder_stream *stream)
{
    if (stream->zstd)
        return true;
    stream->zstd = ZSTD_createDCtx();
    return stream->zstd && !ZSTD_isError(ZSTD_DCtx_setParameter(stream->zstd, ZSTD_d_windowLogMax,
                                                                zstd_window_log_max()));
}

static enum decode_result decode_zstd(struct decoder_stream *stream, struct error *error)
{
    ZSTD_inBuffer from = {stream->input.at, stream->input.left, 0};
    ZSTD_outBuffer to = {output_end(stream), room_in(stream), 0};
    size_t result = ZSTD_decompressStream(stream->zstd, &to, &from);

    advance(stream, from.pos, to.pos);
    switch (ZSTD_getErrorCode(result)) {
    case ZSTD_error_no_error:
        return result == 0 ? DECODE_FRAME_ENDED : DECODE_GOES_ON;
    case ZSTD_error_frameParameter_windowTooLarge:
        return FAIL_DECODE(error, "the zstd data has a window larger than the limit of %s",
                           format_size((uint64_t)1 << zstd_window_log_max()).text);
    case ZSTD_error_memory_allocation:
        return FAIL_DECODE(error, "out of memory for the window of the zstd data; compress it "
                                  "with a smaller --long");
    case ZSTD_error_dictionary_wrong:
        return FAIL_DECODE(error, "the zstd data needs a dictionary; compress it without -D");
    default:
        /* A patch fails as damaged data does, and nothing in a frame says that it is one. */
        return FAIL_DECODE(error, "the zstd data is damaged, unless --patch-from made it: %s",
                           ZSTD_getErrorName(result));
    }
}

const struct decoder decoder_zstd = {start_zstd, decode_zstd};

static bool start_xz(struct decoder_stream *stream)
{
    return lzma_stream_decoder(&stream->lzma, UINT64_MAX, 0) == LZMA_OK;
}

static bool start_lzma(struct decoder_stream *stream)
{
    return lzma_alone_decoder(&stream->lzma, UINT64_MAX) == LZMA_OK;
}

static enum decode_result decode_liblzma(struct decoder_stream *stream, struct error *error)
{
    lzma_stream *lzma = &stream->lzma;

    lzma->next_in = stream->input.at;
    lzma->avail_in = stream->input.left;
    lzma->next_out = output_end(stream);
    lzma->avail_out = room_in(stream);

    lzma_ret result = lzma_code(lzma, LZMA_RUN);
    advance(stream, stream->input.left - lzma->avail_in, room_in(stream) - lzma->avail_out);
    switch (result) {
    case LZMA_OK:
    case LZMA_BUF_ERROR:
        return DECODE_GOES_ON;
    case LZMA_STREAM_END:
        return DECODE_FRAME_ENDED;
    case LZMA_MEM_ERROR:
        return FAIL_DECODE(error, "out of memory for the dictionary of the %s data", stream->name);
    case LZMA_OPTIONS_ERROR:
        return FAIL_DECODE(error, "the %s data uses a filter or an option that liblzma %s lacks",
                           stream->name, lzma_version_string());
    default:
        return FAIL_DECODE(error, "the %s data is damaged", stream->name);
    }
}

const struct decoder decoder_xz = {start_xz, decode_liblzma};
const struct decoder decoder_lzma = {start_lzma, decode_liblzma};

#if HAS_LZIP_DECODER
static bool start_lzip(struct decoder_stream *stream)
{
    return lzma_lzip_decoder(&stream->lzma, UINT64_MAX, 0) == LZMA_OK;
}

const struct decoder decoder_lzip = {start_lzip, decode_liblzma};
#endif

static bool start_lz4(struct decoder_stream *stream)
{
    return stream->lz4 ||
           !LZ4F_isError(LZ4F_createDecompressionContext(&stream->lz4, LZ4F_VERSION));
}

static enum decode_result decode_lz4(struct decoder_stream *stream, struct error *error)
{
    size_t taken = stream->input.left, given = room_in(stream);
    size_t result =
        LZ4F_decompress(stream->lz4, output_end(stream), &given, stream->input.at, &taken, NULL);

    /* The shared library gives out only the names of its errors, and not their codes. */
    if (LZ4F_isError(result) && strcmp(LZ4F_getErrorName(result), "ERROR_allocation_failed") == 0)
        return FAIL_DECODE(error, "out of memory");
    if (LZ4F_isError(result))
        return FAIL_DECODE(error, "the lz4 data is damaged: %s", LZ4F_getErrorName(result));
    advance(stream, taken, given);
    return result == 0 ? DECODE_FRAME_ENDED : DECODE_GOES_ON;
}

const struct decoder decoder_lz4 = {start_lz4, decode_lz4};

/* Each of these calls accepts a state that was never started. */
void decoder_stream_free(struct decoder_stream *stream)
{
    inflateEnd(&stream->zlib);
    lzma_end(&stream->lzma);
    ZSTD_freeDCtx(stream->zstd);
    LZ4F_freeDecompressionContext(stream->lz4);
    buffer_free(&stream->output);
}
