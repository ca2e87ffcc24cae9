/* Buffers on a GPU. These use whichever libcuda.so.1 the loader finds, a stand-in or a real one. */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "tests/library/scenario.h"
#include "tests/stand_ins/cuda.h"

#define CUDA(function, ...) \
    CHECK(((__typeof__(function) *)find_function(#function))(__VA_ARGS__) == 0)

/* Each of these takes another way through the library. */
static const size_t lengths[] = {1, 5000, 100 * KIB + 1, 5 * MIB + 3};

static void *driver, *own_context;
static int device;

static void *find_function(const char *name)
{
    void *function = dlsym(driver, name);

    CHECK(function);
    return function;
}

/* The driver is loaded after the rank has joined, as PyTorch may do. */
static void start_gpu(void)
{
    int count = 0;

    CHECK((driver = dlopen("libcuda.so.1", RTLD_NOW)));
    OK(relaycp_broadcast(job, 0, &count, sizeof count)); /* The driver has not been started yet. */
    CUDA(cuInit, 0);
    CUDA(cuDeviceGetCount, &count);
    CHECK(count > 0);
    CUDA(cuDeviceGet, &device, rank % count);
    CUDA(cuDevicePrimaryCtxRetain, &own_context, device);
    CUDA(cuCtxPushCurrent_v2, own_context);
}

static void stop_gpu(void)
{
    void *context;

    CUDA(cuCtxPopCurrent_v2, &context);
    CHECK(context == own_context);
    CUDA(cuCtxGetCurrent, &context);
    CHECK(!context);
    relaycp_leave(job);
    job = NULL;
    CUDA(cuDevicePrimaryCtxRelease, device);
}

/* Returns memory with the pattern of `seed`, for release(). */
static unsigned char *allocate(bool on_gpu, uint64_t seed, size_t length)
{
    unsigned char *data = pattern(seed, length), *allocated;
    uint64_t address = 0;

    if (!on_gpu)
        return data;
    CUDA(cuMemAlloc_v2, &address, length);
    CUDA(cuMemcpyHtoD_v2, address, data, length);
    free(data);
    memcpy(&allocated, &address, sizeof allocated);
    return allocated;
}

static void release(bool on_gpu, unsigned char *data)
{
    if (on_gpu)
        CUDA(cuMemFree_v2, (uintptr_t)data);
    else
        free(data);
}

static unsigned char *fetch(bool on_gpu, const unsigned char *data, size_t length)
{
    unsigned char *copy = zeros(length);

    if (on_gpu)
        CUDA(cuMemcpyDtoH_v2, copy, (uintptr_t)data, length);
    else
        memcpy(copy, data, length);
    return copy;
}

static void check_pattern(bool on_gpu, const unsigned char *data, uint64_t seed, size_t length)
{
    unsigned char *copy = fetch(on_gpu, data, length);

    CHECK(is_pattern(copy, seed, length));
    free(copy);
}

/* Runs `test` for each length with all ranks on GPUs, and then with every other one on the host. */
static void for_each_case(void (*test)(bool on_gpu, size_t length))
{
    for (int mix = 0; mix < 3; mix++)
        for (size_t i = 0; i < COUNT_OF(lengths); i++)
            test(mix == 0 || rank % 2 == mix % 2, lengths[i]);
}

static void broadcast_one(bool on_gpu, size_t length)
{
    unsigned char *data = allocate(on_gpu, rank == 0 ? 1 : 2, length);

    OK(relaycp_broadcast(job, 0, data, length));
    check_pattern(on_gpu, data, 1, length);
    release(on_gpu, data);
}

static void broadcast_mixed_buffers(bool on_gpu, size_t length)
{
    relaycp_buffer buffers[3];

    for (size_t i = 0; i < COUNT_OF(buffers); i++)
        buffers[i] =
            (relaycp_buffer){allocate(on_gpu == (i != 1), rank == 0 ? i : 9, length), length};
    OK(relaycp_broadcast_buffers(job, 0, buffers, COUNT_OF(buffers)));
    for (size_t i = 0; i < COUNT_OF(buffers); i++) {
        check_pattern(on_gpu == (i != 1), buffers[i].data, i, length);
        release(on_gpu == (i != 1), buffers[i].data);
    }
}

/* Each rank sends to itself, and then to the next. */
static void pass_on(bool on_gpu, size_t length)
{
    for (int step = 0; step < 2; step++) {
        int from = (rank + size - step) % size;
        unsigned char *out = allocate(on_gpu, (uint64_t)rank, length),
                      *in = allocate(true, 99, length);
        relaycp_request *send;

        OK(relaycp_send(job, (rank + step) % size, 1, out, 0, length, &send));
        OK(receive_now(from, 1, in, length, NULL));
        OK(relaycp_wait(&send, 0, NULL));
        check_pattern(true, in, (uint64_t)from, length);
        release(on_gpu, out);
        release(true, in);
    }
}

static void pass_on_in_slots(bool on_gpu, size_t length)
{
    int from = (rank + size - 1) % size;
    unsigned char *memory = allocate(on_gpu, (uint64_t)rank, 2 * length);
    relaycp_request *send, *receive;
    relaycp_region *region;
    relaycp_slot *out, *in;

    OK(relaycp_register(job, memory, 2 * length, &region));
    OK(relaycp_bind(region, (rank + 1) % size, 1, &out));
    OK(relaycp_bind(region, from, 1, &in));
    OK(relaycp_slot_send(out, 0, length, &send));
    OK(relaycp_slot_receive(in, length, length, &receive));
    OK(relaycp_wait(&receive, 0, NULL));
    OK(relaycp_wait(&send, 0, NULL));
    OK(relaycp_deregister(region));
    check_pattern(on_gpu, memory + length, (uint64_t)from, length);
    release(on_gpu, memory);
}

static void gather(bool on_gpu, size_t length)
{
    unsigned char *mine = allocate(on_gpu, (uint64_t)rank, length),
                  *all = allocate(true, 99, (size_t)size * length);

    OK(relaycp_allgather(job, mine, length, all));
    for (int other = 0; other < size; other++)
        check_pattern(true, all + (size_t)other * length, (uint64_t)other, length);
    release(on_gpu, mine);
    release(true, all);
}

static void *give_room(void *room, size_t length)
{
    return room;
}

static void use_a_group(bool on_gpu, size_t length)
{
    unsigned char *data = allocate(on_gpu, rank == 0 ? 1 : 2, length);
    const relaycp_group_options options = {
        .ranks = (int[]){0, 1, 2, 3}, .count = size, .incoming = give_room, .user = data};
    relaycp_group *group;

    CHECK(size <= 4);
    OK(relaycp_group_open(job, &options, &group));
    if (rank == 0)
        OK(relaycp_group_send(group, data, 0, length));
    OK(relaycp_group_close(group));
    check_pattern(on_gpu, data, 1, length);
    release(on_gpu, data);
}

/* The root's work must be in what is sent, and that of the others must not replace what has come.
 */
static void follow_queued_work(bool on_gpu, size_t length)
{
    unsigned char *data = allocate(true, 1, length);
    void *stream;

    CUDA(cuStreamCreate, &stream, 1);
    CUDA(cuMemsetD8Async, (uintptr_t)data, rank == 0 ? 7 : 8, length, stream);
    OK(relaycp_broadcast(job, 0, data, length));
    CUDA(cuStreamSynchronize, stream);
    CUDA(cuStreamDestroy_v2, stream);

    unsigned char *copy = fetch(true, data, length);
    CHECK(copy[0] == 7 && memcmp(copy, copy + 1, length - 1) == 0);
    free(copy);
    release(true, data);
}

static void use_every_call(void)
{
    static void (*const tests[])(bool, size_t) = {
        broadcast_one, broadcast_mixed_buffers, pass_on, pass_on_in_slots, gather,
        use_a_group,   follow_queued_work};

    start_gpu();
    for (size_t i = 0; i < COUNT_OF(tests); i++)
        for_each_case(tests[i]);
    stop_gpu();
}

static void broadcast_large(void)
{
    start_gpu();
    broadcast_one(true, 8 * MIB);
    stop_gpu();
}

/* The test makes rank 1's device fail. */
static void outlive_a_failed_gpu(void)
{
    start_gpu();

    unsigned char *data = allocate(true, rank == 0 ? 1 : 2, 8 * MIB);
    CHECK(relaycp_broadcast(job, 0, data, 8 * MIB) ==
          (rank == 1 ? RELAYCP_FAILED : RELAYCP_PARTIAL));
    puts(relaycp_error());
    if (rank != 1)
        check_pattern(true, data, 1, 8 * MIB);
    release(true, data);
    stop_gpu();
}

static void find_no_driver(void)
{
    CHECK(!dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD));
}

const struct scenario gpu_scenarios[] = {
    {"gpu", use_every_call},
    {"gpu-large", broadcast_large},
    {"gpu-fails", outlive_a_failed_gpu},
    {"no-driver", find_no_driver},
    {NULL, NULL},
};
