/* With DIRECT_OF_FOUR, that many of every four large reads and writes are direct, however slow. */
#include <stdatomic.h>
#include <stdlib.h>

#include "files/gauge.h"
#include "tests/faults/wrap.h"

WRAP(bool, gauge_begin, struct gauge *gauge, micros now)
{
    static atomic_uint calls;
    const char *share = getenv("DIRECT_OF_FOUR");
    bool chosen = REAL(gauge_begin)(gauge, now);

    return share ? calls++ % 4 < strtoul(share, NULL, 10) : chosen;
}
