#include "files/write/shared_copy.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "files/file_system.h"

/* A line of a receipt. */
struct place_report {
    const char *path; /* from the manifest's root */
    bool is_written;
    struct file_id id;
};

static bool list_mounts(const char *folder, struct buffer *mounts, struct error *error)
{
    char real[PATH_MAX];

    return !realpath(folder, real) || file_system_list_mounts(real, mounts, error);
}

bool shared_copy_detect(struct placement *placement, struct error *error)
{
    struct sink *sink = placement->sink;

    if (error->code == EALREADY &&
        list_mounts(destination_strip_home(sink->config.request.destination), &sink->mounts, error))
        sink->writer = placement->claimant.rival;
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
        !file_id_read(AT_FDCWD, final_path(placement, index, &final), false, &id))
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
    struct error ignored;
    struct path root;

    wire_put_string(&places, "");
    buffer_append(&places, sink->order.shared.data, sink->order.shared.length);

    bool ok =
        list_mounts(final_path(placement, ROOT_ENTRY, &root), &places, &ignored) && !places.failed;
    for (struct reader reader = reader_over(buffer_span(&places)); ok && reader.left > 0;)
        ok = describe_place(placement, wire_get_string(&reader), &sink->receipt) &&
             !reader.failed && sink->receipt.length <= RECEIPT_SIZE_MAX;
    if (!ok)
        buffer_free(&sink->receipt);
    buffer_free(&places);
}

static struct place_report get_place_report(struct reader *reader)
{
    struct place_report report = {.path = wire_get_string(reader)};

    report.is_written = wire_get_u8(reader);
    report.id = file_id_get(reader);
    return report;
}

static bool fail_as_other(struct placement *placement, const char *path, struct error *error)
{
    error_set(error, "is not what the other host has written");
    return destination_blame(&placement->destination, *path ? path : ".", error);
}

/*
 * The writer has just changed it, so one with an older change time is another of the same number.
 */
static bool check_place(struct placement *placement, const struct place_report *report,
                        struct error *error)
{
    struct file_id own;

    if (!file_id_read(AT_FDCWD, *report->path ? report->path : ".", false, &own))
        return fail_as_other(placement, report->path, error);

    enum file_id_match match = file_id_compare(&report->id, &own);
    return match == FILE_ID_SAME ||
           (match == FILE_ID_PERHAPS && own.changed.tv_sec >= report->id.changed.tv_sec) ||
           fail_as_other(placement, report->path, error);
}

static bool is_reported(struct span receipt, const char *path)
{
    for (struct reader reader = reader_over(receipt); reader.left > 0 && !reader.failed;)
        if (strcmp(get_place_report(&reader).path, path) == 0)
            return true;
    return false;
}

/* Only the host that unpacked an archive knows what was in it. */
static bool check_places(struct placement *placement, struct span receipt, struct error *error)
{
    bool has_manifest = manifest_count(&placement->manifest) > 0;
    struct buffer mounts = {0};
    bool ok = list_mounts(".", &mounts, error);

    for (struct reader reader = reader_over(buffer_span(&mounts)); ok && reader.left > 0;) {
        const char *mount = wire_get_string(&reader);

        ok = (has_manifest && find_entry(placement, mount) == NO_ENTRY) ||
             is_reported(receipt, mount) || fail_as_other(placement, mount, error);
    }
    buffer_free(&mounts);
    for (struct reader reader = reader_over(receipt); ok && reader.left > 0;) {
        struct place_report report = get_place_report(&reader);

        ok = reader.failed ? FAIL(error, "the other host's receipt is malformed")
                           : !report.is_written || check_place(placement, &report, error);
    }
    return ok;
}

/* Forcing the server's answer for a folder also makes NFS forget which names it lacked. */
static bool look_at(struct placement *placement, uint32_t index, struct error *error)
{
    struct entry entry = manifest_get(&placement->manifest, index);
    struct statx seen;
    struct path path;

    if (!S_ISDIR(entry.mode) && !entry_has_content(&entry))
        return true;
    if (!read_fresh_status(AT_FDCWD, final_path(placement, index, &path), 0, &seen))
        return placement_fail(placement, index, "cannot look at it", error);
    if ((seen.stx_mode & S_IFMT) == (entry.mode & S_IFMT) &&
        (S_ISDIR(entry.mode) || (entry.flags & ENTRY_STREAM) || seen.stx_size == entry.size))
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
                                   NULL, error)) &&
           (!placement->destination.absent || FAIL(error, "there is no such folder"));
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
