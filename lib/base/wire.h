/*
 * Byte buffers, and the wire encoding: big-endian integers, strings that end in a zero byte, and
 * blobs that start with a 32-bit length. Where a comment says that a buffer or span holds
 * "strings", it means such strings, one after another.
 *
 * Failure is sticky on both sides. After a put or get fails, later ones do nothing and give zeros
 * or empty strings, so a caller checks `failed` once, at the end.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

/* Bytes that belong to somebody else. */
struct span {
    const uint8_t *data;
    size_t length;
};

/* All zeros is an empty buffer that grows on the heap. */
struct buffer {
    uint8_t *data;
    size_t length;
    size_t capacity;
    bool fixed; /* The storage is the caller's, so the buffer fails instead of growing. */
    bool failed;
};

struct reader {
    const uint8_t *at;
    size_t left;
    bool failed;
};

struct span span_of(const char *text);
bool span_equal(struct span left, struct span right);

/* Returns an empty buffer that writes into `storage`, and never grows. */
struct buffer buffer_over(void *storage, size_t capacity);

/* Declares such a buffer, with `capacity` bytes of storage on the stack. */
#define STACK_BUFFER(name, capacity)  \
    uint8_t name##_storage[capacity]; \
    struct buffer name = buffer_over(name##_storage, sizeof name##_storage)

void buffer_free(struct buffer *buffer);
struct span buffer_span(const struct buffer *buffer);

/* Returns room for `length` more bytes without counting them in, or NULL. */
uint8_t *buffer_reserve(struct buffer *buffer, size_t length);

/* Removes the first `length` bytes. */
void buffer_drop(struct buffer *buffer, size_t length);

/* Appends text. A zero byte follows it that `length` does not count. */
PRINTF_LIKE(2) void buffer_printf(struct buffer *buffer, const char *format, ...);

/* Returns the contents as a string, which is valid until the next change, or "" after a failure. */
const char *buffer_text(struct buffer *buffer);

void buffer_append(struct buffer *buffer, const void *data, size_t length);
void wire_put_u8(struct buffer *buffer, uint8_t value);
void wire_put_u16(struct buffer *buffer, uint16_t value);
void wire_put_u32(struct buffer *buffer, uint32_t value);
void wire_put_u64(struct buffer *buffer, uint64_t value);
void wire_put_string(struct buffer *buffer, const char *text);
void wire_put_blob(struct buffer *buffer, struct span blob);

struct reader reader_over(struct span bytes);

/* Returns whether everything was read and nothing failed. */
bool reader_finished(const struct reader *reader);

/* Strings and spans point into the reader's bytes. */
struct span wire_get_span(struct reader *reader, size_t length);
void wire_get_raw(struct reader *reader, void *data, size_t length);
uint8_t wire_get_u8(struct reader *reader);
uint16_t wire_get_u16(struct reader *reader);
uint32_t wire_get_u32(struct reader *reader);
uint64_t wire_get_u64(struct reader *reader);
const char *wire_get_string(struct reader *reader);
struct span wire_get_blob(struct reader *reader);

/* Reads a 32-bit number. Outside [lowest, highest], it fails the reader and returns `lowest`. */
uint32_t wire_get_bounded(struct reader *reader, uint32_t lowest, uint32_t highest);

/* Returns an array for free(), of pointers to each string in `strings` and then NULL. */
const char **wire_list_strings(struct span strings, struct error *error);
