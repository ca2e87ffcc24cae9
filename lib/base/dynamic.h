/* Shared libraries that are loaded only when they are needed, and then stay. */
#pragma once

#include <stddef.h>

#include "base/wire.h"

struct dynamic_symbol {
    const char *name;
    void *pointer; /* The address of the function pointer to fill in. */
};

/* Loads the library and fills in every symbol. Fails if the library or a symbol is missing. */
bool dynamic_load(const char *library, const struct dynamic_symbol *symbols, size_t count,
                  struct error *error);

/* Loads the library, and appends the path at which it was found. Returns false if it was not. */
bool dynamic_find(const char *library, struct buffer *path);
