/* Copying into memory that is far larger than the processor's caches. */
#pragma once

#include "base/wire.h"

/*
 * Works as memcpy, but may write past the caches. That spares reading what is about to be replaced,
 * and leaves the caches to the blocks that are under way. memcpy does the same only for one long
 * copy, and cannot know that many short ones make one up.
 */
void copy_past_cache(uint8_t *to, struct span from);
