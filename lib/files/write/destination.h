/*
 * What DEST means on this host, by rsync's rules. Opening it makes the *base*, the folder in which
 * the first hidden names are made, the process's working folder.
 */
#pragma once

#include "files/hidden.h"
#include "files/manifest.h"
#include "files/write/claim.h"

enum destination_use {
    USE_READ,  /* create and lock nothing */
    USE_TRY,   /* the same, but refuse what writing would */
    USE_WRITE, /* create missing parents, and lock */
    USE_SWAP,  /* the same, but a folder that is absent is left for the commit to bring */
};

/* All zeros is one that is not open. */
struct destination {
    struct buffer shown;          /* the base, as the user would write it */
    bool absent;                  /* with USE_READ: there is no such folder */
    unsigned made_folders;        /* how many, from the base upwards; they have to be flushed too */
    char root_name[NAME_MAX + 1]; /* the manifest's root is this name in the base, if not "" */
    char lone_name[NAME_MAX + 1]; /* what a lone file is to be called, if not "" */
    uint32_t domain;              /* of the job's hidden names */
    char base_path[PATH_MAX];     /* absolute, but with its links not resolved; only for writing */
    struct lock folder_lock;      /* in the folder DEST */
    uint64_t folder_inode;
    struct lock name_lock; /* on `root_name` or `lone_name`, in the base */
    mode_t opened_up_mode; /* if not 0, the folder DEST was read-only, and gets this back */
    int opened_up;
};

/*
 * `lone` is the name of the only source if that is no folder, "-" for a stream, or else NULL. For
 * writing it waits for other jobs as long as the claimant may, and fails as claim.h describes.
 */
bool destination_open(struct destination *destination, const char *path, const char *lone,
                      enum destination_use use, struct claimant *claimant, struct error *error);

/* For a job whose scope has grown since it opened DEST. */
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
 * Undoes a switch that was cut off between its two renames, which left the name absent. The old
 * folder may hold the only names of the user's files. `folder` is where the name belongs, and the
 * caller holds the domain's lock.
 */
bool restore_interrupted_switch(const char *folder, const char *name, uint32_t domain,
                                struct error *error);

/* Releases the locks. If asked, a folder that was opened up gets its old mode back. */
void destination_unlock(struct destination *destination, bool with_old_mode);
void destination_close(struct destination *destination);

/* Prefixes an error with a path in the base, as the user would write it. Always false. */
bool destination_blame(struct destination *destination, const char *path, struct error *error);

/* A relative DEST starts at home, also when it is written `~/name`. */
const char *destination_strip_home(const char *path);

typedef bool ancestor_visitor(void *context, const char *path, size_t height, struct error *error);

/* Visits DEST, at height 0, and each folder above it, by absolute paths that need not exist. */
bool destination_visit_upwards(const char *path, ancestor_visitor *visit, void *context,
                               struct error *error);
