/* The reverse of expansion: many names as one short expression. */
#pragma once

#include "base/wire.h"

/* Appends an expression for exactly these names, such as `gpu[001-016,018],login1`. */
void fold_names(struct buffer *buffer, const char *const *names, size_t count);
