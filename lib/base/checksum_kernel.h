/* The variants of checksum_of. The build compiles checksum_kernel.c once for each of them. */
#pragma once

#include "base/checksum.h"

struct checksum checksum_baseline(const void *data, size_t length);
struct checksum checksum_avx2(const void *data, size_t length);
struct checksum checksum_avx512f(const void *data, size_t length);
