/* Moves an archive's files from the spool to their staged names, and sets their metadata. */
#pragma once

#include "archive/spool.h"
#include "files/write/placement.h"

/* Comes between stage_prepare and stage_finish, and uses the threads that the sink may have. */
bool spool_stage(struct spool *spool, struct placement *placement, struct error *error);
