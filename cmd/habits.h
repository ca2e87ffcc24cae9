/*
 * Guards against what users of rsync and scp type from habit, and which means something else here.
 */
#pragma once

#include "cmd/options.h"

/*
 * rsync's --exclude takes files, and ours takes hosts. So this warns of each word that names no
 * host, and keeps --delete from removing what it would match. Call it before hosts are excluded.
 */
bool habits_check_exclusions(struct options *options, struct error *error);

/* Refuses a DEST of the form HOST:PATH, which would make a folder with the host's name. */
bool habits_check_destination(const struct options *options, struct error *error);
