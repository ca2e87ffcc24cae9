/* Starting an agent with srun: one step for each node, so that a lost node stalls no other. */
#pragma once

#include "base/clock.h"
#include "hosts/hostlist.h"

bool slurm_in_job(void);

/* Adds the nodes of the job that this process runs in. */
bool slurm_add_nodes(struct hostlist *nodes, struct error *error);

/* Fails unless every host is a node of that job, with no user or port. */
bool slurm_check_hosts(const struct host *hosts, size_t count, struct error *error);

/* Appends, as strings, srun's arguments and the changes to its environment. */
void put_step(struct buffer *arguments, struct buffer *settings, const struct host *host,
              micros timeout);
