#include "base/checksum.h"

#include "base/checksum_kernel.h"

struct checksum checksum_of_pieces(struct span data, struct piece_maker *maker)
{
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512f"))
        return checksum_avx512f(data, maker);
    if (__builtin_cpu_supports("avx2"))
        return checksum_avx2(data, maker);
#endif
    return checksum_baseline(data, maker);
}

struct checksum checksum_of(const void *data, size_t length)
{
    return checksum_of_pieces((struct span){data, length}, NULL);
}

void checksum_put(struct buffer *buffer, struct checksum sum)
{
    wire_put_u64(buffer, sum.high);
    wire_put_u64(buffer, sum.low);
}

struct checksum checksum_get(struct reader *reader)
{
    uint64_t high = wire_get_u64(reader);

    return (struct checksum){high, wire_get_u64(reader)};
}
