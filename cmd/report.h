/* The summary of a job, for people. */
#pragma once

#include "cmd/options.h"

/*
 * Hosts with the same outcome share a line. With -q, the lines that tell of success are left out.
 * If `successes` is not NULL, it has for each host what to say of its success.
 */
void put_summary(struct buffer *text, const struct options *options,
                 const struct job_result *result, struct buffer *successes);

/* Prints the hosts' warnings on standard error, folded likewise. */
void say_warnings(const struct job_result *result, const struct host *hosts);
