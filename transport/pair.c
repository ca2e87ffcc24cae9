/* The wire encoding of addresses. The rest of pair.h is implemented by each transport. */
#include "transport/pair.h"

void pair_addresses_put(struct buffer *buffer, const struct pair_addresses *addresses)
{
    wire_put_u32(buffer, (uint32_t)addresses->count);
    for (size_t i = 0; i < addresses->count; i++) {
        const struct pair_address *address = &addresses->items[i];

        wire_put_u32(buffer, address->transport);
        wire_put_u8(buffer, address->path);
        wire_put_u8(buffer, address->is_rail);
        wire_put_blob(buffer, (struct span){address->bytes, address->length});
    }
}

void pair_addresses_get(struct reader *reader, struct pair_addresses *addresses)
{
    addresses->count = wire_get_bounded(reader, 0, PAIR_ADDRESSES_MAX);
    for (size_t i = 0; i < addresses->count; i++) {
        struct pair_address *address = &addresses->items[i];

        address->transport = wire_get_bounded(reader, 0, TRANSPORT_KINDS - 1);
        address->path = wire_get_u8(reader);
        address->is_rail = wire_get_u8(reader);
        address->length = (uint8_t)wire_get_bounded(reader, 0, PAIR_ADDRESS_MAX);
        wire_get_raw(reader, address->bytes, address->length);
    }
}
