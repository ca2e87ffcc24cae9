/*
 * What a lock's file says: who holds the lock, and which names of its folder that job writes.
 * relaycp-protocol(5) describes the format.
 */
#pragma once

#include "base/memory.h"
#include "base/wire.h"

enum {
    SIGNATURE_SIZE = 256,
    SCOPE_NAMES_MAX = 65536, /* A job with more names than this claims the whole folder. */
};

/* The names that a job writes in one folder. All zeros is none. Free `hashes.items`. */
struct scope {
    bool whole; /* The job may remove or replace anything in the folder. */
    ARRAY(uint64_t) hashes;
};

bool scope_add(struct scope *scope, const char *name, struct error *error);

/* Call it after the last scope_add. */
void scope_sort(struct scope *scope);
bool scope_overlaps(const struct scope *left, const struct scope *right);

struct lock_record {
    uint64_t job;
    uint32_t host;
    char name[SIGNATURE_SIZE]; /* Who runs the job, or "" if no holder has written it. */
    bool has_heartbeat; /* The holder does not rely on the kernel's lock alone. lock.c sets this. */
    uint64_t heartbeat;
    bool brief; /* Others wait until the holder releases the lock, or clears this to keep it. */
    struct scope scope;
};

/* These report a failure in errno. On NFS, other hosts see the change when they return. */
bool lock_record_write(int fd, const struct lock_record *record);
bool lock_record_write_heartbeat(int fd, uint64_t heartbeat);

/*
 * Opens the lock's file afresh, since only that makes NFS ask the server. Returns false, with
 * errno, if it cannot be opened. What is missing in it reads as unsigned, and as claiming the whole
 * folder. The scope is read only if asked for, and is then the caller's to free.
 */
bool lock_record_read(int folder, uint32_t lock_id, bool with_scope, struct lock_record *record);
