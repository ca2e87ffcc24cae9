#include "transport/devices.h"

#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "base/format.h"
#include "base/io.h"
#include "base/memory.h"
#include "base/text.h"
#include "transport/interfaces.h"

/* This much locked memory holds the queues and packets of about 12 pairs. */
#define LOCKED_FOR_PAIRS (1536 * KIB)

/* With a smaller pool the window limits the rate, and a further rail would only shrink it. */
#define POOL_WORTH_A_RAIL (32 * MIB)

enum device_family devices_present(void)
{
    if (io_any_path_matches("/sys/bus/pci/drivers/efa/*:*"))
        return DEVICES_EFA;
    if (io_any_path_matches("/sys/class/cxi/*"))
        return DEVICES_SLINGSHOT;
    return io_any_path_matches("/sys/class/infiniband/*") ? DEVICES_VERBS : DEVICES_NONE;
}

static bool is_device(const char *name)
{
    char pattern[96];

    if (!*name || strpbrk(name, "/*?[\\") || strchr(".:", *name))
        return false;
    snprintf(pattern, sizeof pattern, "/sys/class/infiniband/%.*s", (int)strcspn(name, ":"), name);
    if (io_any_path_matches(pattern))
        return true;
    snprintf(pattern, sizeof pattern, "/sys/class/cxi/%s", name);
    return io_any_path_matches(pattern);
}

bool devices_include(const char *wanted)
{
    struct interface_name name;

    while (interfaces_next_name(&wanted, &name))
        if (is_device(name.text))
            return true;
    return false;
}

bool devices_is_named(const char *wanted, struct span device, unsigned port)
{
    struct interface_name name;
    char suffix[16];

    snprintf(suffix, sizeof suffix, ":%u", port);
    while (interfaces_next_name(&wanted, &name)) {
        size_t length = strcspn(name.text, ":");
        const char *rest = name.text + length;

        if (span_equal((struct span){(const uint8_t *)name.text, length}, device) &&
            (port == 0 || !*rest || strcmp(rest, suffix) == 0) && is_device(name.text))
            return true;
    }
    return false;
}

struct transport_options devices_set_aside(const struct transport_options *options)
{
    struct transport_options rest = *options;
    struct interfaces named;
    struct error none;

    if (devices_include(options->interface) && !interfaces_list(options, &named, &none))
        rest.interface = NULL;
    return rest;
}

struct phrase devices_read_attribute(const char *port, const char *name)
{
    char path[PATH_MAX];
    struct phrase value = {""};

    snprintf(path, sizeof path, "%s/%s", port, name);

    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd >= 0 && io_read_at(fd, value.text, sizeof value.text - 1, 0) < 0)
        *value.text = '\0';
    io_close(&fd);
    return value;
}

/*
 * `port` is a folder, whose name ends as in mlx5_0/ports/1. Returns 0 if it is not to be counted.
 */
static uint64_t gigabits_of(const char *port, const char *wanted)
{
    const char *number = strrchr(port, '/') + 1, *end = number - strlen("/ports/");
    const char *device = (const char *)memrchr(port, '/', (size_t)(end - port)) + 1;
    struct span name = {(const uint8_t *)device, (size_t)(end - device)};

    if ((text_is_given(wanted) &&
         !devices_is_named(wanted, name, (unsigned)strtoul(number, NULL, 10))) ||
        !text_has_prefix(devices_read_attribute(port, "state").text, "4: ACTIVE") ||
        text_has_prefix(devices_read_attribute(port, "link_layer").text, "Ethernet"))
        return 0;
    return strtoul(devices_read_attribute(port, "rate").text, NULL, 10);
}

uint64_t devices_megabits(const char *wanted)
{
    uint64_t best = 0, sum = 0;
    glob_t ports;

    if (glob("/sys/class/infiniband/*/ports/*", 0, NULL, &ports) != 0)
        return 0;
    for (size_t i = 0; i < ports.gl_pathc; i++) {
        uint64_t gigabits = gigabits_of(ports.gl_pathv[i], wanted);

        best = MAX(best, gigabits);
    }
    for (size_t i = 0; i < ports.gl_pathc; i++) {
        uint64_t gigabits = gigabits_of(ports.gl_pathv[i], wanted);

        sum += text_is_given(wanted) || RAIL_SLOWNESS_MAX * gigabits >= best ? gigabits : 0;
    }
    globfree(&ports);
    return MIN(sum, RAILS_MAX * best) * 1000;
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

static bool check_lockable(size_t lockable, size_t needed, struct error *error)
{
    if (lockable >= needed)
        return true;
    error_set(error, "RDMA needs %s of locked memory", format_size(needed).text);
    devices_advise_memlock(error);
    return false;
}

/* A page counts against the limit once for each device that it is registered with. */
bool devices_limit_pool(struct transport *transport, const struct transport_options *options,
                        size_t reserve, struct error *error)
{
    raise_memlock_limit();

    size_t lockable = lockable_bytes(), rails = transport_count_rails(transport);
    size_t overhead = LOCKED_FOR_PAIRS + reserve;

    if (!check_lockable(lockable, rails * (options->pool_min + overhead), error))
        return false;
    transport->pool_max = lockable == SIZE_MAX ? 0 : lockable / rails - overhead;
    return true;
}

bool devices_check_room(size_t rails, const struct transport_options *options, size_t reserve,
                        struct error *error)
{
    size_t each = MAX(options->pool_min, POOL_WORTH_A_RAIL) + LOCKED_FOR_PAIRS + reserve;

    raise_memlock_limit();
    return check_lockable(lockable_bytes(), rails * each, error);
}
