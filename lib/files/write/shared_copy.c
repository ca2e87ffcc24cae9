#include "files/write/shared_copy.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "base/file_system.h"
#include "base/io.h"

/* What a receipt says about DEST, or about one mount point. */
struct receipt_item {
    const char *path; /* It starts at the manifest's root, which is "". */
    bool is_written;  /* The manifest has this path, and `id` is what the writer sees there. */
    struct file_id id;
};

/* Lists the mount points below `folder`, and closes that. With -1 there are none. */
static bool list_mounts(int folder, struct buffer *mounts, struct error *error)
{
    bool ok = folder < 0 || file_system_list_mounts(folder, mounts, error);

    io_close(&folder);
    return ok;
}

static bool identify(struct beneath *base, const char *path, struct file_id *id)
{
    struct location at;
    bool ok = beneath_find(base, path, &at) && file_id_read(at.folder, at.name, false, id);

    location_release(&at);
    return ok;
}

bool shared_copy_detect(struct placement *placement, struct error *error)
{
    struct sink *sink = placement->sink;

    if (placement->claimant.obstacle == OBSTACLE_WRITER &&
        list_mounts(open(path_strip_home(sink->config.request.destination), O_PATH | O_CLOEXEC),
                    &sink->mounts, error))
        sink->writer = placement->claimant.writer;
    return false;
}

static uint32_t find_entry(const struct placement *placement, const char *path)
{
    const char *lone_name = placement->destination.lone_name;
    char copy[PATH_MAX];

    if (*lone_name && *path)
        return strcmp(path, lone_name) == 0 ? ROOT_ENTRY + 1 : NO_ENTRY;
    snprintf(copy, sizeof copy, "%s", path);
    return manifest_find_path(&placement->manifest, copy);
}

static bool describe_place(const struct placement *placement, const char *path,
                           struct buffer *receipt)
{
    uint32_t index = find_entry(placement, path);
    struct file_id id = {0};
    struct path final;

    if (index != NO_ENTRY &&
        !identify(placement->base, placement_path(placement, index, NAME_FINAL, &final), &id))
        return false;
    wire_put_string(receipt, path);
    wire_put_u8(receipt, index != NO_ENTRY);
    file_id_put(receipt, &id);
    return !receipt->failed;
}

void shared_copy_describe(struct placement *placement)
{
    struct sink *sink = placement->sink;
    struct buffer places = {0};
    struct error ignored; /* The hosts that share DEST report the missing receipt. */

    wire_put_string(&places, "");
    buffer_append(&places, sink->order.shared.data, sink->order.shared.length);

    bool ok = list_mounts(placement_open_entry(placement, ROOT_ENTRY, NAME_FINAL, O_PATH), &places,
                          &ignored) &&
              !places.failed;
    for (struct reader reader = reader_over(buffer_span(&places)); ok && reader.left > 0;)
        ok = describe_place(placement, wire_get_string(&reader), &sink->receipt) &&
             !reader.failed && sink->receipt.length <= RECEIPT_SIZE_MAX;
    if (!ok)
        buffer_free(&sink->receipt);
    buffer_free(&places);
}

static struct receipt_item get_receipt_item(struct reader *reader)
{
    struct receipt_item item = {.path = wire_get_string(reader)};

    item.is_written = wire_get_u8(reader);
    item.id = file_id_get(reader);
    return item;
}

static bool fail_as_other(struct placement *placement, const char *path, struct error *error)
{
    error_set(error, "is not what the other host has written");
    return destination_blame(&placement->destination, *path ? path : ".", error);
}

/*
 * The writer has just changed the place, so one with an older change time is another file that
 * happens to have the same inode number.
 */
static bool check_place(struct placement *placement, const struct receipt_item *item,
                        struct error *error)
{
    struct file_id own;

    if (!identify(placement->base, *item->path ? item->path : ".", &own))
        return fail_as_other(placement, item->path, error);

    enum file_id_match match = file_id_compare(&item->id, &own);
    return match == FILE_ID_SAME ||
           (match == FILE_ID_PERHAPS && own.changed.tv_sec >= item->id.changed.tv_sec) ||
           fail_as_other(placement, item->path, error);
}

static bool is_reported(struct span receipt, const char *path)
{
    for (struct reader reader = reader_over(receipt); reader.left > 0 && !reader.failed;)
        if (strcmp(get_receipt_item(&reader).path, path) == 0)
            return true;
    return false;
}

/* Only the host that unpacked an archive knows what was in it. */
static bool check_places(struct placement *placement, struct span receipt, struct error *error)
{
    bool has_manifest = manifest_count(&placement->manifest) > 0;
    struct buffer mounts = {0};
    bool ok = file_system_list_mounts(placement->base->fd, &mounts, error);

    for (struct reader reader = reader_over(buffer_span(&mounts)); ok && reader.left > 0;) {
        const char *mount = wire_get_string(&reader);

        ok = (has_manifest && find_entry(placement, mount) == NO_ENTRY) ||
             is_reported(receipt, mount) || fail_as_other(placement, mount, error);
    }
    buffer_free(&mounts);
    for (struct reader reader = reader_over(receipt); ok && reader.left > 0;) {
        struct receipt_item item = get_receipt_item(&reader);

        ok = reader.failed ? FAIL(error, "the other host's receipt is malformed")
                           : !item.is_written || check_place(placement, &item, error);
    }
    return ok;
}

/*
 * Compares an entry's kind and size with the manifest. Forcing the server's answer for a folder
 * also makes NFS forget which names it lacked. Links are followed, since this may be the source
 * under -L, and nothing but the status is read.
 */
static bool look_at(struct placement *placement, uint32_t index, struct error *error)
{
    struct entry entry = manifest_get(&placement->manifest, index);
    struct kernel_status seen;
    struct path path;

    if (!S_ISDIR(entry.mode) && !entry_has_content(&entry))
        return true;
    if (!file_system_fresh_status(placement->base->fd,
                                  placement_path(placement, index, NAME_FINAL, &path), 0, &seen))
        return placement_fail(placement, index, "cannot look at it", error);
    if ((seen.mode & S_IFMT) == (entry.mode & S_IFMT) &&
        (S_ISDIR(entry.mode) || (entry.flags & ENTRY_STREAM) || (uint64_t)seen.size == entry.size))
        return true;
    error_set(error, "is not what was written");
    return placement_blame(placement, index, error);
}

static bool open_shared(struct placement *placement, struct error *error)
{
    const struct sink_request *request = &placement->sink->config.request;

    return (request->manifest_length > 0
                ? placement_open(placement, USE_READ, error)
                : destination_open(&placement->destination, request->destination, NULL, USE_READ,
                                   &placement->claimant, error)) &&
           (placement->base->is_open || FAIL(error, "there is no such folder"));
}

static bool check_copy(struct sink *sink, struct error *error)
{
    struct span receipt = sink->order.shared;
    struct placement placement = {0};

    if (receipt.length == 0)
        return FAIL(error, "shares DEST with another host, which could not describe its mounts");

    bool ok = placement_init(&placement, sink, error) && open_shared(&placement, error) &&
              check_places(&placement, receipt, error);
    for (uint32_t index = 0; ok && index < manifest_count(&placement.manifest);
         index++, sink->progress_count++)
        ok = look_at(&placement, index, error);
    placement_free(&placement);
    return ok || FAIL_WITHIN(error, "shares only part of DEST with another host");
}

struct sink *shared_sink_create(const struct sink_config *config, struct error *error)
{
    static const struct sink_ops ops = {.commit = check_copy};

    return sink_allocate(sizeof(struct sink), NULL, &ops, config, error);
}
