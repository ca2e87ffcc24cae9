#include "base/dynamic.h"

#include <dlfcn.h>
#include <link.h>
#include <string.h>

bool dynamic_find(const char *library, struct buffer *path)
{
    void *handle = dlopen(library, RTLD_NOW | RTLD_LOCAL);
    struct link_map *map;

    if (!handle || dlinfo(handle, RTLD_DI_LINKMAP, &map) < 0)
        return false;
    buffer_printf(path, "%s", map->l_name);
    return true;
}

bool dynamic_load(const char *library, const struct dynamic_symbol *symbols, size_t count,
                  struct error *error)
{
    void *handle = dlopen(library, RTLD_NOW | RTLD_LOCAL);

    if (!handle)
        return FAIL(error, "%s", dlerror());
    for (size_t i = 0; i < count; i++) {
        void *function = dlsym(handle, symbols[i].name);

        if (!function)
            return FAIL(error, "%s is too old: it lacks %s", library, symbols[i].name);
        memcpy(symbols[i].pointer, &function, sizeof function);
    }
    return true;
}
