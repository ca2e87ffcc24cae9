/*
 * Runs the job of any subcommand: shows its progress and output, prints its report, and chooses the
 * exit status.
 */
#include <stdio.h>
#include <unistd.h>

#include "base/format.h"
#include "base/io.h"
#include "base/signals.h"
#include "cmd/command.h"
#include "cmd/json.h"
#include "cmd/prepare.h"
#include "cmd/probe/probe_report.h"
#include "cmd/progress.h"
#include "cmd/report.h"
#include "cmd/terminal.h"
#include "cmd/transcripts.h"

#define LOG_INTERVAL (10 * SECOND)

/* The context of the job's observer. */
struct display {
    const struct options *options;
    struct progress_meter meter;
    micros began_at;
    micros log_at;                     /* When the next line of --progress is due. */
    struct probe_report *probe_report; /* NULL unless the job is a probe. */
    struct transcripts *transcripts;   /* NULL without --fold. */
    bool output_failed;
    struct error output_error;
};

static void show_status(const struct display *display, const struct job_progress *progress,
                        size_t width)
{
    enum job_kind kind = display->options->job.kind;
    bool ranks_run = job_starts_ranks(kind) && progress->started && progress->connecting == 0 &&
                     progress->done == progress->total;
    struct buffer line = {0};

    if (!ranks_run)
        progress_put_line(&line, &display->meter, progress, width);
    else if (kind == JOB_PROBE)
        buffer_printf(&line, "%.*s", (int)width, "measuring the links");
    terminal_show_status(buffer_text(&line));
    buffer_free(&line);
}

/* A line that there is no memory for is left out, since the job itself may still succeed. */
static void log_progress(struct display *display, const struct job_progress *progress, micros now)
{
    micros elapsed = now - display->began_at;
    struct buffer line = {0};

    display->log_at = now + LOG_INTERVAL - elapsed % LOG_INTERVAL;
    if (display->options->json) {
        json_put_line(&line, json_describe_progress(&display->options->job, progress,
                                                    &display->meter, clock_seconds(elapsed)));
    } else {
        buffer_printf(&line, "relaycp: after %s: ", format_duration(clock_seconds(elapsed)).text);
        progress_put_log_line(&line, &display->meter, progress);
        wire_put_u8(&line, '\n');
    }
    if (!line.failed)
        terminal_put_later(buffer_span(&line));
    buffer_free(&line);
}

static void show_progress(void *context, const struct job_progress *progress)
{
    struct display *display = context;
    const struct options *options = display->options;
    size_t width = terminal_status_width();
    micros now = clock_now();

    progress_measure(&display->meter, progress,
                     progress->slowest < options->job.host_count
                         ? options->job.hosts[progress->slowest].label
                         : NULL,
                     now);
    terminal_try_flush();
    if (options->progress && (options->json || width == 0)) {
        if (now >= display->log_at)
            log_progress(display, progress, now);
    } else if (width > 0 && (options->progress || !options->quiet)) {
        show_status(display, progress, width);
    }
}

static void show_warning(void *context, const char *text)
{
    terminal_say("warning: %s", text);
}

static void show_detail(void *context, const char *text)
{
    const struct display *display = context;

    if (display->options->verbose)
        terminal_say_later(text);
}

/* Under --json, standard output holds nothing but the object. */
static void show_output(void *context, const struct job_output *output)
{
    struct display *display = context;
    const struct job_request *job = &display->options->job;
    char label[1024];

    if (display->probe_report && output->fd == STDOUT_FILENO) {
        probe_take(display->probe_report, output->host, output->lines);
        return;
    }
    if (display->transcripts) {
        display->output_failed |=
            !transcripts_add(display->transcripts, output, &display->output_error);
        return;
    }
    snprintf(label, sizeof label, job->ranks_per_host > 1 ? "%s/%zu" : "%s",
             job->hosts[output->host].label, output->command);
    display->output_failed |=
        !terminal_print_labelled(display->options->json ? STDERR_FILENO : output->fd, label,
                                 output->lines, &display->output_error);
}

static bool write_failed_hosts(const struct options *options, const struct job_result *result,
                               struct error *error)
{
    struct buffer text = {0};

    for (size_t i = 0; i < result->host_count; i++)
        if (result->hosts[i].status != HOST_OK)
            host_put_line(&text, &options->job.hosts[i]);
    bool ok = (!text.failed || FAIL_MEMORY(error)) &&
              io_write_file(options->job.failed_hosts_path, buffer_span(&text), error);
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

/* Records a failure on the launcher's side. The first cause wins. */
static void record_failure(struct job_result *result, const struct error *cause)
{
    if (!result->source_failed)
        result->source_error = *cause;
    result->source_failed = true;
}

static int print_report(const struct options *options, const struct probe_report *probe_report,
                        const struct job_result *result)
{
    int status = exit_status_of(result);
    struct buffer text = {0};
    struct error error;

    report_warnings(result, options->job.hosts);
    if (result->source_failed)
        terminal_say("%s", result->source_error.text);
    if (options->json) {
        json_t *job = json_describe_job(options, result, status);

        json_put_line(&text, probe_report ? probe_describe(probe_report, job) : job);
    } else if (probe_report) {
        probe_put_summary(&text, probe_report, result);
    } else {
        report_put_summary(&text, options, result, NULL);
    }
    if (!terminal_print(&text, &error)) {
        terminal_say("%s", error.text);
        status = status ? status : EXIT_USAGE;
    }
    return status;
}

/* The job must have its hosts by now. */
static bool prepare_display(struct display *display, struct error *error)
{
    const struct options *options = display->options;

    display->began_at = clock_now();
    display->log_at = display->began_at + LOG_INTERVAL;
    if (options->job.kind == JOB_PROBE)
        return (display->probe_report = probe_create(options, error)) != NULL;
    return !options->fold ||
           (display->transcripts = transcripts_create(&options->job, options->json, error));
}

int command_run_job(struct options *options, enum job_kind kind)
{
    struct display display = {.options = options};
    const struct job_observer observer = {show_progress, show_warning, show_detail, show_output,
                                          &display};
    struct job_result result = {0};
    struct error failure;

    options->job.kind = kind;
    options->job.lists_removed = options->verbose || options->json;
    if (!prepare_job(options, &failure) || !prepare_display(&display, &failure) ||
        !job_run(&options->job, &observer, &result, &failure)) {
        job_result_free(&result);
        result = (struct job_result){0};
        record_failure(&result, &failure);
    } else if (options->job.failed_hosts_path && !write_failed_hosts(options, &result, &failure)) {
        record_failure(&result, &failure);
    }
    if (!result.thread_stuck && display.output_failed)
        record_failure(&result, &display.output_error);
    if (display.probe_report && !result.thread_stuck &&
        !probe_evaluate(display.probe_report, &result))
        record_failure(&result,
                       &(struct error){.text = "what the hosts measured could not be read"});
    terminal_flush();
    if (display.transcripts && !transcripts_print(display.transcripts, &failure))
        record_failure(&result, &failure);

    int status = print_report(options, result.thread_stuck ? NULL : display.probe_report, &result);
    if (result.signal)
        signals_exit(result.signal);
    /* The stuck thread may still use the options, so nothing may be freed. */
    if (result.thread_stuck)
        _exit(status);
    probe_destroy(display.probe_report);
    transcripts_destroy(display.transcripts);
    job_result_free(&result);
    return status;
}
