#include "files/recheck.h"

#include "base/crew.h"
#include "base/io.h"
#include "base/workers.h"
#include "files/content.h"

/* A thread compares this much at a time, which is enough for the kernel to read ahead. */
#define RUN_LENGTH (32 * MIB)

enum {
    TRIES_MAX = 8
};

struct comparison {
    const struct recheck *recheck;
    int fd;
    uint64_t size;
    const struct piece *piece; /* The one that is being compared. */
    uint64_t extent_count;     /* How many of its extents are. */
    uint8_t *scratch[WORKERS_MAX];
    atomic_bool same;
};

static bool compare_extent(struct comparison *comparison, uint8_t *scratch, uint64_t number,
                           uint64_t offset, struct error *error)
{
    struct block block;
    const struct extent *extent = &block.extents[0];

    block.number = number;
    block_shape_single(&block, 0);
    if (!ledger_read(comparison->recheck->ledger, &block, error))
        return false;
    if (extent->state != EXTENT_SUMMED)
        return comparison->recheck->skip_unknown ||
               FAIL(error, "cannot check it again: its checksums could not be kept (see TMPDIR)");

    ssize_t count = io_read_at(comparison->fd, scratch, extent->length, offset);
    if (count < 0)
        return FAIL_ERRNO(error, "cannot read it again");
    if (!checksum_equal(checksum_of(scratch, (size_t)count), extent->sum))
        comparison->same = false;
    return true;
}

static uint64_t extents_in_run(const struct recheck *recheck)
{
    return number_divide_up(RUN_LENGTH, recheck->layout->block_size);
}

static bool compare_run(void *context, unsigned thread, uint64_t run, struct error *error)
{
    struct comparison *comparison = context;
    const struct recheck *recheck = comparison->recheck;
    const struct piece *piece = comparison->piece;
    uint32_t block_size = recheck->layout->block_size;
    uint64_t first = run * extents_in_run(recheck);
    uint64_t end = MIN(first + extents_in_run(recheck), comparison->extent_count);
    uint8_t **scratch = &comparison->scratch[thread];

    if (!*scratch && !(*scratch = memory_allocate(block_size, 1, error)))
        return false;
    for (uint64_t i = first; comparison->same && i < end; i++, ++*recheck->progress_count)
        if (!compare_extent(comparison, *scratch, piece->first_extent + i,
                            piece->offset + i * block_size, error))
            return false;
    return true;
}

/* The length of a stream's piece is not known, so the file's size ends the comparison. */
static bool compare_piece(struct comparison *comparison, const struct piece *piece,
                          struct error *error)
{
    const struct recheck *recheck = comparison->recheck;

    if (!comparison->same || piece->offset >= comparison->size ||
        piece->first_extent >= recheck->extent_limit)
        return true;

    uint64_t length = MIN(piece->length, comparison->size - piece->offset);
    comparison->piece = piece;
    comparison->extent_count = MIN(number_divide_up(length, recheck->layout->block_size),
                                   recheck->extent_limit - piece->first_extent);
    return crew_for(recheck->threads,
                    number_divide_up(comparison->extent_count, extents_in_run(recheck)),
                    compare_run, comparison, error);
}

/*
 * Other hosts may be linking the file from a folder that they share, which moves its change time.
 */
static bool is_unwritten(const struct stat *before, const struct stat *after)
{
    struct stat relinked = *before;

    if (after->st_nlink != before->st_nlink)
        relinked.st_ctim = after->st_ctim;
    return stamp_compare(stamp_of(&relinked), stamp_of(after)) == STAMP_SAME;
}

/* Sets `*may_be_relinked` if the content was right, and only a link in the making can have spoilt
 * that. */
static bool compare_file(const struct recheck *recheck, uint32_t index, int fd,
                         struct recheck_result *result, bool *may_be_relinked, struct error *error)
{
    const struct layout *layout = recheck->layout;
    struct entry entry = manifest_get(recheck->manifest, index);
    struct segment data = {0};
    struct stat status;

    if (fstat(fd, &status) < 0 ||
        ((entry.flags & ENTRY_SPARSE) &&
         !content_find_data_in_holes(fd, &entry, 0, &data, recheck->progress_count)))
        return FAIL_ERRNO(error, "cannot read it again");

    uint64_t size = (uint64_t)status.st_size;
    struct comparison comparison = {
        .recheck = recheck,
        .fd = fd,
        .size = size,
        .same = data.length == 0 && ((entry.flags & ENTRY_STREAM) || size == entry.size ||
                                     (recheck->allows_growth && size > entry.size)),
    };
    bool ok = true;
    for (size_t i = layout_first_piece(layout, index);
         ok && i < layout->pieces.count && layout->pieces.items[i].entry == index; i++)
        ok = compare_piece(&comparison, &layout->pieces.items[i], error);
    for (size_t i = 0; i < COUNT_OF(comparison.scratch); i++)
        free(comparison.scratch[i]);
    if (!ok)
        return false;

    struct stat after;
    if (fstat(fd, &after) < 0)
        return FAIL_ERRNO(error, "cannot read it again");
    result->stamp = stamp_of(&after);
    result->same =
        comparison.same && (is_unwritten(&status, &after) ||
                            (recheck->allows_growth && (uint64_t)after.st_size > entry.size));
    *may_be_relinked = comparison.same && !result->same && after.st_nlink > 1;
    return true;
}

/* A new link moves the change time a moment before the count of links. */
bool recheck_file(const struct recheck *recheck, uint32_t index, int fd,
                  struct recheck_result *result, struct error *error)
{
    bool may_be_relinked = true;

    for (unsigned tries = 0; may_be_relinked && tries < TRIES_MAX; tries++)
        if (!compare_file(recheck, index, fd, result, &may_be_relinked, error))
            return false;
    return true;
}
