#include "transport/pair.h"

void put_addresses(struct buffer *buffer, const struct pair_addresses *addresses)
{
    put_u32(buffer, (uint32_t)addresses->count);
    for (size_t i = 0; i < addresses->count; i++)
        put_blob(buffer, (struct span){addresses->items[i].bytes, addresses->items[i].length});
}

void get_addresses(struct reader *reader, struct pair_addresses *addresses)
{
    addresses->count = get_bounded(reader, 0, PAIR_ADDRESSES_MAX);
    for (size_t i = 0; i < addresses->count; i++) {
        struct pair_address *address = &addresses->items[i];

        address->length = (uint8_t)get_bounded(reader, 0, PAIR_ADDRESS_MAX);
        get_raw(reader, address->bytes, address->length);
    }
}
