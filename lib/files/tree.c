#include "files/tree.h"

#include <errno.h>
#include <fcntl.h>

#include "base/crew.h"
#include "files/metadata.h"

void tree_free(struct tree *tree)
{
    manifest_free(&tree->manifest);
    for (size_t i = 0; i < tree->prefixes.count; i++)
        free(tree->prefixes.items[i].text);
    free(tree->prefixes.items);
    free(tree->stamps.items);
    buffer_free(&tree->source_ids);
    free(tree->first_escaping_symlink);
}

const char *tree_source_path(const struct tree *tree, uint32_t index, struct buffer *path)
{
    size_t low = 0, high = tree->prefixes.count;
    struct path relative;

    while (high - low > 1) {
        size_t middle = low + (high - low) / 2;

        if (tree->prefixes.items[middle].first_entry <= index)
            low = middle;
        else
            high = middle;
    }
    path->length = 0;
    buffer_printf(path, "%s%s", tree->prefixes.items[low].text,
                  manifest_path(&tree->manifest, index, &relative));
    return buffer_text(path);
}

unsigned tree_threads(const struct tree *tree, unsigned threads)
{
    return tree->has_remote ? MAX(threads, CREW_WAITING_THREADS) : threads;
}

/* The file is opened non-blocking, in case a FIFO has taken its place. */
int tree_open(const struct tree *tree, uint32_t index, struct buffer *path)
{
    return open(tree_source_path(tree, index, path), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
}

bool tree_fail_to_read(struct buffer *path, struct error *error)
{
    const char *text = buffer_text(path);

    if (!*text) /* tree_source_path has run out of memory. */
        return FAIL_MEMORY(error);
    if (errno == ENOENT)
        return FAIL(error, "%s: vanished while it was being sent", text);
    return FAIL_ERRNO(error, "cannot read %s", text);
}

bool tree_check_unchanged(const struct tree *tree, uint32_t index, const struct stat *status,
                          struct error *error)
{
    struct entry entry = manifest_get(&tree->manifest, index);
    struct buffer path = {0};

    if (stamp_compare(tree->stamps.items[index], stamp_of(status)) != STAMP_CHANGED &&
        metadata_time_fits(status->st_mtim, entry.modified))
        return true;
    error_set(error, "%s: changed while it was being sent", tree_source_path(tree, index, &path));
    buffer_free(&path);
    return false;
}

bool tree_of_stream(struct tree *tree, struct error *error)
{
    struct entry root = entry_implied_folder(ROOT_ENTRY, ""),
                 file = entry_implied_folder(ROOT_ENTRY, "-");

    file.mode = S_IFREG;
    file.flags |= ENTRY_STREAM | ENTRY_LONE;
    return manifest_add(&tree->manifest, &root, error) &&
           manifest_add(&tree->manifest, &file, error);
}
