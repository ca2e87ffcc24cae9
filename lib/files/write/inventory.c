#include "files/write/inventory.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "files/write/extras.h"

enum inventory_flag {
    FOLDER_LISTED = 1,
    FOLDER_HAS_LEFTOVERS = 2,
    NAME_LISTED = 4,        /* in its old folder, spelt as the source spells it */
    STAGED_NAME_LISTED = 8, /* likewise in its staged folder */
};

struct listing {
    struct inventory *inventory;
    uint32_t folder;
};

bool inventory_init(struct inventory *inventory, struct placement *placement, struct error *error)
{
    *inventory = (struct inventory){
        .placement = placement,
        .flags = memory_allocate(manifest_count(&placement->manifest), 1, error)};
    return inventory->flags != NULL;
}

void inventory_free(struct inventory *inventory)
{
    free(inventory->flags);
    free(inventory->leftovers.items);
    lookup_free(&inventory->leftover_index);
}

static bool note_leftover(const struct listing *listing, const char *name, struct error *error)
{
    struct inventory *inventory = listing->inventory;
    struct inventory_leftover leftover = {.folder = listing->folder};

    snprintf(leftover.name.text, sizeof leftover.name.text, "%s", name);
    inventory->flags[listing->folder] |= FOLDER_HAS_LEFTOVERS;
    return ARRAY_PUSH(&inventory->leftovers, leftover, error) &&
           lookup_add(&inventory->leftover_index, lookup_hash(span_of(name), listing->folder),
                      (uint32_t)inventory->leftovers.count - 1, error);
}

/* What cannot be moved is another user's, and stays. */
static bool adopt(const struct listing *listing, struct child *child, enum hidden_kind kind,
                  uint32_t domain, struct error *error)
{
    struct inventory *inventory = listing->inventory;
    struct placement *placement = inventory->placement;
    const struct destination *destination = &placement->destination;
    bool *is_busy = &inventory->is_busy[domain - folder_domain(destination->folder_inode, 0)];
    struct error ignored;
    struct lock lock;
    bool ok = true;

    *is_busy = *is_busy || !claim_briefly(&lock, destination->folder_lock.folder, ".", domain,
                                          &placement->claimant, &ignored);
    if (*is_busy)
        return true;
    placement->claimant.last_holder_may_live |= lock.last_holder_may_live;
    if (kind != HIDDEN_LOCK) {
        struct phrase name = hidden_name_in(destination->folder_lock.domain, child->name);

        if (faccessat(child->folder, name.text, F_OK, 0) == 0)
            (void)remove_child(child, &ignored);
        else if (renameat(child->folder, child->name, child->folder, name.text) == 0)
            ok = note_leftover(listing, name.text, error);
    }
    lock_release(&lock);
    return ok;
}

/* False if the source has no such name in this folder. */
static bool note_listed(const struct listing *listing, const char *name, enum inventory_flag flag)
{
    uint32_t index = manifest_find(&listing->inventory->placement->manifest, listing->folder, name);

    if (index != NO_ENTRY)
        listing->inventory->flags[index] |= (uint8_t)flag;
    return index != NO_ENTRY;
}

static bool visit_old(void *context, struct child *child, struct error *error)
{
    const struct listing *listing = context;
    const struct placement *placement = listing->inventory->placement;
    const struct destination *destination = &placement->destination;
    uint32_t domain;

    if (note_listed(listing, child->name, NAME_LISTED))
        return true;

    enum hidden_kind kind = hidden_parse(child->name, &domain);
    if (kind != HIDDEN_NOT && is_own_domain(placement, domain))
        return kind == HIDDEN_LOCK || strcmp(child->name, placement->unpack_folder.text) == 0 ||
               note_leftover(listing, child->name, error);
    return kind == HIDDEN_NOT || !destination->folder_lock.held ||
           !is_folder_domain(destination->folder_inode, domain) ||
           adopt(listing, child, kind, domain, error);
}

/* A drop box may be written but not listed. */
bool inventory_list_old(struct inventory *inventory, uint32_t index, struct error *error)
{
    struct placement *placement = inventory->placement;
    struct path path;

    if (!visit_folder(final_path(placement, index, &path), ".", &placement->sink->progress_count,
                      visit_old, &(struct listing){inventory, index}, error))
        return error->code == EACCES || placement_blame(placement, index, error);
    inventory->flags[index] |= FOLDER_LISTED;
    return true;
}

static bool visit_staged(void *listing, struct child *child, struct error *error)
{
    return note_listed(listing, child->name, STAGED_NAME_LISTED) || remove_child(child, error);
}

bool inventory_list_staged(struct inventory *inventory, uint32_t index, struct error *error)
{
    struct placement *placement = inventory->placement;
    struct path path;

    return visit_folder(staged_path(placement, index, &path), ".", &placement->sink->progress_count,
                        visit_staged, &(struct listing){inventory, index}, error) ||
           placement_blame(placement, index, error);
}

bool inventory_restore(struct inventory *inventory, uint32_t index, struct error *error)
{
    struct placement *placement = inventory->placement;
    struct entry entry = manifest_get(&placement->manifest, index);
    struct path parent;

    return index == ROOT_ENTRY || !(inventory->flags[entry.parent] & FOLDER_HAS_LEFTOVERS) ||
           (inventory->flags[index] & NAME_LISTED) ||
           restore_interrupted_switch(final_path(placement, entry.parent, &parent), entry.name,
                                      placement->destination.domain, error) ||
           placement_blame(placement, index, error);
}

static bool visit_again(void *listing, struct child *child, struct error *error)
{
    (void)note_listed(listing, child->name, NAME_LISTED);
    return true;
}

/*
 * Such a name would keep its old spelling, or be deleted as an extra. The folder is listed once
 * more first, since the name may just have been made.
 */
bool inventory_check_spelling(struct inventory *inventory, uint32_t index, struct error *error)
{
    struct placement *placement = inventory->placement;
    uint32_t parent = manifest_get(&placement->manifest, index).parent;
    struct path path;

    if (index == ROOT_ENTRY || !is_marked(placement, index, MARK_OLD | MARK_CLASH) ||
        !(inventory->flags[parent] & FOLDER_LISTED) || (inventory->flags[index] & NAME_LISTED))
        return true;
    if (!visit_folder(final_path(placement, parent, &path), ".", &placement->sink->progress_count,
                      visit_again, &(struct listing){inventory, parent}, error))
        return placement_blame(placement, parent, error);
    if (inventory->flags[index] & NAME_LISTED)
        return true;
    error_set(error, "DEST has this name in another spelling (other letter case, for one) and "
                     "cannot tell the two apart; rename or remove it there");
    return placement_blame(placement, index, error);
}

static struct inventory_leftover *find_leftover(const struct inventory *inventory, uint32_t folder,
                                                const char *name)
{
    uint32_t position;

    for (struct lookup_cursor cursor =
             lookup_start(&inventory->leftover_index, lookup_hash(span_of(name), folder));
         lookup_next(&cursor, &position);) {
        struct inventory_leftover *leftover = &inventory->leftovers.items[position];

        if (leftover->folder == folder && strcmp(leftover->name.text, name) == 0)
            return leftover;
    }
    return NULL;
}

bool inventory_claim(struct inventory *inventory, uint32_t index)
{
    const struct placement *placement = inventory->placement;
    struct entry entry = manifest_get(&placement->manifest, index);

    if (is_marked(placement, index, MARK_INSIDE))
        return inventory->flags[index] & STAGED_NAME_LISTED;
    if (index == ROOT_ENTRY || !(inventory->flags[entry.parent] & FOLDER_LISTED))
        return true;
    if (!(inventory->flags[entry.parent] & FOLDER_HAS_LEFTOVERS))
        return false;

    struct inventory_leftover *leftover =
        find_leftover(inventory, entry.parent,
                      hidden_name(placement->destination.domain, entry.name, HIDDEN_PART).text);
    if (leftover)
        leftover->claimed = true;
    return leftover != NULL;
}

/* See leftover_is_half_switched. What this job has claimed or put back no longer counts. */
static bool is_half_switched(const struct inventory *inventory,
                             const struct inventory_leftover *leftover)
{
    const struct inventory_leftover *twin =
        find_leftover(inventory, leftover->folder, hidden_twin(leftover->name.text).text);
    struct path folder;
    char path[PATH_MAX];

    if (!twin || twin->claimed)
        return false;
    snprintf(path, sizeof path, "%s/%s", final_path(inventory->placement, twin->folder, &folder),
             twin->name.text);
    return faccessat(AT_FDCWD, path, F_OK, AT_SYMLINK_NOFOLLOW) == 0;
}

void inventory_sweep(struct inventory *inventory)
{
    struct placement *placement = inventory->placement;
    struct error ignored; /* In a shared folder it may be another user's. */
    char path[PATH_MAX];
    struct path folder;

    for (size_t i = 0; i < inventory->leftovers.count; i++) {
        const struct inventory_leftover *leftover = &inventory->leftovers.items[i];

        snprintf(path, sizeof path, "%s/%s", final_path(placement, leftover->folder, &folder),
                 leftover->name.text);
        if (!leftover->claimed && !is_half_switched(inventory, leftover))
            (void)remove_path(AT_FDCWD, path, &placement->sink->progress_count, &ignored);
    }
}
