/*
 * The caller's memory for one message: one or more buffers, each on the host or on a GPU, which
 * count as one run of bytes. Nothing else in the library touches that memory without asking here.
 * Several threads may use it at once, on different bytes.
 */
#pragma once

#include "base/wire.h"
#include "relaycp.h"

#define USER_MEMORY_NO_GPU (-1)

struct user_memory;

/*
 * The buffers' sizes must add up to at most PTRDIFF_MAX. It waits for the work that is queued on
 * their GPUs, so the caller must not hold the context's lock.
 */
struct user_memory *user_memory_create(const relaycp_buffer *buffers, size_t count,
                                       struct error *error);
void user_memory_destroy(struct user_memory *memory);

size_t user_memory_size(const struct user_memory *memory);

/* Returns the number of a GPU that holds some of it, or USER_MEMORY_NO_GPU. */
int user_memory_gpu(const struct user_memory *memory);

/* Returns the address of a range that lies in one buffer on the host, and NULL for any other. */
uint8_t *user_memory_direct(const struct user_memory *memory, size_t offset, size_t length);

bool user_memory_read(const struct user_memory *memory, size_t offset, uint8_t *to, size_t length,
                      struct error *error);
bool user_memory_write(const struct user_memory *memory, size_t offset, struct span from,
                       struct error *error);

/* Appends all of it to `to`. */
bool user_memory_append_to(const struct user_memory *memory, struct buffer *to,
                           struct error *error);

/* Copies all of `from` to the start of `to`. They may overlap if each is one host buffer. */
bool user_memory_copy(const struct user_memory *to, const struct user_memory *from,
                      struct error *error);
