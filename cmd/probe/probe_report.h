/* What the hosts of a probe have told, and what follows from it. */
#pragma once

#include "cmd/json.h"

struct probe_report;

struct probe_report *probe_create(const struct options *options, struct error *error);
void probe_destroy(struct probe_report *probe);

/* Takes lines of a host's standard output. */
void probe_take(struct probe_report *probe, size_t host, struct span lines);

/* Marks slow hosts, and gives failed ones the error that they told. False if a line was lost. */
bool probe_judge(struct probe_report *probe, struct job_result *result);

/* These two follow probe_judge. The second takes `job` over, and gives NULL on failure. */
void probe_put_summary(struct buffer *text, const struct probe_report *probe,
                       const struct job_result *result);
json_t *probe_describe(const struct probe_report *probe, json_t *job);
