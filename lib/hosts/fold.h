/* Writes many host names as one short expression. This is the reverse of expression.h. */
#pragma once

#include "base/wire.h"

/* Appends an expression for exactly these names, such as `gpu[001-016,018],login1`. */
void fold_names(struct buffer *buffer, const char *const *names, size_t count);
