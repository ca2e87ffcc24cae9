/* What the fuzzers share. Each checks a property of what its parser accepts. */
#pragma once

#include <stdlib.h>
#include <string.h>

#include "base/wire.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static inline void require(bool holds)
{
    if (!holds)
        abort();
}

/* For free(). */
static inline char *as_text(const uint8_t *data, size_t size)
{
    char *text = strndup((const char *)data, size);

    require(text);
    return text;
}
