#include "files/write/moved.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>

#include "base/file_system.h"
#include "base/io.h"
#include "base/process.h"
#include "files/metadata.h"
#include "files/write/extras.h"
#include "files/write/versions.h"

/*
 * DEST may be a huge folder that many share. So of the names that the source lacks, only so many
 * are looked at as the data that might be saved is worth.
 */
enum {
    NAMES_PER_FILE = 4,
    NAMES_AT_LEAST = 64,
    NAMES_FOR_SMALL_JOB = 1024,
};
#define SMALL_JOB_BYTES_PER_NAME (4 * KIB)
#define BYTES_PER_NAME (16 * MIB)

/* A file that has the size and the time of some wanted entry. */
struct sighting {
    uint64_t size;
    struct timespec modified;
    char *path;
    uint8_t folder;
    bool may_be_linked;
};

/* A folder that is yet to be listed. */
struct pending {
    char *path;
    uint32_t entry;  /* The entry whose old folder it is, or NO_ENTRY. */
    bool is_deleted; /* --delete will remove it. */
};

struct search {
    struct placement *placement;
    struct lookup wanted; /* The hashes of the wanted entries' sizes and times. */
    uint64_t allowance; /* How many foreign names may be looked at, in DEST or one older folder. */
    ARRAY(struct sighting) sightings;

    /* These describe the search of DEST or of one older folder. */
    uint8_t folder;
    uint64_t names_left;
    struct buffer mounts; /* Strings. */
    ARRAY(struct pending) queue;
};

static bool is_wanted(const struct entry_state *state, const struct entry *entry)
{
    return entry_has_content(entry) && entry->size > 0 && state->like_versions == 0 &&
           !(state->marks & MARK_SOURCE);
}

static uint32_t hash_outline(uint64_t size, struct timespec modified)
{
    return stamp_digest(size, (uint64_t)modified.tv_sec, 0);
}

static bool is_wanted_outline(const struct search *search, uint32_t hash)
{
    struct lookup_cursor cursor = lookup_start(&search->wanted, hash);

    return lookup_next(&cursor, &(uint32_t){0});
}

static bool list_wanted(struct search *search, struct error *error)
{
    const struct placement *placement = search->placement;
    uint64_t files = 0, bytes = 0;

    for (uint32_t index = 0; index < manifest_count(&placement->manifest); index++) {
        struct entry entry = manifest_get(&placement->manifest, index);
        uint32_t hash = hash_outline(entry.size, entry.modified);

        if (!is_wanted(&placement->states[index], &entry))
            continue;
        files++;
        bytes += entry_data_size(&entry);
        if (!is_wanted_outline(search, hash) && !lookup_add(&search->wanted, hash, 0, error))
            return false;
    }
    search->allowance = NAMES_AT_LEAST + NAMES_PER_FILE * files +
                        MIN(bytes / SMALL_JOB_BYTES_PER_NAME, NAMES_FOR_SMALL_JOB) +
                        bytes / BYTES_PER_NAME;
    return true;
}

static bool enqueue(struct search *search, const char *path, bool is_deleted, struct error *error)
{
    struct pending pending = {memory_copy_string(path, error), NO_ENTRY, is_deleted};

    if (pending.path && ARRAY_PUSH(&search->queue, pending, error))
        return true;
    free(pending.path);
    return false;
}

static bool record_sighting(struct search *search, const char *path, const struct stat *status,
                            bool is_deleted, struct error *error)
{
    const struct donors *donors = &search->placement->donors;
    struct sighting sighting = {
        (uint64_t)status->st_size, status->st_mtim, memory_copy_string(path, error), search->folder,
        search->folder == IN_DEST ? is_deleted : donors->folders[search->folder].links};

    if (sighting.path && ARRAY_PUSH(&search->sightings, sighting, error))
        return true;
    free(sighting.path);
    return false;
}

/* Even a look at a mount point can hang, if its server is gone. */
static bool is_mount_point(const struct search *search, const char *path)
{
    for (struct reader reader = reader_over(buffer_span(&search->mounts)); reader.left > 0;)
        if (strcmp(wire_get_string(&reader), path) == 0)
            return true;
    return false;
}

/* A name of the source's may have another's old content, as when logs are rotated. */
static bool may_hold_other_content(const struct placement *placement, uint32_t index)
{
    return placement->states[index].like_versions == 0 &&
           !placement_has(placement, index, MARK_SOURCE | MARK_IN_PLACE);
}

/* What --delete spares is not the push's to use. Patterns see paths from the manifest's root. */
static bool is_spared(const struct search *search, int folder, const char *path,
                      const struct stat *status)
{
    const char *root_name = search->placement->destination.root_name;
    STACK_BUFFER(from_root, PATH_MAX);

    if (search->folder != IN_DEST)
        return false;
    buffer_printf(&from_root, "%s", path + (*root_name ? strlen(root_name) + 1 : 0));
    return extras_is_spared(search->placement,
                            &(struct child){folder, basename(path), .path = &from_root}, status);
}

/* `folder` is a descriptor of `listed`. */
static bool look_at(struct search *search, const struct pending *listed, int folder,
                    const char *name, struct error *error)
{
    const struct placement *placement = search->placement;
    uint32_t index = listed->entry == NO_ENTRY
                         ? NO_ENTRY
                         : manifest_find(&placement->manifest, listed->entry, name);
    bool is_foreign = index == NO_ENTRY, is_deleted = is_foreign && listed->is_deleted;
    char path[PATH_MAX];
    struct stat status;

    placement->sink->progress_count++;
    search->names_left -= is_foreign;
    if (hidden_parse(name, &(uint32_t){0}) != HIDDEN_NOT ||
        snprintf(path, sizeof path, "%s%s%s", listed->path, *listed->path ? "/" : "", name) >=
            MANIFEST_PATH_MAX ||
        (is_foreign ? is_mount_point(search, path) : !may_hold_other_content(placement, index)) ||
        fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) < 0 ||
        (is_foreign && is_spared(search, folder, path, &status)))
        return true;
    if (S_ISDIR(status.st_mode))
        return (!is_foreign && entry_is_old(&placement->states[index])) ||
               enqueue(search, path, is_deleted, error);
    return !S_ISREG(status.st_mode) ||
           !is_wanted_outline(search, hash_outline((uint64_t)status.st_size, status.st_mtim)) ||
           record_sighting(search, path, &status, is_deleted, error);
}

/*
 * Unlike beneath_visit, this reads no more of a huge folder than it looks at. What cannot be listed
 * is passed over, and its files are then sent.
 */
static bool list_folder(struct search *search, struct pending listed, struct error *error)
{
    int fd = search->names_left == 0
                 ? -1
                 : beneath_open(versions_base(search->placement, search->folder),
                                *listed.path ? listed.path : ".", O_RDONLY | O_DIRECTORY, 0);
    DIR *folder = fd < 0 ? NULL : fdopendir(fd);
    bool ok = true;

    if (!folder) {
        io_close(&fd);
        return true;
    }
    for (const struct dirent *found; ok && search->names_left > 0 && (found = readdir(folder));)
        if (strcmp(found->d_name, ".") != 0 && strcmp(found->d_name, "..") != 0)
            ok = look_at(search, &listed, fd, found->d_name, error);
    closedir(folder);
    return ok;
}

/*
 * Lists the folders of DEST that the source has too. Children come before their parents, since a
 * deep folder is less likely to be full of other people's files.
 */
static bool list_own_folders(struct search *search, struct error *error)
{
    const struct placement *placement = search->placement;
    struct path storage;

    for (uint32_t index = manifest_count(&placement->manifest); index-- > 0;) {
        if (!entry_is_old(&placement->states[index]) ||
            placement_has(placement, index, MARK_SOURCE) ||
            !S_ISDIR(manifest_get(&placement->manifest, index).mode))
            continue;

        char *path = (char *)placement_path(placement, index, NAME_FINAL, &storage);
        if (!list_folder(search,
                         (struct pending){strcmp(path, ".") == 0 ? path + 1 : path, index,
                                          placement_deletes_in(placement, index)},
                         error))
            return false;
    }
    return true;
}

/* The search goes level by level, so that one deep folder cannot use up the allowance. */
static bool search_folder(struct search *search, uint8_t folder, struct error *error)
{
    const struct placement *placement = search->placement;
    struct error ignored; /* The search then also looks at mount points. */

    search->folder = folder;
    search->names_left =
        search->allowance + (folder == IN_DEST ? 0 : manifest_count(&placement->manifest));
    search->mounts.length = search->queue.count = 0;
    (void)file_system_list_mounts(versions_base(placement, folder)->fd, &search->mounts, &ignored);

    bool ok =
        folder == IN_DEST ? list_own_folders(search, error) : enqueue(search, "", false, error);
    for (size_t i = 0; i < search->queue.count; i++) {
        ok = ok && list_folder(search, search->queue.items[i], error);
        free(search->queue.items[i].path);
    }
    return ok;
}

/* Returns the number of bytes in which two paths end alike. */
static size_t common_ending(const char *one, const char *other)
{
    size_t one_length = strlen(one), other_length = strlen(other), count = 0;

    while (count < MIN(one_length, other_length) &&
           one[one_length - count - 1] == other[other_length - count - 1])
        count++;
    return count;
}

static int compare_outlines(const struct sighting *one, const struct sighting *other)
{
    if (one->size != other->size)
        return number_compare(one->size, other->size);
    if (one->modified.tv_sec != other->modified.tv_sec)
        return one->modified.tv_sec < other->modified.tv_sec ? -1 : 1;
    return number_compare((uint64_t)one->modified.tv_nsec, (uint64_t)other->modified.tv_nsec);
}

/*
 * Shards often have one size and one time. Their paths are compared from the end, so that the
 * neighbours of a wanted path are those that a renamed folder would have left most like it.
 */
static int compare_sightings(const void *left, const void *right)
{
    const struct sighting *one = left, *other = right;
    int order = compare_outlines(one, other);

    if (order != 0)
        return order;

    size_t common = common_ending(one->path, other->path);
    size_t one_rest = strlen(one->path) - common, other_rest = strlen(other->path) - common;
    if (one_rest == 0 || other_rest == 0)
        return number_compare(one_rest, other_rest);
    return number_compare((uint8_t)one->path[one_rest - 1], (uint8_t)other->path[other_rest - 1]);
}

/* Returns NULL if none has the size and the time of `wanted`. */
static const struct sighting *find_nearest(const struct search *search,
                                           const struct sighting *wanted)
{
    const struct sighting *all = search->sightings.items, *best = NULL;
    size_t low = 0, high = search->sightings.count;

    while (low < high) {
        size_t middle = low + (high - low) / 2;

        if (compare_sightings(&all[middle], wanted) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    for (size_t i = low - (low > 0); i <= low && i < search->sightings.count; i++)
        if (compare_outlines(&all[i], wanted) == 0 &&
            (!best ||
             common_ending(all[i].path, wanted->path) > common_ending(best->path, wanted->path)))
            best = &all[i];
    return best;
}

/*
 * Another user could change a file of theirs after it was compared, without a trace in its times.
 */
static bool is_trustworthy(const struct stat *status, const struct entry *entry)
{
    return S_ISREG(status->st_mode) && (status->st_uid == process_user() ||
                                        (process_user() == 0 && status->st_uid == entry->uid));
}

static bool guess_donor(const struct search *search, uint32_t index, const struct entry *entry,
                        struct error *error)
{
    struct placement *placement = search->placement;
    struct path path;
    struct sighting wanted = {entry->size, entry->modified,
                              .path = (char *)manifest_path(&placement->manifest, index, &path)};
    const struct sighting *nearest = find_nearest(search, &wanted);

    /* The file system may keep only whole seconds. */
    wanted.modified.tv_nsec = 0;
    if (!nearest && !(nearest = find_nearest(search, &wanted)))
        return true;

    struct candidate candidate = {nearest->path, .folder = nearest->folder,
                                  .may_be_linked = nearest->may_be_linked};
    if (!beneath_stat(versions_base(placement, candidate.folder), candidate.path,
                      &candidate.status) ||
        !is_trustworthy(&candidate.status, entry))
        return true;
    /* A file that has further names would be tied to those, which nobody has asked for. */
    candidate.may_be_linked &= candidate.folder != IN_DEST || candidate.status.st_nlink == 1;
    if (!versions_add(placement, index, entry, &candidate, error))
        return false;

    /*
     * The user did not name a donor in DEST, and so may be removing it. Under --inplace the job
     * itself may overwrite any donor.
     */
    struct entry_state *state = &placement->states[index];
    if (!(state->whole_versions & block_version_bit(state->donor_count)) &&
        (candidate.folder == IN_DEST || placement->sink->config.request.in_place))
        state->marks |= MARK_LOOSE_DONOR;
    return true;
}

static bool guess_donors(struct search *search, struct error *error)
{
    const struct placement *placement = search->placement;

    if (search->sightings.count == 0)
        return true;
    qsort(search->sightings.items, search->sightings.count, sizeof *search->sightings.items,
          compare_sightings);
    for (uint32_t index = 0; index < manifest_count(&placement->manifest); index++) {
        struct entry entry = manifest_get(&placement->manifest, index);

        if (is_wanted(&placement->states[index], &entry) &&
            !guess_donor(search, index, &entry, error))
            return false;
    }
    return true;
}

static bool search_all(struct search *search, struct error *error)
{
    const struct donors *donors = &search->placement->donors;

    for (uint8_t folder = 0; folder < donors->folder_count; folder++)
        if (!*donors->folders[folder].older.file_name && !search_folder(search, folder, error))
            return false;
    /* If DEST is the name of a file, what lies beside it is none of the job's. */
    return *search->placement->destination.lone_name || search_folder(search, IN_DEST, error);
}

bool moved_find(struct placement *placement, struct error *error)
{
    struct search search = {.placement = placement};
    bool ok =
        list_wanted(&search, error) &&
        (search.wanted.count == 0 || (search_all(&search, error) && guess_donors(&search, error)));

    for (size_t i = 0; i < search.sightings.count; i++)
        free(search.sightings.items[i].path);
    free(search.sightings.items);
    free(search.queue.items);
    buffer_free(&search.mounts);
    lookup_free(&search.wanted);
    return ok;
}
