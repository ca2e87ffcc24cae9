#include "files/write/versions.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "base/io.h"
#include "base/text.h"
#include "files/content.h"
#include "files/metadata.h"

enum {
    FOLDERS_KEPT_OPEN = 4, /* This is for each older folder, of which there may be many. */
};

/* How likely a file is to have an entry's content. */
enum likeness {
    LIKE_IN_NAME,
    LIKE_IN_SIZE,
    LIKE_IN_SIZE_AND_TIME,
};

/*
 * As in rsync, a relative path starts at DEST. Under --atomic the base may be the parent of that,
 * and DEST absent.
 */
static bool open_folder(struct placement *placement, struct older_folder *folder)
{
    const struct destination *destination = &placement->destination;
    const char *path = path_strip_home(folder->shown);
    int at = path == folder->shown ? placement->base->fd : AT_FDCWD;
    char from_parent[PATH_MAX];

    if (*destination->root_name && at != AT_FDCWD && *path != '/') {
        if (text_has_prefix(path, "../") || strcmp(path, "..") == 0)
            snprintf(from_parent, sizeof from_parent, "%s", path + 1);
        else
            snprintf(from_parent, sizeof from_parent, "%s/%s", destination->root_name, path);
        path = from_parent;
    }
    if (!older_open(&folder->older, at, path, &placement->manifest, destination->lone_name))
        return false;
    if (fstat(folder->older.folder, &folder->status) < 0 ||
        fstatat(at, path, &folder->named, AT_SYMLINK_NOFOLLOW) < 0) {
        io_close(&folder->older.folder);
        return false;
    }
    beneath_init(&folder->base, folder->older.folder, &placement->sink->progress_count);
    folder->base.cache_size = FOLDERS_KEPT_OPEN;
    return true;
}

static bool lies_beside_destination(const struct placement *placement, const char *name)
{
    char path[PATH_MAX];

    /* Under --atomic the base may be DEST's parent already. */
    snprintf(path, sizeof path, "%s/%s", *placement->destination.root_name ? "." : "..", name);
    return *name != '/' && !text_has_prefix(name, "..") &&
           faccessat(placement->base->fd, path, F_OK, 0) == 0;
}

/* A folder that is absent is no surprise, unless the user has meant its path to start elsewhere. */
static void warn_of_folder(struct placement *placement, const struct older_folder *folder)
{
    struct error warning;

    error_set_errno(&warning, "%s %s was not used", folder->links ? "--link-dest" : "--copy-dest",
                    folder->shown);
    if (warning.code == ENOENT && lies_beside_destination(placement, folder->shown))
        error_advise(&warning, "a relative path starts at DEST, so write '../%s'", folder->shown);
    else if (warning.code == ENOENT && access(folder->shown, F_OK) == 0)
        error_advise(&warning, "a relative path starts at DEST, so write '~/%s'", folder->shown);
    else if (warning.code == ENOENT)
        return;
    wire_put_string(&placement->sink->warnings, warning.text);
}

bool versions_open_folders(struct placement *placement, struct error *error)
{
    struct reader reader = reader_over(placement->sink->config.request.older_folders);
    struct donors *donors = &placement->donors;

    if (reader.left > 0 &&
        !(donors->folders = memory_allocate(OLDER_FOLDERS_MAX, sizeof *donors->folders, error)))
        return false;
    while (reader.left > 0 && donors->folder_count < OLDER_FOLDERS_MAX) {
        struct older_folder *folder = &donors->folders[donors->folder_count];

        folder->links = wire_get_u8(&reader);
        folder->shown = wire_get_string(&reader);
        if (open_folder(placement, folder))
            donors->folder_count++;
        else
            warn_of_folder(placement, folder);
    }
    return true;
}

struct beneath *versions_base(const struct placement *placement, uint8_t folder)
{
    return folder == IN_DEST ? placement->base : &placement->donors.folders[folder].base;
}

static bool is_same_file(const struct stat *one, const struct stat *other)
{
    return one->st_ino == other->st_ino && one->st_dev == other->st_dev;
}

bool versions_is_older_folder(const struct placement *placement, const struct stat *status)
{
    for (uint8_t i = 0; i < placement->donors.folder_count; i++)
        if (is_same_file(&placement->donors.folders[i].status, status) ||
            is_same_file(&placement->donors.folders[i].named, status))
            return true;
    return false;
}

static struct donor *donor_of(const struct placement *placement, uint32_t index, unsigned version)
{
    const struct donors *donors = &placement->donors;
    struct donor *donor = &donors->list.items[donors->firsts[index]];

    while (--version > OWN_VERSION)
        donor = &donors->list.items[donor->next];
    return donor;
}

static const char *path_of(const struct placement *placement, const struct donor *donor)
{
    return (const char *)placement->donors.paths.data + donor->path;
}

static enum likeness likeness_of(const struct stat *status, const struct entry *entry)
{
    if ((uint64_t)status->st_size != entry->size || (entry->flags & ENTRY_STREAM))
        return LIKE_IN_NAME;
    return metadata_time_fits(status->st_mtim, entry->modified) ? LIKE_IN_SIZE_AND_TIME
                                                                : LIKE_IN_SIZE;
}

/* Two files that the source keeps apart must not become one, so each donor is linked only once. */
static bool reserve_link(struct placement *placement, uint32_t index, unsigned version,
                         const struct stat *status, struct error *error)
{
    if (inode_set_has(&placement->donors.linked, status))
        return true;
    placement->states[index].whole_versions |= block_version_bit(version);
    return inode_set_add(&placement->donors.linked, status, error);
}

bool versions_reserve_own(struct placement *placement, const struct stat *own, struct error *error)
{
    return placement->donors.folder_count == 0 || !S_ISREG(own->st_mode) ||
           inode_set_add(&placement->donors.linked, own, error);
}

bool versions_add(struct placement *placement, uint32_t index, const struct entry *entry,
                  const struct candidate *candidate, struct error *error)
{
    struct donors *donors = &placement->donors;
    struct entry_state *state = &placement->states[index];
    struct donor donor = {donors->paths.length, stamp_of(&candidate->status),
                          .folder = candidate->folder};
    unsigned version = MIN(state->donor_count + 1U, DONORS_MAX);
    bool is_alike = likeness_of(&candidate->status, entry) == LIKE_IN_SIZE_AND_TIME;

    wire_put_string(&donors->paths, candidate->path);
    if (donors->paths.failed)
        return FAIL_MEMORY(error);
    if ((!donors->firsts && !(donors->firsts = memory_allocate(manifest_count(&placement->manifest),
                                                               sizeof *donors->firsts, error))) ||
        !ARRAY_PUSH(&donors->list, donor, error))
        return false;
    if (version == OWN_VERSION + 1)
        donors->firsts[index] = (uint32_t)donors->list.count - 1;
    else
        donor_of(placement, index, version - 1)->next = (uint32_t)donors->list.count - 1;
    state->donor_count = (uint8_t)version;
    if (is_alike)
        state->like_versions |= block_version_bit(version);
    placement->has_old_content = true;
    return !candidate->may_be_linked || !is_alike || (state->marks & MARK_IN_PLACE) ||
           !metadata_status_matches(&candidate->status, entry) ||
           reserve_link(placement, index, version, &candidate->status, error);
}

/* A file that several of the folders share counts once, and is linked if any of them says so. */
static size_t list_older(const struct placement *placement, uint32_t index, const struct stat *own,
                         struct candidate *found)
{
    size_t count = 0;
    struct path path;

    for (uint8_t number = 0; number < placement->donors.folder_count; number++) {
        struct older_folder *folder = &placement->donors.folders[number];
        struct candidate *next = &found[count], *same = found;

        *next = (struct candidate){.folder = number};
        if (!beneath_stat(&folder->base,
                          older_path(&folder->older, &placement->manifest, index, &path),
                          &next->status) ||
            !S_ISREG(next->status.st_mode) ||
            (S_ISREG(own->st_mode) && is_same_file(own, &next->status)))
            continue;
        while (!is_same_file(&same->status, &next->status))
            same++;
        same->may_be_linked |= folder->links;
        count += same == next;
    }
    return count;
}

static bool is_readable(const struct placement *placement, const struct candidate *candidate)
{
    int fd =
        beneath_open(versions_base(placement, candidate->folder), candidate->path, O_RDONLY, 0);
    bool readable = fd >= 0;

    io_close(&fd);
    return readable;
}

bool versions_find_older(struct placement *placement, uint32_t index, const struct entry *entry,
                         const struct stat *own, struct error *error)
{
    struct entry_state *state = &placement->states[index];
    struct candidate found[OLDER_FOLDERS_MAX];
    size_t count = list_older(placement, index, own, found);
    bool may_trust = placement->sink->config.request.quick && state->copy != COPY_RESUMED;
    struct path path;

    for (int likeness = LIKE_IN_SIZE_AND_TIME; likeness >= LIKE_IN_NAME; likeness--) {
        for (struct candidate *candidate = found; candidate < found + count; candidate++) {
            if ((int)likeness_of(&candidate->status, entry) != likeness ||
                state->donor_count == DONORS_MAX)
                continue;
            candidate->path = older_path(&placement->donors.folders[candidate->folder].older,
                                         &placement->manifest, index, &path);
            if (!versions_add(placement, index, entry, candidate, error))
                return false;
            if (may_trust && likeness == LIKE_IN_SIZE_AND_TIME &&
                is_readable(placement, candidate)) {
                state->marks |= MARK_TRUSTS_DONOR;
                return true;
            }
        }
    }
    return true;
}

uint8_t versions_of(const struct entry_state *state)
{
    unsigned donors = (1U << (state->donor_count + 1)) - 2;

    return (uint8_t)(donors | (entry_is_old(state) ? block_version_bit(OWN_VERSION) : 0));
}

int versions_open(const struct placement *placement, uint32_t index, unsigned version)
{
    if (version == OWN_VERSION)
        return placement_open_entry(placement, index, NAME_FINAL, O_RDONLY);

    const struct donor *donor = donor_of(placement, index, version);
    return beneath_open(versions_base(placement, donor->folder), path_of(placement, donor),
                        O_RDONLY, 0);
}

static bool blame_donor(struct placement *placement, uint32_t index, unsigned version,
                        struct error *error)
{
    const struct donor *donor = donor_of(placement, index, version);

    if (donor->folder == IN_DEST)
        destination_blame(&placement->destination, path_of(placement, donor), error);
    else if (*placement->donors.folders[donor->folder].older.file_name)
        error_prefix(error, "%s", placement->donors.folders[donor->folder].shown);
    else
        error_prefix(error, "%s/%s", placement->donors.folders[donor->folder].shown,
                     path_of(placement, donor));
    error_prefix(error, "is made from another file");
    return placement_blame(placement, index, error);
}

bool versions_fail(struct placement *placement, uint32_t index, unsigned version, const char *what,
                   struct error *error)
{
    if (version == OWN_VERSION || errno == ENOSPC || errno == EDQUOT)
        return placement_fail(placement, index, what, error);
    error_set_errno(error, "cannot copy it");
    return blame_donor(placement, index, version, error);
}

static bool check_donor(struct placement *placement, uint32_t index, unsigned version,
                        const struct stat *status, struct error *error)
{
    enum stamp_difference difference =
        stamp_compare(donor_of(placement, index, version)->stamp, stamp_of(status));

    if (difference == STAMP_TOUCHED)
        placement->states[index].marks |= MARK_SUSPECT;
    if (difference != STAMP_CHANGED)
        return true;
    error_set(error, "something else changed it during the push");
    return blame_donor(placement, index, version, error);
}

bool versions_check(struct placement *placement, uint32_t index, unsigned version, int fd,
                    struct error *error)
{
    struct stat status;

    if (version == OWN_VERSION)
        return placement_check_file(placement, index, fd, error);
    return fstat(fd, &status) == 0
               ? check_donor(placement, index, version, &status, error)
               : versions_fail(placement, index, version, "cannot look at it", error);
}

/* The blocks have confirmed the data. What is left to compare is the holes and the metadata. */
static bool is_fit_to_link(struct placement *placement, const struct entry *entry, int fd,
                           struct stat *status)
{
    return fstat(fd, status) == 0 && metadata_status_matches(status, entry) &&
           metadata_attributes_match(&(struct metadata_target){.fd = fd, .is_open = true}, entry) &&
           content_holes_are_blank(fd, entry, &placement->sink->progress_count);
}

static bool link_donor(struct placement *placement, uint32_t index, const struct donor *donor)
{
    struct path path;
    struct location at;
    bool ok =
        beneath_find(versions_base(placement, donor->folder), path_of(placement, donor), &at) &&
        beneath_link(placement->base, at.folder, at.name,
                     placement_path(placement, index, NAME_STAGED, &path), 0);

    location_release(&at);
    if (!ok && donor->folder != IN_DEST)
        omissions_add(&placement->sink->omissions,
                      placement_path(placement, index, NAME_FINAL, &path),
                      "the hard link of --link-dest, which became a copy");
    return ok;
}

/* The link is made by name, so it must turn out to be the file that was open, and checked. */
static bool try_link(struct placement *placement, uint32_t index, const struct entry *entry,
                     unsigned version, int fd, struct error *error)
{
    struct entry_state *state = &placement->states[index];
    struct stat checked, opened, linked;

    if (!is_fit_to_link(placement, entry, fd, &checked))
        return true;
    if (!check_donor(placement, index, version, &checked, error))
        return false;
    if (!link_donor(placement, index, donor_of(placement, index, version)))
        return true;
    state->copy = COPY_COMPLETE;
    if (!placement_stat(placement, index, NAME_STAGED, &linked) || fstat(fd, &opened) < 0)
        return placement_fail(placement, index, "cannot look at it", error);
    state->stamp = stamp_of(&linked);
    if (!is_same_file(&opened, &linked))
        state->marks |= MARK_SUSPECT;
    return (state->stamp.outline == stamp_of(&checked).outline &&
            metadata_status_matches(&linked, entry)) ||
           placement_fail_as_changed(placement, index, error);
}

bool versions_try_link(struct placement *placement, uint32_t index, const struct entry *entry,
                       struct error *error)
{
    const struct entry_state *state = &placement->states[index];
    bool ok = true;

    for (unsigned version = OWN_VERSION + 1;
         ok && version < OLD_VERSIONS_MAX && !entry_is_staged(state); version++) {
        int fd = state->whole_versions & block_version_bit(version)
                     ? versions_open(placement, index, version)
                     : -1;

        ok = fd < 0 || try_link(placement, index, entry, version, fd, error);
        io_close(&fd);
    }
    return ok;
}
