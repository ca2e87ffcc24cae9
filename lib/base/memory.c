#include "base/memory.h"

#include <string.h>
#include <sys/mman.h>

void *memory_allocate(size_t count, size_t size, struct error *error)
{
    void *items = calloc(MAX(count, 1), size);

    if (!items)
        error_set(error, "out of memory");
    return items;
}

char *memory_copy_string(const char *text, struct error *error)
{
    char *copy = strdup(text);

    if (!copy)
        error_set(error, "out of memory");
    return copy;
}

void *memory_map_buffers(size_t size, struct error *error)
{
    void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (pages != MAP_FAILED && madvise(pages, size, MADV_DONTFORK) == 0)
        return pages;
    error_set_errno(error, "cannot get %zu KiB for buffers", size / KIB);
    if (pages != MAP_FAILED)
        munmap(pages, size);
    return NULL;
}

bool memory_grow_array(void *items_address, size_t count, size_t *capacity, size_t size,
                       struct error *error)
{
    size_t larger = MAX(2 * count, 8);
    void *items;

    if (count < *capacity)
        return true;
    memcpy(&items, items_address, sizeof items);
    items = larger <= SIZE_MAX / size ? realloc(items, larger * size) : NULL;
    if (!items)
        return FAIL_MEMORY(error);
    memcpy(items_address, &items, sizeof items);
    *capacity = larger;
    return true;
}
