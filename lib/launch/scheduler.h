/* The hosts of a job that names none: those of the batch job that it runs in. */
#pragma once

#include "hosts/hostlist.h"

/* Returns whether any of the variables that scheduler_add_hosts reads is set. */
bool scheduler_has_hosts(void);

/*
 * Adds the hosts that the variables of Slurm, PBS, pdsh, LSF or Grid Engine name, whichever come
 * first in that order. Fails if there are none. `warnings` is as for hostfile_read.
 */
bool scheduler_add_hosts(struct hostlist *hosts, struct buffer *warnings, struct error *error);
