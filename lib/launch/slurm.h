/* The Slurm job that this process runs in, as its variables describe it. */
#pragma once

#include "hosts/hostlist.h"

/* Returns whether this process runs inside a Slurm allocation. */
bool slurm_in_job(void);

/* Inside a job: returns its id. That of a heterogeneous job is the id of its first component. */
const char *slurm_job_id(void);

/* Adds the nodes of the job, with all its components. Fails outside one. */
bool slurm_add_nodes(struct hostlist *nodes, struct error *error);

/* Fails unless every host is a node of the Slurm job, and has no user or port. */
bool slurm_check_hosts(const struct host *hosts, size_t count, struct error *error);
