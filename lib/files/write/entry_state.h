/*
 * What a job knows about one entry of the manifest. It decides what is replaced and deleted.
 *
 * `found` says what the final name held. placement_inspect sets it in the prepare step, and it
 * stays so. `copy` says how far the staged copy has come, and only moves forward:
 *
 *   from      to         set by            in step     for
 *   NONE      STARTED    stage_prepare     prepare     a new folder, or any one under --atomic
 *   NONE      RESUMED    stage_prepare     prepare     a file with a usable partial copy
 *   NONE      STARTED    its creator       any later   anything but a folder
 *   STARTED   COMPLETE   stage_complete    any later   anything but a folder that replaces another
 *   STARTED   COMPLETE   stage_complete    commit      a folder that replaces another
 *   RESUMED   COMPLETE   stage_complete    any later   a file
 *   NONE      COMPLETE   stage_finish      finish      a hard link to a finished file
 *   NONE      COMPLETE   versions_try_link finish      a hard link to a donor
 *   NONE      UNNEEDED   stage_finish      finish      anything but a folder
 *   NONE      OMITTED    stage_finish      finish      a link, a device or a FIFO
 *
 * The commit then does this:
 *
 *   copy       found                    action
 *   COMPLETE   any, with MARK_INSIDE    None, since it arrives with its parent.
 *   COMPLETE   with MARK_IN_PLACE       None, since it has its final name already.
 *   COMPLETE   NOTHING, or an old file  Rename the copy to the final name.
 *   COMPLETE   CLASH, or an old folder  Exchange the two, and take the old one apart.
 *   NONE       an old folder            Delete its extras under --delete, and set its metadata or,
 *                                       if it keeps that, only its time.
 *   NONE       SAME_SIZE, TRUSTED       Set its metadata in place.
 *   any other, or with MARK_SOURCE      None.
 *
 * These rules hold after every step, which the unit tests check with tests/unit/legal_states.h:
 *
 *   - An entry has MARK_INSIDE exactly if its parent is staged.
 *   - Something is found only in an old parent. MARK_SOURCE and MARK_SPARED pass on to children.
 *   - Nothing with MARK_SOURCE is staged to replace it, is resumed, or is opened up.
 *   - Only an old folder has MARK_OPENED_UP, and only one that is also staged has MARK_CARRIED.
 *   - A folder's copy is NONE, STARTED or COMPLETE. It has no MARK_SUSPECT or MARK_SAME_XATTRS.
 *   - UNNEEDED needs an old entry without MARK_INSIDE. A regular file is never OMITTED.
 *   - Only a regular file is TRUSTED. Only one with content that is not trusted is RESUMED.
 *   - Only such a file has donors, or MARK_IN_PLACE. That needs an old file, and excludes RESUMED.
 */
#pragma once

#include <stdatomic.h>

#include "files/manifest.h"
#include "files/stamp.h"

/* From FOUND_SAME_KIND on, each value implies those before it, and the entry is called old. */
enum found {
    FOUND_NOTHING,
    FOUND_CLASH,     /* It is another kind of thing, such as a folder where the entry is a file. */
    FOUND_SAME_KIND, /* A folder gets no further than this. */
    FOUND_SAME_SIZE, /* It is a readable file of that size, or has the same target or device. */
    FOUND_TRUSTED,   /* It is a file that --quick takes as right. */
};

/* From COPY_STARTED on, something has the staged name, and the entry is called staged. */
enum copy {
    COPY_NONE,
    COPY_UNNEEDED, /* The old entry is right as it is, metadata included. */
    COPY_OMITTED,  /* This host cannot make such a thing, and warns of that. */
    COPY_STARTED,
    COPY_RESUMED,  /* The staged file is an earlier job's partial copy. */
    COPY_COMPLETE, /* It has all its content and metadata. */
};

/* The marks listed before MARK_SUSPECT are set in the prepare step. Only it is ever cleared. */
enum mark {
    MARK_INSIDE = 1 << 0,       /* It is staged under its own name, in its staged parent. */
    MARK_SOURCE = 1 << 1,       /* The final name is the entry's own source, and is only read. */
    MARK_SPARED = 1 << 2,       /* --delete removes nothing at or under this name. */
    MARK_OPENED_UP = 1 << 3,    /* The old folder had `old_mode`, and was made writable. */
    MARK_IN_PLACE = 1 << 4,     /* The old file itself takes the place of a staged copy. */
    MARK_TRUSTS_DONOR = 1 << 5, /* --quick takes its last donor as right. */
    MARK_LOOSE_DONOR = 1 << 6,  /* Its last donor may change or vanish without failing the job. */
    MARK_SUSPECT = 1 << 7,      /* A file that it is made from was touched, until stage_recheck. */
    MARK_CARRIED = 1 << 8,      /* carry_extras has linked extras into the staged folder. */
    MARK_SAME_XATTRS = 1 << 9,  /* The old file had the right attributes when it was hashed. */
};

/* All zeros is the state before the prepare step. Workers change the atomic fields. */
struct entry_state {
    struct stamp stamp;    /* The old entry's stamp, or the staged one's once that is complete. */
    uint32_t staged_inode; /* The inode hash of a staged file that may be opened again, or 0. */
    uint16_t old_mode;
    _Atomic uint16_t marks; /* A set of enum mark. */
    uint8_t found;          /* An enum found. */
    _Atomic uint8_t copy;   /* An enum copy. */
    uint8_t donor_count;    /* See donors.h. */
    uint8_t like_versions;  /* The set of old versions that have its size and time. */
    /* The set of old versions that could be kept or linked as they are, if no extent of them
     * differs. */
    _Atomic uint8_t whole_versions;
};

static inline bool entry_is_old(const struct entry_state *state)
{
    return state->found >= FOUND_SAME_KIND;
}

static inline bool entry_is_staged(const struct entry_state *state)
{
    return state->copy >= COPY_STARTED;
}

/* Returns whether the commit gives the staged copy its final name by a rename of its own. */
static inline bool entry_is_staged_top(const struct entry_state *state)
{
    return entry_is_staged(state) && !(state->marks & (MARK_INSIDE | MARK_IN_PLACE));
}

/* Returns whether --quick takes some old version of a file as right, unread. */
static inline bool entry_is_trusted(const struct entry_state *state)
{
    return state->found == FOUND_TRUSTED || (state->marks & MARK_TRUSTS_DONOR);
}
