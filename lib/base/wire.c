#include "base/wire.h"

#include <endian.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/memory.h"

struct buffer buffer_over(void *storage, size_t capacity)
{
    return (struct buffer){.data = storage, .capacity = capacity, .fixed = true};
}

void buffer_free(struct buffer *buffer)
{
    if (!buffer->fixed)
        free(buffer->data);
    *buffer = (struct buffer){0};
}

struct span buffer_span(const struct buffer *buffer)
{
    return (struct span){buffer->data, buffer->length};
}

uint8_t *buffer_reserve(struct buffer *buffer, size_t length)
{
    if (!buffer->failed && (!buffer->data || length > buffer->capacity - buffer->length)) {
        size_t capacity = MAX(buffer->length + length, 2 * buffer->capacity + 64);
        uint8_t *data = buffer->fixed ? NULL : realloc(buffer->data, capacity);

        buffer->failed = !data;
        if (data) {
            buffer->data = data;
            buffer->capacity = capacity;
        }
    }
    return buffer->failed ? NULL : buffer->data + buffer->length;
}

void buffer_drop(struct buffer *buffer, size_t length)
{
    buffer->length -= length;
    if (length > 0)
        memmove(buffer->data, buffer->data + length, buffer->length);
}

void buffer_printf(struct buffer *buffer, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    size_t length = (size_t)vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);

    char *room = (char *)buffer_reserve(buffer, length + 1);
    if (!room)
        return;
    va_start(arguments, format);
    vsnprintf(room, length + 1, format, arguments);
    va_end(arguments);
    buffer->length += length;
}

const char *buffer_text(struct buffer *buffer)
{
    uint8_t *end = buffer_reserve(buffer, 1);

    if (!end)
        return "";
    *end = 0;
    return (const char *)buffer->data;
}

void buffer_append(struct buffer *buffer, const void *data, size_t length)
{
    uint8_t *room = buffer_reserve(buffer, length);

    if (room && length > 0) {
        memcpy(room, data, length);
        buffer->length += length;
    }
}

void wire_put_u8(struct buffer *buffer, uint8_t value)
{
    buffer_append(buffer, &value, sizeof value);
}

void wire_put_u16(struct buffer *buffer, uint16_t value)
{
    buffer_append(buffer, &(uint16_t){htobe16(value)}, sizeof value);
}

void wire_put_u32(struct buffer *buffer, uint32_t value)
{
    buffer_append(buffer, &(uint32_t){htobe32(value)}, sizeof value);
}

void wire_put_u64(struct buffer *buffer, uint64_t value)
{
    buffer_append(buffer, &(uint64_t){htobe64(value)}, sizeof value);
}

void wire_put_string(struct buffer *buffer, const char *text)
{
    buffer_append(buffer, text, strlen(text) + 1);
}

void wire_put_blob(struct buffer *buffer, struct span blob)
{
    buffer->failed |= blob.length > UINT32_MAX;
    wire_put_u32(buffer, (uint32_t)blob.length);
    buffer_append(buffer, blob.data, blob.length);
}

struct reader reader_over(struct span bytes)
{
    return (struct reader){.at = bytes.data, .left = bytes.length};
}

bool reader_finished(const struct reader *reader)
{
    return !reader->failed && reader->left == 0;
}

struct span wire_get_span(struct reader *reader, size_t length)
{
    struct span span = {reader->at, length};

    if (reader->failed || length > reader->left) {
        *reader = (struct reader){.failed = true};
        return (struct span){0};
    }
    if (length > 0) {
        reader->at += length;
        reader->left -= length;
    }
    return span;
}

void wire_get_raw(struct reader *reader, void *data, size_t length)
{
    struct span span = wire_get_span(reader, length);

    if (span.data)
        memcpy(data, span.data, length);
    else
        memset(data, 0, length);
}

uint8_t wire_get_u8(struct reader *reader)
{
    uint8_t value;

    wire_get_raw(reader, &value, sizeof value);
    return value;
}

uint16_t wire_get_u16(struct reader *reader)
{
    uint16_t value;

    wire_get_raw(reader, &value, sizeof value);
    return be16toh(value);
}

uint32_t wire_get_u32(struct reader *reader)
{
    uint32_t value;

    wire_get_raw(reader, &value, sizeof value);
    return be32toh(value);
}

uint64_t wire_get_u64(struct reader *reader)
{
    uint64_t value;

    wire_get_raw(reader, &value, sizeof value);
    return be64toh(value);
}

const char *wire_get_string(struct reader *reader)
{
    size_t length = reader->left > 0 ? strnlen((const char *)reader->at, reader->left) : 0;
    struct span span = wire_get_span(reader, length + 1);

    return span.data ? (const char *)span.data : "";
}

struct span wire_get_blob(struct reader *reader)
{
    return wire_get_span(reader, wire_get_u32(reader));
}

uint32_t wire_get_bounded(struct reader *reader, uint32_t lowest, uint32_t highest)
{
    uint32_t value = wire_get_u32(reader);

    if (value >= lowest && value <= highest)
        return value;
    *reader = (struct reader){.failed = true};
    return lowest;
}

const char **wire_list_strings(struct span strings, struct error *error)
{
    size_t count = 0;

    for (size_t i = 0; i < strings.length; i++)
        count += strings.data[i] == 0;

    const char **list = memory_allocate(count + 1, sizeof *list, error);
    struct reader reader = reader_over(strings);
    for (size_t i = 0; list && i < count; i++)
        list[i] = wire_get_string(&reader);
    return list;
}

struct span span_of(const char *text)
{
    return (struct span){(const uint8_t *)text, strlen(text)};
}

bool span_equal(struct span left, struct span right)
{
    return left.length == right.length &&
           (left.length == 0 || memcmp(left.data, right.data, left.length) == 0);
}
