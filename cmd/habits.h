/* Catches what users of rsync and scp type from habit, and which means something else here. */
#pragma once

#include "cmd/options.h"

/*
 * rsync's --exclude takes files, and relaycp's takes hosts. This warns of a word that names no
 * host, and keeps --delete from removing what the word would match as a pattern. Call it before any
 * host is excluded.
 */
bool habits_check_exclusions(struct options *options, struct error *error);

/* Refuses a DEST of the form HOST:PATH, which would make a folder with the host's name. */
bool habits_check_destination(const struct options *options, struct error *error);
