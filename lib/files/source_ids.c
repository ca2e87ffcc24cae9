#include "files/source_ids.h"

#include <fcntl.h>
#include <time.h>

#include "files/metadata.h"

enum {
    CLOCK_SKEW_MAX_SECONDS = 600 /* This allows for a file server's clock being wrong. */
};

bool source_ids_put_known(struct buffer *wire, const struct file_id *id, uint32_t entry,
                          struct error *error)
{
    file_id_put(wire, id);
    wire_put_u32(wire, entry);
    wire_put_u64(wire, (uint64_t)time(NULL));
    return !wire->failed || FAIL_MEMORY(error);
}

static bool put_path(struct buffer *wire, const char *path, bool follow, uint32_t entry,
                     struct file_id *id, struct error *error)
{
    return (file_id_read(AT_FDCWD, path, follow, id) || FAIL_ERRNO(error, "cannot identify it")) &&
           source_ids_put_known(wire, id, entry, error);
}

bool source_ids_put(struct buffer *wire, const char *path, bool follow, uint32_t entry,
                    struct file_id *id, struct error *error)
{
    return put_path(wire, path, false, entry, id, error) &&
           (!follow || !S_ISLNK(id->kind) || put_path(wire, path, true, entry, id, error));
}

static int compare_inodes(const void *left, const void *right)
{
    return number_compare(((const struct source_id *)left)->file.inode,
                          ((const struct source_id *)right)->file.inode);
}

bool source_ids_decode(struct source_ids *ids, struct span wire, struct error *error)
{
    for (struct reader reader = reader_over(wire); reader.left > 0;) {
        struct source_id id = {.file = file_id_get(&reader)};

        id.entry = wire_get_u32(&reader);
        id.listed_at = (time_t)(wire_get_u64(&reader) & INT64_MAX);
        if (reader.failed)
            return FAIL(error, "the list of sources is malformed");
        if (!ARRAY_PUSH(&ids->list, id, error))
            return false;
    }
    if (ids->list.count > 0)
        qsort(ids->list.items, ids->list.count, sizeof *ids->list.items, compare_inodes);
    return true;
}

static size_t find_first(const struct source_ids *ids, uint64_t inode)
{
    size_t low = 0, high = ids->list.count;

    while (low < high) {
        size_t middle = low + (high - low) / 2;

        if (ids->list.items[middle].file.inode < inode)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static bool is_same(const struct source_id *source, const struct file_id *found,
                    bool has_other_names)
{
    enum file_id_match match = file_id_compare(&source->file, found);
    bool same_name = source->file.name == found->name;

    /* Replacing another hard link to a source leaves the source as it is. */
    if (match == FILE_ID_OTHER || (has_other_names && !same_name))
        return false;
    /*
     * On a shared file system the change time is further evidence. The source's own can differ only
     * if it has changed since it was listed, and is then recent.
     */
    return match == FILE_ID_SAME || metadata_times_equal(source->file.changed, found->changed) ||
           (same_name && found->changed.tv_sec >= source->listed_at - CLOCK_SKEW_MAX_SECONDS);
}

enum source_match source_ids_match(const struct source_ids *ids, int folder, const char *path,
                                   const struct stat *status, uint32_t entry)
{
    bool has_other_names = !S_ISDIR(status->st_mode) && status->st_nlink > 1;
    size_t at = find_first(ids, status->st_ino);
    enum source_match match = SOURCE_NONE;
    struct file_id found;

    if (at == ids->list.count || ids->list.items[at].file.inode != status->st_ino)
        return SOURCE_NONE;
    /* A file that has a source's inode number, and cannot be told from it, must not be changed. */
    if (!file_id_read(folder, path, false, &found))
        return SOURCE_OTHER;
    for (; at < ids->list.count && ids->list.items[at].file.inode == status->st_ino; at++) {
        const struct source_id *source = &ids->list.items[at];

        if (!is_same(source, &found, has_other_names))
            continue;
        if (source->entry == entry && entry != NO_ENTRY)
            return SOURCE_OWN;
        match = SOURCE_OTHER;
    }
    return match;
}
