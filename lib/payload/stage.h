/* The steps by which a manifest's entries come to stand under their final names. */
#pragma once

#include "payload/placement.h"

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

/* Gives the staged entries their final names, tidies up, flushes, and unlocks. */
bool stage_commit(struct placement *placement, struct error *error);

/* Ends a job that will not commit. */
void stage_abandon(struct placement *placement, bool keep_partial);

/* Sets the metadata of a staged entry. */
bool stage_dress(struct placement *placement, uint32_t index, const struct entry *entry,
                 struct error *error);

/* Makes all that the job has written or relies on durable, unless the request says otherwise. */
bool stage_flush(struct placement *placement, bool committed, struct error *error);
