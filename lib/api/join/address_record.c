#include "api/join/address_record.h"

#include <string.h>

#include "base/checksum.h"
#include "base/memory.h"

struct location {
    uint64_t machine;
    int rank;
};

bool address_record_put(struct buffer *record, const struct settings *settings,
                        const struct network *network, struct error *error)
{
    const char *name = settings->machine;
    uint64_t machine = name ? checksum_of(name, strlen(name)).low : network_machine();

    if (machine == 0)
        return FAIL_ERRNO(
            error, "set RELAYCP_HOST to this host's name, since /proc does not tell which it is");
    wire_put_u64(record, machine);
    wire_put_u64(record, settings->rack);
    pair_addresses_put(record, &network->addresses);
    return !record->failed || FAIL_MEMORY(error);
}

bool address_record_get(const struct rendezvous *rendezvous, int rank, bool is_near,
                        struct pair_addresses *addresses, struct error *error)
{
    struct reader record = reader_over(rendezvous_record(rendezvous, rank));

    (void)wire_get_span(&record, 2 * sizeof(uint64_t));
    pair_addresses_get(&record, addresses);
    if (!is_near && addresses->count > 0 && addresses->items[0].transport == TRANSPORT_SHM)
        memmove(addresses->items, addresses->items + 1,
                --addresses->count * sizeof *addresses->items);
    return reader_finished(&record) || FAIL(error, "the addresses of rank %d are malformed", rank);
}

uint64_t address_record_get_rack(const struct rendezvous *rendezvous, int rank)
{
    struct reader record = reader_over(rendezvous_record(rendezvous, rank));

    (void)wire_get_u64(&record);
    return wire_get_u64(&record);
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
