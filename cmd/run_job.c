/* What all jobs have in common: checks, progress, the report, the exit status. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/io.h"
#include "cmd/command.h"
#include "cmd/probe_report.h"
#include "cmd/progress.h"
#include "cmd/report.h"
#include "cmd/stats_report.h"
#include "cmd/terminal.h"

struct display {
    const struct options *options;
    struct meter meter;
    struct probe_report *probe; /* NULL in any other job */
    bool output_failed;
    struct error output_error;
};

static void show_progress(void *context, const struct job_progress *progress)
{
    struct display *display = context;
    const struct job_request *job = &display->options->job;
    bool ranks_run = job_starts_ranks(job->kind) && progress->started &&
                     progress->connecting == 0 && progress->done == progress->total;
    size_t width = display->options->quiet ? 0 : status_width();
    struct buffer line = {0};

    try_saying();
    if (width == 0)
        return;
    if (!ranks_run)
        put_progress(&line, &display->meter, progress, job->hosts[progress->slowest].label,
                     clock_now(), width);
    else if (job->kind == JOB_PROBE)
        buffer_printf(&line, "%.*s", (int)width, "measuring the links");
    show_status(buffer_text(&line));
    buffer_free(&line);
}

static void show_warning(void *context, const char *text)
{
    say("warning: %s", text);
}

static void show_detail(void *context, const char *text)
{
    const struct display *display = context;

    if (display->options->verbose)
        say_when_possible(text);
}

/* Under --json, standard output holds nothing but the object. */
static void show_output(void *context, size_t host, int stream, struct span lines)
{
    struct display *display = context;
    const struct job_request *job = &display->options->job;
    int fd = stream % 2 ? STDOUT_FILENO : STDERR_FILENO;
    char label[1024];

    if (display->probe && fd == STDOUT_FILENO) {
        probe_take(display->probe, host, lines);
        return;
    }
    snprintf(label, sizeof label, job->ranks_per_host > 1 ? "%s/%zu" : "%s", job->hosts[host].label,
             host * job->ranks_per_host + (size_t)(stream - 1) / 2);
    display->output_failed |= !print_labelled(display->options->json ? STDERR_FILENO : fd, label,
                                              lines, &display->output_error);
}

bool take_sources_and_destination(struct options *options, struct error *error)
{
    struct job_request *job = &options->job;
    struct strings operands = options->operands;
    const char *instead = job->producer ? "--from" : job->sums_to_check ? "--sums" : NULL;

    if (instead && operands.count != 1)
        return FAIL(error, "%s takes the place of SOURCE, so give only DEST", instead);
    if (operands.count < (instead ? 1 : 2))
        return FAIL(error, "a SOURCE and a DEST are needed");
    for (size_t i = 0; i < operands.count; i++)
        if (!*operands.items[i])
            return FAIL(error, "%s is empty", i + 1 < operands.count ? "a SOURCE" : "DEST");
    job->sources = (struct strings){operands.items, operands.count - 1};
    job->destination = operands.items[operands.count - 1];
    return true;
}

static bool check_standard_input(const struct options *options, struct error *error)
{
    const struct job_request *job = &options->job;
    size_t readers = (job->kind == JOB_PIPE && !job->producer) ||
                     (job->sums_to_check && strcmp(job->sums_to_check, "-") == 0);

    for (size_t i = 0; i < job->sources.count; i++)
        readers += strcmp(job->sources.items[i], "-") == 0;
    for (size_t i = 0; i < options->host_sources.count; i++)
        readers += options->host_sources.items[i].is_file &&
                   strcmp(options->host_sources.items[i].text, "-") == 0;
    return readers <= 1 ||
           FAIL(error, "standard input can be only one thing: the host list or the source");
}

/* Better now than after the transfer. Nothing is created yet, and no old content is lost. */
static bool check_writable(const char *path, struct error *error)
{
    struct buffer folder = {0};
    struct stat status;

    if (!path)
        return true;
    if (stat(path, &status) == 0 && S_ISDIR(status.st_mode))
        return FAIL(error, "cannot write %s: it is a folder", path);

    const char *slash = strrchr(path, '/');
    buffer_printf(&folder, "%.*s.", slash ? (int)(slash + 1 - path) : 0, path);
    bool ok = access(access(path, F_OK) == 0 ? path : buffer_text(&folder), W_OK) == 0 ||
              FAIL_ERRNO(error, "cannot write %s", path);
    buffer_free(&folder);
    return ok;
}

static bool prepare(struct options *options, struct error *error)
{
    struct job_request *job = &options->job;

    if (!check_standard_input(options, error) || !check_writable(job->sums_to_write, error) ||
        !check_writable(options->job.failed_hosts_path, error) ||
        (options->hosts.hosts.count == 0 && !options_resolve_hosts(options, error)))
        return false;
    job->hosts = options->hosts.hosts.items;
    job->host_count = options->hosts.hosts.count;
    return !job_starts_ranks(job->kind) || check_ranks(job, error);
}

static bool write_failed_hosts(const struct options *options, const struct job_result *result,
                               struct error *error)
{
    struct buffer text = {0};

    for (size_t i = 0; i < result->host_count; i++)
        if (result->hosts[i].status != HOST_OK)
            put_host_line(&text, &options->job.hosts[i]);
    bool ok = (!text.failed || FAIL_MEMORY(error)) &&
              write_file(options->job.failed_hosts_path, buffer_span(&text), error);
    buffer_free(&text);
    return ok;
}

static int exit_status_of(const struct job_result *result)
{
    int status = EXIT_VERIFIED;

    if (result->signal)
        return EXIT_SIGNAL_BASE + result->signal;
    if (result->source_failed)
        return EXIT_USAGE;
    for (size_t i = 0; i < result->host_count; i++) {
        if (result->hosts[i].status == HOST_DIFFERS)
            status = EXIT_DIFFERS;
        else if (result->hosts[i].status != HOST_OK)
            return EXIT_HOST_FAILED;
    }
    return status;
}

static void note_failure(struct job_result *result, const struct error *cause)
{
    if (!result->source_failed)
        result->source_error = *cause;
    result->source_failed = true;
}

static int report(const struct options *options, const struct probe_report *probe,
                  const struct job_result *result)
{
    int status = exit_status_of(result);
    bool with_stats = options->stats && result->host_count > 0;
    struct buffer text = {0};
    struct error error;

    say_warnings(result, options->job.hosts);
    if (result->source_failed)
        say("%s", result->source_error.text);
    if (options->json) {
        json_t *job = describe_job(&options->job, result, status);

        if (with_stats)
            job = describe_stats(&options->job, result, job);
        put_json_line(&text, probe ? probe_describe(probe, job) : job);
    } else if (probe) {
        probe_put_summary(&text, probe, result);
    } else {
        put_summary(&text, options, result, NULL);
        if (with_stats)
            put_stats(&text, &options->job, result);
    }
    if (!print_result(&text, &error)) {
        say("%s", error.text);
        status = status ? status : EXIT_USAGE;
    }
    return status;
}

int run_job(struct options *options, enum job_kind kind, struct error *error)
{
    struct display display = {.options = options};
    const struct job_observer observer = {show_progress, show_warning, show_detail, show_output,
                                          &display};
    struct job_result result = {0};
    struct error failure;

    options->job.kind = kind;
    if (!prepare(options, &failure) ||
        (kind == JOB_PROBE && !(display.probe = probe_create(options, &failure))) ||
        !job_run(&options->job, &observer, &result, &failure)) {
        job_result_free(&result);
        result = (struct job_result){0};
        note_failure(&result, &failure);
    } else if (options->job.failed_hosts_path && !write_failed_hosts(options, &result, &failure)) {
        note_failure(&result, &failure);
    }
    if (!result.thread_stuck && display.output_failed)
        note_failure(&result, &display.output_error);
    if (display.probe && !result.thread_stuck && !probe_judge(display.probe, &result))
        note_failure(&result, &(struct error){.text = "what the hosts measured could not be read"});
    finish_saying();

    int status = report(options, result.thread_stuck ? NULL : display.probe, &result);
    if (result.thread_stuck)
        _exit(status);
    probe_destroy(display.probe);
    job_result_free(&result);
    return status;
}
