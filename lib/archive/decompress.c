#include "archive/decompress.h"

#include <endian.h>
#include <errno.h>

#include "archive/decoders.h"
#include "archive/signature.h"
#include "files/import.h"

#define OUTPUT_SIZE (256 * KIB)

/* zstd and lz4 both allow skippable frames, in which their parallel compressors keep metadata. */
enum {
    SKIPPABLE_MAGIC = 0x184d2a50,
    SKIPPABLE_VARIANTS = 0xf,
};

/* What a compressor's own program accepts besides its frames. */
enum tolerance {
    FRAMES_ONLY,
    SKIPPABLE_FRAMES,
    ANY_TRAILER,
};

struct compression {
    const char *name;
    struct signature signature;
    enum tolerance tolerance;
    const struct decoder *decoder;
    int (*support_filter)(struct archive *archive); /* It is used if there is no decoder. */
};

static const struct compression compressions[] = {
    {"zstd", SIGNATURE("\x28\xb5\x2f\xfd"), SKIPPABLE_FRAMES, &decoder_zstd, NULL},
    {"gzip", SIGNATURE("\x1f\x8b"), FRAMES_ONLY, &decoder_gzip, NULL},
    {"xz", SIGNATURE("\3757zXZ\0"), FRAMES_ONLY, &decoder_xz, NULL},
    {"lzma", SIGNATURE("\x5d\0\0"), FRAMES_ONLY, &decoder_lzma, NULL},
    {"lz4", SIGNATURE("\x04\x22\x4d\x18"), SKIPPABLE_FRAMES, &decoder_lz4, NULL},
    {"lz4", SIGNATURE("\x02\x21\x4c\x18"), .support_filter = archive_read_support_filter_lz4},
    {"bzip2", SIGNATURE("BZh"), .support_filter = archive_read_support_filter_bzip2},
    {"compress", SIGNATURE("\x1f\x9d"), .support_filter = archive_read_support_filter_compress},
#if HAS_LZIP_DECODER
    {"lzip", SIGNATURE("LZIP"), ANY_TRAILER, &decoder_lzip, NULL},
#else
    {"lzip", SIGNATURE("LZIP"), .support_filter = archive_read_support_filter_lzip},
#endif
};

struct decompressor {
    const struct compression *compression;
    struct lookahead *input;

    /* These are used if the compression has a decoder. */
    struct decoder_stream stream;
    bool in_frame;
    bool in_trailer; /* The frames are over, and other data has begun. */

    /* These are used if libarchive decompresses. */
    struct archive *filter;
    bool ended;
};

static uint32_t get_little_u32(struct reader *reader)
{
    uint32_t value = 0;

    wire_get_raw(reader, &value, sizeof value);
    return le32toh(value);
}

const struct compression *compression_of(struct span start)
{
    struct reader reader = reader_over(start);
    bool skipped = false;

    while ((get_little_u32(&reader) & ~(uint32_t)SKIPPABLE_VARIANTS) == SKIPPABLE_MAGIC) {
        wire_get_span(&reader, get_little_u32(&reader));
        start = (struct span){reader.at, reader.failed ? 0 : reader.left};
        skipped = true;
    }
    for (size_t i = 0; i < COUNT_OF(compressions); i++)
        if (signature_matches(start, compressions[i].signature))
            return &compressions[i];
    /* The first real frame may lie beyond `start`, and is far likelier to be zstd than lz4. */
    return skipped ? &compressions[0] : NULL;
}

static bool may_start_frame(const struct compression *compression, uint8_t byte)
{
    return byte == (uint8_t)*compression->signature.bytes ||
           (compression->tolerance == SKIPPABLE_FRAMES &&
            (byte & ~SKIPPABLE_VARIANTS) == (SKIPPABLE_MAGIC & 0xff));
}

/* Starts a frame if the input holds the beginning of one. Zeros may pad a frame, as on a tape. */
static bool find_frame(struct decompressor *self, struct error *error)
{
    while (self->stream.input.left > 0 && *self->stream.input.at == 0)
        wire_get_u8(&self->stream.input);
    if (self->stream.input.left == 0)
        return true;
    if (self->in_trailer || !may_start_frame(self->compression, *self->stream.input.at)) {
        self->in_trailer = true;
        self->stream.input.left = 0;
        return self->compression->tolerance == ANY_TRAILER ||
               FAIL(error, "the %s data is followed by something else", self->stream.name);
    }
    self->in_frame = true;
    return self->compression->decoder->start_frame(&self->stream) || FAIL_MEMORY(error);
}

static bool read_from_decoder(struct decompressor *self, struct span *bytes, struct error *error)
{
    bool input_ended = false;

    for (self->stream.output.length = 0; self->stream.output.length == 0 && !input_ended;) {
        if (self->stream.input.left == 0) {
            struct span input;

            if (!lookahead_read(self->input, &input, error))
                return false;
            self->stream.input = reader_over(input);
            input_ended = input.length == 0;
        }
        if (!self->in_frame && !find_frame(self, error))
            return false;
        if (!self->in_frame)
            continue;

        /* Even without input, the decoder may have output left. */
        enum decode_result result = self->compression->decoder->decode(&self->stream, error);
        if (result == DECODE_FAILED)
            return false;
        self->in_frame = result == DECODE_GOES_ON;
    }
    *bytes = buffer_span(&self->stream.output);
    return bytes->length > 0 || !self->in_frame ||
           FAIL(error, "the %s data is cut short", self->stream.name);
}

static la_ssize_t feed_filter(struct archive *archive, void *context, const void **data)
{
    struct span bytes;
    struct error error; /* The stream keeps it, for fail_filter. */
    bool ok = lookahead_read(context, &bytes, &error);

    *data = bytes.data;
    return ok ? (la_ssize_t)bytes.length : -1;
}

static bool fail_filter(const struct decompressor *self, struct error *error)
{
    if (self->input->failed)
        *error = self->input->failure;
    else if (archive_errno(self->filter) == ENOMEM)
        error_set(error, "out of memory for the %s data", self->stream.name);
    else
        error_set(error, "the %s data is damaged or cut short: %s", self->stream.name,
                  import_libarchive_error(self->filter));
    return false;
}

static bool read_from_filter(struct decompressor *self, struct span *bytes, struct error *error)
{
    const void *data = NULL;
    la_int64_t offset;

    *bytes = (struct span){0};
    if (self->ended)
        return true;

    int result = archive_read_data_block(self->filter, &data, &bytes->length, &offset);
    bytes->data = data;
    self->ended = result == ARCHIVE_EOF;
    return ((result == ARCHIVE_OK || self->ended) && !self->input->failed) ||
           fail_filter(self, error);
}

bool decompressor_read(void *context, struct span *bytes, struct error *error)
{
    struct decompressor *self = context;

    return self->filter ? read_from_filter(self, bytes, error)
                        : read_from_decoder(self, bytes, error);
}

static bool open_filter(struct decompressor *self, struct error *error)
{
    struct archive_entry *whole;

    self->filter = archive_read_new();
    if (!self->filter)
        return FAIL_MEMORY(error);
    if (self->compression->support_filter(self->filter) ||
        archive_read_support_format_raw(self->filter) ||
        archive_read_support_format_empty(self->filter) ||
        archive_read_open(self->filter, self->input, NULL, feed_filter, NULL))
        return fail_filter(self, error);
    /* If the filter does not recognise the header, libarchive passes the bytes on as they are. */
    if (archive_filter_code(self->filter, 0) == ARCHIVE_FILTER_NONE)
        return FAIL(error, "the %s data is damaged or cut short in its header", self->stream.name);

    int result = archive_read_next_header(self->filter, &whole);
    self->ended = result == ARCHIVE_EOF;
    return result == ARCHIVE_OK || self->ended || fail_filter(self, error);
}

struct decompressor *decompressor_create(const struct compression *compression,
                                         struct lookahead *input, struct error *error)
{
    struct decompressor *self = memory_allocate(1, sizeof *self, error);

    if (!self)
        return NULL;
    self->compression = compression;
    self->input = input;
    self->stream.name = compression->name;
    if (compression->decoder
            ? buffer_reserve(&self->stream.output, OUTPUT_SIZE) || FAIL_MEMORY(error)
            : open_filter(self, error))
        return self;
    decompressor_destroy(self);
    return NULL;
}

void decompressor_destroy(struct decompressor *self)
{
    if (!self)
        return;
    decoder_stream_free(&self->stream);
    archive_read_free(self->filter);
    free(self);
}
