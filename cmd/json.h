/* The --json report. Its fields are listed in relaycp(1), and scripts depend on them. */
#pragma once

#include <jansson.h>

#include "base/text.h"
#include "cmd/options.h"

/* NULL if memory runs out. */
json_t *describe_job(const struct job_request *request, const struct job_result *result,
                     int exit_status);

/* Stray bytes become \xNN. */
json_t *json_text(struct span raw);

/* Takes `value` over. If that is NULL, `text` fails. */
void put_json_line(struct buffer *text, json_t *value);
