/* A job's result, for people and for programs. */
#pragma once

#include "cmd/options.h"

/* Hosts with the same outcome share a line. With -q, the lines that tell of success are left out.
 */
void put_summary(struct buffer *text, const struct options *options,
                 const struct job_result *result);

/* Prints the hosts' warnings on standard error, folded likewise. */
void say_warnings(const struct job_result *result, const struct host *hosts);

/* `failure` is the cause if the job could not begin or its source failed, else NULL. */
void put_json(struct buffer *text, const struct options *options, const struct job_result *result,
              int exit_status, const struct error *failure);

/* "ok", "differs" or "failed" */
const char *status_name(enum host_status status);
