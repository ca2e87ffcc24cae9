/*
 * Where each entry of a manifest belongs on this host, and what is there now.
 *
 * An entry that has to be made is *staged*: under a hidden name beside its final one or, if its
 * parent is staged, under its own name inside that. So a new folder arrives by one rename.
 */
#pragma once

#include "payload/destination.h"
#include "payload/ignore.h"
#include "payload/sink.h"

enum mark {
    MARK_OLD = 1 << 0,       /* the final name holds the same kind of thing */
    MARK_CLASH = 1 << 1,     /* it holds another kind */
    MARK_SAME_SIZE = 1 << 2, /* of a file; of anything else, the same target or device */
    MARK_TRUSTED = 1 << 3,   /* --quick takes the old file as right */
    MARK_INSIDE = 1 << 4,    /* its parent is staged */
    MARK_STAGED = 1 << 5,
    MARK_FRESH = 1 << 6,      /* a staged folder that this job made, so nothing old is in it */
    MARK_PARTIAL = 1 << 7,    /* an earlier job left its staged file */
    MARK_WHOLE = 1 << 8,      /* the staged file has all its content */
    MARK_DRESSED = 1 << 9,    /* the staged or old entry has its metadata */
    MARK_OPENED_UP = 1 << 10, /* an old folder that was made writable for now */
    MARK_OMITTED = 1 << 11,
};

struct placement {
    struct sink *sink;
    struct manifest manifest;
    struct destination destination;
    struct ignore ignore;
    _Atomic uint16_t *marks;
    uint32_t *identities; /* of old files, to notice a change; of opened-up folders, the mode */
    bool committed;
    bool has_old_content;
};

/* Compiles the request's patterns. `placement` must be all zeros. */
bool placement_init(struct placement *placement, struct sink *sink, struct error *error);
void placement_free(struct placement *placement);

/* Decodes the manifest, and opens DEST. */
bool placement_open(struct placement *placement, struct span manifest, enum destination_use use,
                    struct error *error);

/* Once the manifest is whole: makes room for the marks. */
bool placement_begin(struct placement *placement, struct error *error);

/* Looks at an entry's final name, after its parent's. `old` is set with MARK_OLD or MARK_CLASH. */
bool placement_inspect(struct placement *placement, uint32_t index, const struct entry *entry,
                       struct stat *old, struct error *error);

static inline bool is_marked(const struct placement *placement, uint32_t index, unsigned marks)
{
    return (placement->marks[index] & marks) != 0;
}

static inline void mark(struct placement *placement, uint32_t index, unsigned marks)
{
    placement->marks[index] |= (uint16_t)marks;
}

/* Paths relative to the base, valid while `path` is. */
const char *final_path(const struct placement *placement, uint32_t index, struct path *path);
const char *staged_path(const struct placement *placement, uint32_t index, struct path *path);
const char *hidden_path(const struct placement *placement, uint32_t index, enum hidden_kind kind,
                        struct path *path);

/* Whether all that a folder holds is the source's business, as --delete needs to know. */
bool placement_owns_folder(const struct placement *placement, uint32_t index);

/* Whether this host sees one of the job's SOURCE arguments here. */
bool is_source(const struct placement *placement, const struct stat *status);

/* Fails unless the old file is still the one that was inspected. */
bool placement_check_unchanged(struct placement *placement, uint32_t index,
                               const struct stat *status, struct error *error);

/* These name the entry's final path before the recorded error, or before errno. Always false. */
bool placement_blame(struct placement *placement, uint32_t index, struct error *error);
bool placement_fail(struct placement *placement, uint32_t index, const char *what,
                    struct error *error);
