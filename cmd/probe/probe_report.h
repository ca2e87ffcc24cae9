/*
 * The launcher's part of a probe. It collects what the hosts print (probe_host.c), finds the slow
 * links and hosts, and reports them.
 */
#pragma once

#include "cmd/json.h"

struct probe_report;

struct probe_report *probe_create(const struct options *options, struct error *error);
void probe_destroy(struct probe_report *report);

/* Takes lines of a host's standard output. */
void probe_take(struct probe_report *report, size_t host, struct span lines);

/*
 * Call this once the job has ended. It marks slow hosts in `result`, and gives failed hosts the
 * error that they printed. Returns false if a line could not be read.
 */
bool probe_evaluate(struct probe_report *report, struct job_result *result);

/* Appends the report for people. probe_evaluate must have been called. */
void probe_put_summary(struct buffer *text, const struct probe_report *report,
                       const struct job_result *result);

/* Takes over the job's --json object, adds the evaluated probe, and returns it or NULL. */
json_t *probe_describe(const struct probe_report *report, json_t *job);
