#include "api/group/message_list.h"

#include <string.h>

#include "base/memory.h"

/* The engine touches only blocks that have been given room and are not yet released. */
static uint8_t *locate(struct block_io *io, uint64_t block, size_t *length)
{
    struct message_list *messages = CONTAINER_OF(io, struct message_list, io);
    const struct group_message *message;

    pthread_mutex_lock(&messages->lock);
    for (message = STAILQ_FIRST(&messages->list); block >= message->end_block;)
        message = STAILQ_NEXT(message, link);
    pthread_mutex_unlock(&messages->lock);

    size_t offset = (block - message->first_block) * messages->block_size;
    *length = MIN(message->size - offset, messages->block_size);
    return message->data + offset;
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

void message_list_init(struct message_list *messages)
{
    static const struct block_io_ops ops = {
        .shape = shape, .read = read_block, .write = write_block, .explain_change = explain_change};

    *messages = (struct message_list){.io.ops = &ops, .lock = PTHREAD_MUTEX_INITIALIZER};
    STAILQ_INIT(&messages->list);
}

bool message_list_add(struct message_list *messages, const void *data, size_t size,
                      struct error *error)
{
    struct group_message *message = memory_allocate(1, sizeof *message, error);

    if (!message)
        return false;
    *message = (struct group_message){.number = messages->count++,
                                      .size = size,
                                      .data = (uint8_t *)data,
                                      .first_block = messages->blocks};
    message->end_block = messages->blocks += number_divide_up(size, messages->block_size);
    pthread_mutex_lock(&messages->lock);
    STAILQ_INSERT_TAIL(&messages->list, message, link);
    pthread_mutex_unlock(&messages->lock);
    return true;
}

struct group_message *message_list_find(const struct message_list *messages, uint64_t number)
{
    struct group_message *message;

    STAILQ_FOREACH (message, &messages->list, link)
        if (message->number >= number)
            break;
    return message && message->number == number ? message : NULL;
}

void message_list_drop_first(struct message_list *messages)
{
    struct group_message *first = STAILQ_FIRST(&messages->list);

    pthread_mutex_lock(&messages->lock);
    STAILQ_REMOVE_HEAD(&messages->list, link);
    pthread_mutex_unlock(&messages->lock);
    free(first);
}
