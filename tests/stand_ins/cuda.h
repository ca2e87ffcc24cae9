/* The part of the CUDA driver's interface that cuda.c plays, and that the tests call. */
#pragma once

#include <stddef.h>
#include <stdint.h>

int cuInit(unsigned flags);
int cuGetErrorString(int result, const char **text);
int cuDeviceGetCount(int *count);
int cuDeviceGet(int *handle, int ordinal);
int cuDevicePrimaryCtxRetain(void **context, int handle);
int cuDevicePrimaryCtxRelease(int handle);
int cuCtxPushCurrent_v2(void *context);
int cuCtxPopCurrent_v2(void **context);
int cuCtxGetCurrent(void **context);
int cuCtxSynchronize(void);
int cuMemAlloc_v2(uint64_t *address, size_t size);
int cuMemFree_v2(uint64_t address);
int cuMemHostRegister_v2(void *memory, size_t size, unsigned flags);
int cuMemHostUnregister(void *memory);
int cuPointerGetAttributes(unsigned count, int *attributes, void **values, uint64_t address);
int cuStreamCreate(void **stream, unsigned flags);
int cuStreamSynchronize(void *stream);
int cuStreamDestroy_v2(void *stream);
int cuMemcpyHtoDAsync_v2(uint64_t to, const void *from, size_t size, void *stream);
int cuMemcpyDtoHAsync_v2(void *to, uint64_t from, size_t size, void *stream);
int cuMemsetD8Async(uint64_t to, unsigned char value, size_t size, void *stream);
int cuMemcpyHtoD_v2(uint64_t to, const void *from, size_t size);
int cuMemcpyDtoH_v2(void *to, uint64_t from, size_t size);
