/* Reads a file again, to learn whether it still holds the bytes that the transfer carried. */
#pragma once

#include <stdatomic.h>

#include "files/layout.h"
#include "files/stamp.h"
#include "relay/ledger.h"

struct recheck {
    const struct manifest *manifest;
    const struct layout *layout;
    const struct ledger *ledger;
    atomic_uint_least64_t *progress_count;
    unsigned threads;      /* How many may share a large file, up to WORKERS_MAX. */
    uint64_t extent_limit; /* Extents from this number on are not compared. */
    bool skip_unknown;     /* An extent without a checksum is passed over, and is no failure. */
    bool allows_growth;    /* A file may have been appended to, and still be. */
};

struct recheck_result {
    bool same;          /* The file is as it was sent, and nothing touched it while it was read. */
    struct stamp stamp; /* The file's stamp after it was read. */
};

/*
 * Compares the open file with the ledger's checksums in the extents of entry `index`, and with
 * zeros in its holes. The error does not name the file.
 */
bool recheck_file(const struct recheck *recheck, uint32_t index, int fd,
                  struct recheck_result *result, struct error *error);
