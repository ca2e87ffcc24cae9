/* Lists what SOURCE arguments stand for, by rsync's rules. libarchive walks the folders. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/io.h"
#include "base/kernel.h"
#include "base/text.h"
#include "files/file_system.h"
#include "files/hidden.h"
#include "files/import.h"
#include "files/source_ids.h"
#include "files/tree.h"

/* Before version 3.6, libarchive looks for holes in every file. */
#ifndef ARCHIVE_READDISK_NO_SPARSE
#define ARCHIVE_READDISK_NO_SPARSE 0
#endif

#define SMALLEST_HOLE (4 * KIB)
#define LARGE_FILE_SIZE (16 * MIB)

/* The first entry that was found for a file with several hard links. */
struct first_link {
    uint64_t device;
    uint64_t inode;
    uint32_t entry;
};

struct walk {
    struct tree *tree;
    const struct walk_options *options;
    struct importer importer;
    bool lone; /* There is one source, and it is sent under its own name. */
    ARRAY(struct first_link) first_links;
    struct lookup link_index;          /* It finds a first link by its device and inode. */
    struct buffer parent_path;         /* The path of the folder that was looked up last. */
    uint32_t parent;                   /* The entry at `parent_path`. */
    struct file_id last_id;            /* The last id that the file system was asked for. */
    struct buffer unsearchable_folder; /* The last folder that may be listed but not entered. */
    dev_t local_device;                /* The last device that was found to be local, or 0. */

    /* These describe the SOURCE argument that is being walked. */
    const char *source;
    char *resolved_source; /* Its path without links if it is a folder, or else NULL. */
    struct archive *disk;
    bool sends_contents;  /* It stands for what a folder holds, and not for the folder. */
    bool source_found;    /* libarchive has given its own entry, which comes first. */
    size_t prefix_length; /* How much of each of libarchive's paths the manifest leaves out. */
};

/* As in rsync, "folder/" and "folder/." stand for what the folder holds. */
static bool names_contents(const char *source)
{
    const char *slash = strrchr(source, '/'), *name = slash ? slash + 1 : source;

    return !*name || strcmp(name, ".") == 0 || strcmp(name, "..") == 0;
}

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

    /* Folders of one name from several sources are merged. Any other clash is an error. */
    uint32_t earlier = manifest_find(manifest, entry.parent, entry.name);
    if (earlier != NO_ENTRY) {
        struct buffer other = {0};
        bool merges = S_ISDIR(entry.mode) && S_ISDIR(manifest_get(manifest, earlier).mode);

        error_set(error, "would land on the same name as %s",
                  tree_source_path(walk->tree, earlier, &other));
        buffer_free(&other);
        return merges;
    }
    if ((S_ISLNK(entry.mode) && !check_symlink(walk, path, entry.target, error)) ||
        !resolve_hard_link(walk, found, &entry, error))
        return false;
    walk->tree->data_bytes += entry_data_size(&entry);
    return append_entry(walk, &entry, found, error);
}

static bool fail_reading(const struct walk *walk, const char *path, struct error *error)
{
    errno = archive_errno(walk->disk);
    if (errno > 0)
        return FAIL_ERRNO(error, "%s", path);
    return FAIL(error, "%s: %s", path, import_libarchive_error(walk->disk));
}

static const char *path_in_manifest(const struct walk *walk, struct archive_entry *found)
{
    const char *path = archive_entry_pathname(found);

    return strlen(path) < walk->prefix_length ? "" : path + walk->prefix_length;
}

/*
 * Finding a file's holes costs system calls, and for a large file a pass over all of it. So files
 * that are too small for a hole are not searched, and nor are large ones whose blocks are all
 * allocated.
 */
static bool may_have_holes(struct archive_entry *found)
{
    la_int64_t size = archive_entry_size(found);
    struct stat status;

    if (size < (la_int64_t)LARGE_FILE_SIZE)
        return size > (la_int64_t)SMALLEST_HOLE;
    return stat(archive_entry_pathname(found), &status) < 0 || status.st_blocks * 512 < size;
}

/* libarchive calls this before it opens a file, so an ignored one need not be readable. */
static int is_wanted(struct archive *disk, void *context, struct archive_entry *found)
{
    struct walk *walk = context;
    const char *path = path_in_manifest(walk, found);
    uint32_t kind = archive_entry_filetype(found), domain;

    if (*path && ignore_matches(walk->options->ignore, path, S_ISDIR(kind)))
        return false;
    /* On a host such a name would be taken for a leftover, or for the very copy being written. */
    if (walk->source_found && hidden_parse(basename(path), &domain) != HIDDEN_NOT) {
        if (!walk->options->expects_leftovers)
            omissions_add(&walk->tree->omissions, path, "a file of another push");
        return false;
    }
    if (S_ISSOCK(kind))
        omissions_add(&walk->tree->omissions, path, manifest_kind_name(kind));
    bool is_closed = walk->options->lists_unreadable && S_ISREG(kind) &&
                     !kernel_may_access(AT_FDCWD, archive_entry_pathname(found), R_OK);
    (void)archive_read_disk_set_behavior(
        disk, ARCHIVE_READDISK_NO_FFLAGS | ARCHIVE_READDISK_NO_ACL |
                  (is_closed ? ARCHIVE_READDISK_NO_XATTR : 0) |
                  (!is_closed && may_have_holes(found) ? 0 : ARCHIVE_READDISK_NO_SPARSE));
    return !S_ISSOCK(kind);
}

/* `found` gives the root its metadata, or is NULL. */
static bool add_root(struct walk *walk, struct archive_entry *found, struct error *error)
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
    size_t length = strlen(on_disk);
    char *bare = memory_copy_string(on_disk, error);

    while (bare && length > 1 && bare[length - 1] == '/')
        bare[--length] = '\0';
    bool ok =
        bare && source_ids_put(&walk->tree->source_ids, bare, follow,
                               walk->options->bytes_only ? NO_ENTRY : index, &walk->last_id, error);
    free(bare);
    return ok;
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

static bool add_found(struct walk *walk, struct archive_entry *found, struct error *error)
{
    const char *path = path_in_manifest(walk, found), *on_disk = archive_entry_pathname(found);
    bool is_argument = !walk->source_found, follow = walk->options->follow_links;
    struct manifest *manifest = &walk->tree->manifest;
    struct stat status = status_of(found), link;

    walk->source_found = true;
    note_file_system(walk, on_disk, &status);
    if ((manifest_count(manifest) == 0 && !add_root(walk, *path ? NULL : found, error)) ||
        (*path && !add_entry(walk, found, path, error)))
        return false;

    uint32_t index = *path ? manifest_find(manifest, walk->parent, basename(path)) : ROOT_ENTRY;
    if (is_argument)
        return add_source_id(walk, walk->source, follow || walk->sends_contents, index, error);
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

/*
 * libarchive enters a folder long after it has listed its name, and does not say which one it has
 * failed to enter. So each is tried here. A folder without search permission is an error only if it
 * holds something, so it is remembered for fail_without_path.
 */
static bool descend(struct walk *walk, struct archive_entry *found, const char *shown_path,
                    struct error *error)
{
    if (archive_entry_filetype(found) != AE_IFDIR)
        return true;
    if (!kernel_may_access(AT_FDCWD, shown_path, R_OK | X_OK)) {
        if (!kernel_may_access(AT_FDCWD, shown_path, R_OK))
            return FAIL_ERRNO(error, "%s", shown_path);
        walk->unsearchable_folder.length = 0;
        buffer_printf(&walk->unsearchable_folder, "%s", shown_path);
    }
    return archive_read_disk_descend(walk->disk) == ARCHIVE_OK ||
           fail_reading(walk, shown_path, error);
}

/* libarchive has failed without saying where. */
static bool fail_without_path(struct walk *walk, struct error *error)
{
    errno = EACCES;
    if (walk->unsearchable_folder.length > 0)
        return FAIL_ERRNO(error, "%s", buffer_text(&walk->unsearchable_folder));
    return FAIL(error, "cannot list all that %s holds: %s", walk->source,
                import_libarchive_error(walk->disk));
}

static bool handle_header(struct walk *walk, struct archive_entry *found, int status,
                          const char *shown_path, struct error *error)
{
    /* If libarchive cannot read an attribute, it warns, or only leaves a message. */
    if (status == ARCHIVE_WARN ? archive_entry_filetype(found) != 0
                               : status == ARCHIVE_OK && archive_error_string(walk->disk))
        omissions_add(&walk->tree->omissions, shown_path, import_libarchive_error(walk->disk));
    else if (status != ARCHIVE_OK)
        return fail_reading(walk, shown_path, error);
    return (add_found(walk, found, error) || FAIL_WITHIN(error, "%s", shown_path)) &&
           descend(walk, found, shown_path, error);
}

static bool read_headers(struct walk *walk, struct error *error)
{
    struct archive_entry *found;
    struct buffer shown_path = {0};
    const char *prefix = walk->tree->prefixes.items[walk->tree->prefixes.count - 1].text;
    int status;
    bool ok = true;

    while (ok && (status = archive_read_next_header(walk->disk, &found)) != ARCHIVE_EOF) {
        if (!archive_entry_pathname(found)) {
            ok = fail_without_path(walk, error);
            break;
        }
        if (walk->options->progress_count)
            ++*walk->options->progress_count;
        shown_path.length = 0;
        buffer_printf(&shown_path, "%s%s", prefix, path_in_manifest(walk, found));
        ok = shown_path.failed
                 ? FAIL_MEMORY(error)
                 : handle_header(walk, found, status, buffer_text(&shown_path), error);
        /* libarchive 3.3 would pass this entry's attributes, ACL and holes on to the next. */
        archive_entry_clear(found);
    }
    buffer_free(&shown_path);
    return ok;
}

/*
 * Records where the source's entries lie, and puts the path that libarchive starts at in `start`.
 */
static bool add_prefix(struct walk *walk, const char *source, struct buffer *start,
                       struct error *error)
{
    const char *slash = strrchr(source, '/');

    walk->sends_contents = names_contents(source);
    if (walk->sends_contents)
        buffer_printf(start, "%s%s", source, text_has_suffix(source, "/") ? "" : "/");
    else
        buffer_append(start, source, slash ? (size_t)(slash + 1 - source) : 0);
    if (!tree_add_prefix(walk->tree, manifest_count(&walk->tree->manifest), buffer_text(start),
                         error))
        return false;
    walk->prefix_length = start->length + (walk->sends_contents ? strlen("./") : 0);
    /* libarchive drops a last slash, and would then not follow a link to the folder. */
    buffer_printf(start, "%s", walk->sends_contents ? "." : source + start->length);
    return !start->failed || FAIL_MEMORY(error);
}

/*
 * A host removes hidden names that earlier pushes left, whatever they hold. So a source must not be
 * one, or lie inside one.
 */
static bool refuse_hidden_source(const char *source, struct error *error)
{
    char real[PATH_MAX], *rest = realpath(source, real);
    uint32_t domain;

    for (const char *name; (name = strsep(&rest, "/"));)
        if (hidden_parse(name, &domain) != HIDDEN_NOT)
            return FAIL(error,
                        "%s: %s is a leftover of a push, which another may remove; rename it",
                        source, name);
    return true;
}

static bool walk_source(struct walk *walk, const char *source, struct error *error)
{
    struct buffer start = {0};
    struct stat status;
    int following = walk->options->follow_links ? 0 : AT_SYMLINK_NOFOLLOW;

    if (fstatat(AT_FDCWD, source, &status, following) < 0 ||
        (S_ISREG(status.st_mode) && access(source, R_OK) < 0))
        return FAIL_ERRNO(error, "%s", source);
    if (!refuse_hidden_source(source, error))
        return false;
    walk->disk = archive_read_disk_new();
    if (!walk->disk)
        return FAIL_MEMORY(error);

    char real[PATH_MAX];
    walk->source = source;
    walk->source_found = false;
    walk->resolved_source = S_ISDIR(status.st_mode) ? realpath(source, real) : NULL;

    bool ok = add_prefix(walk, source, &start, error);
    if (ok && (archive_read_disk_set_metadata_filter_callback(walk->disk, is_wanted, walk) ||
               (following == 0 && archive_read_disk_set_symlink_logical(walk->disk)) ||
               archive_read_disk_open(walk->disk, buffer_text(&start))))
        ok = fail_reading(walk, source, error);
    ok = ok && read_headers(walk, error);
    walk->resolved_source = NULL;
    archive_read_free(walk->disk);
    buffer_free(&start);
    return ok;
}

bool tree_walk(struct tree *tree, const char *const *sources, size_t count,
               const struct walk_options *options, struct error *error)
{
    struct walk walk = {.tree = tree, .options = options};
    bool ok = true;

    walk.lone = count == 1 && !names_contents(sources[0]);
    /* Sources whose contents are sent go first, since the root takes its metadata from one. */
    for (int pass = 0; pass < 2; pass++)
        for (size_t i = 0; ok && i < count; i++)
            if (names_contents(sources[i]) == (pass == 0))
                ok = walk_source(&walk, sources[i], error);
    ok = ok && (manifest_count(&tree->manifest) > 0 || add_root(&walk, NULL, error));
    importer_free(&walk.importer);
    buffer_free(&walk.unsearchable_folder);
    buffer_free(&walk.parent_path);
    free(walk.first_links.items);
    lookup_free(&walk.link_index);
    return ok;
}
