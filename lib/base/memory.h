/* Allocation that reports through the error convention, and small helpers for arrays. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/param.h> /* MIN, MAX */

#include "base/error.h"

#define KIB ((size_t)1024)
#define MIB (1024 * KIB)

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define CONTAINER_OF(pointer, type, member) \
    ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

/* Returns `count` zeroed items for free(), also when `count` is 0. */
void *allocate(size_t count, size_t size, struct error *error);

/* Returns a copy of `text` for free(). */
char *copy_string(const char *text, struct error *error);

/* Returns zeroed pages for munmap(). A child does not inherit them, so a device can pin them. */
void *map_buffers(size_t size, struct error *error);

/* A growable array. All zeros is an empty one; free `items` to release it. */
#define ARRAY(type)      \
    struct {             \
        type *items;     \
        size_t count;    \
        size_t capacity; \
    }

/* Appends `item`. False, with the array unchanged, if memory runs out. */
#define ARRAY_PUSH(array, item, error)                                                          \
    (array_make_room(&(array)->items, (array)->count, &(array)->capacity,                       \
                     sizeof *(array)->items /* NOLINT(bugprone-sizeof-expression) */, error) && \
     ((array)->items[(array)->count++] = (item), true))

bool array_make_room(void *items_address, size_t count, size_t *capacity, size_t size,
                     struct error *error);

static inline uint64_t divide_up(uint64_t dividend, uint64_t divisor)
{
    return dividend / divisor + (dividend % divisor != 0);
}

/* -1, 0 or 1, for qsort. */
static inline int compare_numbers(uint64_t left, uint64_t right)
{
    return (left > right) - (left < right);
}
