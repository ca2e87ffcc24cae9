/* Orders a tree by names. A folder gives its names in an order that differs from host to host. */
#include "files/tree.h"

struct sorting {
    const struct tree *old;
    struct tree sorted;
    uint32_t *by_parent;   /* The old entries after the root, ordered by parent and name. */
    uint32_t *first_child; /* For each old entry, where its children begin there. */
    uint32_t *old_indices; /* For each new entry, the old one. */
    uint32_t *first_names; /* For each old entry, the first new one of its file, or 0. */
};

static int compare_entries(const void *left, const void *right, void *manifest)
{
    struct entry one = manifest_get(manifest, *(const uint32_t *)left);
    struct entry other = manifest_get(manifest, *(const uint32_t *)right);
    int order = number_compare(one.parent, other.parent);

    return order ? order : strcmp(one.name, other.name);
}

static void find_children(struct sorting *sorting)
{
    const struct manifest *manifest = &sorting->old->manifest;
    uint32_t count = manifest_count(manifest);

    for (uint32_t index = 1; index < count; index++) {
        sorting->by_parent[index - 1] = index;
        sorting->first_child[manifest_get(manifest, index).parent + 1]++;
    }
    for (uint32_t index = 0; index < count; index++)
        sorting->first_child[index + 1] += sorting->first_child[index];
    qsort_r(sorting->by_parent, count - 1, sizeof(uint32_t), compare_entries, (void *)manifest);
}

static bool copy_entry(struct sorting *sorting, uint32_t old_index, uint32_t parent,
                       struct error *error)
{
    struct tree *sorted = &sorting->sorted;
    struct entry entry = manifest_get(&sorting->old->manifest, old_index);
    const char *prefix = tree_prefix_of(sorting->old, old_index);
    uint32_t index = manifest_count(&sorted->manifest);
    uint32_t *first = &sorting->first_names[entry.same_as == NO_ENTRY ? old_index : entry.same_as];

    entry.parent = parent;
    entry.same_as = *first ? *first : NO_ENTRY;
    *first = *first ? *first : index;
    sorting->old_indices[index] = old_index;
    return ((index > 0 && strcmp(prefix, tree_prefix_of(sorted, index)) == 0) ||
            tree_add_prefix(sorted, index, prefix, error)) &&
           ARRAY_PUSH(&sorted->stamps, sorting->old->stamps.items[old_index], error) &&
           manifest_add(&sorted->manifest, &entry, error);
}

/* Going level by level keeps the files of a folder together, and needs no stack. */
static bool copy_entries(struct sorting *sorting, struct error *error)
{
    if (!copy_entry(sorting, ROOT_ENTRY, ROOT_ENTRY, error))
        return false;
    for (uint32_t parent = 0; parent < manifest_count(&sorting->sorted.manifest); parent++) {
        const uint32_t *children = &sorting->first_child[sorting->old_indices[parent]];

        for (uint32_t at = children[0]; at < children[1]; at++)
            if (!copy_entry(sorting, sorting->by_parent[at], parent, error))
                return false;
    }
    return true;
}

bool tree_sort(struct tree *tree, struct error *error)
{
    size_t count = manifest_count(&tree->manifest) + (size_t)1;
    uint32_t *numbers = memory_allocate(4 * count, sizeof *numbers, error);

    if (!numbers)
        return false;

    struct sorting sorting = {
        .old = tree,
        .sorted = {.data_bytes = tree->data_bytes, .has_remote = tree->has_remote},
        .by_parent = numbers,
        .first_child = numbers + count,
        .old_indices = numbers + 2 * count,
        .first_names = numbers + 3 * count};
    find_children(&sorting);

    bool ok = copy_entries(&sorting, error);
    free(numbers);
    tree_free(tree);
    *tree = sorting.sorted;
    return ok;
}
