/* What --stats adds to a report. */
#pragma once

#include "cmd/json.h"

void put_stats(struct buffer *text, const struct job_request *request,
               const struct job_result *result);

/* Takes `job` over, and gives NULL on failure. */
json_t *describe_stats(const struct job_request *request, const struct job_result *result,
                       json_t *job);
