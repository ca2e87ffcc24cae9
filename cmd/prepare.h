/* From the options to a job's request: all that is settled before any host is contacted. */
#pragma once

#include "cmd/options.h"

/* Fills `options->hosts` from the options or the environment. An empty list is an error. */
bool resolve_hosts(struct options *options, struct error *error);

/* Takes the operands SOURCE... DEST, or only DEST if the options name a source. */
bool take_sources_and_destination(struct options *options, struct error *error);

/* Gives `options->job` its hosts, resolving them if need be, and refuses what cannot work. */
bool prepare_job(struct options *options, struct error *error);
