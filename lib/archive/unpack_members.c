#include "archive/unpack_members.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/io.h"

#include "base/text.h"

#define NO_GROUP 0U

/* Beside a file of this size, it costs little to wait for the small ones before it. */
#define HUGE_FILE_SIZE (16 * MIB)

/* What libarchive has given of a member's content. */
struct piece {
    int result; /* The rest counts only if this is ARCHIVE_OK. */
    struct span bytes;
    la_int64_t offset;
};

static bool fail_archive(struct archive *archive, struct error *error)
{
    return FAIL(error, "cannot read the archive: %s", import_libarchive_error(archive));
}

/* Copies `path` to `normal`, without empty and "." components. Refuses "..". */
static bool normalize_path(struct unpacker *self, const char *path, char normal[static PATH_MAX],
                           struct error *error)
{
    struct buffer writer = buffer_over(normal, PATH_MAX);

    if (*path == '/' && !self->warned_of_absolute)
        wire_put_string(self->target.warnings,
                        "the archive has absolute paths; they were unpacked inside DEST");
    self->warned_of_absolute |= *path == '/';
    for (size_t length; *(path += strspn(path, "/")); path += length) {
        length = strcspn(path, "/");
        if (length == 2 && text_has_prefix(path, ".."))
            return FAIL(error, "refused, because its path contains '..'");
        if (length > 1 || *path != '.')
            buffer_printf(&writer, "%s%.*s", writer.length ? "/" : "", (int)length, path);
    }
    buffer_text(&writer);
    return !writer.failed ||
           FAIL(error, "the path is longer than the limit of %d bytes", MANIFEST_PATH_MAX);
}

/* Sets the entry's parent and name from `path`, which it cuts up, adding the parents it lacks. */
static bool set_parent_and_name(struct unpacker *self, char *path, struct entry *entry,
                                struct error *error)
{
    entry->parent = ROOT_ENTRY;
    while (entry->name = strsep(&path, "/"), path) {
        uint32_t folder = manifest_find(self->target.manifest, entry->parent, entry->name);

        if (folder == NO_ENTRY) {
            struct entry implied = entry_implied_folder(entry->parent, entry->name);

            folder = manifest_count(self->target.manifest);
            if (!manifest_add(self->target.manifest, &implied, error))
                return false;
        }

        uint32_t mode = manifest_get(self->target.manifest, folder).mode;
        if (!S_ISDIR(mode))
            return FAIL(error, "refused, because its path leads through %s, which is %s",
                        entry->name, manifest_kind_name(mode));
        entry->parent = folder;
    }
    return true;
}

/* A later entry replaces an earlier one of the same name, as in tar. */
static bool record_entry(struct unpacker *self, const struct entry *entry, uint32_t *index,
                         struct error *error)
{
    *index = *entry->name ? manifest_find(self->target.manifest, entry->parent, entry->name)
                          : ROOT_ENTRY;
    if (*index == NO_ENTRY) {
        *index = manifest_count(self->target.manifest);
        return manifest_add(self->target.manifest, entry, error);
    }
    if (*index < self->link_groups.count)
        self->link_groups.items[*index] = NO_GROUP;
    return (self->listed || spool_remove(self->target.spool, *index, error)) &&
           manifest_replace(self->target.manifest, *index, entry, error);
}

static struct piece read_piece(struct unpacker *self)
{
    struct piece piece = {0};
    const void *data = NULL;

    piece.result =
        archive_read_data_block(self->archive, &data, &piece.bytes.length, &piece.offset);
    piece.bytes.data = data;
    return piece;
}

/* Writes the `start` of a member, and then the rest from `piece` on. */
static bool copy_content(struct unpacker *self, int fd, struct span start, struct piece piece,
                         la_int64_t size, struct error *error)
{
    la_int64_t end = (la_int64_t)start.length;

    if (!spool_write(self->target.spool, fd, start, 0, error))
        return false;
    for (; piece.result == ARCHIVE_OK; piece = read_piece(self)) {
        if (!spool_write(self->target.spool, fd, piece.bytes, (uint64_t)piece.offset, error))
            return false;
        end = piece.offset + (la_int64_t)piece.bytes.length;
    }
    if (piece.result != ARCHIVE_EOF)
        return fail_archive(self->archive, error);
    /* A file that ends in a hole has yet to get its full size. */
    return end >= size || ftruncate(fd, size) == 0 || FAIL_ERRNO(error, "cannot write it");
}

static bool unpack_content(struct unpacker *self, uint32_t index, int flags, struct span start,
                           struct piece piece, la_int64_t size, struct error *error)
{
    int fd = spool_open(self->target.spool, index, flags, error);

    if (fd >= 0 && copy_content(self, fd, start, piece, size, error))
        return close(fd) == 0 || FAIL_ERRNO(error, "cannot write it");
    io_close(&fd);
    return false;
}

/*
 * A small file without holes is left to the spool's threads, and any other is written here. Only
 * its pieces can tell, since a header may lack the size, or be wrong.
 */
static bool unpack_file(struct unpacker *self, uint32_t index, const char *name, la_int64_t size,
                        struct error *error)
{
    struct buffer *content = &self->content;
    struct piece piece;

    /* Otherwise the failure of a small file would show only after all of this one. */
    if (size >= (la_int64_t)HUGE_FILE_SIZE && !spool_drain(self->target.spool, error))
        return false;
    content->length = 0;
    while ((piece = read_piece(self)).result == ARCHIVE_OK &&
           size <= (la_int64_t)SPOOL_SMALL_FILE_MAX &&
           piece.offset == (la_int64_t)content->length &&
           piece.bytes.length <= SPOOL_SMALL_FILE_MAX - content->length) {
        buffer_append(content, piece.bytes.data, piece.bytes.length);
        if (content->failed)
            return FAIL_MEMORY(error);
        ++*self->target.progress_count;
    }
    if (piece.result == ARCHIVE_EOF && (la_int64_t)content->length >= size)
        return spool_put(self->target.spool, index, name, buffer_span(content), error);
    return unpack_content(self, index, O_CREAT | O_EXCL, buffer_span(content), piece, size, error);
}

static bool record_offset(struct unpacker *self, uint32_t index, uint64_t offset,
                          struct error *error)
{
    while (self->listed->offsets.count <= index)
        if (!ARRAY_PUSH(&self->listed->offsets, 0, error))
            return false;
    self->listed->offsets.items[index] = offset;
    return true;
}

/*
 * A tar holds a file's data in one run, without its holes. Skipping it shows whether this one does.
 */
static bool list_file(struct unpacker *self, uint32_t index, const struct entry *entry,
                      struct error *error)
{
    la_int64_t start = archive_filter_bytes(self->archive, 0);
    uint64_t records = number_divide_up(entry_data_size(entry), TAR_RECORD_SIZE);

    if (archive_read_data_skip(self->archive) != ARCHIVE_OK)
        return fail_archive(self->archive, error);
    if ((uint64_t)(archive_filter_bytes(self->archive, 0) - start) != records * TAR_RECORD_SIZE)
        return FAIL(error, "its data is stored in an unusual way");
    return record_offset(self, index, (uint64_t)start, error);
}

static bool find_link_target(struct unpacker *self, const char *target, uint32_t *index,
                             struct error *error)
{
    char path[PATH_MAX];

    if (!normalize_path(self, target, path, error))
        return false;
    *index = manifest_find_path(self->target.manifest, path);
    return (*index != NO_ENTRY && !S_ISDIR(manifest_get(self->target.manifest, *index).mode)) ||
           FAIL(error, "is a hard link to %s, which is not among the files before it", target);
}

static bool join_link_group(struct unpacker *self, uint32_t index, uint32_t first,
                            struct error *error)
{
    while (self->link_groups.count <= MAX(index, first))
        if (!ARRAY_PUSH(&self->link_groups, NO_GROUP, error))
            return false;
    if (self->link_groups.items[first] == NO_GROUP)
        self->link_groups.items[first] = ++self->link_group_count;
    self->link_groups.items[index] = self->link_groups.items[first];
    return true;
}

/* Makes the entry's strings point into `copies`, so that it can be put into the manifest again. */
static bool detach_entry(struct entry *entry, struct buffer *copies, struct error *error)
{
    wire_put_string(copies, entry->name);
    wire_put_string(copies, entry->target);
    wire_put_blob(copies, entry->attributes);
    wire_put_blob(copies, entry->segments);
    if (copies->failed)
        return FAIL_MEMORY(error);

    struct reader reader = reader_over(buffer_span(copies));
    entry->name = wire_get_string(&reader);
    entry->target = wire_get_string(&reader);
    entry->attributes = wire_get_blob(&reader);
    entry->segments = wire_get_blob(&reader);
    return true;
}

/*
 * Makes each entry of a link group refer to the group's first. That has to wait for the end of the
 * archive, because a later member may replace the first.
 */
static bool resolve_link_groups(struct unpacker *self, struct error *error)
{
    uint32_t *firsts = memory_allocate((size_t)self->link_group_count + 1, sizeof *firsts, error);
    bool ok = firsts != NULL;

    for (uint32_t index = 0; ok && index < self->link_groups.count; index++) {
        uint32_t group = self->link_groups.items[index];
        struct entry entry = manifest_get(self->target.manifest, index);
        struct buffer copies = {0};

        if (group == NO_GROUP)
            continue;
        if (firsts[group] == ROOT_ENTRY) {
            firsts[group] = index;
            continue;
        }
        entry.same_as = firsts[group];
        ok = detach_entry(&entry, &copies, error) &&
             manifest_replace(self->target.manifest, index, &entry, error);
        buffer_free(&copies);
    }
    free(firsts);
    return ok;
}

/*
 * A file's link is made now, so that it keeps this content if the first name is replaced later. The
 * link's entry is a copy of its target's, since a tar does not repeat the metadata. In a cpio the
 * last link brings the content.
 */
static bool unpack_hard_link(struct unpacker *self, struct archive_entry *header,
                             const struct entry *named, struct error *error)
{
    struct buffer copies = {0};
    uint32_t first, index;

    if (!find_link_target(self, archive_entry_hardlink(header), &first, error))
        return false;
    if (manifest_find(self->target.manifest, named->parent, named->name) == first)
        return true;

    struct entry entry = manifest_get(self->target.manifest, first);
    entry.parent = named->parent;
    entry.name = named->name;

    bool ok = detach_entry(&entry, &copies, error) && record_entry(self, &entry, &index, error);
    buffer_free(&copies);
    if (!ok)
        return false;
    if (!S_ISREG(entry.mode))
        return join_link_group(self, index, first, error);
    if (self->listed)
        return (archive_entry_size(header) == 0 ||
                FAIL(error, "is a hard link that brings data")) &&
               record_offset(self, index, self->listed->offsets.items[first], error) &&
               join_link_group(self, index, first, error);
    return spool_link(self->target.spool, first, index, error) &&
           (archive_entry_size(header) == 0 ||
            unpack_content(self, index, 0, (struct span){0}, read_piece(self), 0, error));
}

/* A spooled file needs no segments, since it is given only the data that the archive
 * has. */
static void adapt_to_spool(struct unpacker *self, struct entry *entry)
{
    self->rules.is_zip = unpacker_has_format(self, ARCHIVE_FORMAT_ZIP);
    user_rules_apply(&self->rules, entry);
    entry->flags = 0;
    entry->segments = (struct span){0};
}

static bool unpack_entry(struct unpacker *self, struct archive_entry *header, const char *name,
                         struct error *error)
{
    struct omissions *omissions = self->target.omissions;
    char path[PATH_MAX];
    struct entry entry;
    uint32_t index;

    if (!normalize_path(self, name, path, error))
        return false;
    if (*path &&
        ignore_covers(self->target.ignore, path, archive_entry_filetype(header) == AE_IFDIR))
        return true;
    if (archive_entry_filetype(header) == AE_IFSOCK) {
        omissions_add(omissions, name, manifest_kind_name(S_IFSOCK));
        return true;
    }
    if (archive_entry_is_encrypted(header))
        return FAIL(error, "is encrypted, and --extract takes no password");
    if (!import_entry(&self->importer, header, name, omissions, &entry, error) ||
        !set_parent_and_name(self, path, &entry, error))
        return false;
    if (!self->listed)
        adapt_to_spool(self, &entry);
    if (archive_entry_hardlink(header))
        return unpack_hard_link(self, header, &entry, error);
    if (!record_entry(self, &entry, &index, error))
        return false;
    if (!S_ISREG(entry.mode))
        return true;
    return self->listed ? list_file(self, index, &entry, error)
                        : unpack_file(self, index, name, archive_entry_size(header), error);
}

/*
 * A pax name that is not in the locale's encoding earns a warning, and arrives as its bytes. Of
 * the warnings about a tar, only that one has the code EILSEQ.
 */
static bool is_harmless(const struct unpacker *self, int result)
{
    return result == ARCHIVE_OK ||
           (result == ARCHIVE_WARN && unpacker_has_format(self, ARCHIVE_FORMAT_TAR) &&
            archive_errno(self->archive) == EILSEQ);
}

static bool unpack_entries(struct unpacker *self, struct error *error)
{
    struct archive_entry *header;
    int result;

    while (is_harmless(self, result = archive_read_next_header(self->archive, &header))) {
        const char *name = archive_entry_pathname(header);

        ++*self->target.progress_count;
        if (!name)
            return FAIL(error, "cannot read a name in the archive: %s",
                        import_libarchive_error(self->archive));
        if (!unpack_entry(self, header, name, error))
            return FAIL_WITHIN(error, "%s", name);
    }
    return result == ARCHIVE_EOF || fail_archive(self->archive, error);
}

bool unpack_members(struct unpacker *self, struct error *error)
{
    bool ok = unpack_entries(self, error) && resolve_link_groups(self, error);

    importer_free(&self->importer);
    buffer_free(&self->content);
    free(self->link_groups.items);
    return ok;
}
