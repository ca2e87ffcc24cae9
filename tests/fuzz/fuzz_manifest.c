/* No path in a manifest that is accepted leaves the tree, and its blocks stay inside its files. */
#include "base/text.h"
#include "files/layout.h"
#include "tests/fuzz/fuzz.h"

static void check_block(const struct manifest *manifest, const struct layout *layout,
                        uint64_t number)
{
    struct place places[BLOCK_EXTENTS_MAX];
    struct block block = {.number = number};
    struct error error;

    layout_shape(layout, &block);
    require(layout_locate(layout, &block, places, &error));
    for (uint32_t i = 0; i < block.count; i++) {
        struct entry entry = manifest_get(manifest, places[i].entry);

        require((entry.flags & ENTRY_STREAM) ||
                places[i].offset + block.extents[i].length <= entry.size);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct manifest start = {0}, manifest = {0};
    struct entry root = entry_implied_folder(ROOT_ENTRY, "");
    struct layout layout = {0};
    struct error error;
    struct path storage;

    /* Most inputs get a root for free. */
    if (size % 8 != 0)
        require(manifest_add(&start, &root, &error));
    buffer_append(&start.bytes, data, size);
    if (manifest_decode(&manifest, buffer_span(&start.bytes), &error) &&
        layout_build(&layout, &manifest, 4096, &error)) {
        for (uint32_t index = 1; index < manifest_count(&manifest); index++) {
            const char *path = manifest_path(&manifest, index, &storage);

            require(*path != '/' && !text_has_prefix(path, "../") && !strstr(path, "/../") &&
                    S_ISDIR(manifest_get(&manifest, manifest_get(&manifest, index).parent).mode));
        }
        for (uint64_t number = 0; number < MIN(layout.blocks, 8); number++) {
            check_block(&manifest, &layout, number);
            check_block(&manifest, &layout, layout.blocks - 1 - number);
        }
    }
    layout_free(&layout);
    manifest_free(&manifest);
    manifest_free(&start);
    return 0;
}
