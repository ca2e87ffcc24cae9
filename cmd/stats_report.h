/* What --stats adds to the summary. */
#pragma once

#include "job/job.h"

void put_stats(struct buffer *text, const struct job_request *request,
               const struct job_result *result);
