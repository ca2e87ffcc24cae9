#include "api/memory/message_list.h"

#include "base/memory.h"

/* The bytes of one block. */
struct range {
    const struct user_memory *memory;
    size_t offset;
    size_t length;
};

void staging_free(struct staging *staging)
{
    for (size_t i = 0; i < WORKERS_MAX; i++)
        cuda_pinned_free(&staging->by_worker[i]);
}

static struct message_list *list_of(struct block_io *io)
{
    return CONTAINER_OF(io, struct message_list, io);
}

/* The engine touches only blocks that have been given room and are not yet released. */
static struct range locate(struct message_list *messages, uint64_t block)
{
    const struct listed_message *message;

    pthread_mutex_lock(&messages->lock);
    for (message = STAILQ_FIRST(&messages->list); block >= message->end_block;)
        message = STAILQ_NEXT(message, link);
    pthread_mutex_unlock(&messages->lock);

    size_t offset = (block - message->first_block) * messages->block_size;
    return (struct range){message->memory, offset,
                          MIN(message->size - offset, messages->block_size)};
}

/*
 * Finds where the processor can work on a range: in place, or in pinned memory. It is NULL for one
 * that spans several buffers of a message on the host.
 */
static bool find_workplace(struct message_list *messages, unsigned worker, struct range range,
                           uint8_t **workplace, struct error *error)
{
    struct cuda_pinned *pinned = &messages->staging->by_worker[worker];
    int gpu = user_memory_gpu(range.memory);

    *workplace = user_memory_direct(range.memory, range.offset, range.length);
    if (*workplace || gpu == USER_MEMORY_NO_GPU)
        return true;
    if (!cuda_pinned_reserve(pinned, gpu, messages->block_size, error))
        return false;
    *workplace = pinned->data;
    return true;
}

static bool is_in_place(struct range range, const uint8_t *data)
{
    return data == user_memory_direct(range.memory, range.offset, range.length);
}

static void shape(struct block_io *io, struct block *block)
{
    block_shape_single(block, locate(list_of(io), block->number).length);
}

static bool read_block(struct block_io *io, unsigned worker, struct block *block, uint8_t *scratch,
                       struct error *error)
{
    struct range range = locate(list_of(io), block->number);
    uint8_t *data;

    if (!find_workplace(list_of(io), worker, range, &data, error))
        return false;
    data = data ? data : scratch;
    block->extents[0].data = data;
    return is_in_place(range, data) ||
           user_memory_read(range.memory, range.offset, data, range.length, error);
}

static bool find_room(struct block_io *io, unsigned worker, uint64_t number, struct buffer *room,
                      struct error *error)
{
    struct range range = locate(list_of(io), number);
    uint8_t *data;

    if (!find_workplace(list_of(io), worker, range, &data, error))
        return false;
    if (data)
        *room = buffer_over(data, range.length);
    return true;
}

static bool write_block(struct block_io *io, unsigned worker, struct block *block,
                        struct error *error)
{
    const struct extent *extent = block->extents;
    struct range range = locate(list_of(io), block->number);
    struct span bytes = {extent->data, range.length};
    uint8_t *workplace;

    if (block->count != 1 || extent->state != EXTENT_PRESENT || extent->length != range.length)
        return FAIL(error, "a block does not fit its message");
    if (is_in_place(range, bytes.data))
        return true;
    if (!find_workplace(list_of(io), worker, range, &workplace, error))
        return false;
    /* A block for a GPU that needed no opening is still in its slot, which is not pinned. */
    if (workplace && workplace != bytes.data && !is_in_place(range, workplace))
        bytes.data = memcpy(workplace, bytes.data, bytes.length);
    return user_memory_write(range.memory, range.offset, bytes, error);
}

static size_t find_bytes(struct block_io *io, uint64_t number, uint8_t **bytes)
{
    struct range range = locate(list_of(io), number);

    *bytes = user_memory_direct(range.memory, range.offset, range.length);
    return range.length;
}

static void explain_change(struct block_io *io, struct block *block, uint32_t extent,
                           struct error *error)
{
    error_set(error, "the buffer changed while it was being sent");
}

void message_list_init(struct message_list *messages, struct staging *staging)
{
    static const struct block_io_ops ops = {.shape = shape,
                                            .read = read_block,
                                            .find_room = find_room,
                                            .write = write_block,
                                            .explain_change = explain_change,
                                            .find_bytes = find_bytes};

    *messages = (struct message_list){
        .io.ops = &ops, .staging = staging, .lock = PTHREAD_MUTEX_INITIALIZER};
    STAILQ_INIT(&messages->list);
}

struct listed_message *message_list_add(struct message_list *messages, size_t size,
                                        struct error *error)
{
    struct listed_message *message = memory_allocate(1, sizeof *message, error);

    if (!message)
        return NULL;
    *message = (struct listed_message){
        .number = messages->count++, .size = size, .first_block = messages->blocks};
    message->end_block = messages->blocks += number_divide_up(size, messages->block_size);
    pthread_mutex_lock(&messages->lock);
    STAILQ_INSERT_TAIL(&messages->list, message, link);
    pthread_mutex_unlock(&messages->lock);
    return message;
}

struct listed_message *message_list_find(const struct message_list *messages, uint64_t number)
{
    struct listed_message *message;

    STAILQ_FOREACH (message, &messages->list, link)
        if (message->number >= number)
            break;
    return message && message->number == number ? message : NULL;
}

void message_list_drop_first(struct message_list *messages)
{
    struct listed_message *first = STAILQ_FIRST(&messages->list);

    pthread_mutex_lock(&messages->lock);
    STAILQ_REMOVE_HEAD(&messages->list, link);
    pthread_mutex_unlock(&messages->lock);
    free(first);
}
