#include "base/dynamic.h"

#include <dlfcn.h>
#include <string.h>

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
