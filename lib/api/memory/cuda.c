#include "api/memory/cuda.h"

#include <link.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>

#include "base/dynamic.h"
#include "base/memory.h"
#include "base/text.h"

/* The values and the functions below are those of the driver's interface, from CUDA 9.2 on. */
enum {
    CUDA_SUCCESS = 0,
    POINTER_CONTEXT = 1,
    POINTER_MEMORY_TYPE = 2,
    POINTER_DEVICE_ORDINAL = 9,
    MEMORY_TYPE_DEVICE = 2,
    STREAM_NON_BLOCKING = 1,
    REGISTER_PORTABLE = 1,
};

/* clang-format off */
#define DRIVER_FUNCTIONS(X) \
    X(cuCtxPopCurrent_v2, void **context) \
    X(cuCtxPushCurrent_v2, void *context) \
    X(cuCtxSynchronize, void) \
    X(cuDeviceGet, int *handle, int ordinal) \
    X(cuDevicePrimaryCtxRelease, int handle) \
    X(cuDevicePrimaryCtxRetain, void **context, int handle) \
    X(cuGetErrorString, int result, const char **text) \
    X(cuMemHostRegister_v2, void *memory, size_t size, unsigned flags) \
    X(cuMemHostUnregister, void *memory) \
    X(cuMemcpyDtoHAsync_v2, void *to, uint64_t from, size_t size, void *stream) \
    X(cuMemcpyHtoDAsync_v2, uint64_t to, const void *from, size_t size, void *stream) \
    X(cuPointerGetAttributes, unsigned count, int *attributes, void **values, uint64_t address) \
    X(cuStreamCreate, void **stream, unsigned flags) \
    X(cuStreamDestroy_v2, void *stream) \
    X(cuStreamSynchronize, void *stream)
/* clang-format on */

#define DECLARE(name, ...) int (*(name))(__VA_ARGS__);
#define NAME(name, ...) {#name, &driver.name},

static struct {
    DRIVER_FUNCTIONS(DECLARE)
} driver;

static atomic_bool has_driver;
static pthread_mutex_t loading = PTHREAD_MUTEX_INITIALIZER;
static atomic_ullong loads_searched; /* The number of libraries loaded at the last search. */

struct cuda_stream {
    int device;
    void *context;
    bool is_primary; /* The context is the device's primary one, and has to be released. */
    void *handle;
};

struct search {
    unsigned long long loads;
    const char *path; /* That of the driver, once it is found. */
};

static int look_at_library(struct dl_phdr_info *library, size_t size, void *argument)
{
    struct search *search = argument;
    const char *slash = strrchr(library->dlpi_name, '/');

    search->loads = library->dlpi_adds;
    if (slash && text_has_prefix(slash + 1, "libcuda.so"))
        search->path = library->dlpi_name;
    return search->path || search->loads == loads_searched;
}

/* Every call with a buffer comes here, so it searches only when libraries have been loaded. */
static bool find_driver(void)
{
    static const struct dynamic_symbol symbols[] = {DRIVER_FUNCTIONS(NAME)};
    struct search search = {0};
    struct error ignored; /* A library without these functions has given out no memory. */

    if (has_driver)
        return true;
    dl_iterate_phdr(look_at_library, &search);
    if (search.loads == loads_searched)
        return has_driver;
    pthread_mutex_lock(&loading);
    if (search.path && !has_driver)
        has_driver = dynamic_load(search.path, symbols, COUNT_OF(symbols), &ignored);
    loads_searched = search.loads;
    pthread_mutex_unlock(&loading);
    return has_driver;
}

/* The driver refuses the question until the program has started it, and so has memory from it. */
bool cuda_locate(const void *address, struct cuda_location *location)
{
    int attributes[] = {POINTER_MEMORY_TYPE, POINTER_DEVICE_ORDINAL, POINTER_CONTEXT};
    unsigned type = 0;
    void *values[] = {&type, &location->device, &location->context};

    *location = (struct cuda_location){0};
    return find_driver() &&
           driver.cuPointerGetAttributes(COUNT_OF(attributes), attributes, values,
                                         (uintptr_t)address) == CUDA_SUCCESS &&
           type == MEMORY_TYPE_DEVICE;
}

static bool check(int result, const char *action, int device, struct error *error)
{
    const char *text = NULL;

    if (result == CUDA_SUCCESS)
        return true;
    (void)driver.cuGetErrorString(result, &text); /* An unknown result has only its number. */
    return FAIL(error, "cannot %s GPU %d: %s (CUDA error %d)", action, device,
                text ? text : "unknown error", result);
}

static bool retain_primary(int device, void **context, struct error *error)
{
    int handle = 0;

    return check(driver.cuDeviceGet(&handle, device), "find", device, error) &&
           check(driver.cuDevicePrimaryCtxRetain(context, handle), "open", device, error);
}

/* This and the next fail only if the driver has shut down, and then nothing is left to undo. */
static void release_primary(int device)
{
    int handle = 0;

    if (driver.cuDeviceGet(&handle, device) == CUDA_SUCCESS)
        (void)driver.cuDevicePrimaryCtxRelease(handle);
}

static void leave_context(void)
{
    (void)driver.cuCtxPopCurrent_v2(&(void *){NULL});
}

static bool enter_context(void *context, int device, struct error *error)
{
    return check(driver.cuCtxPushCurrent_v2(context), "use", device, error);
}

static bool start_stream(struct cuda_stream *stream, struct error *error)
{
    if (!enter_context(stream->context, stream->device, error))
        return false;

    bool ok = check(driver.cuCtxSynchronize(), "wait for", stream->device, error) &&
              check(driver.cuStreamCreate(&stream->handle, STREAM_NON_BLOCKING), "make a stream on",
                    stream->device, error);
    leave_context();
    return ok;
}

struct cuda_stream *cuda_stream_create(struct cuda_location location, struct error *error)
{
    struct cuda_stream *stream = memory_allocate(1, sizeof *stream, error);

    if (!stream)
        return NULL;
    *stream = (struct cuda_stream){.device = location.device, .context = location.context};
    if (!location.context)
        stream->is_primary = retain_primary(location.device, &stream->context, error);
    if ((location.context || stream->is_primary) && start_stream(stream, error))
        return stream;
    cuda_stream_destroy(stream);
    return NULL;
}

void cuda_stream_destroy(struct cuda_stream *stream)
{
    if (!stream)
        return;
    if (stream->handle)
        (void)driver.cuStreamDestroy_v2(stream->handle); /* It is idle, so nothing is lost. */
    if (stream->is_primary)
        release_primary(stream->device);
    free(stream);
}

/* Waits for the copy that has been queued with `result`, and leaves the stream's context. */
static bool finish_copy(const struct cuda_stream *stream, int result, const char *action,
                        struct error *error)
{
    if (result == CUDA_SUCCESS)
        result = driver.cuStreamSynchronize(stream->handle);
    leave_context();
    return check(result, action, stream->device, error);
}

bool cuda_copy_from_device(const struct cuda_stream *stream, uint8_t *to, struct span from,
                           struct error *error)
{
    return enter_context(stream->context, stream->device, error) &&
           finish_copy(
               stream,
               driver.cuMemcpyDtoHAsync_v2(to, (uintptr_t)from.data, from.length, stream->handle),
               "copy from", error);
}

bool cuda_copy_to_device(const struct cuda_stream *stream, uint8_t *to, struct span from,
                         struct error *error)
{
    return enter_context(stream->context, stream->device, error) &&
           finish_copy(
               stream,
               driver.cuMemcpyHtoDAsync_v2((uintptr_t)to, from.data, from.length, stream->handle),
               "copy to", error);
}

/*
 * The pages are the library's own and not the driver's, so they stay valid even if the program
 * resets its device.
 */
static bool pin(struct cuda_pinned *pinned, size_t size, struct error *error)
{
    if (!enter_context(pinned->context, pinned->device, error))
        return false;

    uint8_t *data = memory_map_buffers(size, error);
    bool ok = data && check(driver.cuMemHostRegister_v2(data, size, REGISTER_PORTABLE),
                            "pin memory for", pinned->device, error);
    leave_context();
    if (ok) {
        pinned->data = data;
        pinned->size = size;
    } else if (data) {
        munmap(data, size);
    }
    return ok;
}

bool cuda_pinned_reserve(struct cuda_pinned *pinned, int device, size_t size, struct error *error)
{
    void *context;

    if (pinned->size >= size)
        return true;
    cuda_pinned_free(pinned);
    if (!retain_primary(device, &context, error))
        return false;
    *pinned = (struct cuda_pinned){.device = device, .context = context};
    return pin(pinned, size, error);
}

/* Pages that the driver will not let go of stay mapped, or it would mistake later ones for them. */
void cuda_pinned_free(struct cuda_pinned *pinned)
{
    if (pinned->data && driver.cuCtxPushCurrent_v2(pinned->context) == CUDA_SUCCESS) {
        if (driver.cuMemHostUnregister(pinned->data) == CUDA_SUCCESS)
            munmap(pinned->data, pinned->size);
        leave_context();
    }
    if (pinned->context)
        release_primary(pinned->device);
    *pinned = (struct cuda_pinned){0};
}
