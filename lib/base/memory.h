/* Allocation that reports through the error convention, and helpers for arrays and lists. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/param.h> /* It defines MIN and MAX. */

#include "base/error.h"
#include "base/number.h"

#define KIB ((size_t)1024)
#define MIB (1024 * KIB)

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define CONTAINER_OF(pointer, type, member) \
    ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

/* Returns `count` zeroed items for free(), also when `count` is 0. */
void *memory_allocate(size_t count, size_t size, struct error *error);

/* Returns a copy of `text` for free(). */
char *memory_copy_string(const char *text, struct error *error);

/* Returns zeroed pages for munmap(). A child does not inherit them, so a device can pin them. */
void *memory_map_buffers(size_t size, struct error *error);

/* A growable array. All zeros is an empty one; free `items` to release it. */
#define ARRAY(type)      \
    struct {             \
        type *items;     \
        size_t count;    \
        size_t capacity; \
    }

/* Appends `item`. False, with the array unchanged, if memory runs out. */
#define ARRAY_PUSH(array, item, error)                                                            \
    (memory_grow_array(&(array)->items, (array)->count, &(array)->capacity,                       \
                       sizeof *(array)->items /* NOLINT(bugprone-sizeof-expression) */, error) && \
     ((array)->items[(array)->count++] = (item), true))

/* Makes room for one more item. Only ARRAY_PUSH calls it. */
bool memory_grow_array(void *items_address, size_t count, size_t *capacity, size_t size,
                       struct error *error);

/*
 * Declares `item`, and visits a list of <sys/queue.h> whose KIND is LIST, TAILQ or the like. The
 * body may remove and free `item`, but no other element.
 */
#define FOR_EACH_SAFE(KIND, item, head, field)                                          \
    for (__typeof__(KIND##_FIRST(head))(item) = KIND##_FIRST(head), item##_next = NULL; \
         (item) && (item##_next = KIND##_NEXT(item, field), true); (item) = item##_next)
