#include "relay/zero_runs.h"

#include <string.h>

#include "base/zeros.h"

#define ZEROS_BIT (1U << 31)

bool zero_runs_found(const struct span *parts, size_t count)
{
    for (const struct span *part = parts; part < parts + count; part++)
        for (size_t at = 0; at + ZEROS_PAGE_SIZE <= part->length; at += ZEROS_PAGE_SIZE)
            if (zeros_only((struct span){part->data + at, ZEROS_PAGE_SIZE}))
                return true;
    return false;
}

void zero_runs_pack(const struct span *parts, size_t count, struct buffer *packed)
{
    for (size_t i = 0; i < count; i++) {
        for (struct reader rest = reader_over(parts[i]); rest.left > 0;) {
            struct run run = zeros_next_run(&rest, 0);

            wire_put_u32(packed, (uint32_t)run.bytes.length | (run.is_zeros ? ZEROS_BIT : 0));
            if (!run.is_zeros)
                buffer_append(packed, run.bytes.data, run.bytes.length);
        }
    }
}

bool zero_runs_unpack(struct span packed, struct buffer *data)
{
    for (struct reader rest = reader_over(packed); rest.left > 0;) {
        uint32_t header = wire_get_u32(&rest), length = header & ~ZEROS_BIT;
        uint8_t *room = buffer_reserve(data, length);

        if (!room)
            return false;
        if (header & ZEROS_BIT)
            memset(room, 0, length);
        else
            wire_get_raw(&rest, room, length);
        if (rest.failed)
            return false;
        data->length += length;
    }
    return true;
}
