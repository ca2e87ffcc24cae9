/*
 * Takes a push of the folder `src` to `dest` through its steps, in a temporary working folder.
 * Every step checks that all entries are left in a legal state. Files must be smaller than a block.
 */
#pragma once

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/io.h"
#include "files/tree.h"
#include "files/write/file_writer.h"
#include "files/write/stage.h"
#include "tests/unit/legal_states.h"
#include "tests/unit/support.h"

static struct {
    char folder[32];
    bool is_begun;
    struct tree tree;
    struct buffer preamble;
    struct buffer patterns;
    struct sink sink;
    struct placement placement;
    struct layout layout;
    struct file_writer writer;
} push;

#define assert_shell(command) assert_int_equal(system(command), 0) /* NOLINT(cert-env33-c) */

/* Checks the names below `folder`, in order and with a blank between them. */
#define assert_names(folder, names)                                                  \
    assert_shell("found=$(cd " folder                                                \
                 " && find . -mindepth 1 -printf '%P\\n' | LC_ALL=C sort | xargs)\n" \
                 "[ \"$found\" = '" names "' ] || { echo \"found: $found\" >&2; false; }")

static inline struct entry_state *state_of(const char *path)
{
    char copy[PATH_MAX];

    snprintf(copy, sizeof copy, "%s", path);

    uint32_t index = manifest_find_path(&push.placement.manifest, copy);
    assert_int_not_equal(index, NO_ENTRY);
    return &push.placement.states[index];
}

/* Passes on the result of a step, which must leave legal states if it has succeeded. */
static inline bool check_states(bool ok)
{
    const struct entry_state *states = push.placement.states;

    for (uint32_t index = 0; ok && index < manifest_count(&push.placement.manifest); index++) {
        struct entry entry = manifest_get(&push.placement.manifest, index);

        if (!entry_state_is_legal(&states[index], index ? &states[entry.parent] : NULL, &entry))
            fail_msg("%s has an illegal state", entry.name);
    }
    return ok;
}

static inline bool push_prepare(struct sink_request request)
{
    static const struct ignore no_patterns;

    push.is_begun = true;
    file_writer_init(&push.writer, &push.placement);
    assert_ok(tree_walk(&push.tree, (const char *[]){"src/"}, 1,
                        &(struct walk_options){.ignore = &no_patterns}, &failure));
    buffer_append(&push.preamble, push.tree.manifest.bytes.data, push.tree.manifest.bytes.length);
    buffer_append(&push.preamble, push.tree.source_ids.data, push.tree.source_ids.length);
    request.destination = request.destination ? request.destination : "dest";
    request.holder = "the test";
    request.job = 1;
    request.ignored = buffer_span(&push.patterns);
    request.manifest_length = (uint32_t)push.tree.manifest.bytes.length;
    push.sink.config = (struct sink_config){
        .request = request, .preamble = buffer_span(&push.preamble), .host = 1};
    push.placement.layout = &push.layout;
    return check_states(placement_init(&push.placement, &push.sink, &failure) &&
                        placement_open(&push.placement, USE_WRITE, &failure) &&
                        layout_build(&push.layout, &push.placement.manifest, 64 * KIB, &failure) &&
                        stage_prepare(&push.placement, &failure));
}

/* Writes the extent of a file unless the old file has the same bytes, as a transfer would. */
static inline bool push_piece(const struct piece *piece)
{
    struct buffer path = {0}, bytes = {0};
    struct open_file file = {.fd = -1};
    uint8_t old[256];
    int fd = placement_open_entry(&push.placement, piece->entry, NAME_FINAL, O_RDONLY);
    ssize_t length = fd < 0 ? 0 : io_read_at(fd, old, sizeof old, 0);

    io_close(&fd);
    assert_ok(io_read_file(tree_source_path(&push.tree, piece->entry, &path), sizeof old, &bytes,
                           &failure));

    bool ok =
        span_equal(buffer_span(&bytes), (struct span){old, (size_t)MAX(length, 0)}) ||
        (file_writer_write(
             &push.writer, &file, (struct place){piece->entry, 0, piece}, piece->first_extent,
             &(struct extent){.data = bytes.data, .length = (uint32_t)bytes.length}, &failure) &&
         file_writer_close(&push.writer, &file, &failure));
    buffer_free(&path);
    buffer_free(&bytes);
    return check_states(ok);
}

static inline bool push_finish(void)
{
    for (size_t i = 0; i < push.layout.pieces.count; i++)
        if (!push_piece(&push.layout.pieces.items[i]))
            return false;
    for (uint32_t index = 0; index < manifest_count(&push.placement.manifest); index++) {
        struct entry entry = manifest_get(&push.placement.manifest, index);

        if (entry_has_content(&entry) &&
            !check_states(file_writer_complete(&push.writer, index, &entry, &failure)))
            return false;
    }
    return check_states(stage_finish(&push.placement, &failure));
}

static inline bool push_commit(void)
{
    return check_states(stage_commit(&push.placement, &failure));
}

static inline void push_end(bool keep_partial)
{
    if (!push.is_begun)
        return;
    file_writer_free(&push.writer);
    stage_abandon(&push.placement, keep_partial);
    placement_free(&push.placement);
    layout_free(&push.layout);
    tree_free(&push.tree);
    buffer_free(&push.preamble);
    buffer_free(&push.patterns);
    buffer_free(&push.sink.findings);
    buffer_free(&push.sink.warnings);
    buffer_free(&push.sink.receipt);
    memset(&push.is_begun, 0, sizeof push - offsetof(__typeof__(push), is_begun));
}

static inline int enter_folder(void **state)
{
    snprintf(push.folder, sizeof push.folder, "/tmp/relaycp-test-XXXXXX");
    umask(022);
    return mkdtemp(push.folder) && chdir(push.folder) == 0 && mkdir("src", 0755) == 0
               ? mkdir("dest", 0755)
               : -1;
}

static inline int remove_folder(void **state)
{
    atomic_uint_least64_t progress_count = 0;

    push_end(false);
    return chdir("/") == 0 && folder_remove(AT_FDCWD, push.folder, "it", &progress_count, &failure)
               ? 0
               : -1;
}

#define push_test(test) cmocka_unit_test_setup_teardown(test, enter_folder, remove_folder)
