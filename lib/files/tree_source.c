#include "files/tree_source.h"

#include <errno.h>
#include <fcntl.h>

#include "base/io.h"
#include "base/workers.h"
#include "files/page_cache.h"
#include "files/recheck.h"
#include "files/sums.h"

#define HASH_READ_SIZE (256 * KIB)

/* A worker's last file stays open, which keeps the kernel's read-ahead going. */
struct open_file {
    uint32_t entry;
    int fd;
    struct buffer path;
};

struct tree_source {
    struct source source;
    const struct tree *tree;
    struct layout layout;
    uint64_t cache_allowance;
    struct open_file files[WORKERS_MAX];
};

static struct tree_source *tree_source_of(struct block_io *io)
{
    return CONTAINER_OF(io, struct tree_source, source.io);
}

static void shape(struct block_io *io, struct block *block)
{
    layout_shape(&tree_source_of(io)->layout, block);
}

static bool fail_on_file(const char *path, struct error *error)
{
    if (!*path) /* tree_source_path has run out of memory. */
        return FAIL_MEMORY(error);
    if (errno == ENOENT)
        return FAIL(error, "%s: vanished while it was being sent", path);
    return FAIL_ERRNO(error, "cannot read %s", path);
}

/* The file is opened non-blocking, in case a FIFO has taken its place. */
static int open_source(const struct tree *tree, uint32_t entry, struct buffer *path)
{
    return open(tree_source_path(tree, entry, path), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
}

/*
 * The job has written nothing to a source, so it has nothing to write back, and cannot fail here.
 */
static bool drop_from_cache(void *tree, uint32_t entry, struct segment range,
                            enum cache_action action)
{
    struct buffer path = {0};
    int fd = action == CACHE_DROP ? open_source(tree, entry, &path) : -1;

    if (fd >= 0)
        page_cache_drop(fd, range);
    io_close(&fd);
    buffer_free(&path);
    return true;
}

static bool read_extent(const struct tree *tree, struct open_file *file, struct place place,
                        uint8_t *data, size_t length, struct error *error)
{
    struct stat status;

    if (file->fd < 0 || file->entry != place.entry) {
        io_close(&file->fd);
        file->entry = place.entry;
        file->fd = open_source(tree, place.entry, &file->path);
    }

    ssize_t count = file->fd < 0 ? -1 : io_read_at(file->fd, data, length, place.offset);
    if (count < 0 || fstat(file->fd, &status) < 0)
        return fail_on_file(buffer_text(&file->path), error);
    if (!tree_check_unchanged(tree, place.entry, &status, error))
        return false;
    return (size_t)count == length ||
           FAIL(error, "%s: is shorter than its stated size", buffer_text(&file->path));
}

static bool read_block(struct block_io *io, unsigned worker, struct block *block, uint8_t *scratch,
                       struct error *error)
{
    struct tree_source *self = tree_source_of(io);
    struct place places[BLOCK_EXTENTS_MAX];

    if (!layout_locate(&self->layout, block, places, error))
        return false;
    for (uint32_t i = 0; i < block->count; i++) {
        struct extent *extent = &block->extents[i];

        if (extent->state != EXTENT_PRESENT)
            continue;
        if (!read_extent(self->tree, &self->files[worker], places[i], scratch, extent->length,
                         error))
            return false;
        extent->data = scratch;
        scratch += extent->length;
    }
    return page_cache_advance(&self->layout, block->number, self->cache_allowance, false,
                              drop_from_cache, (void *)self->tree);
}

static void explain_change(struct block_io *io, struct block *block, uint32_t extent,
                           struct error *error)
{
    struct tree_source *self = tree_source_of(io);
    struct place places[BLOCK_EXTENTS_MAX];
    struct buffer path = {0};

    if (layout_locate(&self->layout, block, places, error))
        error_prefix(error, "%s", tree_source_path(self->tree, places[extent].entry, &path));
    buffer_free(&path);
}

static bool get_status(struct source *source, struct source_status *status, struct error *error)
{
    const struct tree_source *self = tree_source_of(&source->io);

    *status = (struct source_status){self->layout.blocks, self->tree->data_bytes, true};
    return true;
}

static bool hash_file(struct source *source, uint32_t index, struct hasher *hasher, uint8_t *chunk,
                      struct error *error)
{
    const struct tree *tree = tree_source_of(&source->io)->tree;
    struct buffer path = {0};
    int fd = open_source(tree, index, &path);
    ssize_t count = -1;
    struct stat status;

    for (uint64_t at = 0;
         fd >= 0 && !source->cancelled && (count = io_read_at(fd, chunk, HASH_READ_SIZE, at)) > 0;
         at += (uint64_t)count, source->progress_count++)
        hasher_add(hasher, chunk, (size_t)count);
    bool ok = count == 0 && fstat(fd, &status) == 0
                  ? tree_check_unchanged(tree, index, &status, error)
                  : FAIL_ERRNO(error, "cannot read %s", buffer_text(&path));
    io_close(&fd);
    buffer_free(&path);
    return ok;
}

static bool hash(struct source *source, struct error *error)
{
    const struct manifest *manifest = &tree_source_of(&source->io)->tree->manifest;

    if (!source->config.wants_sums)
        return true;

    struct hasher *hasher = hasher_create(source->config.sums_kind, error);
    uint8_t *chunk = hasher ? memory_allocate(HASH_READ_SIZE, 1, error) : NULL;
    bool ok = chunk != NULL;

    source->sums.length = 0;
    for (uint32_t index = 0; ok && index < manifest_count(manifest); index++) {
        struct sum sum = {.kind = source->config.sums_kind};
        struct path path;

        if (!S_ISREG(manifest_get(manifest, index).mode))
            continue;
        sum.path = manifest_path(manifest, index, &path);
        ok = hash_file(source, index, hasher, chunk, error) &&
             hasher_finish(hasher, &sum.hash, error);
        sum_put(&source->sums, &sum);
        source->progress_count++;
    }
    free(chunk);
    hasher_destroy(hasher);
    return ok && (!source->sums.failed || FAIL_MEMORY(error));
}

/*
 * Compares a touched file with what was sent. Of a sparse file that is untouched, only the holes
 * are read. A file system may report data that it has yet to write out as a hole, as some versions
 * of ZFS do.
 */
static bool reread(const struct tree *tree, struct recheck *recheck, uint32_t index, bool touched,
                   struct buffer *path, struct error *error)
{
    int fd = open_source(tree, index, path);
    struct recheck_result result;

    recheck->extent_limit = touched ? UINT64_MAX : 0;
    bool ok = (fd >= 0 || fail_on_file(buffer_text(path), error)) &&
              (recheck_file(recheck, index, fd, &result, error) ||
               FAIL_WITHIN(error, "%s", buffer_text(path)));
    io_close(&fd);
    return ok &&
           (result.same || FAIL(error, "%s: changed while it was being sent", buffer_text(path)));
}

static bool confirm_file(const struct tree *tree, struct recheck *recheck, uint32_t index,
                         bool *any_touched, struct buffer *path, struct error *error)
{
    struct entry entry = manifest_get(&tree->manifest, index);
    struct stat status;

    if (!S_ISREG(entry.mode))
        return true;
    if (stat(tree_source_path(tree, index, path), &status) < 0)
        return fail_on_file(buffer_text(path), error);
    if (!tree_check_unchanged(tree, index, &status, error))
        return false;

    bool touched = stamp_compare(tree->stamps.items[index], stamp_of(&status)) != STAMP_SAME;
    *any_touched |= touched;
    return !entry_has_content(&entry) || (!touched && !(entry.flags & ENTRY_SPARSE)) ||
           reread(tree, recheck, index, touched, path, error);
}

/* Under --quick some extents were never read, so there is nothing to compare those with. */
static bool confirm_files(struct source *source, const struct ledger *ledger, bool *touched,
                          struct error *error)
{
    const struct tree_source *self = tree_source_of(&source->io);
    struct recheck recheck = {.manifest = &self->tree->manifest,
                              .layout = &self->layout,
                              .ledger = ledger,
                              .progress_count = &source->progress_count,
                              .skip_unknown = true};
    struct buffer path = {0};
    bool ok = true;

    for (uint32_t index = 0; ok && index < manifest_count(recheck.manifest);
         index++, source->progress_count++)
        ok = confirm_file(self->tree, &recheck, index, touched, &path, error);
    buffer_free(&path);
    return ok;
}

/*
 * A file that was touched may have been rewritten after it was hashed, and before it was sent. So
 * the hashing is repeated, and the files are confirmed once more after that.
 */
static bool confirm(struct source *source, const struct ledger *ledger, struct error *error)
{
    bool touched = false;

    if (!confirm_files(source, ledger, &touched, error))
        return false;
    return !touched || !source->config.wants_sums ||
           (hash(source, error) && confirm_files(source, ledger, &touched, error));
}

static bool open_tree(struct source *source, struct error *error)
{
    struct tree_source *self = tree_source_of(&source->io);

    self->cache_allowance = page_cache_allowance();
    return layout_build(&self->layout, &self->tree->manifest, source->config.block_size, error);
}

static void destroy(struct source *source)
{
    struct tree_source *self = tree_source_of(&source->io);

    for (size_t i = 0; i < WORKERS_MAX; i++) {
        io_close(&self->files[i].fd);
        buffer_free(&self->files[i].path);
    }
    layout_free(&self->layout);
    buffer_free(&source->sums);
    free(self);
}

struct source *tree_source_create(const struct tree *tree, struct error *error)
{
    static const struct block_io_ops io_ops = {
        .shape = shape, .read = read_block, .explain_change = explain_change};
    static const struct source_ops source_ops = {.open = open_tree,
                                                 .status = get_status,
                                                 .hash = hash,
                                                 .confirm = confirm,
                                                 .destroy = destroy};
    struct tree_source *self = memory_allocate(1, sizeof *self, error);

    if (!self)
        return NULL;
    self->source = (struct source){.io.ops = &io_ops, .ops = &source_ops, .size = tree->data_bytes};
    self->tree = tree;
    for (size_t i = 0; i < WORKERS_MAX; i++)
        self->files[i].fd = -1;
    return &self->source;
}
