#include "files/page_cache.h"
#include "base/kernel.h"

#include <fcntl.h>
#include <unistd.h>

#define READ_AHEAD_STEP (2 * MIB)

/* The kernel cuts each request down to the mount's own read-ahead, which is often only this. */
#define FETCH_LENGTH (128 * KIB)

enum {
    STEPS_UNTIL_WRITE_BACK = 2, /* So far back, hardly a block is still on its way. */
    STEPS_UNTIL_DROP = 16,      /* So far back, no block is wanted by a host that keeps up. */
    SHARE_OF_MEMORY = 8,
};

uint64_t page_cache_allowance(void)
{
    return (uint64_t)MAX(sysconf(_SC_PHYS_PAGES), 0) * (uint64_t)getpagesize() / SHARE_OF_MEMORY;
}

static bool visit_blocks(const struct layout *layout, uint64_t first, uint64_t end,
                         uint64_t shortest_piece, enum cache_action action, cache_visitor *visit,
                         void *context)
{
    uint64_t size = layout->block_size;

    for (size_t i = layout_piece_at(layout, first);
         i < layout->pieces.count && layout->pieces.items[i].first_block < end; i++) {
        const struct piece *piece = &layout->pieces.items[i];
        uint64_t from = (MAX(first, piece->first_block) - piece->first_block) * size;
        uint64_t to = MIN(piece->length, (end - piece->first_block) * size);

        if (from < to && piece->length >= shortest_piece &&
            !visit(context, piece->entry, (struct segment){piece->offset + from, to - from},
                   action))
            return false;
    }
    return true;
}

bool page_cache_advance(const struct layout *layout, uint64_t block, uint64_t allowance,
                        bool will_flush, cache_visitor *visit, void *context)
{
    uint64_t step = number_divide_up(WRITE_BACK_STEP, layout->block_size);
    uint64_t cached = allowance / layout->block_size;

    if (block % step != 0 || block < STEPS_UNTIL_WRITE_BACK * step)
        return true;

    uint64_t first = block - STEPS_UNTIL_WRITE_BACK * step;
    /* Small files that stay cached are left to the flush, which need not open each again. */
    if (first < cached)
        return !will_flush || visit_blocks(layout, first, first + step, WRITE_BACK_STEP,
                                           CACHE_WRITE_BACK, visit, context);
    if (!visit_blocks(layout, first, first + step, 0, CACHE_WRITE_BACK, visit, context))
        return false;
    if (block < cached + STEPS_UNTIL_DROP * step)
        return true;
    first = block - STEPS_UNTIL_DROP * step;
    return visit_blocks(layout, first, first + step, 0, CACHE_DROP, visit, context);
}

void page_cache_look_at(const struct layout *layout, uint64_t first, uint64_t end,
                        cache_visitor *visit, void *context)
{
    (void)visit_blocks(layout, first, end, FETCH_LENGTH, CACHE_READ_AHEAD, visit, context);
}

void page_cache_read_no_further(int fd)
{
    (void)posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM); /* Reading too much only costs time. */
}

/* At first the lead grows by a step at every step, so that no single block is held up for long. */
void page_cache_look_ahead(const struct layout *layout, uint64_t first, uint64_t block,
                           cache_visitor *visit, void *context)
{
    uint64_t step = number_divide_up(READ_AHEAD_STEP, layout->block_size);
    uint64_t depth = number_divide_up(READ_AHEAD_DEPTH, layout->block_size);
    uint64_t passed = block - first;

    if (passed % step == 0)
        page_cache_look_at(layout, block + step + MIN(passed, depth),
                           block + 2 * step + MIN(passed + step, depth), visit, context);
}

void page_cache_fetch(int fd, struct segment range)
{
    for (uint64_t done = 0; done < range.length; done += FETCH_LENGTH)
        (void)posix_fadvise(fd, (off_t)(range.offset + done),
                            (off_t)MIN(range.length - done, FETCH_LENGTH), POSIX_FADV_WILLNEED);
}

/*
 * The kernel drops a large page only as a whole, so the one that straddled the end of the previous
 * step is still there. Reaching back by a step drops it too.
 */
void page_cache_drop(int fd, struct segment range)
{
    uint64_t overlap = MIN(range.offset, WRITE_BACK_STEP);

    (void)posix_fadvise(fd, (off_t)(range.offset - overlap), (off_t)(range.length + overlap),
                        POSIX_FADV_DONTNEED);
}

bool page_cache_apply(int fd, struct segment range, enum cache_action action)
{
    unsigned flags =
        SYNC_FILE_RANGE_WRITE |
        (action == CACHE_DROP ? SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WAIT_AFTER : 0);

    /* A sandbox may forbid the call, which is no failure to write. */
    if (sync_file_range(fd, (off_t)range.offset, (off_t)range.length, flags) < 0 &&
        !kernel_lacks_call())
        return false;
    if (action == CACHE_DROP)
        page_cache_drop(fd, range);
    return true;
}
