#include "files/merge/catalog.h"

struct entry catalog_entry(const struct catalog *catalog, uint32_t holding)
{
    const struct holding *held = &catalog->holdings.items[holding];

    return manifest_get(&catalog->groups[held->group].listing->manifest, held->entry);
}

uint32_t catalog_find(const struct catalog *catalog, uint32_t parent, const char *name)
{
    uint32_t index;

    for (struct lookup_cursor cursor =
             lookup_start(&catalog->names, lookup_hash(span_of(name), parent));
         lookup_next(&cursor, &index);) {
        const struct node *node = &catalog->nodes.items[index];

        if (node->parent == parent &&
            strcmp(catalog_entry(catalog, node->first_holding).name, name) == 0)
            return index;
    }
    return CATALOG_NONE;
}

const char *catalog_path(const struct catalog *catalog, uint32_t node, struct path *path)
{
    if (node == ROOT_NODE)
        return ".";

    const struct holding *held = &catalog->holdings.items[catalog->nodes.items[node].first_holding];
    return manifest_path(&catalog->groups[held->group].listing->manifest, held->entry, path);
}

struct checksum catalog_version(const struct catalog *catalog, uint32_t holding)
{
    const struct holding *held = &catalog->holdings.items[holding];
    const struct listing *listing = catalog->groups[held->group].listing;
    struct entry entry = catalog_entry(catalog, holding);
    struct span content =
        S_ISREG(entry.mode) ? listing_record(listing, held->entry) : span_of(entry.target);
    bool is_readable = S_ISREG(entry.mode) && !listing_read_failure(listing, held->entry);
    STACK_BUFFER(facts, sizeof(uint32_t) + sizeof(uint64_t) + CHECKSUM_SIZE);

    wire_put_u32(&facts, entry.mode & S_IFMT);
    wire_put_u64(&facts,
                 is_readable || S_ISCHR(entry.mode) || S_ISBLK(entry.mode) ? entry.size : 0);
    checksum_put(&facts, checksum_of(content.data, content.length));
    return checksum_of(facts.data, facts.length);
}

static void form_groups(struct catalog *catalog, const struct merge_request *request,
                        const struct merge_role *roles)
{
    for (uint32_t index = 0; index < catalog->group_count; index++)
        catalog->groups[index] = (struct group){.listing = &request->listings[index],
                                                .first_host = CATALOG_NONE,
                                                .first_live = CATALOG_NONE};
    for (uint32_t place = request->host_count; place-- > 0;) {
        uint32_t host = request->ring[place];

        catalog->voter_count += !roles[host].has_no_vote;
        if (request->hosts[host].listing == NO_LISTING)
            continue;

        struct group *group = &catalog->groups[request->hosts[host].listing];
        catalog->next_hosts[host] = group->first_host;
        group->first_host = host;
        group->copy_count += !roles[host].has_no_vote;
        catalog->listed_count += !roles[host].has_no_vote;
        if (request->hosts[host].is_lost)
            continue;
        group->first_live = host;
        group->live_count++;
        catalog->live_count++;
    }
}

static bool hold(struct catalog *catalog, uint32_t node, uint32_t group, uint32_t entry,
                 struct error *error)
{
    uint32_t *first = &catalog->nodes.items[node].first_holding;

    if (catalog->holdings.count == CATALOG_NONE)
        return FAIL(error, "the hosts' lists of files are too long together");
    if (!ARRAY_PUSH(&catalog->holdings, ((struct holding){group, entry, *first}), error))
        return false;
    *first = (uint32_t)catalog->holdings.count - 1;
    catalog->groups[group].nodes[entry] = node;
    return true;
}

static bool add_node(struct catalog *catalog, uint32_t parent, struct error *error)
{
    return ARRAY_PUSH(&catalog->nodes,
                      ((struct node){parent, .first_holding = CATALOG_NONE, .model = CATALOG_NONE}),
                      error);
}

static bool add_entry(struct catalog *catalog, uint32_t group, uint32_t index, struct error *error)
{
    struct entry entry = manifest_get(&catalog->groups[group].listing->manifest, index);
    uint32_t parent = catalog->groups[group].nodes[entry.parent];
    uint32_t node = catalog_find(catalog, parent, entry.name);

    catalog->nodes.items[parent].has_children = true;
    if (node != CATALOG_NONE)
        return hold(catalog, node, group, index, error);
    node = (uint32_t)catalog->nodes.count;
    return add_node(catalog, parent, error) && hold(catalog, node, group, index, error) &&
           lookup_add(&catalog->names, lookup_hash(span_of(entry.name), parent), node, error);
}

/* A gather's folder is the user's own, so no host has a say in its metadata. */
static bool has_root(const struct group *group, enum merge_rule rule)
{
    return group->copy_count > 0 && !merge_gathers(rule) &&
           !(manifest_get(&group->listing->manifest, ROOT_ENTRY).flags & ENTRY_IMPLIED);
}

/* If the surveyed path is a folder on some host, a lone file is another version of that folder. */
static bool add_listing(struct catalog *catalog, uint32_t index, enum merge_rule rule,
                        bool root_is_folder, struct error *error)
{
    struct group *group = &catalog->groups[index];
    uint32_t count = manifest_count(&group->listing->manifest);

    if (!(group->nodes = memory_allocate(count, sizeof *group->nodes, error)))
        return false;
    if (has_root(group, rule) && !hold(catalog, ROOT_NODE, index, ROOT_ENTRY, error))
        return false;
    if (root_is_folder && count == 2 &&
        (manifest_get(&group->listing->manifest, 1).flags & ENTRY_LONE) && !has_root(group, rule))
        return hold(catalog, ROOT_NODE, index, 1, error);
    for (uint32_t entry = 1; entry < count; entry++)
        if (!add_entry(catalog, index, entry, error))
            return false;
    return true;
}

bool catalog_build(struct catalog *catalog, const struct merge_request *request,
                   const struct merge_role *roles, struct error *error)
{
    bool root_is_folder = false;

    catalog->groups = memory_allocate(request->listing_count, sizeof *catalog->groups, error);
    catalog->next_hosts = memory_allocate(request->host_count, sizeof *catalog->next_hosts, error);
    if (!catalog->groups || !catalog->next_hosts || !add_node(catalog, ROOT_NODE, error))
        return false;
    catalog->group_count = request->listing_count;
    form_groups(catalog, request, roles);
    for (uint32_t index = 0; index < catalog->group_count; index++)
        root_is_folder |= has_root(&catalog->groups[index], request->rule);
    for (uint32_t index = 0; index < catalog->group_count; index++)
        if (catalog->groups[index].copy_count > 0 &&
            !add_listing(catalog, index, request->rule, root_is_folder, error))
            return false;
    return true;
}

void catalog_free(struct catalog *catalog)
{
    for (uint32_t index = 0; index < catalog->group_count; index++)
        free(catalog->groups[index].nodes);
    free(catalog->groups);
    free(catalog->next_hosts);
    free(catalog->nodes.items);
    free(catalog->holdings.items);
    lookup_free(&catalog->names);
}
