/*
 * What DEST means on this host, by rsync's rules. Opening it gives the *base*: the folder in which
 * the first hidden names are made, and from which everything below DEST is reached.
 *
 * Links in DEST itself are followed, since the user chose that path. A relative DEST starts at the
 * working folder, which the agent has made the home folder.
 */
#pragma once

#include "files/hidden.h"
#include "files/manifest.h"
#include "files/write/beneath.h"
#include "files/write/claim.h"

enum destination_use {
    USE_READ,  /* Create and lock nothing. */
    USE_TRY,   /* Create and lock nothing, but refuse what writing would refuse. */
    USE_WRITE, /* Create the missing folders, and lock. */
    USE_SWAP,  /* Write, but leave an absent DEST for the commit to bring. */
};

/* All zeros is a destination that is not open. */
struct destination {
    struct beneath base;          /* With USE_READ or USE_TRY it stays closed if DEST is absent. */
    char path[PATH_MAX];          /* The base's path, as the user would write it. */
    bool is_written;              /* It was opened with USE_WRITE or USE_SWAP. */
    unsigned made_folders;        /* The number of folders made, from the base upwards. */
    char root_name[NAME_MAX + 1]; /* The manifest's root in the base, or "" if it is the base. */
    char lone_name[NAME_MAX + 1]; /* The name that DEST gives to a lone file, or "". */
    uint32_t lock_id;             /* The id in the job's hidden names. */
    struct lock folder_lock;      /* The lock inside the folder DEST. */
    uint64_t folder_inode;        /* The inode number of the folder that has `folder_lock`. */
    struct lock name_lock;        /* The lock on a single name in the base. */
    mode_t opened_up_mode;        /* The mode of a DEST that had to be made writable, or 0. */
    int opened_up;                /* A descriptor of DEST while `opened_up_mode` is set. */
};

/*
 * `lone` is the name of the only source if that is no folder, "-" for a stream, or else NULL. For
 * writing, it waits for other jobs as long as the claimant may.
 */
bool destination_open(struct destination *destination, const char *path, const char *lone,
                      enum destination_use use, struct claimant *claimant, struct error *error);

/* Claims the claimant's present scope, for a job that has learnt its names since it opened DEST. */
bool destination_claim_again(struct destination *destination, struct claimant *claimant,
                             struct error *error);

/* Makes the parent the base, so that the folder DEST can be replaced as a whole. */
bool destination_step_up(struct destination *destination, struct claimant *claimant,
                         struct error *error);

/* Fails unless the locks are still this job's, and DEST still leads to the base. */
bool destination_check_kept(struct destination *destination, struct error *error);

/* Removes what an interrupted --atomic push left beside the folder DEST, if anything. */
void destination_sweep_beside(const struct destination *destination,
                              const struct claimant *claimant);

/*
 * Undoes a switch that was cut off between its two renames, which left `name` absent. The old
 * folder may hold the only names of the user's files. The caller holds the lock.
 */
bool destination_undo_switch(int folder, const char *name, uint32_t lock_id, struct error *error);

/* Releases the locks. If asked, a folder that was opened up gets its old mode back. */
void destination_unlock(struct destination *destination, bool with_old_mode);
void destination_close(struct destination *destination);

/* Puts a path below the base in front of an error, as the user would write it. Returns false. */
bool destination_blame(const struct destination *destination, const char *path,
                       struct error *error);

/* Puts the manifest's root in front of an error whose paths start there. Returns false. */
bool destination_blame_root(const struct destination *destination, struct error *error);

typedef bool ancestor_visitor(void *context, const char *path, struct error *error);

/* Visits DEST and then each folder above it, by absolute paths that need not exist. */
bool destination_visit_upwards(const char *path, ancestor_visitor *visit, void *context,
                               struct error *error);
