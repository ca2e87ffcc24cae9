/* One way in which a host's copy differs from the source. */
#pragma once

#include "base/wire.h"

/* The values are fixed: they travel to the launcher. */
enum finding_kind {
    FINDING_MISSING,
    FINDING_CHANGED,
    FINDING_WRONG_KIND,
    FINDING_EXTRA,
    FINDING_UNREADABLE,
    FINDING_KINDS,
};

enum {
    FINDING_RANGES_MAX = 4096 /* the last one covers all further differences */
};

struct finding {
    enum finding_kind kind;
    const char *path;   /* within DEST */
    const char *detail; /* for people; may be "" */
    struct span ranges; /* segments of a changed file */
};

/* "missing", "changed", "wrong-kind", "extra", "unreadable" */
const char *finding_name(enum finding_kind kind);

void finding_put(struct buffer *buffer, const struct finding *finding);
struct finding finding_get(struct reader *reader);
