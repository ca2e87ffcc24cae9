#include "payload/preamble.h"

#include <string.h>

#include "base/memory.h"

static struct prefaced_store *prefaced_of(struct store *store)
{
    return CONTAINER_OF(store, struct prefaced_store, store);
}

static size_t length_of(const struct prefaced_store *self, uint64_t number)
{
    return MIN(self->length - number * self->block_size, self->block_size);
}

/* Renumbers a block for the inner store, if it is one of its own. */
static bool descend(const struct prefaced_store *self, struct block *block)
{
    if (block->number < self->blocks)
        return false;
    block->number -= self->blocks;
    return true;
}

static void shape(struct store *store, struct block *block)
{
    struct prefaced_store *self = prefaced_of(store);

    if (descend(self, block)) {
        self->inner->ops->shape(self->inner, block);
        block->number += self->blocks;
    } else {
        block_shape_single(block, length_of(self, block->number));
        block->preamble = true;
    }
}

static bool read_block(struct store *store, unsigned worker, struct block *block, uint8_t *scratch,
                       struct error *error)
{
    struct prefaced_store *self = prefaced_of(store);

    if (!descend(self, block)) {
        block->extents[0].data = self->bytes + block->number * self->block_size;
        return true;
    }
    bool ok = self->inner->ops->read(self->inner, worker, block, scratch, error);
    block->number += self->blocks;
    return ok;
}

static void survey(struct store *store, unsigned worker, struct block *block, uint8_t *scratch)
{
    struct prefaced_store *self = prefaced_of(store);

    if (self->inner->ops->survey && descend(self, block)) {
        self->inner->ops->survey(self->inner, worker, block, scratch);
        block->number += self->blocks;
    }
}

static bool write_block(struct store *store, unsigned worker, struct block *block,
                        struct error *error)
{
    struct prefaced_store *self = prefaced_of(store);
    const struct extent *extent = &block->extents[0];

    if (descend(self, block)) {
        bool ok = self->inner->ops->write(self->inner, worker, block, error);

        block->number += self->blocks;
        return ok;
    }
    if (!block->preamble || !extent->data || extent->length != length_of(self, block->number))
        return FAIL(error, "the list of files is malformed");
    memcpy(self->bytes + block->number * self->block_size, extent->data, extent->length);
    return true;
}

static void explain_change(struct store *store, struct block *block, uint32_t extent,
                           struct error *error)
{
    struct prefaced_store *self = prefaced_of(store);

    if (self->inner->ops->explain_change && descend(self, block)) {
        self->inner->ops->explain_change(self->inner, block, extent, error);
        block->number += self->blocks;
    }
}

void prefaced_store_init(struct prefaced_store *prefaced, struct store *inner, uint8_t *bytes,
                         size_t length, uint32_t block_size)
{
    *prefaced = (struct prefaced_store){
        .store = {&prefaced->ops},
        .ops = {shape, inner->ops->read ? read_block : NULL, survey, write_block, explain_change},
        .inner = inner,
        .bytes = bytes,
        .length = length,
        .block_size = block_size,
        .blocks = divide_up(length, block_size),
    };
}
