#include "files/merge/assembly.h"

#include "base/bits.h"
#include "base/text.h"
#include "files/metadata.h"

struct assembly {
    struct merge *merge;
    const struct merge_request *request;
    struct buffer attributes;
};

/* Whoever controls a host must gain no rights on the machine that gathers its files. */
static void disarm(struct assembly *assembly, struct entry *entry)
{
    assembly->attributes.length = 0;
    for (struct reader reader = reader_over(entry->attributes); reader.left > 0;) {
        const char *name = wire_get_string(&reader);
        struct span value = wire_get_blob(&reader);

        if (text_has_prefix(name, "user.") || strcmp(name, ACCESS_ACL) == 0 ||
            strcmp(name, DEFAULT_ACL) == 0) {
            wire_put_string(&assembly->attributes, name);
            wire_put_blob(&assembly->attributes, value);
        }
    }
    entry->attributes = buffer_span(&assembly->attributes);
    entry->flags &= (uint8_t)~ENTRY_LONE;
    if (!S_ISDIR(entry->mode))
        entry->mode &= ~(uint32_t)(S_ISUID | S_ISGID);
}

static const struct manifest *listed_by(const struct assembly *assembly, uint32_t host)
{
    return &assembly->request->listings[assembly->request->hosts[host].listing].manifest;
}

static bool give_content(struct assembly *assembly, uint32_t host, uint32_t listed,
                         struct entry *entry, struct error *error)
{
    struct merge *merge = assembly->merge;
    struct merge_role *role = &merge->roles[host];
    size_t size = bits_size(manifest_count(listed_by(assembly, host)));
    uint64_t bytes = entry_data_size(entry);

    if (bytes == 0)
        return true;
    if (bytes > INT64_MAX - merge->bytes)
        return FAIL(error, "the files are too large");
    if (role->bytes == 0) {
        if (!buffer_reserve(&role->files, size))
            return FAIL_MEMORY(error);
        memset(role->files.data, 0, role->files.length = size);
        role->first_entry = manifest_count(&merge->manifest);
        entry->flags |= ENTRY_NEW_BLOCK;
    }
    bits_add(role->files.data, listed);
    role->bytes += bytes;
    merge->bytes += bytes;
    return true;
}

/*
 * Adds the entry that `host` has listed as number `listed`, whose references have been translated.
 * `*index` gets its number in the manifest, or NO_ENTRY if it is left out.
 */
static bool add(struct assembly *assembly, uint32_t host, uint32_t listed, struct entry entry,
                uint32_t *index, struct error *error)
{
    struct merge *merge = assembly->merge;
    bool gathers = merge_gathers(assembly->request->rule);
    struct path path;

    *index = NO_ENTRY;
    if (gathers && (S_ISCHR(entry.mode) || S_ISBLK(entry.mode))) {
        omissions_add(&merge->omissions, manifest_path(listed_by(assembly, host), listed, &path),
                      "a device");
        return true;
    }
    if (gathers)
        disarm(assembly, &entry);
    *index = manifest_count(&merge->manifest);
    return (!assembly->attributes.failed || FAIL_MEMORY(error)) &&
           give_content(assembly, host, listed, &entry, error) &&
           manifest_add(&merge->manifest, &entry, error) && ARRAY_PUSH(&merge->givers, host, error);
}

static bool add_implied_root(struct merge *merge, struct error *error)
{
    struct entry root = entry_implied_folder(ROOT_ENTRY, "");

    return manifest_add(&merge->manifest, &root, error) && ARRAY_PUSH(&merge->givers, 0, error);
}

static bool add_host_folder(struct assembly *assembly, uint32_t host, struct error *error)
{
    const struct manifest *listed = listed_by(assembly, host);
    uint32_t *indices = memory_allocate(manifest_count(listed), sizeof *indices, error);
    bool ok = indices != NULL;

    for (uint32_t index = 0; ok && index < manifest_count(listed); index++) {
        struct entry entry = manifest_get(listed, index);

        if (index == ROOT_ENTRY)
            entry.name = assembly->request->hosts[host].name;
        else
            entry.parent = indices[entry.parent];
        if (entry.same_as != NO_ENTRY)
            entry.same_as = indices[entry.same_as];
        ok = add(assembly, host, index, entry, &indices[index], error);
    }
    free(indices);
    return ok;
}

static bool report_lost_files(const struct assembly *assembly, uint32_t host, struct error *error)
{
    const struct merge_request *request = assembly->request;
    const struct manifest *listed = listed_by(assembly, host);
    struct buffer finding = {0};
    struct path path;
    bool ok = true;

    for (uint32_t index = 1; ok && index < manifest_count(listed); index++) {
        if (S_ISDIR(manifest_get(listed, index).mode))
            continue;
        finding.length = 0;
        finding_put(&finding, &(struct finding){FINDING_LOST, manifest_path(listed, index, &path),
                                                .detail = "was not gathered"});
        ok = (!finding.failed || FAIL_MEMORY(error)) &&
             request->report(request->context, host, buffer_span(&finding), error);
    }
    buffer_free(&finding);
    return ok;
}

bool assembly_keep_apart(struct merge *merge, const struct merge_request *request,
                         struct error *error)
{
    struct assembly assembly = {.merge = merge, .request = request};
    bool ok = add_implied_root(merge, error);

    for (uint32_t place = 0; ok && place < request->host_count; place++) {
        uint32_t host = request->ring[place];

        if (request->hosts[host].listing != NO_LISTING)
            ok = request->hosts[host].is_lost ? report_lost_files(&assembly, host, error)
                                              : add_host_folder(&assembly, host, error);
    }
    buffer_free(&assembly.attributes);
    return ok;
}

struct joining {
    struct assembly assembly;
    struct catalog *catalog;
    uint32_t *indices; /* For each node that has been added, its entry in the manifest. */
};

/*
 * Returns the node to which this one is to be a hard link, or CATALOG_NONE. If the first name has
 * been settled on other content, or not at all, this one brings its own.
 */
static uint32_t find_first_name(const struct catalog *catalog, const struct node *node)
{
    uint32_t same_as = catalog_entry(catalog, node->model).same_as;

    if (same_as == NO_ENTRY)
        return CATALOG_NONE;

    uint32_t index = catalog->groups[catalog->holdings.items[node->model].group].nodes[same_as];
    const struct node *first = &catalog->nodes.items[index];
    bool fits = first->state >= NODE_SETTLED &&
                catalog_entry(catalog, first->model).same_as == NO_ENTRY &&
                checksum_equal(catalog_version(catalog, first->model),
                               catalog_version(catalog, node->model));
    return fits ? index : CATALOG_NONE;
}

static void include_dependencies(struct catalog *catalog)
{
    struct node *nodes = catalog->nodes.items;

    for (size_t index = 1; index < catalog->nodes.count; index++) {
        uint32_t first = nodes[index].state == NODE_SENT ? find_first_name(catalog, &nodes[index])
                                                         : CATALOG_NONE;

        if (first != CATALOG_NONE)
            nodes[first].state = NODE_SENT;
    }
    /* A listing may leave the root implied, so only lost hosts may have the root of a live file. */
    for (size_t index = catalog->nodes.count; index-- > 1;)
        if (nodes[index].state == NODE_SENT && nodes[nodes[index].parent].state != NODE_LOST)
            nodes[nodes[index].parent].state = NODE_SENT;
}

static bool add_node(struct joining *joining, uint32_t index, struct error *error)
{
    const struct catalog *catalog = joining->catalog;
    const struct node *node = &catalog->nodes.items[index];
    const struct holding *model = &catalog->holdings.items[node->model];
    uint32_t first = find_first_name(catalog, node);
    struct entry entry = catalog_entry(catalog, node->model);

    entry.parent = joining->indices[node->parent];
    entry.same_as = first == CATALOG_NONE ? NO_ENTRY : joining->indices[first];
    return add(&joining->assembly, catalog->groups[model->group].first_live, model->entry, entry,
               &joining->indices[index], error);
}

/* The manifest has three parts, so that every entry comes after those that it refers to. */
enum part {
    PART_NONE,
    PART_FOLDERS,
    PART_FIRST_NAMES,
    PART_HARD_LINKS,
};

static enum part part_of(const struct catalog *catalog, const struct node *node)
{
    if (node->state != NODE_SENT || node->model == CATALOG_NONE)
        return PART_NONE;
    if (S_ISDIR(catalog_entry(catalog, node->model).mode))
        return PART_FOLDERS;
    return find_first_name(catalog, node) == CATALOG_NONE ? PART_FIRST_NAMES : PART_HARD_LINKS;
}

static bool add_part(struct joining *joining, enum part part, struct error *error)
{
    const struct catalog *catalog = joining->catalog;

    for (uint32_t index = 0; index < catalog->nodes.count; index++)
        if (part_of(catalog, &catalog->nodes.items[index]) == part &&
            !add_node(joining, index, error))
            return false;
    return true;
}

static bool add_first_names(struct joining *joining, uint32_t host, struct error *error)
{
    const struct catalog *catalog = joining->catalog;
    uint32_t listing = joining->assembly.request->hosts[host].listing;

    if (listing == NO_LISTING || catalog->groups[listing].first_live != host)
        return true;
    for (uint32_t entry = 1; entry < manifest_count(listed_by(&joining->assembly, host)); entry++) {
        uint32_t index = catalog->groups[listing].nodes[entry];
        const struct node *node = &catalog->nodes.items[index];

        if (part_of(catalog, node) == PART_FIRST_NAMES &&
            catalog->holdings.items[node->model].group == listing &&
            !add_node(joining, index, error))
            return false;
    }
    return true;
}

bool assembly_join(struct merge *merge, const struct merge_request *request,
                   struct catalog *catalog, struct error *error)
{
    struct joining joining = {{.merge = merge, .request = request},
                              catalog,
                              memory_allocate(catalog->nodes.count, sizeof(uint32_t), error)};

    include_dependencies(catalog);

    bool has_root = part_of(catalog, &catalog->nodes.items[ROOT_NODE]) == PART_FOLDERS;
    bool ok = joining.indices && (has_root || add_implied_root(merge, error)) &&
              add_part(&joining, PART_FOLDERS, error);
    for (uint32_t place = 0; ok && place < request->host_count; place++)
        ok = add_first_names(&joining, request->ring[place], error);
    ok = ok && add_part(&joining, PART_HARD_LINKS, error);
    buffer_free(&joining.assembly.attributes);
    free(joining.indices);
    return ok;
}
