#include "payload/preamble.h"

#include <string.h>

#include "base/memory.h"

static struct preamble_io *preamble_of(struct block_io *io)
{
    return CONTAINER_OF(io, struct preamble_io, io);
}

static size_t length_of(const struct preamble_io *self, uint64_t number)
{
    return MIN(self->length - number * self->block_size, self->block_size);
}

/*
 * Returns false for a block of the preamble. Any other block gets the number that the inner block
 * I/O knows it by, and the caller must give it its `number` again afterwards.
 */
static bool renumber_for_inner(const struct preamble_io *self, struct block *block,
                               uint64_t *number)
{
    *number = block->number;
    if (block->number < self->blocks)
        return false;
    if (self->origins)
        block->number = origins_payload_block(self->origins, block->number);
    block->number -= self->blocks;
    return true;
}

static void shape(struct block_io *io, struct block *block)
{
    struct preamble_io *self = preamble_of(io);
    uint64_t number;

    if (renumber_for_inner(self, block, &number)) {
        self->inner->ops->shape(self->inner, block);
        block->number = number;
    } else {
        block_shape_single(block, length_of(self, block->number));
        block->preamble = true;
    }
}

static bool read_block(struct block_io *io, unsigned worker, struct block *block, uint8_t *scratch,
                       struct error *error)
{
    struct preamble_io *self = preamble_of(io);
    uint64_t number;

    if (!renumber_for_inner(self, block, &number)) {
        block->extents[0].data = self->bytes + block->number * self->block_size;
        return true;
    }
    bool ok = self->inner->ops->read(self->inner, worker, block, scratch, error);
    block->number = number;
    return ok;
}

static void hash_old(struct block_io *io, unsigned worker, struct block *block,
                     struct old_extent *old, uint8_t *scratch)
{
    struct preamble_io *self = preamble_of(io);
    uint64_t number;

    if (self->inner->ops->hash_old && renumber_for_inner(self, block, &number)) {
        self->inner->ops->hash_old(self->inner, worker, block, old, scratch);
        block->number = number;
    }
}

static void read_bases(struct block_io *io, unsigned worker, struct block *block)
{
    struct preamble_io *self = preamble_of(io);
    uint64_t number;

    if (self->inner->ops->read_bases && renumber_for_inner(self, block, &number)) {
        self->inner->ops->read_bases(self->inner, worker, block);
        block->number = number;
    }
}

static bool secure_old(struct block_io *io, unsigned worker, struct block *block, uint8_t *scratch)
{
    struct preamble_io *self = preamble_of(io);
    uint64_t number;

    if (!self->inner->ops->secure_old || !renumber_for_inner(self, block, &number))
        return true;

    bool ok = self->inner->ops->secure_old(self->inner, worker, block, scratch);
    block->number = number;
    return ok;
}

static bool write_block(struct block_io *io, unsigned worker, struct block *block,
                        struct error *error)
{
    struct preamble_io *self = preamble_of(io);
    uint64_t number;
    const struct extent *extent = &block->extents[0];

    if (renumber_for_inner(self, block, &number)) {
        bool ok = self->inner->ops->write(self->inner, worker, block, error);

        block->number = number;
        return ok;
    }
    if (!block->preamble || !extent->data || extent->length != length_of(self, block->number))
        return FAIL(error, "the list of files is malformed");
    memcpy(self->bytes + block->number * self->block_size, extent->data, extent->length);
    return true;
}

static void explain_change(struct block_io *io, struct block *block, uint32_t extent,
                           struct error *error)
{
    struct preamble_io *self = preamble_of(io);
    uint64_t number;

    if (self->inner->ops->explain_change && renumber_for_inner(self, block, &number)) {
        self->inner->ops->explain_change(self->inner, block, extent, error);
        block->number = number;
    }
}

void preamble_io_init(struct preamble_io *preamble, struct block_io *inner, uint8_t *bytes,
                      size_t length, uint32_t block_size)
{
    *preamble = (struct preamble_io){
        .io = {&preamble->ops},
        .ops = {shape, inner->ops->read ? read_block : NULL, hash_old, read_bases, secure_old,
                .write = write_block, explain_change},
        .inner = inner,
        .bytes = bytes,
        .length = length,
        .block_size = block_size,
        .blocks = number_divide_up(length, block_size),
    };
}
