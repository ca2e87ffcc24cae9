/* The summary's rows that name paths: those that differ, or were mended, lost or removed. */
#pragma once

#include "cmd/options.h"
#include "cmd/table.h"

/*
 * Adds a row for each of the job's findings. Without -v, each kind of row names only its first 20
 * paths, and further rows count the rest for each host. The list of a dry run is never
 * cut, since that list is what the user has asked for. A last row may advise.
 */
void differences_add_rows(struct table *table, const struct options *options,
                          const struct job_result *result);
