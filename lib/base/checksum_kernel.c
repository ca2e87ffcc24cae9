#include "base/checksum_kernel.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#ifndef KERNEL
#define KERNEL checksum_baseline
#endif

struct checksum KERNEL(const void *data, size_t length) {
    XXH128_hash_t hash = XXH3_128bits(data, length);

    return (struct checksum){hash.high64, hash.low64};
}
