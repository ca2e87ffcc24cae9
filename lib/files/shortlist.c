#include "files/shortlist.h"

#include <limits.h>
#include <string.h>

static uint32_t hash_of(struct span path)
{
    return lookup_hash(path, 0);
}

static struct shortlist_item *find(const struct shortlist *shortlist, struct span path)
{
    uint32_t position;

    for (struct lookup_cursor cursor = lookup_start(&shortlist->index, hash_of(path));
         lookup_next(&cursor, &position);) {
        struct shortlist_item *item = &shortlist->items.items[position];

        if (span_equal(span_of((const char *)shortlist->paths.data + item->text), path))
            return item;
    }
    return NULL;
}

static bool add_path(struct shortlist *shortlist, struct span path, struct error *error)
{
    const struct shortlist_item item = {.text = shortlist->paths.length};

    if (find(shortlist, path))
        return true;
    shortlist->additions++;
    buffer_append(&shortlist->paths, path.data, path.length);
    wire_put_u8(&shortlist->paths, 0);
    return (!shortlist->paths.failed || FAIL_MEMORY(error)) &&
           ARRAY_PUSH(&shortlist->items, item, error) &&
           lookup_add(&shortlist->index, hash_of(path), (uint32_t)shortlist->items.count - 1,
                      error);
}

bool shortlist_add(struct shortlist *shortlist, const char *name, struct error *error)
{
    uint8_t storage[PATH_MAX];
    struct span path = {storage, 0};

    for (size_t length; *name; name += length + (name[length] == '/')) {
        const struct span component = {(const uint8_t *)name, length = strcspn(name, "/")};

        if (length == 0 || span_equal(component, span_of(".")))
            continue;
        if (span_equal(component, span_of(".."))) {
            const uint8_t *slash = memrchr(storage, '/', path.length);

            if (path.length == 0)
                return true;
            path.length = slash ? (size_t)(slash - storage) : 0;
            continue;
        }
        /* No walk takes a path as long as this. */
        if (path.length + 1 + length >= sizeof storage)
            return true;
        if (path.length > 0)
            storage[path.length++] = '/';
        memcpy(storage + path.length, component.data, length);
        path.length += length;
        if (!add_path(shortlist, path, error))
            return false;
    }

    struct shortlist_item *item = find(shortlist, path);
    if (item && !item->is_named) {
        item->is_named = true;
        shortlist->additions++;
    }
    return true;
}

bool shortlist_add_all(struct shortlist *shortlist, struct span names, struct error *error)
{
    for (struct reader reader = reader_over(names); reader.left > 0;)
        if (!shortlist_add(shortlist, wire_get_string(&reader), error))
            return false;
    return true;
}

void shortlist_free(struct shortlist *shortlist)
{
    free(shortlist->items.items);
    buffer_free(&shortlist->paths);
    lookup_free(&shortlist->index);
}

bool shortlist_has(const struct shortlist *shortlist, const char *path)
{
    const char *slash = strrchr(path, '/');

    if (find(shortlist, span_of(path)))
        return true;

    const struct shortlist_item *folder =
        slash ? find(shortlist, (struct span){(const uint8_t *)path, (size_t)(slash - path)})
              : NULL;
    return folder && folder->is_named;
}
