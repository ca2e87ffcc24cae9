#include "transport/devices.h"

#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "base/format.h"
#include "base/io.h"
#include "base/memory.h"
#include "base/text.h"

/* This much locked memory holds the queues and packets of about 12 pairs. */
#define LOCKED_FOR_PAIRS (1536 * KIB)

enum device_family devices_present(void)
{
    if (io_any_path_matches("/sys/bus/pci/drivers/efa/*:*"))
        return DEVICES_EFA;
    if (io_any_path_matches("/sys/class/cxi/*"))
        return DEVICES_SLINGSHOT;
    return io_any_path_matches("/sys/class/infiniband/*") ? DEVICES_VERBS : DEVICES_NONE;
}

bool devices_include(const char *wanted)
{
    char pattern[96];

    if (!text_is_given(wanted) || strpbrk(wanted, "/*?[\\") || strchr(".:", *wanted))
        return false;
    snprintf(pattern, sizeof pattern, "/sys/class/infiniband/%.*s", (int)strcspn(wanted, ":"),
             wanted);
    if (io_any_path_matches(pattern))
        return true;
    snprintf(pattern, sizeof pattern, "/sys/class/cxi/%s", wanted);
    return io_any_path_matches(pattern);
}

struct transport_options devices_set_aside(const struct transport_options *options)
{
    struct transport_options rest = *options;

    if (devices_include(options->interface))
        rest.interface = NULL;
    return rest;
}

/* A privileged process may exceed the limit. Locking PROT_NONE pages tests that at no cost. */
static size_t lockable_bytes(void)
{
    struct rlimit limit;

    if (getrlimit(RLIMIT_MEMLOCK, &limit) < 0 || limit.rlim_cur == RLIM_INFINITY)
        return SIZE_MAX;

    size_t beyond = limit.rlim_cur + MIB;
    void *probe = mmap(NULL, beyond, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_LOCKED, -1, 0);
    if (probe == MAP_FAILED)
        return limit.rlim_cur;
    munmap(probe, beyond);
    return SIZE_MAX;
}

/* The process may be that of a library's caller, so a limit that does not bind it is left alone. */
static void raise_memlock_limit(void)
{
    struct rlimit limit;

    if (lockable_bytes() == SIZE_MAX || getrlimit(RLIMIT_MEMLOCK, &limit) < 0 ||
        limit.rlim_cur == limit.rlim_max)
        return;
    limit.rlim_cur = limit.rlim_max;
    /* If this fails, the pool is fitted to the old limit. */
    (void)setrlimit(RLIMIT_MEMLOCK, &limit);
}

void devices_advise_memlock(struct error *error)
{
    size_t lockable = lockable_bytes();

    if (lockable < SIZE_MAX)
        error_advise(error,
                     "the memlock limit (ulimit -l) is %s: raise it in "
                     "/etc/security/limits.conf, or with LimitMEMLOCK for slurmd",
                     format_size(lockable).text);
}

bool devices_limit_pool(struct transport *transport, const struct transport_options *options,
                        size_t reserve, struct error *error)
{
    raise_memlock_limit();

    size_t lockable = lockable_bytes(), needed = options->pool_min + LOCKED_FOR_PAIRS + reserve;

    if (lockable < needed) {
        error_set(error, "RDMA needs %s of locked memory", format_size(needed).text);
        devices_advise_memlock(error);
        return false;
    }
    transport->pool_max = lockable == SIZE_MAX ? 0 : lockable - LOCKED_FOR_PAIRS - reserve;
    return true;
}
