#include "archive/decoders.h"

#define ZLIB_CONST
#define LZ4F_STATIC_LINKING_ONLY /* for its error codes */
#include <limits.h>
#include <lz4frame.h>
#include <zlib.h>
#include <zstd.h>
#include <zstd_errors.h>

#include "base/format.h"
#include "base/memory.h"

enum {
    GZIP_ONLY = 16 + MAX_WBITS
};

#define FAIL_DECODE(error, ...) (error_set(error, __VA_ARGS__), DECODE_FAILED)

static size_t room_in(const struct buffer *output)
{
    return output->capacity - output->length;
}

static void count_progress(struct reader *input, size_t taken, struct buffer *output, size_t given)
{
    wire_get_span(input, taken);
    output->length += given;
}

static bool start_gzip(void **state)
{
    if (*state)
        return inflateReset(*state) == Z_OK;
    *state = calloc(1, sizeof(z_stream));
    return *state && inflateInit2((z_stream *)*state, GZIP_ONLY) == Z_OK;
}

static enum decode_result decode_gzip(void *state, struct reader *input, struct buffer *output,
                                      struct error *error)
{
    z_stream *zlib = state;
    uInt offered = (uInt)MIN(input->left, UINT_MAX);

    zlib->next_in = input->at;
    zlib->avail_in = offered;
    zlib->next_out = output->data + output->length;
    zlib->avail_out = (uInt)room_in(output);

    int result = inflate(zlib, Z_NO_FLUSH);
    count_progress(input, offered - zlib->avail_in, output, room_in(output) - zlib->avail_out);
    if (result == Z_OK || result == Z_BUF_ERROR)
        return DECODE_GOES_ON;
    if (result == Z_STREAM_END)
        return DECODE_FRAME_ENDED;
    if (result == Z_MEM_ERROR)
        return FAIL_DECODE(error, "out of memory");
    return FAIL_DECODE(error, "the gzip data is damaged: %s",
                       zlib->msg ? zlib->msg : zError(result));
}

static void destroy_gzip(void *state)
{
    inflateEnd(state);
    free(state);
}

const struct decoder gzip_decoder = {start_gzip, decode_gzip, destroy_gzip};

/* The largest window that the library can write, 2 GiB on 64-bit machines. */
static int zstd_window_log_max(void)
{
    return ZSTD_dParam_getBounds(ZSTD_d_windowLogMax).upperBound;
}

static bool start_zstd(void **state)
{
    if (*state)
        return true;
    *state = ZSTD_createDCtx();
    return *state && !ZSTD_isError(ZSTD_DCtx_setParameter(*state, ZSTD_d_windowLogMax,
                                                          zstd_window_log_max()));
}

static enum decode_result decode_zstd(void *state, struct reader *input, struct buffer *output,
                                      struct error *error)
{
    ZSTD_inBuffer from = {input->at, input->left, 0};
    ZSTD_outBuffer to = {output->data + output->length, room_in(output), 0};
    size_t result = ZSTD_decompressStream(state, &to, &from);

    count_progress(input, from.pos, output, to.pos);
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
        /* Nothing in a frame says that it is a patch. */
        return FAIL_DECODE(error, "the zstd data is damaged, unless --patch-from made it: %s",
                           ZSTD_getErrorName(result));
    }
}

static void destroy_zstd(void *state)
{
    ZSTD_freeDCtx(state);
}

const struct decoder zstd_decoder = {start_zstd, decode_zstd, destroy_zstd};

static bool allocate_liblzma_stream(void **state)
{
    if (!*state)
        *state = calloc(1, sizeof(lzma_stream));
    return *state != NULL;
}

static bool start_xz(void **state)
{
    return allocate_liblzma_stream(state) && lzma_stream_decoder(*state, UINT64_MAX, 0) == LZMA_OK;
}

static bool start_lzma(void **state)
{
    return allocate_liblzma_stream(state) && lzma_alone_decoder(*state, UINT64_MAX) == LZMA_OK;
}

static enum decode_result decode_with_liblzma(const char *format, lzma_stream *lzma,
                                              struct reader *input, struct buffer *output,
                                              struct error *error)
{
    lzma->next_in = input->at;
    lzma->avail_in = input->left;
    lzma->next_out = output->data + output->length;
    lzma->avail_out = room_in(output);

    lzma_ret result = lzma_code(lzma, LZMA_RUN);
    count_progress(input, input->left - lzma->avail_in, output, room_in(output) - lzma->avail_out);
    switch (result) {
    case LZMA_OK:
    case LZMA_BUF_ERROR:
        return DECODE_GOES_ON;
    case LZMA_STREAM_END:
        return DECODE_FRAME_ENDED;
    case LZMA_MEM_ERROR:
        return FAIL_DECODE(error, "out of memory for the dictionary of the %s data", format);
    case LZMA_OPTIONS_ERROR:
        return FAIL_DECODE(error, "the %s data uses a filter or an option that liblzma %s lacks",
                           format, lzma_version_string());
    default:
        return FAIL_DECODE(error, "the %s data is damaged", format);
    }
}

static enum decode_result decode_xz(void *state, struct reader *input, struct buffer *output,
                                    struct error *error)
{
    return decode_with_liblzma("xz", state, input, output, error);
}

static enum decode_result decode_lzma(void *state, struct reader *input, struct buffer *output,
                                      struct error *error)
{
    return decode_with_liblzma("lzma", state, input, output, error);
}

static void destroy_liblzma_stream(void *state)
{
    lzma_end(state);
    free(state);
}

const struct decoder xz_decoder = {start_xz, decode_xz, destroy_liblzma_stream};
const struct decoder lzma_decoder = {start_lzma, decode_lzma, destroy_liblzma_stream};

#if HAS_LZIP_DECODER
static bool start_lzip(void **state)
{
    return allocate_liblzma_stream(state) && lzma_lzip_decoder(*state, UINT64_MAX, 0) == LZMA_OK;
}

static enum decode_result decode_lzip(void *state, struct reader *input, struct buffer *output,
                                      struct error *error)
{
    return decode_with_liblzma("lzip", state, input, output, error);
}

const struct decoder lzip_decoder = {start_lzip, decode_lzip, destroy_liblzma_stream};
#endif

static bool start_lz4(void **state)
{
    LZ4F_dctx *context = *state;
    bool ok = context || !LZ4F_isError(LZ4F_createDecompressionContext(&context, LZ4F_VERSION));

    *state = context;
    return ok;
}

static enum decode_result decode_lz4(void *state, struct reader *input, struct buffer *output,
                                     struct error *error)
{
    size_t taken = input->left, given = room_in(output);
    size_t result =
        LZ4F_decompress(state, output->data + output->length, &given, input->at, &taken, NULL);

    if (LZ4F_getErrorCode(result) == LZ4F_ERROR_allocation_failed)
        return FAIL_DECODE(error, "out of memory");
    if (LZ4F_isError(result))
        return FAIL_DECODE(error, "the lz4 data is damaged: %s", LZ4F_getErrorName(result));
    count_progress(input, taken, output, given);
    return result == 0 ? DECODE_FRAME_ENDED : DECODE_GOES_ON;
}

static void destroy_lz4(void *state)
{
    LZ4F_freeDecompressionContext(state);
}

const struct decoder lz4_decoder = {start_lz4, decode_lz4, destroy_lz4};
