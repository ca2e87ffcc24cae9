/*
 * What Slurm's controller says of a job and its site now, asked through scontrol. The job's
 * variables (slurm.h) are not enough to start a step: they keep nodes that have been lost, and omit
 * most GPUs.
 */
#pragma once

#include "base/clock.h"
#include "hosts/hostlist.h"

/* A heterogeneous job has several components. Any other job has one. */
struct slurm_component {
    unsigned group;           /* Its number for srun's --het-group. */
    struct hostlist nodes;    /* The nodes that it still has. */
    bool has_gpus;            /* Whether it has a GPU on every node. */
    struct buffer other_gres; /* What it has on each node besides, as --gres spells that. */
};

/* All zeros is a job with no components. */
struct slurm_job {
    const char *id;
    ARRAY(struct slurm_component) components;
};

struct slurm_ports {
    uint16_t lowest; /* 0 if there is no range. */
    uint16_t highest;
};

/* Fills `job`, which must be all zeros, and must be freed even after a failure. */
bool slurm_job_load(struct slurm_job *job, const char *id, micros timeout, struct error *error);

/* Does the same from the output of `scontrol --details show job`, which it cuts up. */
bool slurm_job_parse(struct slurm_job *job, const char *id, char *text, struct error *error);

void slurm_job_free(struct slurm_job *job);

/* Returns the first component that has the node, or NULL if the job has lost it. */
const struct slurm_component *slurm_job_find(const struct slurm_job *job, const struct host *node);

/* Gives the site's SrunPortRange: the ports at which its firewalls let nodes reach srun. */
bool slurm_ports_load(struct slurm_ports *ports, micros timeout, struct error *error);

/* Does the same from the output of `scontrol show config`. */
bool slurm_ports_parse(struct slurm_ports *ports, const char *text, struct error *error);

/*
 * Adds the nodes of the site's topology, each with its lowest switch or its block as its rack. A
 * node on several switches gets the first. A site without a topology has no such nodes.
 */
bool slurm_topology_load(struct hostlist *nodes, micros timeout, struct error *error);

/* Does the same from the output of `scontrol show topology`, which it cuts up. */
bool slurm_topology_parse(struct hostlist *nodes, char *text, struct error *error);
