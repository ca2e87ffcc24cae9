#include "broadcast/locality.h"

#include "base/memory.h"
#include "hosts/rack.h"

bool locality_init(struct locality *self, size_t count, struct error *error)
{
    self->count = count;
    return (self->locations = memory_allocate(count, sizeof *self->locations, error)) &&
           (self->neighbours = memory_allocate(count, sizeof *self->neighbours, error)) &&
           (self->racks = memory_allocate(count, sizeof *self->racks, error));
}

void locality_free(struct locality *self)
{
    free(self->locations);
    free(self->neighbours);
    free(self->racks);
}

bool locality_shares_machine(const struct locality *self, host_id one, host_id other)
{
    return self->locations[one].machine != 0 &&
           self->locations[one].machine == self->locations[other].machine;
}

static int compare_machines(const void *left, const void *right, void *locations)
{
    host_id one = *(const host_id *)left, other = *(const host_id *)right;
    const struct location *location = locations;
    int order = number_compare(location[one].machine, location[other].machine);

    return order ? order : number_compare(one, other);
}

static bool find_neighbours(struct locality *self, struct error *error)
{
    host_id *sorted = memory_allocate(self->count, sizeof *sorted, error);

    if (!sorted)
        return false;
    for (host_id place = 0; place < self->count; place++)
        sorted[place] = place;
    qsort_r(sorted, self->count, sizeof *sorted, compare_machines, self->locations);
    self->machine_count = 0;
    for (size_t i = 0; i < self->count; i++) {
        bool shares = i > 0 && locality_shares_machine(self, sorted[i], sorted[i - 1]);

        self->neighbours[sorted[i]] = shares ? sorted[i - 1] : sorted[i];
        self->machine_count += !shares;
    }
    free(sorted);
    return true;
}

static bool number_racks(struct locality *self, struct error *error)
{
    uint64_t *ids = memory_allocate(self->count, sizeof *ids, error);
    bool any_known = false;

    if (!ids)
        return false;
    for (size_t place = 0; place < self->count; place++) {
        ids[place] = self->locations[place].rack;
        any_known |= ids[place] != RACK_UNKNOWN;
    }
    /* A neighbour is an earlier host, so a rack spreads to a machine's first host and then back. */
    for (size_t place = self->count; place-- > 0;)
        if (ids[self->neighbours[place]] == RACK_UNKNOWN)
            ids[self->neighbours[place]] = ids[place];
    for (size_t place = 0; place < self->count; place++)
        if (ids[place] == RACK_UNKNOWN)
            ids[place] = ids[self->neighbours[place]];

    bool ok = !any_known || rack_number(ids, self->count, self->racks, &self->rack_count, error);
    free(ids);
    return ok;
}

bool locality_update(struct locality *self, struct error *error)
{
    return find_neighbours(self, error) && number_racks(self, error);
}
