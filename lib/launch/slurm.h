/* Logins by srun. Each node gets a step of its own, so that a lost node stalls no other. */
#pragma once

#include "base/clock.h"
#include "hosts/hostlist.h"

/* Returns whether this process runs inside a Slurm allocation. */
bool slurm_in_job(void);

/* Adds the nodes of the Slurm job that this process runs in. Fails outside one. */
bool slurm_add_nodes(struct hostlist *nodes, struct error *error);

/* Fails unless every host is a node of the Slurm job, and has no user or port. */
bool slurm_check_hosts(const struct host *hosts, size_t count, struct error *error);

/* Appends srun's arguments and the changes to its environment, as strings for struct spawn. */
void slurm_put_step(struct buffer *arguments, struct buffer *settings, const struct host *host,
                    micros timeout);
