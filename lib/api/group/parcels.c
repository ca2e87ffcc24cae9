#include "api/group/parcels.h"

#include <string.h>

#include "base/memory.h"

/* The engine touches only blocks that have been given room and are not yet released. */
static uint8_t *locate(struct block_io *io, uint64_t block, size_t *length)
{
    struct parcels *parcels = CONTAINER_OF(io, struct parcels, io);
    const struct parcel *parcel;

    pthread_mutex_lock(&parcels->lock);
    for (parcel = STAILQ_FIRST(&parcels->list); block >= parcel->end_block;)
        parcel = STAILQ_NEXT(parcel, link);
    pthread_mutex_unlock(&parcels->lock);

    size_t offset = (block - parcel->first_block) * parcels->block_size;
    *length = MIN(parcel->size - offset, parcels->block_size);
    return parcel->data + offset;
}

static void shape(struct block_io *io, struct block *block)
{
    size_t length;

    locate(io, block->number, &length);
    block_shape_single(block, length);
}

static bool read_block(struct block_io *io, unsigned worker, struct block *block, uint8_t *scratch,
                       struct error *error)
{
    block->extents[0].data = locate(io, block->number, &(size_t){0});
    return true;
}

static bool write_block(struct block_io *io, unsigned worker, struct block *block,
                        struct error *error)
{
    const struct extent *extent = block->extents;
    size_t length;
    uint8_t *place = locate(io, block->number, &length);

    if (block->count != 1 || extent->state != EXTENT_PRESENT || extent->length != length)
        return FAIL(error, "a block does not fit its message");
    memcpy(place, extent->data, length);
    return true;
}

static void explain_change(struct block_io *io, struct block *block, uint32_t extent,
                           struct error *error)
{
    error_set(error, "the buffer changed while it was being sent");
}

void parcels_init(struct parcels *parcels)
{
    static const struct block_io_ops ops = {
        .shape = shape, .read = read_block, .write = write_block, .explain_change = explain_change};

    *parcels = (struct parcels){.io.ops = &ops, .lock = PTHREAD_MUTEX_INITIALIZER};
    STAILQ_INIT(&parcels->list);
}

bool parcels_add(struct parcels *parcels, const void *data, size_t size, struct error *error)
{
    struct parcel *parcel = memory_allocate(1, sizeof *parcel, error);

    if (!parcel)
        return false;
    *parcel = (struct parcel){.number = parcels->count++,
                              .size = size,
                              .data = (uint8_t *)data,
                              .first_block = parcels->blocks};
    parcel->end_block = parcels->blocks += number_divide_up(size, parcels->block_size);
    pthread_mutex_lock(&parcels->lock);
    STAILQ_INSERT_TAIL(&parcels->list, parcel, link);
    pthread_mutex_unlock(&parcels->lock);
    return true;
}

struct parcel *parcels_find(const struct parcels *parcels, uint64_t number)
{
    struct parcel *parcel;

    STAILQ_FOREACH (parcel, &parcels->list, link)
        if (parcel->number >= number)
            break;
    return parcel && parcel->number == number ? parcel : NULL;
}

void parcels_drop_first(struct parcels *parcels)
{
    struct parcel *first = STAILQ_FIRST(&parcels->list);

    pthread_mutex_lock(&parcels->lock);
    STAILQ_REMOVE_HEAD(&parcels->list, link);
    pthread_mutex_unlock(&parcels->lock);
    free(first);
}
