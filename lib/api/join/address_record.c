#include "api/join/address_record.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/checksum.h"
#include "base/io.h"
#include "base/memory.h"

struct location {
    uint64_t machine;
    int rank;
};

/* Ranks are on one machine if they share a kernel and a network namespace. */
static bool identify_machine(const struct settings *settings, uint64_t *machine,
                             struct error *error)
{
    char boot[64] = "", identity[128];
    const char *name = settings->machine ? settings->machine : identity;
    struct stat network;

    if (!settings->machine) {
        int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
        bool ok = (fd >= 0 && io_read_at(fd, boot, sizeof boot - 1, 0) > 0 &&
                   stat("/proc/self/ns/net", &network) == 0) ||
                  FAIL_ERRNO(error, "set RELAYCP_HOST to this host's name, since /proc does not "
                                    "tell which it is");

        io_close(&fd);
        if (!ok)
            return false;
        snprintf(identity, sizeof identity, "%s%ju", boot, (uintmax_t)network.st_ino);
    }
    *machine = checksum_of(name, strlen(name)).low;
    return true;
}

bool address_record_put(struct buffer *record, const struct settings *settings,
                        const struct network *network, struct error *error)
{
    uint64_t machine;

    if (!identify_machine(settings, &machine, error))
        return false;
    wire_put_u64(record, machine);
    pair_addresses_put(record, &network->addresses);
    return !record->failed || FAIL_MEMORY(error);
}

bool address_record_get(const struct rendezvous *rendezvous, int rank,
                        struct pair_addresses *addresses, struct error *error)
{
    struct reader record = reader_over(rendezvous_record(rendezvous, rank));

    (void)wire_get_u64(&record);
    pair_addresses_get(&record, addresses);
    return reader_finished(&record) || FAIL(error, "the addresses of rank %d are malformed", rank);
}

static int compare_locations(const void *left, const void *right)
{
    const struct location *a = left, *b = right;

    return a->machine == b->machine ? a->rank - b->rank : number_compare(a->machine, b->machine);
}

int *address_record_map_machines(const struct rendezvous *rendezvous, int size, struct error *error)
{
    struct location *sorted = memory_allocate((size_t)size, sizeof *sorted, error);
    int *machines = sorted ? memory_allocate((size_t)size, sizeof *machines, error) : NULL;

    if (!machines) {
        free(sorted);
        return NULL;
    }
    for (int rank = 0; rank < size; rank++) {
        struct reader record = reader_over(rendezvous_record(rendezvous, rank));

        sorted[rank] = (struct location){wire_get_u64(&record), rank};
    }
    qsort(sorted, (size_t)size, sizeof *sorted, compare_locations);
    for (int i = 0, first = 0; i < size; i++) {
        first = sorted[i].machine == sorted[first].machine ? first : i;
        machines[sorted[i].rank] = sorted[first].rank;
    }
    free(sorted);
    return machines;
}
