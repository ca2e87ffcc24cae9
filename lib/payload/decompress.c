#include "payload/decompress.h"

#define ZLIB_CONST
#include <errno.h>
#include <string.h>
#include <zlib.h>

#include "payload/import.h"

#define OUTPUT_SIZE (256 * KIB)

enum {
    GZIP_ONLY = 16 + MAX_WBITS
};

struct decompressor {
    byte_supplier *supply;
    void *context;
    struct span first; /* looked at to tell the kind, and not yet passed on */
    bool input_failed;
    struct error input_error;

    bool gzip;
    bool member_ended;
    z_stream zlib;
    uint8_t *output;

    struct archive *filter; /* for the other kinds, and for none */
    bool ended;
};

static bool next_input(struct decompressor *self, struct span *bytes, struct error *error)
{
    *bytes = self->first;
    self->first = (struct span){0};
    return bytes->length > 0 || self->supply(self->context, bytes, error);
}

static bool read_gzip(struct decompressor *self, struct span *bytes, struct error *error)
{
    z_stream *zlib = &self->zlib;

    zlib->next_out = self->output;
    zlib->avail_out = OUTPUT_SIZE;
    while (zlib->avail_out == OUTPUT_SIZE) {
        struct span input = {zlib->next_in, zlib->avail_in};

        if (input.length == 0 && !next_input(self, &input, error))
            return false;
        if (input.length == 0 && self->member_ended)
            break;
        /* Zeros may pad the end, as on a tape. Anything else begins another member. */
        for (; self->member_ended && input.length > 0 && *input.data == 0; input.length--)
            input.data++;
        zlib->next_in = input.data;
        zlib->avail_in = (uInt)input.length;
        if (self->member_ended && input.length == 0)
            continue;

        int result = self->member_ended ? inflateReset(zlib) : Z_OK;
        if (result == Z_OK)
            result = inflate(zlib, Z_NO_FLUSH);
        if (result == Z_BUF_ERROR)
            return FAIL(error, "the gzip data is cut short");
        if (result != Z_OK && result != Z_STREAM_END)
            return FAIL(error, "the gzip data is damaged: %s",
                        zlib->msg ? zlib->msg : zError(result));
        self->member_ended = result == Z_STREAM_END;
    }
    *bytes = (struct span){self->output, OUTPUT_SIZE - zlib->avail_out};
    return true;
}

static la_ssize_t feed_filter(struct archive *archive, void *context, const void **data)
{
    struct decompressor *self = context;
    struct span bytes;

    self->input_failed = !next_input(self, &bytes, &self->input_error);
    *data = bytes.data;
    return self->input_failed ? -1 : (la_ssize_t)bytes.length;
}

static bool fail_filter(const struct decompressor *self, struct error *error)
{
    if (self->input_failed)
        *error = self->input_error;
    else
        error_set(error, "the compressed data is damaged or cut short: %s",
                  archive_cause(self->filter));
    return false;
}

bool decompressor_read(struct decompressor *self, struct span *bytes, struct error *error)
{
    const void *data;
    la_int64_t offset;

    if (self->gzip)
        return read_gzip(self, bytes, error);
    *bytes = (struct span){0};
    if (self->ended)
        return true;

    int result = archive_read_data_block(self->filter, &data, &bytes->length, &offset);
    bytes->data = data;
    self->ended = result == ARCHIVE_EOF;
    return result == ARCHIVE_OK || self->ended || fail_filter(self, error);
}

static bool start(struct decompressor *self, struct error *error)
{
    struct archive_entry *whole;

    if (!self->supply(self->context, &self->first, error))
        return false;
    if (self->first.length == 0)
        return FAIL(error, "the archive is empty");
    if (self->first.length >= 2 && memcmp(self->first.data, "\x1f\x8b", 2) == 0) {
        self->output = malloc(OUTPUT_SIZE);
        self->gzip = self->output && inflateInit2(&self->zlib, GZIP_ONLY) == Z_OK;
        return self->gzip || FAIL_MEMORY(error);
    }
    self->filter = archive_read_new();
    if (!self->filter)
        return FAIL_MEMORY(error);
    return !(archive_read_support_filter_zstd(self->filter) ||
             archive_read_support_filter_xz(self->filter) ||
             archive_read_support_filter_bzip2(self->filter) ||
             archive_read_support_format_raw(self->filter) ||
             archive_read_open(self->filter, self, NULL, feed_filter, NULL) ||
             archive_read_next_header(self->filter, &whole)) ||
           fail_filter(self, error);
}

struct decompressor *decompressor_create(byte_supplier *supply, void *context, struct error *error)
{
    struct decompressor *self = allocate(1, sizeof *self, error);

    if (!self)
        return NULL;
    self->supply = supply;
    self->context = context;
    if (start(self, error))
        return self;
    decompressor_destroy(self);
    return NULL;
}

void decompressor_destroy(struct decompressor *self)
{
    if (!self)
        return;
    if (self->gzip)
        inflateEnd(&self->zlib);
    archive_read_free(self->filter);
    free(self->output);
    free(self);
}
