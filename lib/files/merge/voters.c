#include "files/merge/voters.h"

#include "files/metadata.h"

/* Two hosts can see the same copy only if this returns 0. */
static int compare_outlines(const struct merge_host *one, const struct merge_host *other)
{
    int order = number_compare(one->listing, other->listing);

    return order ? order : number_compare(one->copy->inode, other->copy->inode);
}

/* Among hosts with one outline, a server's clients come first, and then each machine's hosts. */
static int compare_hosts(const void *left, const void *right, void *all_hosts)
{
    uint32_t left_index = *(const uint32_t *)left, right_index = *(const uint32_t *)right;
    const struct merge_host *hosts = all_hosts;
    const struct file_id *one = hosts[left_index].copy, *other = hosts[right_index].copy;
    int order = compare_outlines(&hosts[left_index], &hosts[right_index]);

    if (order == 0)
        order = number_compare(one->is_local, other->is_local);
    if (order == 0 && one->is_local)
        order = number_compare(one->kernel, other->kernel);
    if (order == 0 && one->is_local)
        order = number_compare(one->device, other->device);
    return order ? order : number_compare(left_index, right_index);
}

static bool see_same_copy(const struct merge_host *one, const struct merge_host *other)
{
    enum file_id_match match = file_id_compare(one->copy, other->copy);

    return one->listing == other->listing &&
           (match == FILE_ID_SAME ||
            (match == FILE_ID_PERHAPS &&
             metadata_times_equal(one->copy->changed, other->copy->changed)));
}

bool voters_find(const struct merge_request *request, struct merge_role *roles, struct error *error)
{
    const struct merge_host *hosts = request->hosts;
    uint32_t *order = memory_allocate(request->host_count, sizeof *order, error), count = 0;

    if (!order)
        return false;
    for (uint32_t host = 0; host < request->host_count; host++)
        if (hosts[host].listing != NO_LISTING && hosts[host].copy)
            order[count++] = host;
    qsort_r(order, count, sizeof *order, compare_hosts, (void *)hosts);
    for (uint32_t place = 1, first = 0; place < count; place++) {
        const struct merge_host *host = &hosts[order[place]];

        if (compare_outlines(host, &hosts[order[first]]) != 0)
            first = place;
        else
            roles[order[place]].has_no_vote = see_same_copy(host, &hosts[order[first]]) ||
                                              see_same_copy(host, &hosts[order[place - 1]]);
    }
    free(order);
    return true;
}
