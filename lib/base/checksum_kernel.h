/* The variants of checksum_of_pieces. The build compiles checksum_kernel.c once for each. */
#pragma once

#include "base/checksum.h"

typedef struct checksum checksum_kernel(struct span data, struct piece_maker *maker);

checksum_kernel checksum_baseline, checksum_avx2, checksum_avx512f;
