#include "files/write/replaced.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/file_system.h"
#include "base/kernel.h"
#include "files/metadata.h"
#include "files/write/extras.h"
#include "files/write/stage.h"

enum {
    LISTINGS_MAX = 4 /* A folder that keeps getting new files is listed this often. */
};

struct dismantling {
    struct placement *placement;
    const char *new_top; /* The entry's final path, where the new folder now is. */
    size_t path_length;  /* The length of the entry's path in the manifest. */
    size_t stuck;        /* It counts what could not be removed. */
    struct error why_stuck;
};

/* One folder of the walk. */
struct level {
    struct dismantling *dismantling;
    uint32_t entry; /* The entry that has taken the folder's place, or NO_ENTRY inside an extra. */
    bool deleting;  /* --delete applies to this folder, so only what it spares is kept. */
    bool removing;  /* What is not kept is removed, and not just passed over. */
    bool may_exchange; /* A folder that is kept may change places with its copy. */
};

static bool visit(void *context, struct child *child, struct error *error);

static bool record_stuck(struct dismantling *dismantling, const struct child *child)
{
    if (dismantling->stuck++ == 0)
        error_set_errno(&dismantling->why_stuck, "cannot remove %s",
                        child->path->length ? buffer_text(child->path) : "it");
    return true;
}

static bool remove_file(struct dismantling *dismantling, const struct child *child)
{
    return unlinkat(child->folder, child->name, 0) == 0 || errno == ENOENT ||
           record_stuck(dismantling, child);
}

static bool empty_folder(struct level level, struct child *child, const struct stat *status,
                         struct error *error)
{
    errno = EBUSY;
    if (child_is_mount_point(child))
        return record_stuck(level.dismantling, child);
    folder_open_up(child->folder, child->name, status);
    for (int listing = 0; listing < LISTINGS_MAX; listing++) {
        if (!folder_visit_children(child, visit, &level, error))
            return false;
        if (!level.removing || unlinkat(child->folder, child->name, AT_REMOVEDIR) == 0)
            return true;
        if (errno != ENOTEMPTY || level.dismantling->stuck > 0)
            return record_stuck(level.dismantling, child);
    }
    return FAIL(error, "a program keeps making files in the old %s",
                child->path->length ? buffer_text(child->path) : "folder");
}

/* Renames a child into a folder that already has its final mode and time, and keeps those. */
static bool move(struct placement *placement, const struct child *child, const char *target,
                 unsigned flags, struct error *error)
{
    struct location at;
    struct stat status;

    if (!beneath_make_folders(placement->base, target, (size_t)(strrchr(target, '/') - target),
                              error))
        return false;
    if (!beneath_find(placement->base, target, &at) || fstat(at.folder, &status) < 0) {
        location_release(&at);
        return FAIL_ERRNO(error, "cannot keep %s", buffer_text(child->path));
    }

    const struct timespec times[2] = {status.st_atim, status.st_mtim};
    bool opened = folder_open_up(at.folder, "", &status);
    bool ok = (beneath_move_in(placement->base, child->folder, child->name, target, flags) &&
               (!stage_flushes_each(placement) ||
                flush_folder(&placement->flusher, openat(at.folder, ".", O_RDONLY | O_CLOEXEC)))) ||
              FAIL_ERRNO(error, "cannot keep %s", buffer_text(child->path));
    /* If these fail, setting the folder's metadata has failed too, and has earned a warning. */
    if (opened)
        (void)folder_set_mode(at.folder, "", status.st_mode);
    (void)utimensat(AT_FDCWD, file_system_fd_path(at.folder).text, times, 0);
    location_release(&at);
    return ok;
}

/*
 * An overlay renumbers a file that is linked, and some FUSE file systems number each name. So size
 * and time decide, unless the inode numbers have already told the two apart.
 */
static bool is_one_file(const struct stat *left, const struct stat *right, bool numbers_tell)
{
    return left->st_ino == right->st_ino || (!numbers_tell && left->st_size == right->st_size &&
                                             metadata_times_equal(left->st_mtim, right->st_mtim));
}

/*
 * The new folder has a copy of this one, made of links. That is exchanged for the real one where it
 * can be, so that programs which work in it can go on. Then the two are merged.
 */
static bool keep_folder(const struct level *level, struct child *child, const struct stat *status,
                        const char *target, const struct stat *there, struct error *error)
{
    struct dismantling *dismantling = level->dismantling;
    struct beneath *base = dismantling->placement->base;
    bool opened = (there->st_mode & S_IRWXU) != S_IRWXU &&
                  beneath_set_folder_mode(base, target, there->st_mode | S_IRWXU);
    struct error ignored; /* The merge works without the exchange. */

    if (level->may_exchange) {
        folder_open_up(child->folder, child->name, status);
        (void)move(dismantling->placement, child, target, RENAME_EXCHANGE, &ignored);
    }

    bool ok =
        empty_folder((struct level){dismantling, NO_ENTRY, .removing = true}, child, status, error);
    if (opened && !beneath_set_folder_mode(base, target, there->st_mode) && ok)
        return FAIL_ERRNO(error, "cannot restore the mode of %s", buffer_text(child->path));
    return ok;
}

/*
 * Nearly always the new folder has a link to the extra already. If the two differ, a program has
 * replaced one around the moment of the switch, and the one that was carried is the stale one.
 */
static bool keep(const struct level *level, struct child *child, const struct stat *status,
                 const char *target, struct error *error)
{
    struct placement *placement = level->dismantling->placement;
    struct stat there;

    if (!beneath_stat(placement->base, target, &there) ||
        S_ISDIR(status->st_mode) != S_ISDIR(there.st_mode))
        return move(placement, child, target, 0, error);
    if (S_ISDIR(status->st_mode))
        return keep_folder(level, child, status, target, &there, error);

    bool own_is_stale = inode_set_has(&placement->carried, status);
    bool other_is_stale = inode_set_has(&placement->carried, &there);
    if (is_one_file(status, &there, own_is_stale != other_is_stale) ||
        (own_is_stale && !other_is_stale))
        return remove_file(level->dismantling, child);
    return other_is_stale && !own_is_stale
               ? move(placement, child, target, 0, error)
               : FAIL(error, "%s was written both before and after the switch",
                      buffer_text(child->path));
}

/* Appends the path that a child of the walk has, or would have, in the new folder. */
static bool put_new_path(struct buffer *path, const struct dismantling *dismantling,
                         const struct child *child, struct error *error)
{
    child_path_under(child, dismantling->path_length, dismantling->new_top, path);
    return !path->failed || FAIL_MEMORY(error);
}

static bool keep_extra(const struct level *level, struct child *child, const struct stat *status,
                       struct error *error)
{
    struct buffer target = {0};
    bool ok = put_new_path(&target, level->dismantling, child, error) &&
              keep(level, child, status, buffer_text(&target), error);

    buffer_free(&target);
    return ok;
}

/* `level` describes the child itself, should it be a folder. */
static bool discard(struct level level, struct child *child, const struct stat *status,
                    struct error *error)
{
    if (S_ISDIR(status->st_mode))
        return empty_folder(level, child, status, error);
    return !level.removing || remove_file(level.dismantling, child);
}

/* A folder in which --delete has spared something lives on, and does not count as removed. */
static bool delete_extra(struct level level, struct child *child, const struct stat *status,
                         struct error *error)
{
    struct dismantling *dismantling = level.dismantling;
    size_t stuck_before = dismantling->stuck;
    struct buffer target = {0};
    struct stat there;

    if (!discard(level, child, status, error))
        return false;
    if (!level.removing || dismantling->stuck > stuck_before)
        return true;

    bool is_folder = S_ISDIR(status->st_mode);
    bool ok = !is_folder || put_new_path(&target, dismantling, child, error);
    if (ok &&
        !(is_folder && beneath_stat(dismantling->placement->base, buffer_text(&target), &there)))
        extras_record_removal(dismantling->placement, child);
    buffer_free(&target);
    return ok;
}

static bool visit(void *context, struct child *child, struct error *error)
{
    struct level level = *(const struct level *)context;
    struct dismantling *dismantling = level.dismantling;
    const struct placement *placement = dismantling->placement;
    struct stat status;
    uint32_t lock_id;

    if (hidden_parse(child->name, &lock_id) != HIDDEN_NOT || child_is_open_remnant(child)) {
        if (level.removing && !child_remove(child, error)) {
            errno = error->code;
            record_stuck(dismantling, child);
        }
        return true;
    }
    if (!child_status(child, &status, error))
        return false;
    if (status.st_mode == 0)
        return true;
    if (level.entry != NO_ENTRY)
        level.entry = manifest_find(&placement->manifest, level.entry, child->name);
    if (level.entry != NO_ENTRY) {
        level.deleting = placement_deletes_in(placement, level.entry);
        return discard(level, child, &status, error);
    }
    if (!level.deleting || extras_is_spared(placement, child, &status))
        return keep_extra(&level, child, &status, error);
    return delete_extra(level, child, &status, error);
}

/* The new name does not have a hidden name's form, so neither a push nor `clean` removes it. */
static bool set_aside(struct placement *placement, const char *old, struct error *error)
{
    char aside[PATH_MAX];
    struct error where = {0};

    snprintf(aside, sizeof aside, "%s.kept-%08" PRIx32, old, (uint32_t)placement->claimant.job);
    error_set(&where, "has what is left of the old folder");
    destination_blame(&placement->destination,
                      beneath_rename(placement->base, old, aside, 0) ? aside : old, &where);
    error_advise(error, "%s", where.text);
    return false;
}

static bool dismantle(struct placement *placement, uint32_t index, const char *old, bool removing,
                      struct error *error)
{
    struct path final, shown;
    struct buffer path = {0};
    struct location at;
    struct stat status;

    if (!beneath_find(placement->base, old, &at))
        return placement_fail(placement, index, "cannot tidy up", error);
    if (index != ROOT_ENTRY)
        buffer_printf(&path, "%s", manifest_path(&placement->manifest, index, &shown));

    struct child top = {at.folder, at.name, &path, &placement->sink->progress_count, 0};
    struct dismantling dismantling = {.placement = placement,
                                      .new_top =
                                          placement_path(placement, index, NAME_FINAL, &final),
                                      .path_length = path.length};
    struct level level = {&dismantling, index, placement_deletes_in(placement, index), removing,
                          .may_exchange = !removing};
    bool ok = (!path.failed || FAIL_MEMORY(error)) && child_status(&top, &status, error) &&
              (status.st_mode == 0 || discard(level, &top, &status, error));
    location_release(&at);
    buffer_free(&path);
    if (!ok) {
        destination_blame_root(&placement->destination, error);
        return set_aside(placement, old, error);
    }
    if (removing && dismantling.stuck > 0) {
        destination_blame_root(&placement->destination, &dismantling.why_stuck);
        error_prefix(&dismantling.why_stuck, "the old content is left behind");
        wire_put_string(&placement->sink->warnings, dismantling.why_stuck.text);
    }
    return true;
}

bool replaced_rescue(struct placement *placement, uint32_t index, const char *old,
                     struct error *error)
{
    return dismantle(placement, index, old, false, error);
}

bool replaced_remove(struct placement *placement, uint32_t index, const char *old,
                     struct error *error)
{
    return dismantle(placement, index, old, true, error);
}
