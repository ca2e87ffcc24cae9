/*
 * The --json report. Its fields are listed in relaycp(1), and scripts depend on them.
 *
 * A value is NULL if memory ran out. Each function takes over the values that it is given and
 * passes a NULL on, so that only the last one needs checking.
 */
#pragma once

#include <jansson.h>

#include "cmd/options.h"
#include "cmd/progress.h"

json_t *json_describe_job(const struct options *options, const struct job_result *result,
                          int exit_status);

/* Returns a line of --progress, for a job that began `seconds` ago. */
json_t *json_describe_progress(const struct job_request *request,
                               const struct job_progress *progress,
                               const struct progress_meter *meter, double seconds);

/* Each adds `value` to the object or the array, and returns that. */
json_t *json_with_field(json_t *object, const char *key, json_t *value);
json_t *json_with_item(json_t *array, json_t *value);

/* Returns a string in which bytes that are not valid UTF-8 become \xNN. */
json_t *json_text(struct span raw);

/* Appends `value` as one line. If `value` is NULL, `text` fails. */
void json_put_line(struct buffer *text, json_t *value);
