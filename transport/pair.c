/*
 * The choice of a rail, and the encoding of addresses. The rest of pair.h is implemented by each
 * transport.
 */
#include "transport/pair.h"

size_t transport_count_rails(const struct transport *first)
{
    size_t count = 1;

    while ((first = first->next_rail))
        count++;
    return count;
}

struct transport *transport_rail_towards(struct transport *first,
                                         const struct pair_address *address)
{
    struct transport *by_number = first;

    if (!first->next_rail)
        return first;
    for (size_t left = address->path % transport_count_rails(first); left > 0; left--)
        by_number = by_number->next_rail;

    struct transport *rail = by_number;
    while (!rail->ops->shares_network(rail, address)) {
        rail = rail->next_rail ? rail->next_rail : first;
        if (rail == by_number)
            break;
    }
    return rail;
}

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
        address->is_one_of_several = address->is_for_blocks = false;
        address->length = (uint8_t)wire_get_bounded(reader, 0, PAIR_ADDRESS_MAX);
        wire_get_raw(reader, address->bytes, address->length);
    }
}
