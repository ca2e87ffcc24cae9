#include "api/memory/user_memory.h"

#include <string.h>

#include "api/memory/cuda.h"
#include "base/copy.h"
#include "base/memory.h"

/* A message of this size would push all else out of the caches, and not stay there itself. */
#define UNCACHED_SIZE_MIN (8 * MIB)
#define COPY_STEP MIB

/* A buffer that is not empty. */
struct part {
    uint8_t *data;
    size_t offset; /* Where it begins in the whole. */
    size_t size;
    const struct cuda_stream *stream; /* It is NULL for memory on the host. */
};

struct gpu {
    struct cuda_location location;
    struct cuda_stream *stream;
};

struct user_memory {
    size_t size;
    ARRAY(struct gpu) gpus;
    size_t count;
    struct part parts[];
};

static const struct cuda_stream *
find_or_add_stream(struct user_memory *memory, struct cuda_location location, struct error *error)
{
    for (size_t i = 0; i < memory->gpus.count; i++) {
        const struct gpu *known = &memory->gpus.items[i];

        if (known->location.device == location.device &&
            known->location.context == location.context)
            return known->stream;
    }

    struct gpu added = {location, cuda_stream_create(location, error)};
    if (added.stream && ARRAY_PUSH(&memory->gpus, added, error))
        return added.stream;
    cuda_stream_destroy(added.stream);
    return NULL;
}

static bool add_part(struct user_memory *memory, relaycp_buffer buffer, struct error *error)
{
    struct part *part = &memory->parts[memory->count++];
    struct cuda_location location;

    *part = (struct part){buffer.data, memory->size, buffer.size, NULL};
    memory->size += buffer.size;
    return !cuda_locate(buffer.data, &location) ||
           (part->stream = find_or_add_stream(memory, location, error));
}

struct user_memory *user_memory_create(const relaycp_buffer *buffers, size_t count,
                                       struct error *error)
{
    struct user_memory *memory =
        memory_allocate(1, sizeof *memory + count * sizeof(struct part), error);

    for (size_t i = 0; memory && i < count; i++) {
        if (buffers[i].size > 0 && !add_part(memory, buffers[i], error)) {
            user_memory_destroy(memory);
            return NULL;
        }
    }
    return memory;
}

void user_memory_destroy(struct user_memory *memory)
{
    if (!memory)
        return;
    for (size_t i = 0; i < memory->gpus.count; i++)
        cuda_stream_destroy(memory->gpus.items[i].stream);
    free(memory->gpus.items);
    free(memory);
}

size_t user_memory_size(const struct user_memory *memory)
{
    return memory->size;
}

int user_memory_gpu(const struct user_memory *memory)
{
    return memory->gpus.count > 0 ? memory->gpus.items[0].location.device : USER_MEMORY_NO_GPU;
}

static int compare_with_part(const void *key, const void *item)
{
    size_t offset = *(const size_t *)key;
    const struct part *part = item;

    return offset < part->offset ? -1 : offset - part->offset >= part->size;
}

/* Returns as much of a range as lies in one buffer. It is all zeros beyond the end. */
static struct part first_piece(const struct user_memory *memory, size_t offset, size_t length)
{
    const struct part *part =
        bsearch(&offset, memory->parts, memory->count, sizeof *part, compare_with_part);

    if (!part)
        return (struct part){0};

    size_t skipped = offset - part->offset;
    return (struct part){part->data + skipped, offset, MIN(part->size - skipped, length),
                         part->stream};
}

uint8_t *user_memory_direct(const struct user_memory *memory, size_t offset, size_t length)
{
    struct part piece = first_piece(memory, offset, length);

    return piece.size == length && !piece.stream ? piece.data : NULL;
}

static bool fail_as_too_short(const struct user_memory *memory, struct error *error)
{
    return FAIL(error, "a message does not fit a buffer of %zu bytes", memory->size);
}

bool user_memory_read(const struct user_memory *memory, size_t offset, uint8_t *to, size_t length,
                      struct error *error)
{
    for (size_t done = 0; done < length;) {
        struct part piece = first_piece(memory, offset + done, length - done);

        if (!piece.data)
            return fail_as_too_short(memory, error);
        if (!piece.stream)
            memcpy(to + done, piece.data, piece.size);
        else if (!cuda_copy_from_device(piece.stream, to + done,
                                        (struct span){piece.data, piece.size}, error))
            return false;
        done += piece.size;
    }
    return true;
}

bool user_memory_write(const struct user_memory *memory, size_t offset, struct span from,
                       struct error *error)
{
    for (size_t done = 0; done < from.length;) {
        struct part piece = first_piece(memory, offset + done, from.length - done);
        struct span bytes = {from.data + done, piece.size};

        if (!piece.data)
            return fail_as_too_short(memory, error);
        if (!piece.stream && memory->size < UNCACHED_SIZE_MIN)
            memcpy(piece.data, bytes.data, bytes.length);
        else if (!piece.stream)
            copy_past_cache(piece.data, bytes);
        else if (!cuda_copy_to_device(piece.stream, piece.data, bytes, error))
            return false;
        done += piece.size;
    }
    return true;
}

bool user_memory_append_to(const struct user_memory *memory, struct buffer *to, struct error *error)
{
    uint8_t *room = buffer_reserve(to, memory->size);

    if (to->failed)
        return FAIL_MEMORY(error);
    to->length += memory->size;
    return user_memory_read(memory, 0, room, memory->size, error);
}

bool user_memory_copy(const struct user_memory *to, const struct user_memory *from,
                      struct error *error)
{
    uint8_t *target = user_memory_direct(to, 0, from->size);
    const uint8_t *source = user_memory_direct(from, 0, from->size);

    if (target && source) {
        memmove(target, source, from->size);
        return true;
    }

    uint8_t *between = memory_allocate(MIN(from->size, COPY_STEP), 1, error);
    bool ok = between != NULL;
    for (size_t done = 0, step; ok && done < from->size; done += step) {
        step = MIN(from->size - done, COPY_STEP);
        ok = user_memory_read(from, done, between, step, error) &&
             user_memory_write(to, done, (struct span){between, step}, error);
    }
    free(between);
    return ok;
}
