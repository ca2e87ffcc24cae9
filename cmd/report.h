/* The summary of a job, for people. */
#pragma once

#include "cmd/options.h"

/*
 * Appends the summary, and the table of --stats. Hosts with the same outcome share a line. With -q,
 * the lines that tell of success are left out. Unless `successes` is NULL, it holds for each host
 * the text to show if that host succeeded.
 */
void report_put_summary(struct buffer *text, const struct options *options,
                        const struct job_result *result, struct buffer *successes);

/* Prints the hosts' warnings on standard error. Hosts with the same warning share a line. */
void report_warnings(const struct job_result *result, const struct host *hosts);
