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

    for (size_t i = 0; i < origins->ranges.count; i++) {
        wire_put_u64(buffer, origins->ranges.items[i].first_block);
        wire_put_u32(buffer, origins->ranges.items[i].host);
        wire_put_u32(buffer, origins->ranges.items[i].place);
    }
}

bool origins_get(struct span bytes, host_id host_count, uint64_t preamble_blocks,
                 struct origins *origins, struct error *error)
{
    uint64_t previous = 0;

    for (struct reader reader = reader_over(bytes); reader.left > 0;) {
        uint64_t first = wire_get_u64(&reader);
        struct origin_range range = {.first_block = preamble_blocks + first};

        range.host = wire_get_bounded(&reader, 0, host_count - 1);
        range.place = wire_get_u32(&reader);
        if (reader.failed || first < previous || first > INT64_MAX)
            return FAIL(error, "the list of origins is malformed");
        if (!ARRAY_PUSH(&origins->ranges, range, error))
            return false;
        previous = first;
    }
    return true;
}
