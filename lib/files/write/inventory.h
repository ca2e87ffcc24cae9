/*
 * What a job learns by listing the folders that it is about to write to: how the names there are
 * spelt, and what earlier jobs on the same DEST have left.
 */
#pragma once

#include "files/write/placement.h"

struct inventory_leftover {
    uint32_t folder; /* The entry in whose old folder it lies. */
    struct phrase name;
    bool is_taken; /* inventory_take has handed it to an entry. */
};

struct inventory {
    struct placement *placement;
    uint8_t *flags; /* A byte for each entry. */
    ARRAY(struct inventory_leftover) leftovers;
    struct lookup leftover_index;
    bool is_busy[FOLDER_LOCKS]; /* By their numbers, the locks of DEST that another job holds. */
};

/* Call inventory_free even if this fails. */
bool inventory_init(struct inventory *inventory, struct placement *placement, struct error *error);
void inventory_free(struct inventory *inventory);

/* Lists an entry's old folder. Leftovers under DEST's other locks are renamed to be this job's. */
bool inventory_list_old(struct inventory *inventory, uint32_t index, struct error *error);

/* Lists the staged folder that an earlier job left for an entry, and removes what has no entry. */
bool inventory_list_staged(struct inventory *inventory, uint32_t index, struct error *error);

/* Undoes a switch of the entry that was cut off half way. Call it before placement_inspect. */
bool inventory_restore(struct inventory *inventory, uint32_t index, struct error *error);

/* Fails if placement_inspect has found the entry's name, but its folder spells that differently. */
bool inventory_check_spelling(struct inventory *inventory, uint32_t index, struct error *error);

/* Returns whether anything may have the entry's staged name. The caller must then deal with it. */
bool inventory_take(struct inventory *inventory, uint32_t index);

/* Removes the leftovers that no entry has taken, as far as it may. */
void inventory_sweep(struct inventory *inventory);
