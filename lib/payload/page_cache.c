#include "payload/page_cache.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

enum {
    STEPS_UNTIL_WRITE_BACK = 4, /* no block of a window is still on its way */
    STEPS_UNTIL_DROP = 16,      /* nor still wanted by a host that keeps up */
    SHARE_OF_MEMORY = 8,
};

uint64_t page_cache_allowance(void)
{
    return (uint64_t)MAX(sysconf(_SC_PHYS_PAGES), 0) * (uint64_t)getpagesize() / SHARE_OF_MEMORY;
}

static bool visit_blocks(const struct layout *layout, uint64_t first, uint64_t end,
                         enum cache_deed deed, cache_visitor *visit, void *context)
{
    uint64_t size = layout->block_size;

    for (size_t i = layout_piece_at(layout, first);
         i < layout->pieces.count && layout->pieces.items[i].first_block < end; i++) {
        const struct piece *piece = &layout->pieces.items[i];
        uint64_t from = (MAX(first, piece->first_block) - piece->first_block) * size;
        uint64_t to = MIN(piece->length, (end - piece->first_block) * size);

        if (from < to &&
            !visit(context, piece->entry, (struct segment){piece->offset + from, to - from}, deed))
            return false;
    }
    return true;
}

bool page_cache_tend(const struct layout *layout, uint64_t block, uint64_t allowance,
                     cache_visitor *visit, void *context)
{
    static const uint64_t lags[] = {
        [CACHE_WRITE_BACK] = STEPS_UNTIL_WRITE_BACK, [CACHE_DROP] = STEPS_UNTIL_DROP};
    uint64_t step = divide_up(WRITE_BACK_STEP, layout->block_size);

    for (enum cache_deed deed = CACHE_WRITE_BACK; block % step == 0 && deed <= CACHE_DROP; deed++) {
        uint64_t first = block - lags[deed] * step;

        if (block >= allowance / layout->block_size + lags[deed] * step &&
            !visit_blocks(layout, first, first + step, deed, visit, context))
            return false;
    }
    return true;
}

/* A large page goes only as a whole, so the one across the end of the last step goes now. */
void page_cache_drop(int fd, struct segment range)
{
    uint64_t overlap = MIN(range.offset, WRITE_BACK_STEP);

    (void)posix_fadvise(fd, (off_t)(range.offset - overlap), (off_t)(range.length + overlap),
                        POSIX_FADV_DONTNEED); /* only advice */
}

bool page_cache_do(int fd, struct segment range, enum cache_deed deed)
{
    unsigned flags = deed == CACHE_DROP ? SYNC_FILE_RANGE_WRITE_AND_WAIT : SYNC_FILE_RANGE_WRITE;

    /* A sandbox may forbid the call. */
    if (sync_file_range(fd, (off_t)range.offset, (off_t)range.length, flags) < 0 &&
        errno != ENOSYS && errno != EPERM)
        return false;
    if (deed == CACHE_DROP)
        page_cache_drop(fd, range);
    return true;
}
