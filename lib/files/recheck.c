#include "files/recheck.h"

#include "base/io.h"
#include "files/content.h"

struct comparison {
    const struct recheck *recheck;
    int fd;
    uint64_t size;
    uint8_t *scratch;
    bool same;
};

static bool compare_extent(struct comparison *comparison, uint64_t number, uint64_t offset,
                           struct error *error)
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

    ssize_t count = io_read_at(comparison->fd, comparison->scratch, extent->length, offset);
    if (count < 0)
        return FAIL_ERRNO(error, "cannot read it again");
    comparison->same = checksum_equal(checksum_of(comparison->scratch, (size_t)count), extent->sum);
    return true;
}

/* The length of a stream's piece is not known, so the file's size ends the comparison. */
static bool compare_piece(struct comparison *comparison, const struct piece *piece,
                          struct error *error)
{
    const struct recheck *recheck = comparison->recheck;
    uint64_t end = MIN(piece->offset + piece->length, comparison->size);

    for (uint64_t number = piece->first_extent, offset = piece->offset;
         comparison->same && offset < end && number < recheck->extent_limit;
         number++, offset += recheck->layout->block_size, ++*recheck->progress_count)
        if (!compare_extent(comparison, number, offset, error))
            return false;
    return true;
}

bool recheck_file(const struct recheck *recheck, uint32_t index, int fd,
                  struct recheck_result *result, struct error *error)
{
    const struct layout *layout = recheck->layout;
    struct entry entry = manifest_get(recheck->manifest, index);
    struct segment data = {0};
    struct stat status;

    if (fstat(fd, &status) < 0 ||
        ((entry.flags & ENTRY_SPARSE) &&
         !content_find_data_in_holes(fd, &entry, 0, &data, recheck->progress_count)))
        return FAIL_ERRNO(error, "cannot read it again");

    struct comparison comparison = {
        .recheck = recheck,
        .fd = fd,
        .size = (uint64_t)status.st_size,
        .scratch = memory_allocate(layout->block_size, 1, error),
        .same = data.length == 0 &&
                ((entry.flags & ENTRY_STREAM) || (uint64_t)status.st_size == entry.size),
    };
    bool ok = comparison.scratch != NULL;
    for (size_t i = layout_first_piece(layout, index);
         ok && i < layout->pieces.count && layout->pieces.items[i].entry == index; i++)
        ok = compare_piece(&comparison, &layout->pieces.items[i], error);
    free(comparison.scratch);
    if (!ok)
        return false;

    struct stamp before = stamp_of(&status);
    if (fstat(fd, &status) < 0)
        return FAIL_ERRNO(error, "cannot read it again");
    result->stamp = stamp_of(&status);
    result->same = comparison.same && stamp_compare(before, result->stamp) == STAMP_SAME;
    return true;
}
