/* Lists what SOURCE arguments stand for, by rsync's rules. libarchive walks the folders. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/kernel.h"
#include "base/text.h"
#include "files/file_list.h"
#include "files/hidden.h"
#include "files/walk_state.h"

/* Before version 3.6, libarchive looks for holes in every file. */
#ifndef ARCHIVE_READDISK_NO_SPARSE
#define ARCHIVE_READDISK_NO_SPARSE 0
#endif

#define SMALLEST_HOLE (4 * KIB)
#define LARGE_FILE_SIZE (16 * MIB)

/* As in rsync, "folder/" and "folder/." stand for what the folder holds. */
static bool names_contents(const char *source)
{
    const char *slash = strrchr(source, '/'), *name = slash ? slash + 1 : source;

    return !*name || strcmp(name, ".") == 0 || strcmp(name, "..") == 0;
}

static bool fail_reading(const struct walk *walk, const char *path, struct error *error)
{
    errno = archive_errno(walk->disk);
    if (errno > 0)
        return FAIL_ERRNO(error, "%s", path);
    return FAIL(error, "%s: %s", path, import_libarchive_error(walk->disk));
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
    const char *path = walk_path_of(walk, found);
    uint32_t kind = archive_entry_filetype(found), domain;

    if (*path && walk->depth != DEPTH_ON_THE_WAY &&
        ignore_matches(walk->options->ignore, path, S_ISDIR(kind)))
        return false;
    if (*path && walk->options->shortlist && !shortlist_has(walk->options->shortlist, path))
        return false;
    /* On a host such a name would be taken for a leftover, or for the very copy being written. */
    if ((walk->source_found || walk->has_list) &&
        hidden_parse(basename(path), &domain) != HIDDEN_NOT) {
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

/*
 * libarchive enters a folder long after it has listed its name, and does not say which one it has
 * failed to enter. So each is tried here. A folder without search permission is an error only if it
 * holds something, so it is remembered for fail_without_path.
 */
static bool descend(struct walk *walk, struct archive_entry *found, const char *shown_path,
                    struct error *error)
{
    if (archive_entry_filetype(found) != AE_IFDIR || !walk->enters_folder)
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
    return (walk_add_found(walk, found, error) || FAIL_WITHIN(error, "%s", shown_path)) &&
           descend(walk, found, shown_path, error);
}

static bool read_headers(struct walk *walk, struct error *error)
{
    struct archive_entry *found;
    struct buffer shown_path = {0};
    const char *prefix = tree_last_prefix(walk->tree);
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
        buffer_printf(&shown_path, "%s%s", prefix, walk_path_of(walk, found));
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

    walk->sends_contents = walk->follows_source = names_contents(source);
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

static int set_following(const struct walk *walk)
{
    if (walk->options->follow_links)
        return archive_read_disk_set_symlink_logical(walk->disk);
    return walk->follows_source ? archive_read_disk_set_symlink_hybrid(walk->disk) : ARCHIVE_OK;
}

static bool walk_from(struct walk *walk, const char *start, struct error *error)
{
    bool ok = true;

    walk->source_found = false;
    walk->disk = archive_read_disk_new();
    if (!walk->disk)
        return FAIL_MEMORY(error);
    if (archive_read_disk_set_metadata_filter_callback(walk->disk, is_wanted, walk) ||
        set_following(walk) || archive_read_disk_open(walk->disk, start))
        ok = fail_reading(walk, walk->source, error);
    ok = ok && read_headers(walk, error);
    archive_read_free(walk->disk);
    return ok;
}

static bool check_readable(const struct walk *walk, const char *source, struct stat *status,
                           struct error *error)
{
    return (fstatat(AT_FDCWD, source, status,
                    walk->options->follow_links ? 0 : AT_SYMLINK_NOFOLLOW) == 0 &&
            (!S_ISREG(status->st_mode) || access(source, R_OK) == 0)) ||
           FAIL_ERRNO(error, "%s", source);
}

static bool walk_source(struct walk *walk, const char *source, struct error *error)
{
    struct buffer start = {0};
    struct stat status;
    char real[PATH_MAX];

    if (!check_readable(walk, source, &status, error)) {
        if (error->code == ENOENT && strpbrk(source, "*?"))
            error_advise(error, "relaycp expands no wildcards; name the folder, and choose files "
                                "with --include and --ignore");
        return false;
    }
    if (!refuse_hidden_source(source, error))
        return false;
    walk->source = source;
    walk->resolved_source = S_ISDIR(status.st_mode) ? realpath(source, real) : NULL;

    bool ok =
        add_prefix(walk, source, &start, error) && walk_from(walk, buffer_text(&start), error);
    walk->resolved_source = NULL;
    buffer_free(&start);
    return ok;
}

/* Passes on `ok`. */
static bool end_walk(struct walk *walk, bool ok, struct error *error)
{
    ok = ok && (manifest_count(&walk->tree->manifest) > 0 || walk_add_root(walk, NULL, error));
    importer_free(&walk->importer);
    buffer_free(&walk->unsearchable_folder);
    buffer_free(&walk->parent_path);
    free(walk->first_links.items);
    lookup_free(&walk->link_index);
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
    return end_walk(&walk, ok, error);
}

/* Returns the entry whose path is the first `length` bytes of `path`, or NO_ENTRY. */
static uint32_t find_listed(const struct walk *walk, struct span path, size_t length)
{
    char copy[PATH_MAX];

    snprintf(copy, sizeof copy, "%.*s", (int)length, (const char *)path.data);
    return manifest_count(&walk->tree->manifest) > 0
               ? manifest_find_path(&walk->tree->manifest, copy)
               : NO_ENTRY;
}

/* With -r, a list from `find` would otherwise have each folder walked once for each above it. */
static bool is_taken_already(const struct walk *walk, uint32_t index)
{
    if (index == NO_ENTRY ||
        strcmp(tree_prefix_of(walk->tree, index), tree_last_prefix(walk->tree)) != 0)
        return false;

    struct entry entry = manifest_get(&walk->tree->manifest, index);
    if (!S_ISDIR(entry.mode))
        return !walk->follows_source;
    return walk->depth >= DEPTH_NONE || !(entry.flags & ENTRY_PARTLY_LISTED);
}

/* Takes what is at the first `length` bytes of a listed path. A folder may be reached by a link. */
static bool walk_listed_part(struct walk *walk, struct span path, size_t length,
                             enum walk_depth depth, bool is_folder, struct error *error)
{
    const char *prefix = tree_last_prefix(walk->tree);
    struct buffer source = {0};
    struct stat status;

    walk->depth = depth;
    walk->follows_source = is_folder;
    if (is_taken_already(walk, find_listed(walk, path, length)))
        return true;
    buffer_printf(&source, "%s%.*s%s", prefix, (int)length, (const char *)path.data,
                  length == 0 ? "."
                  : is_folder ? "/"
                              : "");
    walk->source = buffer_text(&source);
    walk->prefix_length = strlen(prefix) + (length == 0 ? strlen("./") : 0);

    bool ok = (!source.failed || FAIL_MEMORY(error)) &&
              check_readable(walk, walk->source, &status, error);
    if (ok && length > 0 && is_folder)
        source.length--;
    ok = ok && walk_from(walk, walk->source = buffer_text(&source), error);
    buffer_free(&source);
    return ok;
}

/* This is asked before the folders on the way are taken, since they are not wanted then either. */
static bool is_ignored(const struct walk *walk, struct listed_name name)
{
    const char *prefix = tree_last_prefix(walk->tree);
    char path[PATH_MAX], on_disk[PATH_MAX];
    struct stat status;

    if (walk->options->ignore->rules.count == 0 || name.path.length == 0)
        return false;
    snprintf(path, sizeof path, "%.*s", (int)name.path.length, (const char *)name.path.data);
    snprintf(on_disk, sizeof on_disk, "%s%s", prefix, path);

    bool follows = name.means_contents || walk->options->follow_links;
    return fstatat(AT_FDCWD, on_disk, &status, follows ? 0 : AT_SYMLINK_NOFOLLOW) == 0 &&
           ignore_matches(walk->options->ignore, path, S_ISDIR(status.st_mode));
}

static bool walk_listed(struct walk *walk, const char *folder, struct listed_name name,
                        bool recursive, struct error *error)
{
    enum walk_depth depth = recursive             ? DEPTH_ALL
                            : name.means_contents ? DEPTH_ONE_LEVEL
                                                  : DEPTH_NONE;
    struct buffer prefix = {0};

    buffer_printf(&prefix, "%s%s%.*s", folder, text_has_suffix(folder, "/") ? "" : "/",
                  (int)name.left_out, name.text);
    bool ok = (!prefix.failed || FAIL_MEMORY(error)) &&
              tree_add_prefix(walk->tree, manifest_count(&walk->tree->manifest),
                              buffer_text(&prefix), error);
    buffer_free(&prefix);
    if (ok && is_ignored(walk, name))
        return true;
    for (size_t length = 1; ok && length < name.path.length; length++) {
        if (name.path.data[length] != '/')
            continue;
        ok = walk_listed_part(walk, name.path, length, DEPTH_ON_THE_WAY, true, error);
        /* A leftover of another push has been skipped with a warning, and so is all in it. */
        if (ok && find_listed(walk, name.path, length) == NO_ENTRY)
            return true;
    }
    if (ok &&
        walk_listed_part(walk, name.path, name.path.length, depth, name.means_contents, error))
        return true;
    if (error->code == ENOENT && *name.text &&
        (strchr(" \t", *name.text) || strchr(" \t", name.text[strlen(name.text) - 1])))
        error_advise(error, "its line in the list begins or ends with a blank");
    return false;
}

bool tree_walk_list(struct tree *tree, const char *folder, struct span list, bool recursive,
                    const struct walk_options *options, struct error *error)
{
    char real[PATH_MAX];
    struct walk walk = {.tree = tree,
                        .options = options,
                        .has_list = true,
                        .sends_contents = true,
                        .resolved_source = realpath(folder, real)};
    struct stat status;

    if (!walk.resolved_source || stat(real, &status) < 0)
        return FAIL_ERRNO(error, "%s", folder);
    if (!S_ISDIR(status.st_mode))
        return FAIL(error, "%s: is %s, and --files-from needs a folder as SOURCE", folder,
                    manifest_kind_name(status.st_mode));

    bool ok = refuse_hidden_source(folder, error) && tree_add_prefix(tree, ROOT_ENTRY, "", error) &&
              (walk_add_list_folder(&walk, folder, error) || FAIL_WITHIN(error, "%s", folder));
    /* If the root is listed, it goes first, so that it gets its metadata. */
    for (int pass = 0; pass < 2; pass++) {
        for (struct reader reader = reader_over(list); ok && reader.left > 0;) {
            struct listed_name name = file_list_next(&reader);

            if ((name.path.length == 0) == (pass == 0))
                ok = walk_listed(&walk, folder, name, recursive, error);
        }
    }
    return end_walk(&walk, ok, error);
}
