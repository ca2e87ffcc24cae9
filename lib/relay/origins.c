#include "relay/origins.h"

void origins_free(struct origins *origins)
{
    free(origins->ranges.items);
    *origins = (struct origins){0};
}

const struct origin_range *origins_find(const struct origins *origins, uint64_t block)
{
    size_t low = 0, high = origins->ranges.count;

    while (low < high) {
        size_t middle = low + (high - low) / 2;

        if (origins->ranges.items[middle].first_block <= block)
            low = middle + 1;
        else
            high = middle;
    }
    return low > 0 ? &origins->ranges.items[low - 1] : NULL;
}

void origins_put(struct buffer *buffer, const struct origins *origins)
{
    wire_put_u32(buffer, origins->turn_length);
    wire_put_u32(buffer, (uint32_t)origins->ranges.count);
    for (size_t i = 0; i < origins->ranges.count; i++) {
        wire_put_u64(buffer, origins->ranges.items[i].first_block);
        wire_put_u32(buffer, origins->ranges.items[i].host);
        wire_put_u32(buffer, origins->ranges.items[i].place);
    }
}

bool origins_get(struct reader *reader, host_id host_count, uint64_t preamble_blocks,
                 struct origins *origins, struct error *error)
{
    uint64_t previous = 0;

    origins->turn_length = wire_get_u32(reader);
    for (uint32_t left = wire_get_bounded(reader, 0, host_count); left > 0; left--) {
        uint64_t first = wire_get_u64(reader);
        struct origin_range range = {preamble_blocks + first, .host = wire_get_u32(reader)};

        range.place = wire_get_u32(reader);
        reader->failed |=
            first < previous || first > INT64_MAX ||
            (range.host == ORIGIN_IN_TURNS ? origins->turn_length == 0 : range.host >= host_count);
        previous = first;
        if (!reader->failed && !ARRAY_PUSH(&origins->ranges, range, error))
            return false;
    }
    return !reader->failed || FAIL(error, "the list of origins is malformed");
}
