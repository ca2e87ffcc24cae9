#include "files/merge/expected.h"

#include <stdio.h>

enum {
    LINKS_MAX = 40 /* Linux follows no more in one path. */
};

/* The way from the root to what a line names. */
struct way {
    uint32_t node; /* Where it has got to, or CATALOG_NONE. */
    bool is_outside;
    unsigned link_count;
    struct buffer passed; /* 32 bits for each link on it, and each folder that ".." has left. */
};

struct builder {
    struct expected *expected;
    const struct catalog *catalog;
    struct span root; /* The folder that the root stands for, with no slash at its end. */
    bool root_is_absolute;
    bool lists_one_file; /* The listings have only one of the files in that folder. */
    struct ignore ignore;
};

struct sum expected_sum(const struct expected *expected, uint32_t node)
{
    struct reader reader = reader_over(expected->sums);

    wire_get_span(&reader, expected->offsets[node]);
    return sum_get(&reader);
}

/* Returns a path as it is from the root, or NULL if it is absolute and does not begin there. */
static const char *make_relative(const struct builder *builder, const char *path)
{
    size_t length = builder->root.length;

    if (*path != '/')
        return path;
    if (!builder->root_is_absolute ||
        strncmp(path, (const char *)builder->root.data, length) != 0 || path[length] != '/')
        return NULL;
    return path + length + strspn(path + length, "/");
}

/* Returns the target if the node is the same symbolic link wherever it exists, and else NULL. */
static const char *find_agreed_target(const struct catalog *catalog, uint32_t node)
{
    const char *target = NULL;

    for (uint32_t holding = catalog->nodes.items[node].first_holding; holding != CATALOG_NONE;
         holding = catalog->holdings.items[holding].next) {
        struct entry entry = catalog_entry(catalog, holding);

        if (!S_ISLNK(entry.mode) || (target && strcmp(target, entry.target) != 0))
            return NULL;
        target = entry.target;
    }
    return target;
}

static void step(const struct builder *builder, struct way *way, const char *name)
{
    bool is_at_root = way->node == ROOT_NODE;

    if (strcmp(name, "..") == 0) {
        wire_put_u32(&way->passed, way->node);
        way->is_outside = is_at_root;
        way->node = is_at_root ? CATALOG_NONE : builder->catalog->nodes.items[way->node].parent;
    } else {
        way->node = catalog_find(builder->catalog, way->node, name);
        way->is_outside = way->node == CATALOG_NONE && is_at_root && builder->lists_one_file;
    }
}

/* `folder` holds a link to `target`, and `rest` is the part of the name that follows the link. */
static void put_resolved_name(const struct builder *builder, uint32_t folder, const char *target,
                              const char *rest)
{
    struct buffer *resolved_names = &builder->expected->resolved_names;
    const char *relative = make_relative(builder, target);
    struct path start;

    if (!relative)
        return;
    if (*target != '/' && folder != ROOT_NODE)
        buffer_printf(resolved_names, "%s/", catalog_path(builder->catalog, folder, &start));
    buffer_printf(resolved_names, "%s%s", relative, rest);
    wire_put_u8(resolved_names, 0);
}

/*
 * Links are followed, as sha256sum and verify --sums follow them. If `path` is a link's target,
 * `after` is the part of the name that follows that link.
 */
static void follow(const struct builder *builder, struct way *way, const char *path,
                   const char *after)
{
    const struct catalog *catalog = builder->catalog;
    char name[NAME_MAX + 2], rest[PATH_MAX];

    if (*path == '/') {
        path = make_relative(builder, path);
        way->is_outside = !path;
        way->node = path ? ROOT_NODE : CATALOG_NONE;
    }
    for (size_t length = 0; way->node != CATALOG_NONE && *path;
         path += length + (path[length] == '/')) {
        length = strcspn(path, "/");
        snprintf(name, sizeof name, "%.*s", (int)length, path);
        if (length == 0 || strcmp(name, ".") == 0)
            continue;
        step(builder, way, name);

        const char *target = way->node == CATALOG_NONE || way->node == ROOT_NODE
                                 ? NULL
                                 : find_agreed_target(catalog, way->node);
        if (target && ++way->link_count > LINKS_MAX) {
            way->node = CATALOG_NONE;
        } else if (target) {
            wire_put_u32(&way->passed, way->node);
            way->node = catalog->nodes.items[way->node].parent;
            /* If this is cut short, it is too long to be in any listing. */
            snprintf(rest, sizeof rest, "%s%s", path + length, after);
            put_resolved_name(builder, way->node, target, rest);
            follow(builder, way, target, rest);
        }
    }
}

static bool contradicts(const struct expected *expected, uint32_t node, const struct sum *sum)
{
    if (expected->kinds[node] != EXPECT_FILE)
        return expected->kinds[node] == EXPECT_WAY;

    struct sum earlier = expected_sum(expected, node);
    return earlier.kind == sum->kind &&
           memcmp(earlier.hash.bytes, sum->hash.bytes, sum->hash.length) != 0;
}

/* Marks a node and the folders above it. Returns false if one of them is to be a file. */
static bool mark_way(const struct builder *builder, uint32_t node)
{
    uint8_t *kinds = builder->expected->kinds;

    for (; kinds[node] == EXPECT_NOTHING; node = builder->catalog->nodes.items[node].parent)
        kinds[node] = EXPECT_WAY;
    return kinds[node] == EXPECT_WAY;
}

static bool mark(const struct builder *builder, const struct way *way, const struct sum *sum,
                 uint32_t offset, struct error *error)
{
    struct expected *expected = builder->expected;

    if (contradicts(expected, way->node, sum))
        return FAIL(error, "%s: the checksum file has two contents for it", sum->path);
    expected->kinds[way->node] = EXPECT_FILE;
    expected->offsets[way->node] = offset;

    bool ok = mark_way(builder, builder->catalog->nodes.items[way->node].parent);
    for (struct reader passed = reader_over(buffer_span(&way->passed)); ok && passed.left > 0;)
        ok = mark_way(builder, wire_get_u32(&passed));
    return ok ||
           FAIL(error, "%s: the checksum file lists a folder on its way as a file", sum->path);
}

static bool take_line(const struct builder *builder, const struct sum *sum, uint32_t offset,
                      stray_line_visitor *visit, void *context, struct error *error)
{
    struct buffer *resolved_names = &builder->expected->resolved_names;
    size_t length_before = resolved_names->length;
    struct way way = {.node = ROOT_NODE};

    follow(builder, &way, sum->path, "");
    /* Nothing that the hosts could still list would lead out of a loop. */
    if (way.link_count > LINKS_MAX)
        resolved_names->length = length_before;

    bool ok = (!way.passed.failed || FAIL_MEMORY(error)) &&
              (way.node == CATALOG_NONE || way.node == ROOT_NODE
                   ? visit(context, sum->path, way.is_outside, error)
                   : mark(builder, &way, sum, offset, error));
    buffer_free(&way.passed);
    return ok;
}

static void find_root(struct builder *builder, const char *path)
{
    struct span *root = &builder->root;

    *root = span_of(path);
    builder->root_is_absolute = *path == '/';
    while (builder->lists_one_file && root->length > 0 && path[root->length - 1] != '/')
        root->length--;
    while (root->length > 0 && path[root->length - 1] == '/')
        root->length--;
}

void expected_put_names(struct buffer *names, struct span sums, const char *folder)
{
    struct builder builder = {0};

    find_root(&builder, folder);
    for (struct reader reader = reader_over(sums); reader.left > 0;) {
        const char *relative = make_relative(&builder, sum_get(&reader).path);

        if (relative)
            wire_put_string(names, relative);
    }
}

bool expected_build(struct expected *expected, const struct catalog *catalog,
                    const struct merge_request *request, stray_line_visitor *visit, void *context,
                    struct error *error)
{
    struct builder builder = {.expected = expected,
                              .catalog = catalog,
                              .lists_one_file =
                                  catalog->nodes.items[ROOT_NODE].first_holding == CATALOG_NONE};
    struct span sums = request->sums;

    if (sums.length > UINT32_MAX)
        return FAIL(error, "the checksum file is too long");
    find_root(&builder, request->path);
    *expected = (struct expected){
        sums, memory_allocate(catalog->nodes.count, 1, error),
        .offsets = memory_allocate(catalog->nodes.count, sizeof(uint32_t), error)};

    bool ok = expected->kinds && expected->offsets &&
              ignore_add_all(&builder.ignore, request->ignored, error);
    for (struct reader reader = reader_over(sums); ok && reader.left > 0;) {
        uint32_t offset = (uint32_t)(sums.length - reader.left);
        struct sum sum = sum_get(&reader);
        const char *relative = make_relative(&builder, sum.path);

        if (relative && ignore_covers(&builder.ignore, relative, false))
            continue;
        expected->line_count++;
        ok = take_line(&builder, &sum, offset, visit, context, error);
    }
    ignore_free(&builder.ignore);
    return ok && (!expected->resolved_names.failed || FAIL_MEMORY(error));
}

void expected_free(struct expected *expected)
{
    free(expected->kinds);
    free(expected->offsets);
    buffer_free(&expected->resolved_names);
}
