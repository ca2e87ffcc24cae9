/* Takes a job through its phases, which job_state.h lists. */
#include <signal.h>

#include "base/format.h"
#include "fetch/download_source.h"
#include "job/job_state.h"

/* How long the agents get to leave, after a signal and after an ordinary end. */
#define SIGNAL_PATIENCE (700 * MILLISECOND)
#define LEAVING_PATIENCE (2 * SECOND)

/* An agent that has yet to hear the job's timeout allows two minutes. */
#define PING_GAP_MAX (30 * SECOND)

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
    source_cancel(job->payload->source);
    loans_close(&job->loans);
    coordinator_stop(job->coordinator);
    FOR_EACH_REMOTE (job, remote) {
        if (outlasts_stop(remote))
            continue;
        remote->is_stopped |= remote->result->status == HOST_PENDING;
        remote_fail(remote, reason);
        remote_dismiss(remote, !job->result->source_failed || job->keeps_partial);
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
    if (before_start && job->request->ranks_per_host == 1 && !job->request->fail_fast)
        error_advise(&reason, "--keep-going runs without it");
    job->needs_another_pass = false;
    stop(job, reason.text);
}

/* A server that is away, or credentials that have run out, say nothing against what has come. */
static bool is_worth_resuming(const struct job *job, const struct error *cause)
{
    return job_is_download(job) && (cause->code == HTTP_MAY_PASS || cause->code == HTTP_EXPIRED) &&
           (job->holdings.extents.runs.count > 0 || job->payload->origins == ORIGINS_IN_TURNS ||
            download_source_has_received(job->payload->source));
}

void course_fail_source(void *context, const struct error *cause)
{
    struct job *job = context;

    if (job->phase >= JOB_STOPPING)
        return;
    job->needs_another_pass = false;
    job->result->source_failed = true;
    job->result->source_error = *cause;
    job->keeps_partial = is_worth_resuming(job, cause);
    stop(job, job_merges_lists(job->request->kind) ? "stopped, because the job as a whole failed"
                                                   : "stopped, because the source failed");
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
    struct source *source = job->payload->source;
    struct error error;

    if (job->source.complete)
        return;
    if (!source->ops->status(source, &job->source, &error)) {
        course_fail_source(job, &error);
        return;
    }
    job->result->bytes = job->source.bytes;
    transfer_on_offer(job->participant.transfer, 0,
                      job->io.blocks + (job->holdings.is_awaited ? 0 : job->source.blocks));
    if (!job->source.complete)
        return;
    coordinator_set_size(job->coordinator, job->io.blocks + job->source.blocks);
    FOR_EACH_REMOTE (job, remote)
        remote_send_end(remote);
}

static void hash_source(struct task *task, unsigned worker)
{
    struct job *job = CONTAINER_OF(task, struct job, source_task);
    struct source *source = job->payload->source;

    job->source_task_failed = !source->ops->hash(source, &job->source_task_error);
}

static void confirm_source(struct task *task, unsigned worker)
{
    struct job *job = CONTAINER_OF(task, struct job, source_task);
    struct source *source = job->payload->source;

    job->source_task_failed = !source->ops->confirm(
        source, transfer_ledger(job->participant.transfer, SIDE_ORIGIN), &job->source_task_error);
}

/* The source has not changed, so its sums are final, and can be compared with those of --sums. */
static void end_confirming(struct job *job)
{
    struct error error;

    if (job_payload_check_sums(job->payload, job->request, job->observer, &error))
        job->phase = JOB_COMMITTING;
    else
        course_fail_source(job, &error);
}

static void end_source_phase(struct job *job)
{
    if (job->phase == JOB_HASHING)
        job->phase = JOB_SENDING;
    else if (job->phase == JOB_CONFIRMING)
        end_confirming(job);
}

static void end_source_task(struct task *task)
{
    struct job *job = CONTAINER_OF(task, struct job, source_task);

    if (job->source_task_failed)
        course_fail_source(job, &job->source_task_error);
    end_source_phase(job);
    timer_soon(&job->review);
}

/* Enters a phase that lasts while `run` does. If `run` is NULL, the next phase follows at once. */
static void begin_source_task(struct job *job, enum job_phase phase,
                              void (*run)(struct task *, unsigned))
{
    job->phase = phase;
    job->source_task = (struct task){.run = run, .done = end_source_task};
    if (run)
        workers_submit(job->background, &job->source_task);
    else
        end_source_phase(job);
}

/* Returns whether every host that is to get a copy has staged it, or waits for one that has. */
static bool have_all_staged(const struct job *job)
{
    return job->pending[REMOTE_STAGED] + job->pending[REMOTE_SHARING] == job_count_receiving(job);
}

/*
 * A host that has staged has been sent everything, so the origins can be checked a last time. The
 * source's own copy does not count, since that would be lost together with the source.
 */
static bool may_confirm(const struct job *job)
{
    bool own_copy = job->source_remote && remote_is_pending(job->source_remote, REMOTE_STAGED);

    return job->pending[REMOTE_STAGED] > own_copy || (own_copy && have_all_staged(job));
}

static void ask_to_confirm(struct remote *remote)
{
    struct job *job = remote->job;

    job->unconfirmed++;
    remote->is_confirming = true;
    remote->attachment_max = survey_source_hashes(&job->payload->survey.request) ? UINT64_MAX : 0;
    control_send(&remote->channel, &(struct control){.kind = CONTROL_CONFIRM});
}

/*
 * Only hosts have all of a download's bytes, so --write-sums needs the word of one that has staged.
 */
static void confirm_download(struct job *job)
{
    if (job->payload->sink.hashes == 0 || job->payload->source->sums.length > 0) {
        job->phase = JOB_COMMITTING;
        return;
    }
    FOR_EACH_REMOTE (job, remote)
        if (job->unconfirmed == 0 && remote_is_pending(remote, REMOTE_STAGED) &&
            remote_has_digest(remote))
            ask_to_confirm(remote);
}

static void begin_confirming(struct job *job)
{
    if (job_is_download(job)) {
        job->phase = JOB_CONFIRMING;
        return;
    }
    if (!job_surveys_hosts(job->request)) {
        begin_source_task(job, JOB_CONFIRMING,
                          job->payload->source->ops->confirm ? confirm_source : NULL);
        return;
    }
    job->phase = JOB_CONFIRMING;
    FOR_EACH_REMOTE (job, remote)
        if (remote->is_origin && !remote->is_lost)
            ask_to_confirm(remote);
}

/*
 * Hosts often have one fault in common, such as a file that keeps changing, and finding one such
 * host in each pass would take as many passes as there are hosts. So all origins check their files
 * before the pass ends. The hosts that lack blocks meanwhile must not run into their timeout.
 */
static bool awaits_other_faults(struct job *job)
{
    if (job->has_faulty_origin && job->phase == JOB_SENDING)
        begin_confirming(job);
    return job->has_faulty_origin && job->phase == JOB_CONFIRMING && job->unconfirmed > 0 &&
           clock_now() - job->lost_at < job->setup.timeout / 4;
}

/*
 * Once commits have begun, some host has every block, and the others may still get theirs from it.
 * So an origin that merely goes away then fails nobody by itself.
 */
static bool has_lost_payload(const struct job *job)
{
    return job->lost_origin &&
           (!job->has_committed || (job->source_remote && job->has_faulty_origin));
}

/* Stops the job, or this pass of it, if a failure leaves no way to go on. */
static void review_failures(struct job *job)
{
    if (job->phase >= JOB_STOPPING)
        return;
    if (*job->refusal.text) {
        course_fail_source(job, &job->refusal);
    } else if (job->source_remote && has_lost_payload(job)) {
        course_fail_source(job, &job->loss);
    } else if (job->gatherer && job->gatherer->result->status == HOST_FAILED) {
        error_set(&job->loss, "%s", buffer_text(&job->gatherer->result->error));
        course_fail_source(job, &job->loss);
    } else if (job->culprit) {
        stop_for_culprit(job);
    } else if (job->needs_another_pass || (has_lost_payload(job) && !awaits_other_faults(job))) {
        job->needs_another_pass = true;
        stop(job, "stopped, in order to begin again");
    }
}

static void check_digests(struct job *job)
{
    FOR_EACH_REMOTE (job, remote)
        if (remote_is_pending(remote, REMOTE_STAGED) && !remote_has_digest(remote))
            remote_fail_copy(remote, WRONG_DIGEST);
}

/*
 * Until all hosts have staged merged lists, the loss of an origin can still change what they are to
 * get. Hosts that share a home must all be running before `clean` removes their agent.
 */
static bool commits_together(const struct job_request *request)
{
    return request->atomic || request->kind == JOB_CLEAN || job_starts_ranks(request->kind) ||
           job_merges_lists(request->kind);
}

static void order_commits(struct job *job)
{
    const struct job_request *request = job->request;
    struct error error;

    check_digests(job);
    if (job->culprit || (commits_together(request) && !have_all_staged(job)))
        return;
    job->has_committed = true;
    if (job_starts_ranks(request->kind) && !ranks_start(job, &error))
        course_fail_source(job, &error);
    FOR_EACH_REMOTE (job, remote)
        if (remote_is_pending(remote, REMOTE_STAGED))
            remote_commit(remote, (struct commit_order){0});
}

static void begin_sending(struct job *job)
{
    bool hashes = !job_surveys_hosts(job->request) && job->payload->source->ops->hash;

    begin_source_task(job, JOB_HASHING, hashes ? hash_source : NULL);
    FOR_EACH_REMOTE (job, remote)
        if (remote_is_pending(remote, REMOTE_WAITING))
            remote_set_up(remote);
}

static void review_surveys(struct job *job)
{
    if (job->source.complete)
        begin_sending(job);
    else if (!job->is_surveyed && census_is_complete(job))
        timer_soon(&job->surveyed);
}

static void release_servers(struct job *job)
{
    if (job->pending[REMOTE_SERVING] == 0 || job_count_receiving(job) > 0)
        return;
    FOR_EACH_REMOTE (job, remote) {
        if (!remote_is_pending(remote, REMOTE_SERVING))
            continue;
        remote->result->switched = SWITCHED_YES;
        remote_succeed(remote);
    }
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
        /* Removing a large partial copy may take long, and another pass needs the locks. */
        set_deadline(job, job->result->source_failed || job->needs_another_pass ? job->setup.timeout
                                                                                : LEAVING_PATIENCE);
    }

    bool printing = job_runs_commands(job->request->kind) && workers_pending(job->background) > 0;
    if (job->phase == JOB_LEAVING && !has_open_channel(job) && (!printing || job->result->signal))
        loop_quit(job->loop);
}

static void review_download(struct job *job)
{
    struct error error;

    if (!holdings_review(job, &error) || !loans_review(job, &error))
        course_fail_source(job, &error);
    if (job->phase == JOB_CONFIRMING)
        confirm_download(job);
}

/* Draws the consequences of all that has happened since the last time. */
void course_review(void *context)
{
    struct job *job = context;

    review_failures(job);
    if (job->phase == JOB_SURVEYING)
        review_surveys(job);
    sharing_review(job);
    if (job->phase == JOB_SENDING && !job->culprit && may_confirm(job))
        begin_confirming(job);
    if (job->phase < JOB_STOPPING && job_is_download(job))
        review_download(job);
    if (job->phase == JOB_CONFIRMING && job_surveys_hosts(job->request) && job->unconfirmed == 0 &&
        !job->lost_origin)
        end_confirming(job);
    if (job->phase == JOB_COMMITTING && job->pending[REMOTE_STAGED] > 0)
        order_commits(job);
    if (job->phase < JOB_STOPPING &&
        (!job->gatherer || job->gatherer->result->status != HOST_FAILED))
        release_servers(job);
    wind_down(job);
}

static void show_progress(const struct job *job)
{
    struct job_progress progress = {.connecting = job->pending[REMOTE_LOGGING_IN] +
                                                  job->pending[REMOTE_SETTING_UP],
                                    .surveying = job->pending[REMOTE_SURVEYING],
                                    .started = coordinator_has_started(job->coordinator),
                                    .total_known = job->source.complete,
                                    .total = job->source.bytes,
                                    .slowest = job->request->host_count,
                                    .others_wait = job->payload->fallback == FALLBACK_NONE};

    FOR_EACH_REMOTE (job, remote) {
        bool is_listed = remote->id <= job->request->host_count;
        enum host_status status = remote->result->status;

        progress.failed += is_listed && status == HOST_FAILED;
        progress.succeeded += is_listed && (status == HOST_OK || status == HOST_DIFFERS);
        if (remote->result->status != HOST_PENDING || remote->phase < REMOTE_WORKING ||
            remote->phase == REMOTE_SHARING)
            continue;

        uint64_t bytes = coordinator_progress(job->coordinator, remote->id).bytes;
        if (progress.working++ == 0 || bytes < progress.done) {
            progress.done = bytes;
            progress.slowest = remote->id - 1;
        }
    }

    job->observer->progress(job->observer->context, &progress);
}

/* Waiting for a stream's producer, or for the reader of the commands' output, does not count. */
static void watch_disk(struct job *job)
{
    if (job_surveys_hosts(job->request))
        return;
    bool busy = workers_pending(job->workers) > 0 || job->phase == JOB_HASHING ||
                job->phase == JOB_CONFIRMING;
    uint64_t count = workers_completed(job->workers) + job->payload->source->progress_count;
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
    if (job->participant.transfer)
        participant_report(&job->participant, 0);
    if (clock_now() - job->pinged_at >= MIN(job->setup.timeout / PINGS_PER_TIMEOUT, PING_GAP_MAX)) {
        job->pinged_at = clock_now();
        FOR_EACH_REMOTE (job, remote)
            control_send(&remote->channel, &(struct control){.kind = CONTROL_PING});
    }
    watch_disk(job);
    if (job->phase < JOB_STOPPING)
        show_progress(job);
    server_tell_owner(&job->payload->objects.server);
    course_review(job);
}

void course_begin(struct job *job)
{
    timer_init(&job->review, job->loop, course_review, job);
    timer_init(&job->tick, job->loop, tick, job);
    timer_start(&job->tick, job->setup.report_interval);
    job->pinged_at = clock_now();
    if (job_surveys_hosts(job->request))
        return;
    begin_sending(job);
    course_follow_source(job);
}
