/* The course of a job on the launcher: start, pace, commit, stop. */
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/format.h"
#include "job/job_state.h"
#include "relay/engine.h"

/* A new plan breaks most links, so one that only admits hosts waits this long for more of them. */
#define LOGIN_LULL_IN_REPORTS 3

#define SIGNAL_PATIENCE (700 * MILLISECOND) /* with the agents */
#define SIGNAL_DEADLINE (1800 * MILLISECOND)
#define WORKER_PATIENCE (200 * MILLISECOND)
#define FAREWELL_PATIENCE (2 * SECOND)

/* A plan goes to every host, so in a large job changes are gathered for a while. */
#define PLAN_GAP_PER_HOST ((micros)50)

/* Measuring costs a MiB a path, and pays from this many bytes on a link. */
#define WORTH_COMPARING_PATHS (16 * MIB)

void job_detail(const struct job *job, const char *format, ...)
{
    char text[2 * ERROR_TEXT_MAX];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    job->observer->detail(job->observer->context, text);
}

static void set_deadline(struct job *job, micros patience)
{
    micros deadline = clock_now() + patience;

    if (job->deadline == 0 || deadline < job->deadline)
        job->deadline = deadline;
}

void job_stop(struct job *job, const char *reason, bool keep_partial)
{
    job->stopping = true;
    job->supply.stopping = true;
    job->discarding |= !keep_partial;
    FOR_EACH_REMOTE (job, remote) {
        const struct remote *writer =
            remote->phase == REMOTE_SHARING ? &job->remotes[remote->writer] : remote;

        if (writer->phase == REMOTE_COMMITTING && writer->result->status == HOST_PENDING &&
            !job_runs_commands(job->request->kind))
            continue;
        remote_fail(remote, reason);
        remote_dismiss(remote, keep_partial);
    }
    timer_soon(&job->review);
}

static void fail_source(void *context, const struct error *cause)
{
    struct job *job = context;

    if (job->stopping)
        return;
    job->result->source_failed = true;
    job->result->source_error = *cause;
    job_stop(job, "stopped, because the source failed", false);
}

static void take_signal(void *context, int number)
{
    struct job *job = context;

    if (number == SIGCHLD || job->result->signal)
        return;
    job->result->signal = number;
    job_stop(job, "interrupted", true);
    set_deadline(job, SIGNAL_PATIENCE);
}

static void follow_source(void *context)
{
    struct job *job = context;
    struct source *source = job->supply.source;
    struct error error;

    if (job->source.complete)
        return;
    if (!source->ops->status(source, &job->source, &error)) {
        fail_source(job, &error);
        return;
    }
    job->result->bytes = job->source.bytes;
    transfer_on_offer(job->transfer, job->supply.io.blocks + job->source.blocks);
    if (!job->source.complete)
        return;
    planner_on_size(job->planner, job->supply.io.blocks + job->source.blocks);
    FOR_EACH_REMOTE (job, remote)
        remote_send_end(remote);
}

static void release_source(void *context, uint64_t floor)
{
    struct supply *supply = &((struct job *)context)->supply;

    supply->source->ops->release(supply->source, floor - MIN(floor, supply->io.blocks));
}

static void hash_files(struct task *task, unsigned worker)
{
    struct job *job = CONTAINER_OF(task, struct job, hashing);

    job->hashing_failed = !supply_compute_sums(&job->supply, &job->hashing_error);
}

static void end_hashing(struct task *task)
{
    struct job *job = CONTAINER_OF(task, struct job, hashing);

    if (job->hashing_failed)
        fail_source(job, &job->hashing_error);
}

static void confirm_source(struct task *task, unsigned worker)
{
    struct job *job = CONTAINER_OF(task, struct job, confirming);

    job->confirming_failed =
        !supply_confirm(&job->supply, transfer_ledger(job->transfer), &job->confirming_error);
}

static void end_confirming(struct task *task)
{
    struct job *job = CONTAINER_OF(task, struct job, confirming);

    if (job->confirming_failed)
        fail_source(job, &job->confirming_error);
    job->confirmed = !job->confirming_failed;
    timer_soon(&job->review);
}

/* A stream that hosts do not keep cannot take a latecomer, nor one that too few have written. */
static bool may_admit(const struct job *job)
{
    if (job->connecting == 0)
        return true;
    return job->supply.fallback != FALLBACK_NONE &&
           job->now - job->joined_at >= LOGIN_LULL_IN_REPORTS * job->setup.report_interval &&
           job->joined >= (job->supply.fallback == FALLBACK_DISKS ? 2 : 1);
}

static void admit_newcomers(struct job *job)
{
    if (job->admitted == job->joined || !may_admit(job))
        return;
    job->admitted = job->joined;
    FOR_EACH_REMOTE (job, remote) {
        if (remote->is_newcomer)
            planner_on_join(job->planner, remote->id, job->now);
        remote->is_newcomer = false;
    }
}

/*
 * Once any host has staged, all has been read, and the source is checked a last time. Hosts that
 * share a home must all be running before `clean` removes their agent.
 */
static void pursue_commits(struct job *job)
{
    struct error error;

    if (job->staged == 0)
        return;
    if (!job->confirming.run) {
        job->confirming = (struct task){.run = confirm_source, .done = end_confirming};
        if (job->supply.is_stream)
            job->confirmed = true;
        else
            workers_submit(job->background, &job->confirming);
    }
    if (!job->confirmed || (job->commits_together && job->staged + job->sharing < job->pending))
        return;
    if (job_starts_ranks(job->request->kind) && !ranks_start(job, &error))
        fail_source(job, &error);
    FOR_EACH_REMOTE (job, remote)
        remote_commit(remote);
}

/* Removing a large partial copy may take as long as anything else. */
static void wind_down(struct job *job)
{
    bool printing = workers_pending(job->background) > 0 && job_runs_commands(job->request->kind);

    if (job->pending == 0 && !job->parting) {
        job->parting = true;
        job_stop(job, "", true);
        set_deadline(job, job->discarding ? job->request->launch.timeout : FAREWELL_PATIENCE);
    }
    if (job->deadline > 0 && clock_now() >= job->deadline) {
        FOR_EACH_REMOTE (job, remote) {
            remote_fail(remote, "interrupted");
            if (channel_is_open(&remote->channel))
                remote_drop(remote);
        }
    }
    if (job->pending == 0 && job->open_channels == 0 && (!printing || job->result->signal))
        loop_quit(job->loop);
}

static void review(void *context)
{
    struct job *job = context;

    if (!job->stopping && job->pending > 0) {
        admit_newcomers(job);
        micros gap_left = job->planned_at + PLAN_GAP_PER_HOST * job->setup.host_count - clock_now();
        if (gap_left > 0)
            timer_start(&job->review, gap_left);
        else if (job->admitted > 0)
            planner_run(job->planner, job->now);
        pursue_commits(job);
    }
    wind_down(job);
}

static void show_progress(const struct job *job)
{
    struct job_progress progress = {.connecting = job->connecting,
                                    .started = job->admitted > 0,
                                    .total_known = job->source.complete,
                                    .total = job->source.bytes,
                                    .others_wait = job->supply.fallback == FALLBACK_NONE};

    FOR_EACH_REMOTE (job, remote) {
        progress.failed += remote->result->status == HOST_FAILED;
        if (remote->result->status != HOST_PENDING || remote->phase < REMOTE_WORKING ||
            remote->phase == REMOTE_SHARING)
            continue;
        if (progress.working++ == 0 || remote->bytes < progress.done) {
            progress.done = remote->bytes;
            progress.slowest = remote->id - 1;
        }
    }
    progress.succeeded = job->request->host_count - job->pending - progress.failed;
    job->observer->progress(job->observer->context, &progress);
}

/* A stream's producer may be as quiet as it likes, and the reader of commands' output as slow. */
static void watch_disk(struct job *job)
{
    bool busy = !job->supply.is_stream &&
                workers_pending(job->workers) + workers_pending(job->background) > 0;
    uint64_t activity = workers_completed(job->workers) + job->supply.source->progress_count;
    struct error error;

    if (!stall_check(&job->disk, busy, activity, job->setup.report_interval, job->setup.timeout))
        return;
    error_set(&error, "reading the source has made no progress for %s",
              format_duration(clock_seconds(job->disk.idle_for)).text);
    fail_source(job, &error);
}

void job_take_report(struct job *job, host_id id, const struct report *report)
{
    for (uint32_t i = 0; i < report->backlog_count; i++)
        job->result->stats[report->backlogs[i].consumer].backlog += report->backlogs[i].blocks;
    planner_on_report(job->planner, id, report, job->now);
}

static void tick(void *context)
{
    struct job *job = context;
    micros interval = job->setup.report_interval, real = clock_now();
    struct report report;

    job->now += MIN(real - job->ticked_at, 2 * interval);
    job->ticked_at = real;
    timer_start(&job->tick, interval);

    bool ping = real - job->pinged_at >= job->request->launch.timeout / 8;
    if (ping)
        job->pinged_at = real;
    FOR_EACH_REMOTE (job, remote) {
        remote_check_silence(remote);
        if (ping)
            control_send(&remote->channel, &(struct control){.kind = CONTROL_PING});
    }
    watch_disk(job);
    transfer_report(job->transfer, &report);
    job_take_report(job, SOURCE_HOST, &report);
    if (!job->stopping)
        show_progress(job);
    review(job);
}

static bool seat_hosts(struct job *job, struct error *error)
{
    size_t count = job->request->host_count;

    job->remotes = memory_allocate(count + 1, sizeof *job->remotes, error);
    job->result->hosts = memory_allocate(count, sizeof *job->result->hosts, error);
    job->result->stats = memory_allocate(count + 1, sizeof *job->result->stats, error);
    if (!job->remotes || !job->result->hosts || !job->result->stats)
        return false;
    job->result->host_count = job->result->findings.host_count = job->connecting = job->pending =
        count;
    for (host_id id = 1; id <= count; id++) {
        job->result->hosts[id - 1] = (struct host_result){.transport = "none", .exit_status = -1};
        job->remotes[id] =
            (struct remote){.job = job, .id = id, .result = &job->result->hosts[id - 1]};
    }
    return true;
}

static bool draft_setup(struct job *job, struct error *error)
{
    const struct job_request *request = job->request;
    host_id host_count = (host_id)request->host_count + 1;

    job->setup = (struct setup){
        .host_count = host_count,
        .timeout = request->launch.timeout,
        .report_interval = MIN(planner_report_interval(host_count), request->launch.timeout / 4),
        .network = request->network,
        .params = job->supply.params,
        .preamble_length = job->supply.io.length,
        .request = job->supply.sink,
    };
    job->setup.network.transport.local = request->launch.local_folder;
    job->setup.network.transport.pool_min = transfer_pool_min(&job->supply.params);
    job->setup.network.compare_paths =
        !job->supply.params.sums_only && job->supply.schedule != SCHEDULE_SEQUENTIAL &&
        (job->supply.is_stream || job->supply.tree.data_bytes >= WORTH_COMPARING_PATHS);
    job->commits_together =
        request->atomic || request->kind == JOB_CLEAN || job_starts_ranks(request->kind);
    job->result->schedule = job->supply.schedule;
    job->result->block_size = job->supply.params.block_size;
    return seal_random(job->setup.key.bytes, KEY_SIZE, error);
}

static bool start_sending(struct job *job, struct error *error)
{
    const struct setup *setup = &job->setup;
    struct supply *supply = &job->supply;

    if (!routes_open(job, error) ||
        !(job->workers = workers_create(job->loop, workers_suggested(), error)) ||
        !(job->background = workers_create(job->loop, 1, error)))
        return false;

    job->transfer = transfer_create(
        &(struct transfer_config){
            .id = JOB_TRANSFER,
            .self = SOURCE_HOST,
            .key = setup->key,
            .params = setup->params,
            .lasting = supply->is_stream ? supply->io.blocks : NO_BLOCK,
            /* A source that forgets blocks has no use for their checksums either. */
            .ledger_wrap = supply->is_stream ? 2 * (uint64_t)setup->params.slots : 0,
            .loop = job->loop,
            .links = job->links,
            .workers = job->workers,
            .io = &supply->io.io,
            .failed = fail_source,
            .released = release_source,
            .context = job},
        error);
    if (!job->transfer)
        return false;
    job->planner = planner_create(
        &(struct planner_config){
            .host_count = setup->host_count,
            .schedule = supply->schedule,
            .window = params_choose_window(&supply->workload, supply->schedule, &setup->params),
            .paced = setup->params.lead > 0,
            .fallback = supply->fallback,
            .report_interval = setup->report_interval,
            .timeout = setup->timeout,
            .send_plan = remote_send_plan,
            .give_up = remote_give_up,
            .context = job},
        error);
    return job->planner != NULL;
}

/* The walk comes before any thread, and signals are caught before any child. */
static bool begin(struct job *job, struct error *error)
{
    const struct job_request *request = job->request;
    const struct launch_events events = {remote_on_login, remote_on_login_failure, job};
    struct launch_options launch = request->launch;

    launch.listening = is_tunnelled(request) ? NULL : &request->network.transport;

    if (!supply_survey(&job->supply, request, job->observer, error) || !seat_hosts(job, error) ||
        !(job->loop = loop_create(error)))
        return false;
    timer_init(&job->tick, job->loop, tick, job);
    timer_init(&job->review, job->loop, review, job);
    if (!signals_start(&job->signals, job->loop, SIGNAL_DEADLINE, take_signal, job, error) ||
        !wakeup_start(&job->news, job->loop, follow_source, job, error) ||
        !(job->logins = login_queue_create(job->loop, request->hosts, request->host_count, &launch,
                                           &events, error)) ||
        !supply_open(&job->supply, &job->news, error) || !draft_setup(job, error) ||
        !start_sending(job, error))
        return false;

    job_detail(job, "%s, blocks of %s", schedule_get(job->supply.schedule)->name,
               format_size(job->setup.params.block_size).text);
    job->hashing = (struct task){.run = hash_files, .done = end_hashing};
    workers_submit(job->background, &job->hashing);
    job->now = job->ticked_at = job->pinged_at = clock_now();
    timer_start(&job->tick, job->setup.report_interval);
    follow_source(job);
    return true;
}

static void write_sums(struct job *job)
{
    struct job_result *result = job->result;

    if (!job->request->sums_to_write || !job->landed_known || result->source_failed ||
        result->signal)
        return;
    if (job->landed_differently)
        job->observer->warning(
            job->observer->context,
            "DEST is a folder on some hosts and a file on others, so the checksum "
            "file fits only some");
    result->source_failed = !supply_write_sums(&job->supply, job->landed_as, &result->source_error);
}

/* False if a thread is stuck, on a disk or a full pipe, and still uses the job. */
static bool end(struct job *job)
{
    job->supply.stopping = true;
    for (size_t id = 0; job->remotes && id <= job->request->host_count; id++)
        channel_close(&job->remotes[id].channel);
    login_queue_destroy(job->logins);
    if (!workers_destroy(job->workers, WORKER_PATIENCE) ||
        !workers_destroy(job->background, WORKER_PATIENCE))
        return false;
    planner_destroy(job->planner);
    transfer_destroy(job->transfer);
    links_destroy(job->links);
    network_close(&job->network);
    /* Only now: a tunnel that closes looks for its host's channel. */
    for (size_t id = 0; job->remotes && id <= job->request->host_count; id++)
        remote_free(&job->remotes[id]);
    free(job->remotes);
    supply_close(&job->supply);
    wakeup_stop(&job->news);
    signals_stop(&job->signals);
    loop_destroy(job->loop);
    return true;
}

bool job_run(const struct job_request *request, const struct job_observer *observer,
             struct job_result *result, struct error *error)
{
    struct job *job = memory_allocate(1, sizeof *job, error);
    struct error failure;

    *result = (struct job_result){0};
    if (!job)
        return false;
    *job = (struct job){
        .request = request, .observer = observer, .result = result, .began_at = clock_now()};

    bool began = begin(job, error);
    if (began && !loop_run(job->loop, &failure)) {
        fail_source(job, &failure);
        FOR_EACH_REMOTE (job, remote)
            remote_fail(remote, failure.text);
    }
    if (began) {
        result->stats[SOURCE_HOST].spent[ACTIVITY_READ] = job->supply.source->waited;
        stats_add_transfer(&result->stats[SOURCE_HOST], transfer_effort(job->transfer),
                           workers_suggested(), 0);
        routes_warn(job);
        write_sums(job);
    }
    findings_sort(&result->findings);
    result->seconds = clock_seconds(clock_now() - job->began_at);
    result->thread_stuck = !end(job);
    if (!result->thread_stuck)
        free(job);
    return began;
}

void job_result_free(struct job_result *result)
{
    for (size_t i = 0; i < result->host_count; i++) {
        buffer_free(&result->hosts[i].error);
        buffer_free(&result->hosts[i].warnings);
        buffer_free(&result->hosts[i].rank_statuses);
    }
    free(result->hosts);
    free(result->stats);
    findings_free(&result->findings);
}
