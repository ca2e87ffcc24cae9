/* Makes entries of the files that a walk finds. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "base/file_system.h"
#include "base/io.h"
#include "base/text.h"
#include "files/source_ids.h"
#include "files/walk_state.h"

/* Siblings come one after another, so the last parent is nearly always the right one. */
static bool find_parent(struct walk *walk, struct span path, struct error *error)
{
    if (span_equal(path, buffer_span(&walk->parent_path)))
        return true;

    char *copy = strndup((const char *)path.data, path.length);
    if (!copy)
        return FAIL_MEMORY(error);
    walk->parent = manifest_find_path(&walk->tree->manifest, copy);
    free(copy);
    walk->parent_path.length = 0;
    buffer_append(&walk->parent_path, path.data, path.length);
    return !walk->parent_path.failed || FAIL_MEMORY(error);
}

static bool resolve_hard_link(struct walk *walk, struct archive_entry *found, struct entry *entry,
                              struct error *error)
{
    struct first_link link = {archive_entry_dev(found), (uint64_t)archive_entry_ino64(found),
                              manifest_count(&walk->tree->manifest)};
    uint32_t hash =
        lookup_hash((struct span){(const uint8_t *)&link.inode, sizeof link.inode}, link.device);
    uint32_t at;

    if (S_ISDIR(entry->mode) || archive_entry_nlink(found) < 2)
        return true;
    for (struct lookup_cursor cursor = lookup_start(&walk->link_index, hash);
         lookup_next(&cursor, &at);) {
        const struct first_link *first = &walk->first_links.items[at];

        if (first->device == link.device && first->inode == link.inode) {
            entry->same_as = first->entry;
            return true;
        }
    }
    return lookup_add(&walk->link_index, hash, (uint32_t)walk->first_links.count, error) &&
           ARRAY_PUSH(&walk->first_links, link, error);
}

/* The target's folder may be spelt through other links, as a home folder often is. */
static bool lies_in_source(const struct walk *walk, const char *target)
{
    char folder[PATH_MAX], real[PATH_MAX];
    const char *source = walk->resolved_source;

    if (!source)
        return false;
    snprintf(folder, sizeof folder, "%.*s", (int)(strrchr(target, '/') + 1 - target), target);

    const char *known = realpath(folder, real) ? real : folder;
    size_t length = strcmp(source, "/") == 0 ? 0 : strlen(source);
    return strcmp(target, source) == 0 ||
           (strncmp(known, source, length) == 0 && (known[length] == '/' || !known[length]));
}

/* Returns whether the symbolic link at `path` in the manifest points out of its SOURCE argument. */
static bool symlink_escapes(const struct walk *walk, const char *path, const char *target)
{
    long depth = walk->sends_contents ? 0 : -1;

    for (; *path; path++)
        depth += *path == '/';
    if (*target == '/')
        return !lies_in_source(walk, target);
    for (; depth >= 0 && *target; target += strspn(target, "/")) {
        size_t length = strcspn(target, "/");

        if (length == 2 && text_has_prefix(target, ".."))
            depth--;
        else if (length != 1 || *target != '.')
            depth++;
        target += length;
    }
    return depth < 0;
}

/* Under -L, libarchive gives a link as such only if it cannot or will not follow it. */
static bool check_symlink(struct walk *walk, const char *path, const char *target,
                          struct error *error)
{
    struct tree *tree = walk->tree;

    if (walk->options->follow_links)
        return FAIL(error, "cannot follow the link to %s: it leads nowhere, or in a loop", target);
    if (symlink_escapes(walk, path, target) && tree->escaping_symlinks++ == 0)
        return (tree->first_escaping_symlink = memory_copy_string(path, error)) != NULL;
    return true;
}

static struct stat status_of(struct archive_entry *found)
{
    return (struct stat){.st_mode = archive_entry_mode(found),
                         .st_size = archive_entry_size(found),
                         .st_dev = archive_entry_dev(found),
                         .st_ino = (ino_t)archive_entry_ino64(found),
                         .st_mtim = {archive_entry_mtime(found), archive_entry_mtime_nsec(found)},
                         .st_ctim = {archive_entry_ctime(found), archive_entry_ctime_nsec(found)}};
}

static bool append_entry(struct walk *walk, const struct entry *entry, struct archive_entry *found,
                         struct error *error)
{
    struct stat status = found ? status_of(found) : (struct stat){0};

    return ARRAY_PUSH(&walk->tree->stamps, stamp_of(&status), error) &&
           manifest_add(&walk->tree->manifest, entry, error);
}

static bool import_found(struct walk *walk, struct archive_entry *found, const char *path,
                         struct entry *entry, struct error *error)
{
    struct omissions *omissions = &walk->tree->omissions;

    return import_entry(&walk->importer, found, path, omissions, entry, error) &&
           import_disk_acls(&walk->importer, archive_entry_pathname(found), path, omissions, entry,
                            error);
}

/* Folders of one name from several sources are merged. Any other clash is an error. */
static bool merge_with(struct walk *walk, uint32_t earlier, const struct entry *entry,
                       struct error *error)
{
    struct tree *tree = walk->tree;
    struct buffer other = {0};

    if (S_ISDIR(entry->mode) && S_ISDIR(manifest_get(&tree->manifest, earlier).mode)) {
        manifest_clear_flags(&tree->manifest, earlier, ~entry->flags & ENTRY_PARTLY_LISTED);
        return true;
    }
    if (walk->has_list && strcmp(tree_prefix_of(tree, earlier), tree_last_prefix(tree)) == 0)
        return !S_ISDIR(entry->mode) ||
               FAIL(error,
                    "is listed both as a symbolic link and as a folder; -L takes it as a folder");
    error_set(error, "would land on the same name as %s", tree_source_path(tree, earlier, &other));
    buffer_free(&other);
    return false;
}

static bool add_entry(struct walk *walk, struct archive_entry *found, const char *path,
                      struct error *error)
{
    struct manifest *manifest = &walk->tree->manifest;
    const char *slash = strrchr(path, '/');
    struct entry entry;

    if (!find_parent(walk, (struct span){(const uint8_t *)path, slash ? (size_t)(slash - path) : 0},
                     error) ||
        !import_found(walk, found, path, &entry, error))
        return false;
    entry.parent = walk->parent;
    entry.name = slash ? slash + 1 : path;
    if (walk->options->bytes_only)
        entry.flags = 0;
    if (walk->lone && !slash && !S_ISDIR(entry.mode))
        entry.flags |= ENTRY_LONE;

    if (S_ISDIR(entry.mode) && !walk->enters_folder)
        entry.flags |= ENTRY_PARTLY_LISTED;

    uint32_t earlier = manifest_find(manifest, entry.parent, entry.name);
    if (earlier != NO_ENTRY)
        return merge_with(walk, earlier, &entry, error);
    if ((S_ISLNK(entry.mode) && !check_symlink(walk, path, entry.target, error)) ||
        !resolve_hard_link(walk, found, &entry, error))
        return false;
    walk->tree->data_bytes += entry_data_size(&entry);
    return append_entry(walk, &entry, found, error);
}

bool walk_add_root(struct walk *walk, struct archive_entry *found, struct error *error)
{
    struct entry entry = entry_implied_folder(ROOT_ENTRY, "");

    if (found && !import_found(walk, found, ".", &entry, error))
        return false;
    entry.name = "";
    return append_entry(walk, &entry, found, error);
}

/*
 * Lists the file among the sources that a host must never change. Trailing slashes are cut off, so
 * that for `link/` the link is listed as well as the folder that it leads to.
 */
static bool add_source_id(struct walk *walk, const char *on_disk, bool follow, uint32_t index,
                          struct error *error)
{
    char *bare = memory_copy_string(on_disk, error);

    if (!bare)
        return false;
    path_trim_slashes(bare);

    bool ok = source_ids_put(&walk->tree->source_ids, bare, follow,
                             walk->options->bytes_only ? NO_ENTRY : index, &walk->last_id, error);
    free(bare);
    return ok;
}

bool walk_add_list_folder(struct walk *walk, const char *folder, struct error *error)
{
    return add_source_id(walk, folder, true, ROOT_ENTRY, error);
}

/* This decides only how the files are read, so one that cannot be opened does no harm here. */
static void note_file_system(struct walk *walk, const char *on_disk, const struct stat *status)
{
    if (!S_ISREG(status->st_mode) || walk->tree->has_remote || status->st_dev == walk->local_device)
        return;

    int fd = open(on_disk, O_PATH | O_CLOEXEC);
    walk->tree->has_remote = !file_system_of(fd).is_local;
    walk->local_device = status->st_dev;
    io_close(&fd);
}

bool walk_add_found(struct walk *walk, struct archive_entry *found, struct error *error)
{
    const char *path = walk_path_of(walk, found), *on_disk = archive_entry_pathname(found);
    bool is_argument = !walk->source_found, follow = walk->options->follow_links;
    struct manifest *manifest = &walk->tree->manifest;
    struct stat status = status_of(found), link;

    walk->source_found = true;
    walk->enters_folder =
        walk->depth == DEPTH_ALL || (walk->depth == DEPTH_ONE_LEVEL && is_argument);
    note_file_system(walk, on_disk, &status);
    if ((manifest_count(manifest) == 0 && !walk_add_root(walk, *path ? NULL : found, error)) ||
        (*path && !add_entry(walk, found, path, error)))
        return false;

    uint32_t index = *path ? manifest_find(manifest, walk->parent, basename(path)) : ROOT_ENTRY;

    if (is_argument)
        return add_source_id(walk, walk->source, follow || walk->follows_source, index, error);
    /*
     * A followed link or a mount point may lead to another file system, so its id is asked for. Any
     * other folder is on the same file system as the last id, from which its own is derived.
     */
    if ((follow && lstat(on_disk, &link) == 0 && S_ISLNK(link.st_mode)) ||
        (S_ISDIR(status.st_mode) && status.st_dev != walk->last_id.device))
        return add_source_id(walk, on_disk, follow, index, error);
    if (!S_ISDIR(status.st_mode))
        return true;

    struct file_id id = file_id_beside(&walk->last_id, basename(path), &status);
    return source_ids_put_known(&walk->tree->source_ids, &id, index, error);
}
