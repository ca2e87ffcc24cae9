/* Finds the nodes that the lines of a checksum file name, and those on the way to them. */
#pragma once

#include "files/merge/catalog.h"
#include "files/sums.h"

enum expectation {
    EXPECT_NOTHING, /* No line concerns the node. */
    EXPECT_FILE,
    EXPECT_WAY, /* It is a folder or a symbolic link on the way to a listed file. */
};

/* All zeros is an empty one. */
struct expected {
    struct span sums;
    uint8_t *kinds;      /* For each node, an enum expectation. */
    uint32_t *offsets;   /* For each node that is to be a file, where its line begins in `sums`. */
    uint64_t line_count; /* The lines that are not ignored. */
    struct buffer resolved_names; /* See struct merge. */
};

/* Appends, as strings, the paths that the lines of `sums` name in `folder`. */
void expected_put_names(struct buffer *names, struct span sums, const char *folder);

/* Takes a line that names no node. `is_outside` says that it leads out of what has been listed. */
typedef bool stray_line_visitor(void *context, const char *path, bool is_outside,
                                struct error *error);

/* Fails if two lines contradict each other. Call expected_free even then. */
bool expected_build(struct expected *expected, const struct catalog *catalog,
                    const struct merge_request *request, stray_line_visitor *visit, void *context,
                    struct error *error);
void expected_free(struct expected *expected);

/* Returns the line for a node that is to be a file. */
struct sum expected_sum(const struct expected *expected, uint32_t node);
