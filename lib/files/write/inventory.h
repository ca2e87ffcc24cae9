/*
 * What a job learns by listing the folders that it is about to write to: how the names there are
 * spelt, and what earlier jobs on the same DEST have left.
 */
#pragma once

#include "files/write/placement.h"

struct inventory_leftover {
    uint32_t folder;
    struct phrase name;
    bool claimed;
};

struct inventory {
    struct placement *placement;
    uint8_t *flags; /* for each entry */
    ARRAY(struct inventory_leftover) leftovers;
    struct lookup leftover_index;
    bool is_busy[FOLDER_DOMAINS]; /* A job is at work in that domain of DEST. */
};

/* Call inventory_free even if this fails. */
bool inventory_init(struct inventory *inventory, struct placement *placement, struct error *error);
void inventory_free(struct inventory *inventory);

/*
 * Lists an entry's old folder. Leftovers of jobs that ran beside others move to this job's domain.
 */
bool inventory_list_old(struct inventory *inventory, uint32_t index, struct error *error);

/* Lists the staged folder that an earlier job left for an entry, and removes what has no entry. */
bool inventory_list_staged(struct inventory *inventory, uint32_t index, struct error *error);

/* Before an entry is inspected: undoes a switch of it that was cut off half way. */
bool inventory_restore(struct inventory *inventory, uint32_t index, struct error *error);

/* After that: fails if its final name was found, and its folder spells that name in another way. */
bool inventory_check_spelling(struct inventory *inventory, uint32_t index, struct error *error);

/*
 * Whether anything may have the entry's staged name. If so, that is now the caller's to deal with.
 */
bool inventory_claim(struct inventory *inventory, uint32_t index);

/* Removes the leftovers that nobody has claimed, as far as it may. */
void inventory_sweep(struct inventory *inventory);
