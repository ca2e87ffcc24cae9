#include "files/manifest.h"

enum {
    SEGMENT_SIZE = 16,
    NANOSECONDS_MAX = 999999999,
};

void manifest_free(struct manifest *manifest)
{
    buffer_free(&manifest->bytes);
    free(manifest->entries.items);
    lookup_free(&manifest->names);
    *manifest = (struct manifest){0};
}

static void put_entry(struct buffer *buffer, const struct entry *entry)
{
    wire_put_u32(buffer, entry->parent);
    wire_put_string(buffer, entry->name);
    wire_put_u8(buffer, entry->flags);
    wire_put_u32(buffer, entry->same_as);
    wire_put_u32(buffer, entry->mode);
    wire_put_u32(buffer, entry->uid);
    wire_put_u32(buffer, entry->gid);
    wire_put_u64(buffer, (uint64_t)entry->modified.tv_sec);
    wire_put_u32(buffer, (uint32_t)entry->modified.tv_nsec);
    wire_put_u64(buffer, entry->size);
    wire_put_string(buffer, entry->target);
    wire_put_blob(buffer, entry->attributes);
    wire_put_blob(buffer, entry->segments);
    wire_put_blob(buffer, entry->published);
}

/* These come first in the wire form, so that finding a name or a path decodes nothing else. */
static void get_parent_and_name(struct reader *reader, struct entry *entry)
{
    entry->parent = wire_get_u32(reader);
    entry->name = wire_get_string(reader);
}

static struct entry get_entry(struct reader *reader)
{
    struct entry entry;

    get_parent_and_name(reader, &entry);
    entry.flags = wire_get_u8(reader);
    entry.same_as = wire_get_u32(reader);
    entry.mode = wire_get_bounded(reader, 0, S_IFMT | ALLPERMS);
    entry.uid = wire_get_u32(reader);
    entry.gid = wire_get_u32(reader);

    entry.modified.tv_sec = (time_t)wire_get_u64(reader);
    entry.modified.tv_nsec = wire_get_bounded(reader, 0, NANOSECONDS_MAX);
    entry.size = wire_get_u64(reader);
    entry.target = wire_get_string(reader);
    entry.attributes = wire_get_blob(reader);
    entry.segments = wire_get_blob(reader);
    entry.published = wire_get_blob(reader);
    return entry;
}

static struct reader reader_at(const struct manifest *manifest, uint32_t index)
{
    size_t offset = manifest->entries.items[index].offset;

    return reader_over(
        (struct span){manifest->bytes.data + offset, manifest->bytes.length - offset});
}

struct entry manifest_get(const struct manifest *manifest, uint32_t index)
{
    struct reader reader = reader_at(manifest, index);

    return get_entry(&reader);
}

struct published manifest_get_published(const struct manifest *manifest, uint32_t index)
{
    struct published published;

    (void)published_get(manifest_get(manifest, index).published, &published); /* It was checked. */
    return published;
}

bool manifest_sends_root(const struct manifest *manifest)
{
    uint8_t flags = manifest_get(manifest, ROOT_ENTRY).flags;

    return !(flags & ENTRY_IMPLIED) || (flags & ENTRY_CONTENTS);
}

uint32_t manifest_find_only_top(const struct manifest *manifest)
{
    if (manifest_count(manifest) < 2 || manifest_sends_root(manifest))
        return NO_ENTRY;
    for (uint32_t index = ROOT_ENTRY + 2; index < manifest_count(manifest); index++)
        if (manifest_get(manifest, index).parent == ROOT_ENTRY)
            return NO_ENTRY;
    return ROOT_ENTRY + 1;
}

void manifest_clear_flags(struct manifest *manifest, uint32_t index, uint8_t flags)
{
    struct reader reader = reader_at(manifest, index);

    get_parent_and_name(&reader, &(struct entry){0});
    manifest->bytes.data[manifest->bytes.length - reader.left] &= (uint8_t)~flags;
}

uint32_t manifest_find(const struct manifest *manifest, uint32_t parent, const char *name)
{
    uint32_t index;

    for (struct lookup_cursor cursor =
             lookup_start(&manifest->names, lookup_hash(span_of(name), parent));
         lookup_next(&cursor, &index);) {
        struct reader reader = reader_at(manifest, index);
        struct entry entry;

        get_parent_and_name(&reader, &entry);
        if (entry.parent == parent && strcmp(entry.name, name) == 0)
            return index;
    }
    return NO_ENTRY;
}

uint32_t manifest_find_path(const struct manifest *manifest, char *path)
{
    uint32_t index = ROOT_ENTRY;

    while (path && *path && index != NO_ENTRY)
        index = manifest_find(manifest, index, strsep(&path, "/"));
    return index;
}

const char *manifest_path(const struct manifest *manifest, uint32_t index, struct path *path)
{
    struct entry entry = {.parent = index};

    path_clear(path);
    while (entry.parent != ROOT_ENTRY) {
        struct reader reader = reader_at(manifest, entry.parent);

        get_parent_and_name(&reader, &entry);
        path_prepend(path, entry.name);
    }
    return *path->text ? path->text : ".";
}

struct entry entry_implied_folder(uint32_t parent, const char *name)
{
    return (struct entry){.parent = parent,
                          .same_as = NO_ENTRY,
                          .mode = S_IFDIR,
                          .flags = ENTRY_IMPLIED,
                          .name = name,
                          .target = ""};
}

void segment_put(struct buffer *buffer, struct segment segment)
{
    wire_put_u64(buffer, segment.offset);
    wire_put_u64(buffer, segment.length);
}

struct segment segment_get(struct reader *reader)
{
    uint64_t offset = wire_get_u64(reader);

    return (struct segment){offset, wire_get_u64(reader)};
}

bool entry_next_segment(const struct entry *entry, size_t *cursor, struct segment *segment)
{
    size_t at = (*cursor)++ * SEGMENT_SIZE;

    if (!(entry->flags & ENTRY_SPARSE)) {
        *segment = (struct segment){0, entry->size};
        return at == 0 && entry->size > 0;
    }
    if (at + SEGMENT_SIZE > entry->segments.length)
        return false;

    struct reader reader = reader_over((struct span){entry->segments.data + at, SEGMENT_SIZE});
    *segment = segment_get(&reader);
    return true;
}

size_t entry_seek_segment(const struct entry *entry, uint64_t offset)
{
    size_t low = 0, high = entry->segments.length / SEGMENT_SIZE;

    while (low < high) {
        size_t middle = low + (high - low) / 2, cursor = middle;
        struct segment segment;

        if (entry_next_segment(entry, &cursor, &segment) &&
            segment.offset + segment.length <= offset)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

uint64_t entry_data_size(const struct entry *entry)
{
    uint64_t total = 0;
    struct segment segment;

    for (size_t at = 0; entry_has_content(entry) && entry_next_segment(entry, &at, &segment);)
        total += segment.length;
    return total;
}

const char *manifest_kind_name(uint32_t mode)
{
    switch (mode & S_IFMT) {
    case S_IFREG:
        return "a file";
    case S_IFDIR:
        return "a folder";
    case S_IFLNK:
        return "a symbolic link";
    case S_IFIFO:
        return "a FIFO";
    case S_IFSOCK:
        return "a socket";
    default:
        return "a device";
    }
}

/* Checks what can be checked without looking at other entries. */
static bool is_well_formed(const struct entry *entry)
{
    struct reader attributes = reader_over(entry->attributes);
    struct segment segment;
    struct published published;
    uint64_t end = 0;
    uint32_t mode = entry->mode;

    while (attributes.left > 0) {
        wire_get_string(&attributes);
        wire_get_blob(&attributes);
    }
    for (size_t at = 0; S_ISREG(mode) && entry_next_segment(entry, &at, &segment);) {
        if (segment.offset < end || segment.offset >= entry->size || segment.length == 0 ||
            segment.length > entry->size - segment.offset)
            return false;
        end = segment.offset + segment.length;
    }
    return !attributes.failed && published_get(entry->published, &published) &&
           entry->size <= INT64_MAX && !S_ISLNK(mode) == !*entry->target &&
           (S_ISREG(mode) || S_ISDIR(mode) || S_ISLNK(mode) || S_ISFIFO(mode) || S_ISCHR(mode) ||
            S_ISBLK(mode));
}

static bool has_valid_references(const struct manifest *manifest, const struct entry *entry)
{
    uint32_t count = manifest_count(manifest);

    if (count == 0)
        return S_ISDIR(entry->mode) && entry->parent == ROOT_ENTRY && entry->same_as == NO_ENTRY;
    if (entry->parent >= count || !S_ISDIR(manifest_get(manifest, entry->parent).mode))
        return false;
    if (entry->same_as == NO_ENTRY)
        return true;
    if (entry->same_as >= count || S_ISDIR(entry->mode))
        return false;

    struct entry first = manifest_get(manifest, entry->same_as);
    return first.same_as == NO_ENTRY && (first.mode & S_IFMT) == (entry->mode & S_IFMT);
}

static bool check_name(const struct manifest *manifest, const struct entry *entry,
                       size_t path_length, struct error *error)
{
    const char *name = entry->name;

    if (!*name || strchr(name, '/') || strcmp(name, ".") == 0 || strcmp(name, "..") == 0)
        return FAIL(error, "'%s' is not a file name", name);
    if (strlen(name) > NAME_MAX)
        return FAIL(error, "the name is longer than the limit of %d bytes", NAME_MAX);
    if (path_length > MANIFEST_PATH_MAX)
        return FAIL(error, "the path is longer than the limit of %d bytes", MANIFEST_PATH_MAX);
    return manifest_find(manifest, entry->parent, name) == NO_ENTRY ||
           FAIL(error, "'%s' is listed twice", name);
}

/* Checks a new entry, whose wire form is at `offset` of the bytes, and gives it the next index. */
static bool index_entry(struct manifest *manifest, const struct entry *entry, size_t offset,
                        struct error *error)
{
    uint32_t index = manifest_count(manifest);
    size_t path_length = 0;

    if (index == MANIFEST_ENTRIES_MAX)
        return FAIL(error, "more than the limit of %d entries", MANIFEST_ENTRIES_MAX);
    if (!is_well_formed(entry) || !has_valid_references(manifest, entry))
        return FAIL(error, "a malformed entry");
    if (index != ROOT_ENTRY) {
        path_length = strlen(entry->name) + manifest->entries.items[entry->parent].path_length +
                      (entry->parent != ROOT_ENTRY);
        if (!check_name(manifest, entry, path_length, error))
            return false;
    }
    return ARRAY_PUSH(&manifest->entries,
                      ((struct manifest_record){(uint32_t)offset, (uint16_t)path_length}), error) &&
           (index == ROOT_ENTRY ||
            lookup_add(&manifest->names, lookup_hash(span_of(entry->name), entry->parent), index,
                       error));
}

static bool append(struct manifest *manifest, const struct entry *entry, struct error *error)
{
    put_entry(&manifest->bytes, entry);
    if (manifest->bytes.failed)
        return FAIL_MEMORY(error);
    return manifest->bytes.length <= MANIFEST_SIZE_MAX ||
           FAIL(error, "names and metadata take more than the limit of 4 GiB");
}

bool manifest_add(struct manifest *manifest, const struct entry *entry, struct error *error)
{
    size_t offset = manifest->bytes.length;

    return append(manifest, entry, error) && index_entry(manifest, entry, offset, error);
}

bool manifest_replace(struct manifest *manifest, uint32_t index, const struct entry *entry,
                      struct error *error)
{
    size_t offset = manifest->bytes.length;

    if (S_ISDIR(manifest_get(manifest, index).mode) && !S_ISDIR(entry->mode))
        return FAIL(error, "is both a folder and %s", manifest_kind_name(entry->mode));
    if (!is_well_formed(entry))
        return FAIL(error, "a malformed entry");
    if (!append(manifest, entry, error))
        return false;
    manifest->entries.items[index].offset = (uint32_t)offset;
    return true;
}

bool manifest_decode(struct manifest *manifest, struct span bytes, struct error *error)
{
    struct reader reader = reader_over(bytes);

    manifest->bytes = buffer_over((void *)bytes.data, bytes.length);
    manifest->bytes.length = bytes.length;
    do {
        size_t offset = bytes.length - reader.left;
        struct entry entry = get_entry(&reader);

        if (reader.failed || offset > MANIFEST_SIZE_MAX)
            return FAIL(error, "the list of files is malformed");
        if (!index_entry(manifest, &entry, offset, error))
            return FAIL_WITHIN(error, "the list of files");
    } while (reader.left > 0);
    return true;
}
