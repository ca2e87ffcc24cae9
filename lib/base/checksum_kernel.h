/* checksum_kernel.c is compiled once for each of these, with the matching instruction set. */
#pragma once

#include "base/checksum.h"

struct checksum checksum_baseline(const void *data, size_t length);
struct checksum checksum_avx2(const void *data, size_t length);
struct checksum checksum_avx512f(const void *data, size_t length);
