/* Takes a job through its phases, which job_state.h lists. */
#include <signal.h>

#include "base/format.h"
#include "job/job_state.h"

/* How long the agents get to leave, after a signal and after an ordinary end. */
#define SIGNAL_PATIENCE (700 * MILLISECOND)
#define LEAVING_PATIENCE (2 * SECOND)

enum {
    PINGS_PER_TIMEOUT = 8
};

static void set_deadline(struct job *job, micros patience)
{
    micros deadline = clock_now() + patience;

    if (job->deadline == 0 || deadline < job->deadline)
        job->deadline = deadline;
}

/* A commit that has begun is carried through, and hosts that share its DEST await its result. */
static bool outlasts_stop(struct remote *remote)
{
    return remote->result->status == HOST_PENDING &&
           sharing_writer(remote)->phase == REMOTE_COMMITTING &&
           !job_runs_commands(remote->job->request->kind);
}

/* Hosts keep their partial copies for the next job, unless it is the source that has failed. */
static void stop(struct job *job, const char *reason)
{
    job->phase = MAX(job->phase, JOB_STOPPING);
    job->payload.source->cancelled = true;
    coordinator_stop(job->coordinator);
    FOR_EACH_REMOTE (job, remote) {
        if (outlasts_stop(remote))
            continue;
        remote_fail(remote, reason);
        remote_dismiss(remote, !job->result->source_failed);
    }
    timer_soon(&job->review);
}

static void stop_for_culprit(struct job *job)
{
    bool before_start = job->request->kind == JOB_RUN && job->culprit->phase < REMOTE_COMMITTING;
    struct error reason;

    error_set(&reason, "%s, because %s failed",
              job->request->atomic ? "not switched"
              : before_start       ? "not started"
                                   : "stopped",
              remote_label(job->culprit));
    stop(job, reason.text);
}

void course_fail_source(void *context, const struct error *cause)
{
    struct job *job = context;

    if (job->phase >= JOB_STOPPING)
        return;
    job->result->source_failed = true;
    job->result->source_error = *cause;
    stop(job, "stopped, because the source failed");
}

void course_take_signal(void *context, int number)
{
    struct job *job = context;

    if (number == SIGCHLD || job->result->signal)
        return;
    job->result->signal = number;
    stop(job, "interrupted");
    set_deadline(job, SIGNAL_PATIENCE);
}

void course_follow_source(void *context)
{
    struct job *job = context;
    struct source *source = job->payload.source;
    struct error error;

    if (job->source.complete)
        return;
    if (!source->ops->status(source, &job->source, &error)) {
        course_fail_source(job, &error);
        return;
    }
    job->result->bytes = job->source.bytes;
    transfer_on_offer(job->participant.transfer, 0, job->io.blocks + job->source.blocks);
    if (!job->source.complete)
        return;
    coordinator_set_size(job->coordinator, job->io.blocks + job->source.blocks);
    FOR_EACH_REMOTE (job, remote)
        remote_send_end(remote);
}

static void hash_source(struct task *task, unsigned worker)
{
    struct job *job = CONTAINER_OF(task, struct job, source_task);
    struct source *source = job->payload.source;

    job->source_task_failed = !source->ops->hash(source, &job->source_task_error);
}

static void confirm_source(struct task *task, unsigned worker)
{
    struct job *job = CONTAINER_OF(task, struct job, source_task);
    struct source *source = job->payload.source;

    job->source_task_failed = !source->ops->confirm(
        source, transfer_ledger(job->participant.transfer, SIDE_ORIGIN), &job->source_task_error);
}

static void end_source_task(struct task *task)
{
    struct job *job = CONTAINER_OF(task, struct job, source_task);

    if (job->source_task_failed)
        course_fail_source(job, &job->source_task_error);
    if (job->phase < JOB_STOPPING)
        job->phase++;
    timer_soon(&job->review);
}

/* Enters a phase that lasts while `run` does. If `run` is NULL, the next phase follows at once. */
static void begin_source_task(struct job *job, enum job_phase phase,
                              void (*run)(struct task *, unsigned))
{
    job->phase = run ? phase : phase + 1;
    job->source_task = (struct task){.run = run, .done = end_source_task};
    if (run)
        workers_submit(job->background, &job->source_task);
}

static void order_commits(struct job *job)
{
    const struct job_request *request = job->request;
    /* Hosts that share a home must all be running before `clean` removes their agent. */
    bool together =
        request->atomic || request->kind == JOB_CLEAN || job_starts_ranks(request->kind);
    size_t ready = job->pending[REMOTE_STAGED] + job->pending[REMOTE_SHARING];
    struct error error;

    if (together && ready < job_count_pending(job))
        return;
    if (job_starts_ranks(request->kind) && !ranks_start(job, &error))
        course_fail_source(job, &error);
    FOR_EACH_REMOTE (job, remote)
        if (remote_is_pending(remote, REMOTE_STAGED))
            remote_commit(remote, (struct commit_order){0});
}

static bool has_open_channel(const struct job *job)
{
    FOR_EACH_REMOTE (job, remote)
        if (channel_is_open(&remote->channel))
            return true;
    return false;
}

static void wind_down(struct job *job)
{
    if (job->deadline > 0 && clock_now() >= job->deadline) {
        FOR_EACH_REMOTE (job, remote) {
            remote_fail(remote, "interrupted");
            if (channel_is_open(&remote->channel))
                remote_drop(remote);
        }
    }
    if (job->phase < JOB_LEAVING && job_count_pending(job) == 0) {
        job->phase = JOB_LEAVING;
        stop(job, "");
        /* Removing a large partial copy may take as long as anything else. */
        set_deadline(job, job->result->source_failed ? job->setup.timeout : LEAVING_PATIENCE);
    }

    bool printing = job_runs_commands(job->request->kind) && workers_pending(job->background) > 0;
    if (job->phase == JOB_LEAVING && !has_open_channel(job) && (!printing || job->result->signal))
        loop_quit(job->loop);
}

/* Draws the consequences of all that has happened since the last time. */
static void review(void *context)
{
    struct job *job = context;
    const struct source_ops *source_ops = job->payload.source->ops;

    if (job->culprit && job->phase < JOB_STOPPING)
        stop_for_culprit(job);
    sharing_review(job);

    /* A host that has staged has been sent everything, so the source can be checked a last time. */
    if (job->pending[REMOTE_STAGED] > 0 && !job->culprit) {
        if (job->phase == JOB_SENDING)
            begin_source_task(job, JOB_CONFIRMING, source_ops->confirm ? confirm_source : NULL);
        if (job->phase == JOB_COMMITTING)
            order_commits(job);
    }
    wind_down(job);
}

static void show_progress(const struct job *job)
{
    struct job_progress progress = {.connecting = job->pending[REMOTE_LOGGING_IN] +
                                                  job->pending[REMOTE_SETTING_UP],
                                    .started = coordinator_has_started(job->coordinator),
                                    .total_known = job->source.complete,
                                    .total = job->source.bytes,
                                    .others_wait = job->payload.fallback == FALLBACK_NONE};

    FOR_EACH_REMOTE (job, remote) {
        progress.failed += remote->result->status == HOST_FAILED;
        if (remote->result->status != HOST_PENDING || remote->phase < REMOTE_WORKING ||
            remote->phase == REMOTE_SHARING)
            continue;

        uint64_t bytes = coordinator_progress(job->coordinator, remote->id).bytes;
        if (progress.working++ == 0 || bytes < progress.done) {
            progress.done = bytes;
            progress.slowest = remote->id - 1;
        }
    }
    progress.succeeded = job->request->host_count - job_count_pending(job) - progress.failed;
    job->observer->progress(job->observer->context, &progress);
}

/* Waiting for a stream's producer, or for the reader of the commands' output, does not count. */
static void watch_disk(struct job *job)
{
    bool busy = workers_pending(job->workers) > 0 || job->phase == JOB_HASHING ||
                job->phase == JOB_CONFIRMING;
    uint64_t count = workers_completed(job->workers) + job->payload.source->progress_count;
    struct error error;

    if (!stall_check(&job->disk, busy, count, job->setup.report_interval, job->setup.timeout))
        return;
    error_set(&error, "reading the source has made no progress for %s",
              format_duration(clock_seconds(job->disk.idle_for)).text);
    course_fail_source(job, &error);
}

static void tick(void *context)
{
    struct job *job = context;

    timer_start(&job->tick, job->setup.report_interval);
    coordinator_tick(job->coordinator);
    participant_report(&job->participant, 0);
    if (clock_now() - job->pinged_at >= job->setup.timeout / PINGS_PER_TIMEOUT) {
        job->pinged_at = clock_now();
        FOR_EACH_REMOTE (job, remote)
            control_send(&remote->channel, &(struct control){.kind = CONTROL_PING});
    }
    watch_disk(job);
    if (job->phase < JOB_STOPPING)
        show_progress(job);
    review(job);
}

void course_begin(struct job *job)
{
    timer_init(&job->review, job->loop, review, job);
    timer_init(&job->tick, job->loop, tick, job);
    timer_start(&job->tick, job->setup.report_interval);
    job->pinged_at = clock_now();
    begin_source_task(job, JOB_HASHING, job->payload.source->ops->hash ? hash_source : NULL);
    course_follow_source(job);
}
