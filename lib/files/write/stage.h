/*
 * The steps that bring a manifest's entries to their final names. entry_state.h says what each step
 * does to an entry's state.
 */
#pragma once

#include "files/metadata.h"
#include "files/write/placement.h"

/* stage_prepare.c */

/*
 * Inspects every entry, makes the staged folders, takes over an earlier job's partial files, and
 * refuses what cannot work: too little room, a folder in a file's way, a mount point to exchange.
 * If the files are to arrive in blocks, it also finds their donors.
 */
bool stage_prepare(struct placement *placement, struct error *error);

/* stage_finish.c */

/*
 * Opens `path` below `base` in order to compare or set the entry's metadata. It may turn out to be
 * of another kind. On failure `fd` is -1, and errno is set.
 */
struct metadata_target stage_open_target(struct placement *placement, struct beneath *base,
                                         const char *path, const struct entry *entry);

/*
 * Sets the metadata of a staged entry that has all its content, and stamps it. `fd` is a descriptor
 * of it, and `is_open` is false if that was opened with O_PATH.
 */
bool stage_complete(struct placement *placement, uint32_t index, const struct entry *entry, int fd,
                    bool is_open, struct error *error);

/* Does the same for a file that has just been written through `*fd`, and closes that. */
bool stage_complete_written(struct placement *placement, uint32_t index, const struct entry *entry,
                            int *fd, struct error *error);

/* Gives a folder that keeps its other metadata the entry's time. */
bool stage_set_time(struct placement *placement, uint32_t index, const struct entry *entry,
                    enum entry_name name, struct error *error);

/* Creates the entry's staged file as a copy of `from`. Returns it open, or -1 with errno. */
int stage_copy(struct placement *placement, uint32_t index, int from);

/*
 * Makes the remaining entries, sets metadata, and flushes. Every staged file must be complete by
 * then, and every other file must have the right old content.
 */
bool stage_finish(struct placement *placement, struct error *error);

/*
 * Begins the commit by completing the staged folders that replace old ones. They were left
 * writable, so that they can take what has been made in the old ones since.
 */
bool stage_catch_up(struct placement *placement, struct error *error);

/* stage_commit.c */

/*
 * Checks that all is still as it was left, gives the staged entries their final names, tidies up,
 * flushes, and unlocks.
 */
bool stage_commit(struct placement *placement, struct error *error);

/* Ends a job that has not committed. It does nothing after stage_commit has succeeded. */
void stage_abandon(struct placement *placement, bool keep_partial);

/* stage_check.c */

/*
 * Fails unless a file holds the bytes that were sent, in the extents below `extent_limit`. It reads
 * them again, so it is for files that something else may have written to.
 */
bool stage_recheck(struct placement *placement, uint32_t index, uint64_t extent_limit,
                   struct error *error);

/* Rechecks every file with MARK_SUSPECT. */
bool stage_check_suspects(struct placement *placement, struct error *error);

/*
 * Fails if anything that stage_finish has left is gone or changed. It comes just before the switch.
 */
bool stage_check(struct placement *placement, struct error *error);

/* Fails if an entry is not under its final name after the switch. */
bool stage_check_committed(struct placement *placement, struct error *error);

/* stage_flush.c */

/*
 * These make durable what the job has written or relies on, unless the request says otherwise: the
 * files, while all folders are still open to their owner; then the staged folders; and after the
 * switch the rest.
 */
bool stage_flush_files(struct placement *placement, struct error *error);
bool stage_flush_staged(struct placement *placement, struct error *error);
bool stage_flush_committed(struct placement *placement, struct error *error);

/*
 * Returns whether the job flushes each file and folder, rather than whole file systems or nothing.
 */
bool stage_flushes_each(const struct placement *placement);

/* Flushes one file, and reports a failure in errno. */
bool stage_flush_file(struct placement *placement, uint32_t index, enum entry_name name);
