#include "transport/pair.h"

void put_addresses(struct buffer *buffer, const struct pair_addresses *addresses)
{
    put_u32(buffer, (uint32_t)addresses->count);
    for (size_t i = 0; i < addresses->count; i++) {
        const struct pair_address *address = &addresses->items[i];

        put_u32(buffer, address->transport);
        put_u8(buffer, address->path);
        put_blob(buffer, (struct span){address->bytes, address->length});
    }
}

void get_addresses(struct reader *reader, struct pair_addresses *addresses)
{
    addresses->count = get_bounded(reader, 0, PAIR_ADDRESSES_MAX);
    for (size_t i = 0; i < addresses->count; i++) {
        struct pair_address *address = &addresses->items[i];

        address->transport = get_bounded(reader, 0, TRANSPORT_KINDS - 1);
        address->path = get_u8(reader);
        address->length = (uint8_t)get_bounded(reader, 0, PAIR_ADDRESS_MAX);
        get_raw(reader, address->bytes, address->length);
    }
}
