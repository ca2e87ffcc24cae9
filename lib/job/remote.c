/* Keeps one host's phase and result, and sends its agent the launcher's orders. */
#include <stdio.h>

#include "base/format.h"
#include "hosts/fold.h"
#include "job/job_state.h"

void remote_log(const struct remote *remote, const char *format, ...)
{
    const struct job_observer *observer = remote->job->observer;
    char text[ERROR_TEXT_MAX + 64], line[2 * ERROR_TEXT_MAX];

    FORMAT_INTO(text, format);
    snprintf(line, sizeof line, "%s: %s", remote_label(remote), text);
    observer->detail(observer->context, line);
}

void remote_warn_of_all(const struct job *job, bool (*concerns)(const struct remote *),
                        const char *format, ...)
{
    const char **labels = calloc(job->remote_count, sizeof *labels);
    char text[PATH_MAX + ERROR_TEXT_MAX];
    struct buffer line = {0};
    size_t count = 0;

    FOR_EACH_REMOTE (job, remote)
        if (labels && concerns(remote))
            labels[count++] = remote_label(remote);
    if (count > 0) {
        FORMAT_INTO(text, format);
        fold_names(&line, labels, count);
        buffer_printf(&line, ": %s", text);
        job_warn(job, buffer_text(&line));
    }
    buffer_free(&line);
    free(labels);
}

/* Only this function and the next change the job's counts of pending hosts. */
void remote_set_phase(struct remote *remote, enum remote_phase phase)
{
    if (remote->result->status == HOST_PENDING) {
        remote->job->pending[remote->phase]--;
        remote->job->pending[phase]++;
    }
    remote->phase = phase;
}

void remote_conclude(struct remote *remote, enum host_status status)
{
    struct job *job = remote->job;

    job->pending[remote->phase]--;
    remote->result->status = status;
    remote->result->seconds = clock_seconds(clock_now() - job->began_at);
    remote->result->slow = coordinator_progress(job->coordinator, remote->id).slow;
    timer_soon(&job->review);
}

void remote_succeed(struct remote *remote)
{
    remote_conclude(remote, remote->differs ? HOST_DIFFERS : HOST_OK);
}

void remote_fail_copy(struct remote *remote, const char *cause)
{
    struct job *job = remote->job;
    const struct job_request *request = job->request;
    bool all_or_none = request->atomic || (request->kind == JOB_RUN && !request->keep_going);

    if (remote->result->status == HOST_PENDING) {
        remote_conclude(remote, HOST_FAILED);
        buffer_printf(&remote->result->error, "%s", cause);
        if (job->phase < JOB_STOPPING)
            remote_log(remote, "failed: %s", cause);
        if (!job->culprit &&
            (request->fail_fast || (all_or_none && remote->phase < REMOTE_COMMITTING)))
            job->culprit = remote;
    }
    coordinator_remove(job->coordinator, remote->id);
}

void remote_fail(struct remote *remote, const char *cause)
{
    struct job *job = remote->job;

    if (remote->is_origin && !job->lost_origin) {
        job->lost_origin = remote;
        job->lost_at = clock_now();
        error_set(&job->loss, "%s: %s", remote_label(remote), cause);
    }
    job->unconfirmed -= remote->is_confirming;
    remote->is_confirming = false;
    remote->is_lost = true;
    timer_soon(&job->review);
    remote_fail_copy(remote, cause);
}

void remote_set_up(struct remote *remote)
{
    struct job *job = remote->job;
    struct control message = {CONTROL_SETUP, .setup = job->setup};
    struct setup *setup = &message.setup;
    STACK_BUFFER(batch, (ORIGINS_AT_ONCE_MAX + 1) * sizeof(struct origin_range));

    setup->self = remote->id;
    setup->is_origin = remote->is_origin;
    setup->share = remote->share;
    if (remote->is_origin && job->origins.ranges.count > 0) {
        struct origins own = origins_batch(&job->origins, remote->range);

        origins_put(&batch, &own);
        setup->batch = buffer_span(&batch);
    }
    if (!remote->receives)
        setup->request = (struct sink_request){SINK_NONE, .destination = "", .holder = "",
                                               .quick = setup->request.quick};
    if (remote == job->gatherer && job->only_tunnels) {
        setup->network.forced = true;
        setup->network.kind = TRANSPORT_TUNNEL;
    }
    remote_set_phase(remote, REMOTE_SETTING_UP);
    coordinator_hear(job->coordinator, remote->id);
    control_attach(&remote->channel, remote->share.files);
    control_send(&remote->channel, &message);
}

void remote_send_end(struct remote *remote)
{
    const struct source_status *source = &remote->job->source;

    if (source->complete && remote->phase == REMOTE_WORKING)
        control_send(
            &remote->channel,
            &(struct control){CONTROL_END, .totals = {source->blocks, source->bytes, {0}}});
}

void remote_commit(struct remote *remote, struct commit_order order)
{
    const struct remote *writer = &remote->job->remotes[remote->writer];

    order.shared =
        buffer_span(remote->result->written_by ? &writer->receipt : &remote->sharer_mounts);
    remote_set_phase(remote, REMOTE_COMMITTING);
    remote->result->switched = SWITCHED_UNKNOWN;
    control_send(&remote->channel, &(struct control){CONTROL_COMMIT, .order = order});
}

void remote_dismiss(struct remote *remote, bool keep_partial)
{
    if (remote->dismissed)
        return;
    remote->dismissed = true;
    if (channel_is_open(&remote->channel))
        control_send(&remote->channel,
                     &(struct control){CONTROL_LEAVE, .keep_partial = keep_partial});
    else if (remote->phase == REMOTE_LOGGING_IN && remote->logins)
        login_queue_drop(remote->logins, remote->login);
}

void remote_close_tunnels(const struct remote *remote)
{
    struct transport *tunnel = remote->job->network.transports[TRANSPORT_TUNNEL];

    if (tunnel)
        tunnel_lose(tunnel, remote->id);
}

void remote_drop(struct remote *remote)
{
    channel_close(&remote->channel);
    login_queue_drop(remote->logins, remote->login);
    remote_close_tunnels(remote);
    timer_soon(&remote->job->review);
}

void remote_free(struct remote *remote)
{
    buffer_free(&remote->rendezvous);
    buffer_free(&remote->torch_meeting);
    buffer_free(&remote->mounts);
    buffer_free(&remote->sharer_mounts);
    buffer_free(&remote->receipt);
    buffer_free(&remote->output);
    buffer_free(&remote->attachment);
    ranges_free(&remote->held);
    ranges_free(&remote->mismatches);
    free(remote->verdict);
}
