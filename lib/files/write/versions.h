/* Finds and uses the old versions of an entry's content. donors.h says what those are. */
#pragma once

#include "files/write/placement.h"

/* Opens the request's older folders. One that cannot be opened is done without. */
bool versions_open_folders(struct placement *placement, struct error *error);

/* Keeps other entries from being linked to an entry's old file, by a name in an older folder. */
bool versions_reserve_own(struct placement *placement, const struct stat *own, struct error *error);

/*
 * Gives an entry the best donors that the older folders have at its path. What an earlier job left
 * of the entry must have been dealt with.
 */
bool versions_find_older(struct placement *placement, uint32_t index, const struct entry *entry,
                         const struct stat *own, struct error *error);

/* A file that could be a donor. */
struct candidate {
    const char *path;
    struct stat status;
    uint8_t folder;
    bool may_be_linked; /* The user has asked for links to it, or is having its name deleted. */
};

/*
 * Makes the candidate the entry's next donor. If the entry has no room left, it replaces the last.
 */
bool versions_add(struct placement *placement, uint32_t index, const struct entry *entry,
                  const struct candidate *candidate, struct error *error);

/* Returns the base of an older folder, or of DEST. */
struct beneath *versions_base(const struct placement *placement, uint8_t folder);

/* Returns whether something is one of the older folders, or the link by which one was named. */
bool versions_is_older_folder(const struct placement *placement, const struct stat *status);

/* Returns the set of the versions that an entry has. */
uint8_t versions_of(const struct entry_state *state);

/* Opens a version for reading. Returns -1 with errno. */
int versions_open(const struct placement *placement, uint32_t index, unsigned version);

/* Does what placement_check_file does, for a descriptor from versions_open. */
bool versions_check(struct placement *placement, uint32_t index, unsigned version, int fd,
                    struct error *error);

/* Does what placement_fail does, and names the version if that is a donor. */
bool versions_fail(struct placement *placement, uint32_t index, unsigned version, const char *what,
                   struct error *error);

/*
 * Stages an entry as a second name of a donor that has all its content and metadata, if there is
 * one and that works. Its copy is then complete.
 */
bool versions_try_link(struct placement *placement, uint32_t index, const struct entry *entry,
                       struct error *error);
