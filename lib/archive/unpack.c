#include "archive/unpack.h"

#include "archive/decompress.h"
#include "archive/signature.h"
#include "archive/zip.h"

enum {
    TAR_PADDING_MAX = 20 * TAR_RECORD_SIZE, /* This holds for the usual blocking factor. */
    COMPRESSION_LAYERS_MAX = 4,
};

/* The bytes of a tar or a cpio, on their way to libarchive. */
struct feed {
    struct lookahead *input;
    struct span latest; /* The bytes that were passed on last. */
    uint64_t passed_on; /* The offset at which `latest` ends. */
    uint64_t data_end;  /* The offset just after the last byte so far that was not zero. */
};

static bool next_input(struct feed *feed, struct error *error)
{
    if (!lookahead_read(feed->input, &feed->latest, error))
        return false;

    size_t length = feed->latest.length;
    while (length > 0 && feed->latest.data[length - 1] == 0)
        length--;
    if (length > 0)
        feed->data_end = feed->passed_on + length;
    feed->passed_on += feed->latest.length;
    return true;
}

static la_ssize_t feed_archive(struct archive *archive, void *context, const void **data)
{
    struct feed *feed = context;
    struct error error; /* The input keeps it, for unpack_tar_or_cpio. */
    bool ok = next_input(feed, &error);

    *data = feed->latest.data;
    return ok ? (la_ssize_t)feed->latest.length : -1;
}

/* Reads the rest of the input, and moves `*offset` past the zeros that it points to. */
static bool read_to_end(struct unpacker *self, struct feed *feed, uint64_t *offset,
                        struct error *error)
{
    do {
        uint64_t start = feed->passed_on - feed->latest.length;

        while (*offset >= start && *offset < feed->passed_on &&
               feed->latest.data[*offset - start] == 0)
            ++*offset;
        ++*self->target.progress_count;
        if (!next_input(feed, error))
            return false;
    } while (feed->latest.length > 0);
    return true;
}

/*
 * GNU tar needs no end marker, and ignores what follows one. But a tar that was cut between two
 * entries has none either, and the hole in an unfinished download reads as one. So the marker must
 * be there. Data may follow it, such as a signature or the index of pixz, if it comes right after
 * the padding and does not itself end as a tar does.
 */
static bool check_end(struct unpacker *self, struct feed *feed, struct error *error)
{
    uint64_t marker_start = (uint64_t)archive_read_header_position(self->archive);
    uint64_t marker_end = (uint64_t)archive_filter_bytes(self->archive, 0);
    bool is_tar = unpacker_has_format(self, ARCHIVE_FORMAT_TAR);
    uint64_t padding_end = marker_end;

    if (!read_to_end(self, feed, &padding_end, error))
        return false;
    if (is_tar && marker_end - marker_start < TAR_RECORD_SIZE)
        return FAIL(error, "the archive seems cut short: the tar has no end marker; if it was "
                           "written without one, add 1024 zero bytes to the tar");
    if (feed->data_end <= marker_end)
        return true;
    if (is_tar && marker_start == 0)
        return FAIL(error,
                    "this starts with zeros, as a disk image does, and is not " KNOWN_FORMATS);
    if (!is_tar || marker_end - marker_start < TAR_END_MARKER_SIZE ||
        padding_end - marker_end > TAR_PADDING_MAX ||
        feed->passed_on - feed->data_end >= TAR_RECORD_SIZE)
        return FAIL(error, "the archive goes on after its end marker: either several were joined, "
                           "which must be unpacked one by one, or a part of it was wiped");
    wire_put_string(self->target.warnings,
                    "other data follows the end of the tar, and was ignored");
    return true;
}

static bool unpack_tar_or_cpio(struct unpacker *self, struct lookahead *input, struct error *error)
{
    struct feed feed = {.input = input};

    if (signature_is_later_volume(buffer_span(&input->start)))
        return FAIL(error, "this is a later volume of a multi-volume tar");

    bool ok =
        (!(archive_read_support_format_tar(self->archive) ||
           archive_read_support_format_cpio(self->archive) ||
           archive_read_open(self->archive, &feed, NULL, feed_archive, NULL)) ||
         FAIL(error, "cannot read the archive: %s", import_libarchive_error(self->archive))) &&
        unpack_members(self, error);
    /* libarchive does not always notice that its input has failed. */
    if (input->failed)
        *error = input->failure;
    return ok && !input->failed && check_end(self, &feed, error);
}

static bool unpack_stream(struct unpacker *self, byte_reader *read_bytes, void *context,
                          unsigned layers, struct error *error);

static bool unpack_compressed(struct unpacker *self, const struct compression *compression,
                              struct lookahead *input, unsigned layers, struct error *error)
{
    if (layers == COMPRESSION_LAYERS_MAX)
        return FAIL(error, "the archive is compressed more than the limit of %d times over",
                    COMPRESSION_LAYERS_MAX);

    struct decompressor *decompressor = decompressor_create(compression, input, error);
    bool ok =
        decompressor && unpack_stream(self, decompressor_read, decompressor, layers + 1, error);
    decompressor_destroy(decompressor);
    return ok;
}

/* Finds whether the stream starts with a header of a tar or a cpio, or with a tar's end marker. */
static bool check_for_tar_or_cpio(struct span start, bool *found, struct error *error)
{
    struct archive *probe = archive_read_new();
    bool ok = probe && archive_read_support_format_tar(probe) == ARCHIVE_OK &&
              archive_read_support_format_cpio(probe) == ARCHIVE_OK;

    *found = ok && archive_read_open_memory(probe, start.data, start.length) == ARCHIVE_OK;
    archive_read_free(probe);
    return ok || FAIL_MEMORY(error);
}

/*
 * A tar is tried first, since it starts with a name, which may look like any signature. The
 * exception is a known disk image, whose leading zeros would read as an empty tar. A zip is tried
 * last, since anything may precede one.
 */
static bool unpack_by_format(struct unpacker *self, struct lookahead *input, unsigned layers,
                             struct error *error)
{
    struct span start = buffer_span(&input->start);
    const struct compression *compression = compression_of(start);
    const char *foreign = signature_foreign_format(start);
    bool is_tar_or_cpio;

    if (start.length == 0)
        return FAIL(error, "the archive is empty");
    if (!check_for_tar_or_cpio(start, &is_tar_or_cpio, error))
        return false;
    if (is_tar_or_cpio && (*start.data != 0 || !foreign))
        return unpack_tar_or_cpio(self, input, error);
    if (compression)
        return unpack_compressed(self, compression, input, layers, error);
    if (foreign && !zip_starts_at(start))
        return FAIL(error, "this is %s; --extract takes " KNOWN_FORMATS, foreign);
    return zip_unpack(self, input, error);
}

/* `layers` counts the layers of compression that have already been taken off the stream. */
static bool unpack_stream(struct unpacker *self, byte_reader *read_bytes, void *context,
                          unsigned layers, struct error *error)
{
    struct lookahead input;
    bool ok = lookahead_open(&input, read_bytes, context, error) &&
              unpack_by_format(self, &input, layers, error);

    lookahead_close(&input);
    return ok;
}

bool unpack_archive(const struct unpack_target *target, byte_reader *read_bytes, void *context,
                    struct error *error)
{
    struct unpacker self = {.target = *target, .archive = archive_read_new()};
    struct entry root = entry_implied_folder(ROOT_ENTRY, "");
    bool ok = (self.archive || FAIL_MEMORY(error)) &&
              user_rules_learn(&self.rules, target->folder, "mode", error) &&
              manifest_add(target->manifest, &root, error) &&
              unpack_stream(&self, read_bytes, context, 0, error);

    archive_read_free(self.archive);
    /* A file that the spool fails to write came before whatever else has failed, so it is named. */
    return spool_finish(target->spool, error) && ok;
}
