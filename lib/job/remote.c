/* The launcher's dealings with one host. */
#include <stdio.h>
#include <string.h>

#include "base/format.h"
#include "job/job_state.h"

static struct remote *remote_of(struct channel *channel)
{
    return CONTAINER_OF(channel, struct remote, channel);
}

void remote_set_phase(struct remote *remote, enum remote_phase phase)
{
    struct job *job = remote->job;

    if (remote->result->status == HOST_PENDING) {
        job->connecting -= remote->phase < REMOTE_WORKING && phase >= REMOTE_WORKING;
        job->staged += phase == REMOTE_STAGED;
        job->staged -= remote->phase == REMOTE_STAGED;
        job->sharing += phase == REMOTE_SHARING;
        job->sharing -= remote->phase == REMOTE_SHARING;
    }
    remote->phase = phase;
}

static void conclude(struct remote *remote, enum host_status status)
{
    struct job *job = remote->job;

    job->connecting -= remote->phase < REMOTE_WORKING;
    job->staged -= remote->phase == REMOTE_STAGED;
    job->sharing -= remote->phase == REMOTE_SHARING;
    job->pending--;
    remote->result->status = status;
    remote->result->seconds = clock_seconds(clock_now() - job->began_at);
    remote->result->slow = planner_found_slow(job->planner, remote->id);
    timer_soon(&job->review);
}

void remote_fail(struct remote *remote, const char *cause)
{
    struct job *job = remote->job;
    struct error reason;

    if (remote->result->status != HOST_PENDING)
        return;
    conclude(remote, HOST_FAILED);
    buffer_printf(&remote->result->error, "%s", cause);
    if (!job->stopping)
        job_detail(job, "%s: failed: %s", host_label(job, remote->id), cause);
    bool all_or_none = remote->phase < REMOTE_COMMITTING &&
                       (job->request->atomic || job->request->kind == JOB_RUN);
    if (!job->stopping && (job->request->fail_fast || all_or_none)) {
        error_set(&reason, "%s, because %s failed",
                  job->request->atomic ? "not switched"
                  : all_or_none        ? "not started"
                                       : "stopped",
                  host_label(job, remote->id));
        job_stop(job, reason.text, true);
    }
    sharing_follow(remote);
}

void remote_leave_plans(struct remote *remote)
{
    remote->is_newcomer = false;
    planner_on_loss(remote->job->planner, remote->id);
    timer_soon(&remote->job->review);
}

void remote_dismiss(struct remote *remote, bool keep_partial)
{
    if (remote->dismissed)
        return;
    remote->dismissed = true;
    if (channel_is_open(&remote->channel))
        control_send(&remote->channel,
                     &(struct control){CONTROL_LEAVE, .keep_partial = keep_partial});
    else if (remote->phase == REMOTE_LOGGING_IN)
        login_queue_drop(remote->job->logins, remote->id - 1);
}

void remote_drop(struct remote *remote)
{
    remote->job->open_channels -= channel_is_open(&remote->channel);
    channel_close(&remote->channel);
    login_queue_drop(remote->job->logins, remote->id - 1);
    routes_lose(remote);
    timer_soon(&remote->job->review);
}

static void cut_off(struct remote *remote, const char *cause)
{
    remote_drop(remote);
    remote_leave_plans(remote);
    remote_fail(remote, cause);
}

void remote_check_silence(struct remote *remote)
{
    micros timeout = remote->job->request->launch.timeout;
    struct error cause;

    if (!channel_is_open(&remote->channel) || remote->job->now - remote->heard_at <= timeout)
        return;
    error_set(&cause, "silent for %s (see --timeout)",
              format_duration(clock_seconds(timeout)).text);
    cut_off(remote, cause.text);
}

void remote_give_up(void *context, host_id id)
{
    struct job *job = context;
    struct remote *remote = &job->remotes[id];

    remote_dismiss(remote, true);
    remote_fail(remote, remote->trouble.length > 0
                            ? buffer_text(&remote->trouble)
                            : "cannot get blocks: no host that tried could reach the launcher");
}

void remote_send_plan(void *context, host_id id, const struct plan *plan)
{
    struct job *job = context;
    struct buffer addresses = {0};

    if (id == SOURCE_HOST) {
        job_detail(job, "plan %u: %s over %u hosts, asking %u blocks ahead", plan->number,
                   schedule_get(plan->schedule)->name, plan->members - 1, plan->window);
        job->planned_at = clock_now();
        transfer_on_plan(job->transfer, plan);
        return;
    }
    if (plan->position == POSITION_LEAF)
        job_detail(job, "plan %u: %s is a leaf, served by %s", plan->number, host_label(job, id),
                   host_label(job, plan->suppliers[0].host));
    for (uint32_t i = 0; i <= plan->supplier_count; i++) {
        const struct remote *supplier =
            &job->remotes[i < plan->supplier_count ? plan->suppliers[i].host : SOURCE_HOST];

        buffer_append(&addresses, supplier->addresses.data, supplier->addresses.length);
    }
    if (addresses.failed)
        loop_abort(job->loop, &(struct error){.text = "out of memory"});
    else
        control_send(&job->remotes[id].channel,
                     &(struct control){CONTROL_PLAN, .plan = {*plan, buffer_span(&addresses)}});
    buffer_free(&addresses);
}

void remote_send_end(struct remote *remote)
{
    const struct source_status *source = &remote->job->source;

    if (source->complete && remote->phase == REMOTE_WORKING)
        control_send(
            &remote->channel,
            &(struct control){CONTROL_END, .totals = {source->blocks, source->bytes, {0}}});
}

void remote_start(struct remote *remote, uint32_t first_rank, struct span variables)
{
    if (!remote_is_staged(remote))
        return;
    remote_set_phase(remote, REMOTE_COMMITTING);
    remote->result->switched = SWITCHED_UNKNOWN;
    control_send(&remote->channel,
                 &(struct control){CONTROL_COMMIT,
                                   .start = {first_rank, variables, sharing_commit_bytes(remote)}});
}

void remote_commit(struct remote *remote)
{
    remote_start(remote, 0, (struct span){0});
}

static void take_hello(struct remote *remote)
{
    struct job *job = remote->job;

    micros took = job->result->stats[remote->id].spent[ACTIVITY_LOGIN] =
        clock_now() - job->began_at;
    job_detail(job, "%s: ready after %s", host_label(job, remote->id),
               format_duration(clock_seconds(took)).text);
    remote_set_phase(remote, REMOTE_WORKING);

    job->joined++;
    job->joined_at = job->now;
    remote->is_newcomer = true;
    remote_send_end(remote);
    if (job->connecting == 0)
        timer_soon(&job->review);
}

/* With --quick nobody has read every extent, and there is no digest to compare. */
static bool take_staged(struct remote *remote, const struct totals *totals, struct error *error)
{
    struct job *job = remote->job;

    if (!job->source.complete || totals->bytes != job->source.bytes ||
        (!job->request->quick &&
         !checksum_equal(totals->digest, transfer_tally(job->transfer).digest)))
        return FAIL(error, "the digest of what it received is not the source's");
    remote_set_phase(remote, REMOTE_STAGED);

    if (job->confirmed && !job->commits_together)
        remote_commit(remote);
    else
        timer_soon(&job->review);
    return true;
}

static bool take_outcome(struct remote *remote, const struct outcome *outcome, struct error *error)
{
    struct job *job = remote->job;
    struct host_result *result = remote->result;

    if (result->status != HOST_PENDING)
        return true;
    if (!*outcome->error && remote->phase != REMOTE_COMMITTING && job->request->kind != JOB_PIPE)
        return FAIL(error, "the agent reported success out of turn");
    result->new_bytes = outcome->new_bytes;
    result->damaged = outcome->damaged;
    for (enum activity activity = ACTIVITY_LOGIN + 1; activity < ACTIVITIES; activity++)
        job->result->stats[remote->id].spent[activity] = outcome->stats.spent[activity];
    result->exit_status = outcome->exit_status;
    buffer_append(&result->rank_statuses, outcome->rank_statuses.data,
                  outcome->rank_statuses.length);
    result->switched = outcome->switched || !*outcome->error ? SWITCHED_YES : SWITCHED_NO;
    if (*outcome->error) {
        remote_leave_plans(remote);
        remote_fail(remote, outcome->error);
        return true;
    }
    buffer_append(&result->warnings, outcome->warnings.data, outcome->warnings.length);
    buffer_append(&remote->receipt, outcome->receipt.data, outcome->receipt.length);
    if (job->landed_known)
        job->landed_differently |= strcmp(job->landed_as, outcome->landed_as) != 0;
    else
        snprintf(job->landed_as, sizeof job->landed_as, "%s", outcome->landed_as);
    job->landed_known = true;
    conclude(remote,
             remote->has_findings && job->request->kind == JOB_VERIFY ? HOST_DIFFERS : HOST_OK);
    job_detail(job, "%s: done after %s", host_label(job, remote->id),
               format_duration(result->seconds).text);
    sharing_follow(remote);
    return true;
}

static void print_output(struct task *task, unsigned worker)
{
    struct remote *remote = CONTAINER_OF(task, struct remote, printing);
    const struct job_observer *observer = remote->job->observer;

    observer->output(observer->context, remote->id - 1, remote->output_stream,
                     buffer_span(&remote->output));
}

static void end_printing(struct task *task)
{
    struct remote *remote = CONTAINER_OF(task, struct remote, printing);

    remote->is_printing = false;
    buffer_free(&remote->output);
    control_send(&remote->channel, &(struct control){.kind = CONTROL_OUTPUT_TAKEN});
    if (remote->job->pending == 0)
        timer_soon(&remote->job->review);
}

static bool take_output(struct remote *remote, uint32_t stream, struct span lines,
                        struct error *error)
{
    buffer_append(&remote->output, lines.data, lines.length);
    if (remote->output.failed)
        return FAIL_MEMORY(error);
    remote->is_printing = true;
    remote->output_stream = (int)stream;
    remote->printing = (struct task){.run = print_output, .done = end_printing};
    workers_submit(remote->job->background, &remote->printing);
    return true;
}

static bool is_in_turn(const struct remote *remote, enum control_kind kind)
{
    switch (kind) {
    case CONTROL_OUTCOME:
        return true;
    case CONTROL_HELLO:
        return remote->phase == REMOTE_SETTING_UP;
    case CONTROL_STAGED:
    case CONTROL_SHARING:
        return remote->phase == REMOTE_WORKING;
    case CONTROL_OUTPUT:
        return job_runs_commands(remote->job->request->kind) && !remote->is_printing;
    case CONTROL_FINDINGS:
        return remote->phase == REMOTE_COMMITTING;
    default:
        return kind > CONTROL_HELLO && remote->phase >= REMOTE_WORKING;
    }
}

static bool take_message(struct remote *remote, const struct control *message, struct error *error)
{
    struct job *job = remote->job;

    switch (message->kind) {
    case CONTROL_HELLO:
        buffer_printf(&remote->meeting_point, "%s", message->contact.meeting_point);
        take_hello(remote);
        return routes_take(remote, message, error);
    case CONTROL_REPORT:
        remote->bytes = message->progress.bytes;
        remote->result->damaged = message->progress.report.damaged;
        job_take_report(job, remote->id, &message->progress.report);
        return true;
    case CONTROL_SHARING:
        return sharing_begin(remote, message->sharing.writer, message->sharing.mounts, error);
    case CONTROL_STAGED:
        return take_staged(remote, &message->totals, error);
    case CONTROL_OUTPUT:
        return take_output(remote, message->bulk.stream, message->bulk.bytes, error);
    case CONTROL_FINDINGS:
        remote->has_findings = true;
        return findings_add(&job->result->findings, remote->id - 1, message->bulk.bytes, error);
    case CONTROL_OUTCOME:
        return take_outcome(remote, &message->outcome, error);
    default:
        return routes_take(remote, message, error);
    }
}

static void receive(struct channel *channel, struct span bytes)
{
    struct remote *remote = remote_of(channel);
    struct control message;
    struct error error;

    remote->heard_at = remote->job->now;
    if (remote->result->status == HOST_FAILED)
        return;
    if (!control_decode(bytes, remote->job->setup.host_count, &message) ||
        !is_in_turn(remote, message.kind))
        cut_off(remote, "the agent sent a malformed message");
    else if (!take_message(remote, &message, &error))
        cut_off(remote, error.text);
}

static void lose(struct channel *channel, const char *cause)
{
    struct remote *remote = remote_of(channel);
    struct error error;

    remote->job->open_channels--;
    routes_lose(remote);
    remote_leave_plans(remote);
    if (remote->result->status != HOST_PENDING)
        return;
    if (cause) {
        error_set(&error, "lost the connection: %s", cause);
        remote_fail(remote, error.text);
        return;
    }
    /* It fails once its login has said why. Meanwhile it must not count as ready to commit. */
    if (remote->phase == REMOTE_STAGED || remote->phase == REMOTE_SHARING)
        remote_set_phase(remote, REMOTE_WORKING);
    login_queue_explain_loss(remote->job->logins, remote->id - 1);
}

void remote_on_login(void *context, size_t index, int channel)
{
    struct job *job = context;
    struct remote *remote = &job->remotes[index + 1];
    struct control message = {CONTROL_SETUP, .setup = job->setup};
    struct error error;

    remote->channel = (struct channel){.received = receive, .broken = lose};
    if (!channel_open(&remote->channel, job->loop, channel, channel, &error)) {
        remote_fail(remote, error.text);
        return;
    }
    job->open_channels++;
    remote_set_phase(remote, REMOTE_SETTING_UP);
    remote->heard_at = job->now;
    message.setup.self = remote->id;
    control_send(&remote->channel, &message);
}

void remote_on_login_failure(void *context, size_t index, const struct error *cause)
{
    struct job *job = context;

    remote_fail(&job->remotes[index + 1], cause->text);
}

void remote_free(struct remote *remote)
{
    channel_close(&remote->channel);
    buffer_free(&remote->addresses);
    buffer_free(&remote->meeting_point);
    buffer_free(&remote->trouble);
    buffer_free(&remote->mounts);
    buffer_free(&remote->sharers_mounts);
    buffer_free(&remote->receipt);
    buffer_free(&remote->output);
}
