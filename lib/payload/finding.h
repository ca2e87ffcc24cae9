/*
 * A finding is one way in which a host's copy differs from the source, or from other hosts' copies.
 * This is its wire form; the launcher gathers the findings of all hosts in job/merged_findings.h.
 */
#pragma once

#include "base/wire.h"

/* The values are fixed: they travel to the launcher. */
enum finding_kind {
    FINDING_MISSING,
    FINDING_CHANGED,
    FINDING_WRONG_KIND,
    FINDING_EXTRA,
    FINDING_UNREADABLE,
    FINDING_VERSION, /* The host has one of a path's several versions, which `detail` describes. */
    FINDING_MOST,    /* Likewise, but more than half of the hosts have it, so they do not differ. */
    FINDING_LOST,    /* No host that is left has the right version. */
    FINDING_REMOVED, /* It was an extra, and --delete has removed it. */
    FINDING_KINDS,
};

enum {
    FINDING_RANGES_MAX = 4096 /* The last range covers all further differences. */
};

struct finding {
    enum finding_kind kind;
    const char *path;   /* The path within DEST. */
    const char *detail; /* An explanation for people, or "". finding_put also accepts NULL. */
    struct span ranges; /* Where a changed file differs, as segment_put writes them. */
};

/* Returns the name that the JSON report has for a kind, such as "wrong-kind". */
const char *finding_name(enum finding_kind kind);

void finding_put(struct buffer *buffer, const struct finding *finding);

/* The finding points into the reader's bytes. */
struct finding finding_get(struct reader *reader);
