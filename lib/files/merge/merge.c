#include "files/merge/merge.h"

#include "files/merge/assembly.h"
#include "files/merge/verdict.h"
#include "files/merge/voters.h"

static bool merge_paths(struct merge *merge, const struct merge_request *request,
                        struct error *error)
{
    struct catalog catalog = {0};
    bool counts_votes = request->rule == MERGE_MAJORITY || request->rule == MERGE_COMPARE;
    bool ok = (!counts_votes || voters_find(request, merge->roles, error)) &&
              catalog_build(&catalog, request, merge->roles, error);

    merge->found_nothing = ok && !merge_gathers(request->rule) && catalog.listed_count > 0 &&
                           catalog.holdings.count == 0;
    if (ok && !merge->found_nothing)
        ok = verdict_reach(&catalog, request, merge, error) &&
             assembly_join(merge, request, &catalog, error);
    catalog_free(&catalog);
    return ok;
}

bool merge_listings(struct merge *merge, const struct merge_request *request, struct error *error)
{
    if (!(merge->roles = memory_allocate(request->host_count, sizeof *merge->roles, error)))
        return false;
    merge->role_count = request->host_count;
    return request->rule == MERGE_APART ? assembly_keep_apart(merge, request, error)
                                        : merge_paths(merge, request, error);
}

void merge_free(struct merge *merge)
{
    for (uint32_t host = 0; host < merge->role_count; host++)
        buffer_free(&merge->roles[host].files);
    free(merge->roles);
    free(merge->givers.items);
    buffer_free(&merge->resolved_names);
    manifest_free(&merge->manifest);
    *merge = (struct merge){0};
}
