#include "payload/unpack.h"

#include <errno.h>
#include <fcntl.h>
#include <locale.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/io.h"
#include "payload/import.h"

#define SPOOL_READ_SIZE (256 * KIB)

enum {
    TAR_RECORD_SIZE = 512
};

struct unpacker {
    struct placement *placement;
    struct manifest *manifest;
    int folder;
    struct decompressor *input;
    struct span first; /* looked at to tell a zip, and not yet passed on */
    uint64_t passed_on;
    uint64_t data_end; /* of the last byte passed on that was not zero */
    bool input_failed;
    struct error input_error;
    struct archive *archive;
    struct importer importer;
    bool warned_of_absolute;
};

struct phrase unpacked_name(uint32_t index)
{
    struct phrase name;

    snprintf(name.text, sizeof name.text, "%u", index);
    return name;
}

static bool next_input(struct unpacker *self, struct span *bytes, struct error *error)
{
    *bytes = self->first;
    self->first = (struct span){0};
    if (bytes->length == 0 && !decompressor_read(self->input, bytes, error))
        return false;

    size_t length = bytes->length;
    while (length > 0 && bytes->data[length - 1] == 0)
        length--;
    if (length > 0)
        self->data_end = self->passed_on + length;
    self->passed_on += bytes->length;
    return true;
}

static la_ssize_t feed_archive(struct archive *archive, void *context, const void **data)
{
    struct unpacker *self = context;
    struct span bytes;

    self->input_failed = self->input_failed || !next_input(self, &bytes, &self->input_error);
    *data = self->input_failed ? NULL : bytes.data;
    return self->input_failed ? -1 : (la_ssize_t)bytes.length;
}

static bool fail_archive(const struct unpacker *self, struct error *error)
{
    if (self->input_failed)
        *error = self->input_error;
    else
        error_set(error, "cannot read the archive: %s", archive_cause(self->archive));
    return false;
}

/* Writes `path` without empty and "." components. */
static bool tidy_path(struct unpacker *self, const char *path, char tidy[static PATH_MAX],
                      struct error *error)
{
    struct buffer writer = buffer_over(tidy, PATH_MAX);

    if (*path == '/' && !self->warned_of_absolute)
        put_string(&self->placement->sink->warnings,
                   "the archive has absolute paths; they were unpacked inside DEST");
    self->warned_of_absolute |= *path == '/';
    for (size_t length; *(path += strspn(path, "/")); path += length) {
        length = strcspn(path, "/");
        if (length == 2 && has_prefix(path, ".."))
            return FAIL(error, "refused, because its path contains '..'");
        if (length > 1 || *path != '.')
            buffer_printf(&writer, "%s%.*s", writer.length ? "/" : "", (int)length, path);
    }
    buffer_text(&writer);
    return !writer.failed ||
           FAIL(error, "the path is longer than the limit of %d bytes", MANIFEST_PATH_MAX);
}

static bool is_ignored(const struct unpacker *self, char *path, bool is_folder)
{
    const struct ignore *ignore = &self->placement->ignore;
    bool ignored = *path && ignore_matches(ignore, path, is_folder);

    for (char *slash = path; !ignored && (slash = strchr(slash, '/')); *slash++ = '/') {
        *slash = '\0';
        ignored = ignore_matches(ignore, path, true);
    }
    return ignored;
}

/* Sets the entry's parent and name from `path`, which it cuts up, adding the parents it lacks. */
static bool place_entry(struct unpacker *self, char *path, struct entry *entry, struct error *error)
{
    entry->parent = ROOT_ENTRY;
    while (entry->name = strsep(&path, "/"), path) {
        uint32_t folder = manifest_find(self->manifest, entry->parent, entry->name);

        if (folder == NO_ENTRY) {
            struct entry implied = implied_folder(entry->parent, entry->name);

            folder = manifest_count(self->manifest);
            if (!manifest_add(self->manifest, &implied, error))
                return false;
        }

        uint32_t mode = manifest_get(self->manifest, folder).mode;
        if (!S_ISDIR(mode))
            return FAIL(error, "refused, because its path leads through %s, which is %s",
                        entry->name, kind_of_mode(mode));
        entry->parent = folder;
    }
    return true;
}

/* A later entry replaces an earlier one of the same name, as in tar. */
static bool record_entry(struct unpacker *self, const struct entry *entry, uint32_t *index,
                         struct error *error)
{
    *index = *entry->name ? manifest_find(self->manifest, entry->parent, entry->name) : ROOT_ENTRY;
    if (*index == NO_ENTRY) {
        *index = manifest_count(self->manifest);
        return manifest_add(self->manifest, entry, error);
    }
    if (unlinkat(self->folder, unpacked_name(*index).text, 0) < 0 && errno != ENOENT)
        return FAIL_ERRNO(error, "cannot replace it");
    return manifest_replace(self->manifest, *index, entry, error);
}

static bool copy_content(struct unpacker *self, int fd, la_int64_t size, struct error *error)
{
    const void *data;
    size_t length;
    la_int64_t offset, end = 0;
    int result;

    while ((result = archive_read_data_block(self->archive, &data, &length, &offset)) ==
           ARCHIVE_OK) {
        if (!write_at(fd, data, length, (uint64_t)offset))
            return FAIL_ERRNO(error, "cannot write it");
        end = offset + (la_int64_t)length;
        self->placement->sink->strides++;
    }
    if (result != ARCHIVE_EOF)
        return fail_archive(self, error);
    return end >= size || ftruncate(fd, size) == 0 || FAIL_ERRNO(error, "cannot write it");
}

static bool unpack_content(struct unpacker *self, uint32_t index, int flags, la_int64_t size,
                           struct error *error)
{
    int fd = openat(self->folder, unpacked_name(index).text, O_WRONLY | O_CLOEXEC | flags, 0600);

    if (fd < 0)
        return FAIL_ERRNO(error, "cannot create it");
    if (copy_content(self, fd, size, error))
        return close(fd) == 0 || FAIL_ERRNO(error, "cannot write it");
    close(fd);
    return false;
}

static bool find_linked(struct unpacker *self, const char *target, uint32_t *index,
                        struct error *error)
{
    char path[PATH_MAX];

    if (!tidy_path(self, target, path, error))
        return false;
    *index = manifest_find_path(self->manifest, path);
    return (*index != NO_ENTRY && !S_ISDIR(manifest_get(self->manifest, *index).mode)) ||
           FAIL(error, "is a hard link to %s, which is not among the files before it", target);
}

/*
 * The link is made now, so that it keeps this content if the first name is replaced later. Its
 * entry is a copy of the first one's, which a tar does not repeat. In a cpio the last link brings
 * the content.
 */
static bool unpack_hard_link(struct unpacker *self, struct archive_entry *header,
                             const struct entry *place, struct error *error)
{
    struct buffer copies = {0};
    uint32_t first, index;

    if (!find_linked(self, archive_entry_hardlink(header), &first, error))
        return false;
    if (manifest_find(self->manifest, place->parent, place->name) == first)
        return true;

    struct entry entry = manifest_get(self->manifest, first);
    put_string(&copies, entry.target);
    put_blob(&copies, entry.attributes);
    struct reader reader = reader_over(buffer_span(&copies));
    entry.parent = place->parent;
    entry.name = place->name;
    entry.target = get_string(&reader);
    entry.attributes = get_blob(&reader);

    bool ok = (!copies.failed || FAIL_MEMORY(error)) && record_entry(self, &entry, &index, error);
    buffer_free(&copies);
    if (!ok || !S_ISREG(entry.mode))
        return ok;
    if (linkat(self->folder, unpacked_name(first).text, self->folder, unpacked_name(index).text,
               0) < 0)
        return FAIL_ERRNO(error, "cannot make the hard link");
    return archive_entry_size(header) == 0 || unpack_content(self, index, 0, 0, error);
}

static bool unpack_entry(struct unpacker *self, struct archive_entry *header, const char *name,
                         struct error *error)
{
    struct omissions *omissions = &self->placement->sink->omissions;
    char path[PATH_MAX];
    struct entry entry;
    uint32_t index;

    if (!tidy_path(self, name, path, error))
        return false;
    if (is_ignored(self, path, archive_entry_filetype(header) == AE_IFDIR))
        return true;
    if (archive_entry_filetype(header) == AE_IFSOCK) {
        omissions_add(omissions, name, kind_of_mode(S_IFSOCK));
        return true;
    }
    if (!import_entry(&self->importer, header, name, omissions, &entry, error) ||
        !place_entry(self, path, &entry, error))
        return false;
    /* Holes are kept by writing only what the archive has. */
    entry.flags = 0;
    entry.segments = (struct span){0};
    if (archive_entry_hardlink(header))
        return unpack_hard_link(self, header, &entry, error);
    return record_entry(self, &entry, &index, error) &&
           (!S_ISREG(entry.mode) ||
            unpack_content(self, index, O_CREAT | O_EXCL, archive_entry_size(header), error));
}

/* A name that is not in the locale's encoding only earns a warning, and arrives as its bytes. */
static bool is_harmless(const struct unpacker *self, int result)
{
    return result == ARCHIVE_OK ||
           (result == ARCHIVE_WARN && strstr(archive_cause(self->archive), "converted from"));
}

static bool unpack_entries(struct unpacker *self, struct error *error)
{
    struct archive_entry *header;
    int result;

    while (is_harmless(self, result = archive_read_next_header(self->archive, &header))) {
        const char *name = archive_entry_pathname(header);

        self->placement->sink->strides++;
        if (!name)
            return FAIL(error, "cannot read a name in the archive: %s",
                        archive_cause(self->archive));
        if (!unpack_entry(self, header, name, error))
            return FAIL_WITHIN(error, "%s", name);
    }
    if (result != ARCHIVE_EOF)
        return fail_archive(self, error);
    if ((archive_format(self->archive) & ARCHIVE_FORMAT_BASE_MASK) == ARCHIVE_FORMAT_TAR &&
        archive_filter_bytes(self->archive, 0) - archive_read_header_position(self->archive) <
            TAR_RECORD_SIZE)
        return FAIL(error, "the archive is cut short: the tar has no end marker");
    return true;
}

static bool read_to_end(struct unpacker *self, struct error *error)
{
    for (struct span rest = {.length = 1}; rest.length > 0;)
        if (!next_input(self, &rest, error))
            return false;
    return true;
}

static bool unpack_stream(struct unpacker *self, struct error *error)
{
    if (archive_read_support_format_tar(self->archive) ||
        archive_read_support_format_cpio(self->archive) ||
        archive_read_open(self->archive, self, NULL, feed_archive, NULL)) {
        fail_archive(self, error);
        if (!self->input_failed)
            error_advise(
                error,
                "it is damaged, or not a tar, zip or cpio, plain or under gzip, zstd, xz or bzip2");
        return false;
    }
    /* A header that was wiped to zeros reads as the end marker. */
    return unpack_entries(self, error) && read_to_end(self, error) &&
           (self->data_end <= (uint64_t)archive_filter_bytes(self->archive, 0) ||
            FAIL(
                error,
                "the archive goes on after its end marker: it is damaged, or several were joined"));
}

static bool spool(struct unpacker *self, int fd, struct error *error)
{
    for (struct span bytes; next_input(self, &bytes, error); self->placement->sink->strides++) {
        if (bytes.length == 0)
            return lseek(fd, 0, SEEK_SET) == 0 || FAIL_ERRNO(error, "cannot read the zip back");
        if (!write_all(fd, bytes.data, bytes.length))
            return FAIL_ERRNO(error, "cannot keep a copy of the zip");
    }
    return false;
}

/* A zip has its modes and links at its end. Its UTF-8 names are readable only in such a locale. */
static bool unpack_zip(struct unpacker *self, struct error *error)
{
    int fd = openat(self->folder, "zip", O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", NULL), previous = uselocale(utf8);
    bool ok = (fd >= 0 || FAIL_ERRNO(error, "cannot keep a copy of the zip")) &&
              spool(self, fd, error) &&
              (!(archive_read_support_format_zip_seekable(self->archive) ||
                 archive_read_open_fd(self->archive, fd, SPOOL_READ_SIZE)) ||
               FAIL(error, "the zip is damaged or cut short: %s", archive_cause(self->archive))) &&
              unpack_entries(self, error);

    uselocale(previous);
    if (utf8)
        freelocale(utf8);
    close_fd(&fd);
    return ok;
}

static bool is_zip(struct span start)
{
    return start.length >= 4 &&
           (memcmp(start.data, "PK\3\4", 4) == 0 || memcmp(start.data, "PK\5\6", 4) == 0);
}

bool unpack_archive(struct placement *placement, int folder, byte_supplier *supply, void *context,
                    struct error *error)
{
    struct unpacker self = {
        .placement = placement, .manifest = &placement->manifest, .folder = folder};
    struct entry root = implied_folder(ROOT_ENTRY, "");

    self.archive = archive_read_new();
    bool ok = (self.archive || FAIL_MEMORY(error)) && manifest_add(self.manifest, &root, error) &&
              (self.input = decompressor_create(supply, context, error)) &&
              decompressor_read(self.input, &self.first, error) &&
              (is_zip(self.first) ? unpack_zip(&self, error) : unpack_stream(&self, error));

    archive_read_free(self.archive);
    decompressor_destroy(self.input);
    importer_free(&self.importer);
    return ok;
}
