/*
 * Plays libcuda.so.1, with two devices, for as much of it as librelaycp and its tests use.
 *
 * It is stricter than a GPU. The processor faults if it touches device memory. Work on a stream is
 * done only once somebody waits for that stream or its context, so a missing wait gives wrong
 * bytes. The second device's memory has no context, as that of a pool or of cuMemMap has none.
 *
 * STAND_IN_FAILS_AFTER=N fails every copy on a stream after the first N. With STAND_IN_REPORT set,
 * it prints at exit how many bytes were copied on streams, and what the process has left behind.
 */
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/queue.h>

#include "tests/stand_ins/cuda.h"

enum {
    DEVICES = 2,
    DEPTH_MAX = 8,
    INVALID_VALUE = 1,
    NOT_INITIALIZED = 3,
    INVALID_CONTEXT = 201,
    ILLEGAL_ADDRESS = 700,
};

struct context {
    int device;
    int retained;
};

/* Device memory, or else pinned memory on the host. */
struct allocation {
    uint8_t *address;
    uint8_t *content;
    size_t size;
    struct context *context; /* It is NULL for pinned memory. */
    LIST_ENTRY(allocation) link;
};

struct stream {
    struct context *context;
};

/* A copy, or without `from` a fill. */
struct work {
    struct stream *stream;
    uint8_t *to;
    const void *from;
    size_t size;
    uint8_t value;
    TAILQ_ENTRY(work) link;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct context contexts[DEVICES] = {{0, 0}, {1, 0}};
static LIST_HEAD(, allocation) allocations;
static TAILQ_HEAD(, work) queue = TAILQ_HEAD_INITIALIZER(queue);
static _Atomic bool is_started;
static _Atomic long streams, pins, copies, pinned_bytes, pageable_bytes;
static _Thread_local struct context *stack[DEPTH_MAX];
static _Thread_local int depth;

static struct context *current(void)
{
    return depth > 0 ? stack[depth - 1] : NULL;
}

/* Returns the allocation that holds all of the range, or NULL. */
static struct allocation *find(uintptr_t address, size_t size)
{
    struct allocation *each;

    pthread_mutex_lock(&lock);
    LIST_FOREACH (each, &allocations, link)
        if (address >= (uintptr_t)each->address &&
            address + size <= (uintptr_t)each->address + each->size)
            break;
    pthread_mutex_unlock(&lock);
    return each;
}

static uint8_t *content_at(uint64_t address, size_t size)
{
    const struct allocation *found = find(address, size);

    return found && found->context ? found->content + (address - (uintptr_t)found->address) : NULL;
}

static void *copy_of(const void *item, size_t size)
{
    void *copy = malloc(size);

    if (!copy)
        abort();
    return memcpy(copy, item, size);
}

static void add(struct allocation allocation)
{
    struct allocation *added = copy_of(&allocation, sizeof allocation);

    pthread_mutex_lock(&lock);
    LIST_INSERT_HEAD(&allocations, added, link);
    pthread_mutex_unlock(&lock);
}

static void drop(struct allocation *allocation)
{
    pthread_mutex_lock(&lock);
    LIST_REMOVE(allocation, link);
    pthread_mutex_unlock(&lock);
    free(allocation);
}

static int enqueue(struct work work)
{
    if (!work.stream || work.stream->context != current())
        return INVALID_CONTEXT;

    struct work *queued = copy_of(&work, sizeof work);
    pthread_mutex_lock(&lock);
    TAILQ_INSERT_TAIL(&queue, queued, link);
    pthread_mutex_unlock(&lock);
    return 0;
}

/* Does the work of one stream, or of all in the current context if that is NULL. */
static int drain(const struct stream *stream)
{
    pthread_mutex_lock(&lock);
    for (struct work *work = TAILQ_FIRST(&queue), *next; work; work = next) {
        next = TAILQ_NEXT(work, link);
        if (stream ? work->stream != stream : work->stream->context != current())
            continue;
        if (work->from)
            memcpy(work->to, work->from, work->size);
        else
            memset(work->to, work->value, work->size);
        TAILQ_REMOVE(&queue, work, link);
        free(work);
    }
    pthread_mutex_unlock(&lock);
    return 0;
}

static int enqueue_copy(struct work work, const void *on_host)
{
    const char *limit = getenv("STAND_IN_FAILS_AFTER");

    if (!work.to || !work.from)
        return INVALID_VALUE;
    if (limit && ++copies > strtol(limit, NULL, 10))
        return ILLEGAL_ADDRESS;
    *(find((uintptr_t)on_host, work.size) ? &pinned_bytes : &pageable_bytes) += (long)work.size;
    return enqueue(work);
}

int cuInit(unsigned flags)
{
    is_started = true;
    return 0;
}

int cuGetErrorString(int result, const char **text)
{
    *text = result == ILLEGAL_ADDRESS ? "an illegal memory access was encountered" : NULL;
    return *text ? 0 : INVALID_VALUE;
}

int cuDeviceGetCount(int *count)
{
    *count = DEVICES;
    return 0;
}

int cuDeviceGet(int *handle, int ordinal)
{
    *handle = ordinal;
    return ordinal >= 0 && ordinal < DEVICES ? 0 : INVALID_VALUE;
}

int cuDevicePrimaryCtxRetain(void **context, int handle)
{
    *context = &contexts[handle];
    __atomic_add_fetch(&contexts[handle].retained, 1, __ATOMIC_RELAXED);
    return 0;
}

int cuDevicePrimaryCtxRelease(int handle)
{
    __atomic_sub_fetch(&contexts[handle].retained, 1, __ATOMIC_RELAXED);
    return 0;
}

int cuCtxPushCurrent_v2(void *context)
{
    if (!context || depth == DEPTH_MAX)
        return INVALID_CONTEXT;
    stack[depth++] = context;
    return 0;
}

int cuCtxPopCurrent_v2(void **context)
{
    if (depth == 0)
        return INVALID_CONTEXT;
    *context = stack[--depth];
    return 0;
}

int cuCtxGetCurrent(void **context)
{
    *context = current();
    return 0;
}

int cuCtxSynchronize(void)
{
    return current() ? drain(NULL) : INVALID_CONTEXT;
}

int cuMemAlloc_v2(uint64_t *address, size_t size)
{
    if (!current())
        return INVALID_CONTEXT;

    uint8_t *forbidden = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (forbidden == MAP_FAILED)
        return INVALID_VALUE;
    add((struct allocation){forbidden, calloc(1, size), size, .context = current()});
    *address = (uintptr_t)forbidden;
    return 0;
}

int cuMemFree_v2(uint64_t address)
{
    struct allocation *found = find(address, 1);

    if (!found || !found->context)
        return INVALID_VALUE;
    munmap(found->address, found->size);
    free(found->content);
    drop(found);
    return 0;
}

int cuMemHostRegister_v2(void *memory, size_t size, unsigned flags)
{
    if (!current())
        return INVALID_CONTEXT;
    add((struct allocation){.address = memory, .size = size});
    pins++;
    return 0;
}

int cuMemHostUnregister(void *memory)
{
    struct allocation *found = find((uintptr_t)memory, 1);

    if (!current() || !found || found->context)
        return INVALID_VALUE;
    drop(found);
    pins--;
    return 0;
}

int cuPointerGetAttributes(unsigned count, int *attributes, void **values, uint64_t address)
{
    const struct allocation *found = find(address, 1);
    struct context *context = found ? found->context : NULL;

    if (!is_started)
        return NOT_INITIALIZED;
    for (unsigned i = 0; i < count; i++) {
        if (attributes[i] == 1)
            *(void **)values[i] = context && context->device == 0 ? context : NULL;
        else if (attributes[i] == 2)
            *(unsigned *)values[i] = context ? 2 : found ? 1 : 0;
        else if (attributes[i] == 9)
            *(int *)values[i] = context ? context->device : -2;
        else
            return INVALID_VALUE;
    }
    return 0;
}

int cuStreamCreate(void **stream, unsigned flags)
{
    if (!current())
        return INVALID_CONTEXT;
    *stream = copy_of(&(struct stream){current()}, sizeof(struct stream));
    streams++;
    return 0;
}

int cuStreamSynchronize(void *stream)
{
    return stream ? drain(stream) : INVALID_VALUE;
}

int cuStreamDestroy_v2(void *stream)
{
    drain(stream);
    free(stream);
    streams--;
    return 0;
}

int cuMemcpyHtoDAsync_v2(uint64_t to, const void *from, size_t size, void *stream)
{
    return enqueue_copy((struct work){stream, content_at(to, size), from, .size = size}, from);
}

int cuMemcpyDtoHAsync_v2(void *to, uint64_t from, size_t size, void *stream)
{
    return enqueue_copy((struct work){stream, to, content_at(from, size), .size = size}, to);
}

int cuMemsetD8Async(uint64_t to, unsigned char value, size_t size, void *stream)
{
    uint8_t *content = content_at(to, size);

    return content ? enqueue((struct work){stream, content, .size = size, .value = value})
                   : INVALID_VALUE;
}

int cuMemcpyHtoD_v2(uint64_t to, const void *from, size_t size)
{
    uint8_t *content = content_at(to, size);

    return content && memcpy(content, from, size) ? 0 : INVALID_VALUE;
}

int cuMemcpyDtoH_v2(void *to, uint64_t from, size_t size)
{
    const uint8_t *content = content_at(from, size);

    return content && memcpy(to, content, size) ? 0 : INVALID_VALUE;
}

__attribute__((destructor)) static void report(void)
{
    if (getenv("STAND_IN_REPORT"))
        printf("pinned %ld pageable %ld streams %ld pins %ld contexts %d\n", pinned_bytes,
               pageable_bytes, streams, pins, contexts[0].retained + contexts[1].retained);
}
