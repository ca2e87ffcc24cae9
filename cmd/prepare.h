/* Turns the options into a job's request, and checks all that it can before contacting hosts. */
#pragma once

#include "cmd/options.h"

/* Fills `options->hosts` from the options or the environment. An empty list is an error. */
bool prepare_hosts(struct options *options, struct error *error);

/* Takes the operands SOURCE... DEST, or only DEST if the options name a source. */
bool prepare_paths(struct options *options, struct error *error);

/* Takes the one operand of a job in which the hosts are each other's sources. */
bool prepare_one_path(struct options *options, struct error *error);

/* Gives `options->job` its hosts, resolving them if need be, and refuses what cannot work. */
bool prepare_job(struct options *options, struct error *error);
