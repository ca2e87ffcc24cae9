/*
 * A host's temporary copy of a zip. It needs one, since a zip has its modes and links at its end.
 *
 * libarchive unpacks the copy, but its result differs from unzip's in ways that it gives its caller
 * no means to correct. It invents the mode 664 for an entry that has none, composes Unicode names,
 * takes a backslash in a Unix name for a separator, and mistakes a zip inside a cut one for the
 * whole. So the copy's headers are checked and amended before libarchive sees them.
 */
#pragma once

#include <archive.h>
#include <stdatomic.h>
#include <sys/types.h>

#include "archive/lookahead.h"

/* What may come before a zip: the script of a zipapp, or the program of a self-extractor. */
#define ZIP_PREFIX_MAX (256 * MIB)

struct zip_copy {
    int folder;          /* in which the copy is made, under the name "zip" */
    mode_t allowed_mode; /* the permissions that the umask leaves */
    atomic_uint_least64_t *progress_count;

    /* The rest starts as zeros. */
    int fd;
    uint64_t start; /* of the zip in the file: where its own offsets count from */
    uint64_t end;
    uint64_t position;
    struct buffer chunk; /* room for reading the copy back */
};

enum zip_result {
    ZIP_OPENED,
    ZIP_EMPTY,
    ZIP_ABSENT, /* the input is something else; no error is recorded */
    ZIP_FAILED,
};

bool starts_as_zip(struct span start);

/* Copies `input`, and opens `archive` on the copy. Whatever the result, close the copy later. */
enum zip_result zip_copy_open(struct zip_copy *copy, struct lookahead *input,
                              struct archive *archive, struct error *error);
void zip_copy_close(struct zip_copy *copy);
