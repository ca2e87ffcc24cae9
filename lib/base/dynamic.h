/* Shared libraries that are loaded only when they are needed, and then stay. */
#pragma once

#include <stddef.h>

#include "base/error.h"

struct dynamic_symbol {
    const char *name;
    void *pointer; /* the address of a function pointer */
};

/* Whether anything in this process has loaded the library yet. */
bool dynamic_is_loaded(const char *library);

bool dynamic_load(const char *library, const struct dynamic_symbol *symbols, size_t count,
                  struct error *error);
