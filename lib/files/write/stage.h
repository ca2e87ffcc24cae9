/* The steps by which a manifest's entries come to stand under their final names. */
#pragma once

#include "files/write/placement.h"

/*
 * Inspects every entry, makes the staged folders, takes over an earlier job's partial files, and
 * refuses what cannot work: too little room, a folder in a file's way, a mount point to exchange.
 * With `needs_room` false the files' content is on the disk already.
 */
bool stage_prepare(struct placement *placement, bool needs_room, struct error *error);

/*
 * Once every file that is staged is whole, and every other has the right old content: makes the
 * remaining entries, sets metadata, and flushes.
 */
bool stage_finish(struct placement *placement, struct error *error);

/*
 * The first part of the commit. Finishes the staged folders that replace old ones, which were left
 * open so that they could take what has been made in those since.
 */
bool stage_catch_up(struct placement *placement, struct error *error);

/*
 * Checks that all is still as it was left, gives the staged entries their final names, tidies up,
 * flushes, and unlocks.
 */
bool stage_commit(struct placement *placement, struct error *error);

/* Ends a job that will not commit. */
void stage_abandon(struct placement *placement, bool keep_partial);

/*
 * Sets the metadata of a staged entry that has all its content, and stamps it. `fd` is -1, or the
 * open file, which is quicker.
 */
bool stage_dress(struct placement *placement, uint32_t index, const struct entry *entry, int fd,
                 struct error *error);

/*
 * Fails unless a file holds the bytes that were sent, in the extents below `extent_limit`. It reads
 * them again, so it is for files that something else may have written to.
 */
bool stage_recheck(struct placement *placement, uint32_t index, uint64_t extent_limit,
                   struct error *error);

/* Rechecks every file with MARK_SUSPECT. */
bool stage_check_suspects(struct placement *placement, struct error *error);

/* Just before the switch: fails if anything that stage_finish has left is gone or changed. */
bool stage_check(struct placement *placement, struct error *error);

/* After it: fails if an entry is not under its final name. */
bool stage_check_committed(struct placement *placement, struct error *error);

/*
 * These make durable what the job has written or relies on, unless the request says otherwise: the
 * files, while all folders are still open to their owner; then the staged folders; and after the
 * switch the rest.
 */
bool stage_flush_files(struct placement *placement, struct error *error);
bool stage_flush_staged(struct placement *placement, struct error *error);
bool stage_flush_committed(struct placement *placement, struct error *error);

/* Whether the job flushes each file and folder, rather than whole file systems or nothing. */
bool stage_flushes_each(const struct placement *placement);

/* Flushes one of an entry's paths, and reports like a system call. */
bool stage_flush_file(struct placement *placement, uint32_t index, const char *path);
