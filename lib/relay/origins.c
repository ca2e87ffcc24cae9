#include "relay/origins.h"

void origins_free(struct origins *origins)
{
    free(origins->ranges.items);
    *origins = (struct origins){0};
}

/* A block of the payload, and the index of its range. */
struct spot {
    size_t range;
    uint64_t block;
};

static bool covers(const struct origins *origins, uint64_t block)
{
    return origins->ranges.count > 0 && block >= origins->ranges.items[0].first_block &&
           block < origins->end_block;
}

static uint64_t end_of(const struct origins *origins, size_t index)
{
    return index + 1 < origins->ranges.count ? origins->ranges.items[index + 1].first_block
                                             : origins->end_block;
}

static uint64_t length_of(const struct origins *origins, size_t index)
{
    return end_of(origins, index) - origins->ranges.items[index].first_block;
}

struct origins origins_batch(const struct origins *origins, size_t index)
{
    size_t first = index - index % origins->at_once;
    struct origins batch = *origins;

    batch.ranges.items += first;
    batch.ranges.count = MIN(origins->at_once, origins->ranges.count - first);
    batch.end_block = end_of(origins, first + batch.ranges.count - 1);
    return batch;
}

/* Returns the index of the range that has this block of the payload. */
static size_t search(const struct origins *origins, uint64_t block)
{
    size_t low = 0, high = origins->ranges.count;

    while (high - low > 1) {
        size_t middle = low + (high - low) / 2;

        if (origins->ranges.items[middle].first_block <= block)
            low = middle;
        else
            high = middle;
    }
    return low;
}

/*
 * In each round every range of the batch that still has a block gives one. So the rounds are passed
 * over in stretches, each of which ends when the shortest of those ranges does.
 */
static struct spot locate_in_batch(const struct origins *batch, uint64_t block)
{
    uint64_t left = block - batch->ranges.items[0].first_block;

    for (uint64_t round = 0;;) {
        size_t giving[ORIGINS_AT_ONCE_MAX], count = 0;
        uint64_t stretch = UINT64_MAX;

        for (size_t i = 0; i < batch->ranges.count; i++) {
            if (length_of(batch, i) > round) {
                giving[count++] = i;
                stretch = MIN(stretch, length_of(batch, i) - round);
            }
        }
        if (count == 0) /* The batch does not have the block. */
            return (struct spot){0, block};
        if (left / count < stretch) {
            size_t index = giving[left % count];

            return (struct spot){index,
                                 batch->ranges.items[index].first_block + round + left / count};
        }
        left -= stretch * count;
        round += stretch;
    }
}

static struct spot locate(const struct origins *origins, uint64_t block)
{
    struct origins batch = origins_batch(origins, search(origins, block));
    struct spot spot = locate_in_batch(&batch, block);

    spot.range += (size_t)(batch.ranges.items - origins->ranges.items);
    return spot;
}

const struct origin_range *origins_find(const struct origins *origins, uint64_t block)
{
    return covers(origins, block) ? &origins->ranges.items[locate(origins, block).range] : NULL;
}

uint64_t origins_payload_block(const struct origins *origins, uint64_t block)
{
    return covers(origins, block) ? locate(origins, block).block : block;
}

void origins_put(struct buffer *buffer, const struct origins *origins)
{
    if (origins->ranges.count == 0)
        return;
    wire_put_u64(buffer, origins->end_block);
    wire_put_u32(buffer, origins->at_once);

    for (size_t i = 0; i < origins->ranges.count; i++) {
        wire_put_u64(buffer, origins->ranges.items[i].first_block);
        wire_put_u32(buffer, origins->ranges.items[i].host);
        wire_put_u32(buffer, origins->ranges.items[i].place);
    }
}

bool origins_get(struct span bytes, host_id host_count, uint64_t preamble_blocks,
                 struct origins *origins, struct error *error)
{
    struct reader reader = reader_over(bytes);
    uint64_t previous = 0, end = wire_get_u64(&reader);

    origins->end_block = preamble_blocks + end;
    origins->at_once = wire_get_bounded(&reader, 1, ORIGINS_AT_ONCE_MAX);
    while (reader.left > 0) {
        uint64_t first = wire_get_u64(&reader);
        struct origin_range range = {.first_block = preamble_blocks + first};

        range.host = wire_get_bounded(&reader, 0, host_count - 1);
        range.place = wire_get_u32(&reader);
        if (reader.failed || first < previous || first > end || end > INT64_MAX)
            return FAIL(error, "the list of origins is malformed");
        if (!ARRAY_PUSH(&origins->ranges, range, error))
            return false;
        previous = first;
    }
    return true;
}
