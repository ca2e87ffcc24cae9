/* Takes what happens on each host's control channel: its login, its messages, and its end. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/format.h"
#include "files/sums.h"
#include "job/job_state.h"

#define MALFORMED "the agent sent a malformed message"

static void cut_off(struct remote *remote, const char *cause)
{
    remote_drop(remote);
    remote_fail(remote, cause);
}

/* The other hosts are set up only now, since their plans need the source's addresses. */
static void take_size(struct job *job, const struct totals *payload)
{
    uint64_t preamble_blocks =
        number_divide_up(job->setup.preamble_length, job->setup.params.block_size);

    job->source = (struct source_status){payload->blocks, payload->bytes, true};
    job->result->bytes = payload->bytes;
    coordinator_set_size(job->coordinator, preamble_blocks + payload->blocks);
    timer_soon(&job->review);
}

static bool take_hello(struct remote *remote, const struct hello *hello, struct error *error)
{
    struct job *job = remote->job;
    const struct pair_addresses *addresses = &hello->addresses;
    micros took = clock_now() - job->began_at;

    job->result->stats[remote->id].spent[ACTIVITY_LOGIN] = took - job->listing_took;
    remote_log(remote, "ready after %s", format_duration(clock_seconds(took)).text);
    if (*hello->remark)
        remote_log(remote, "%s", hello->remark);
    /* This is the transport to report if no link is ever made, as in a job without blocks. */
    snprintf(remote->result->transport, sizeof remote->result->transport, "%s",
             network_transport_name(addresses->count > 0 ? addresses->items[0].transport
                                                         : TRANSPORT_TUNNEL));
    buffer_printf(&remote->rendezvous, "%s", hello->rendezvous);
    if (*hello->torch_address)
        buffer_printf(&remote->torch_meeting, "MASTER_ADDR=%s%cMASTER_PORT=%u%c",
                      hello->torch_address, 0, hello->torch_port, 0);
    if (remote == job->source_remote)
        take_size(job, &hello->payload);
    holdings_expect(job);
    remote_set_phase(remote, remote->receives ? REMOTE_WORKING : REMOTE_SERVING);
    remote_send_end(remote);
    (remote->receives ? coordinator_join : coordinator_remove)(job->coordinator, remote->id);
    if (!remote->receives)
        timer_soon(&job->review);
    return coordinator_describe(job->coordinator, remote->id,
                                job_groups_machines(job->request) ? hello->machine : 0, addresses,
                                error);
}

/*
 * Where hosts are origins, the right digest is known only once they have confirmed. Hosts that take
 * turns cannot add theirs up, since a block may be read twice, so there all must agree instead.
 */
static bool take_staged(struct remote *remote, const struct totals *totals, struct error *error)
{
    struct job *job = remote->job;
    bool in_turns = job->payload->origins == ORIGINS_IN_TURNS;

    if (in_turns && !job->has_staged)
        job->digest = totals->digest;
    else if (!in_turns && !job_surveys_hosts(job->request))
        job->digest = transfer_totals(job->participant.transfer, SIDE_ORIGIN).digest;
    job->has_staged = true;
    remote->digest = totals->digest;
    if (!job->source.complete || totals->bytes != job->source.bytes ||
        (!job_surveys_hosts(job->request) && !remote_has_digest(remote)))
        return FAIL(error, WRONG_DIGEST);
    if (job_is_download(job) && remote->attachment.length > 0)
        return mismatches_take(remote, error);
    remote_set_phase(remote, REMOTE_STAGED);
    timer_soon(&job->review);
    return true;
}

static bool take_attachment(struct remote *remote, struct span piece, struct error *error)
{
    if (remote->attachment.length + piece.length >
        MAX(remote->attachment_max, remote->job->attachment_max))
        return FAIL(error, MALFORMED);
    buffer_append(&remote->attachment, piece.data, piece.length);
    return !remote->attachment.failed || FAIL_MEMORY(error);
}

static bool take_confirmation(struct remote *remote, const struct confirmation *confirmation,
                              struct error *error)
{
    struct job *job = remote->job;
    struct reader sums = reader_over(buffer_span(&remote->attachment));

    while (sums.left > 0)
        sum_get(&sums);
    if (sums.failed)
        return FAIL(error, MALFORMED);
    if (remote == job->source_remote || job_is_download(job)) {
        job->payload->source->sums = remote->attachment;
        remote->attachment = (struct buffer){0};
    }
    if (job->payload->origins != ORIGINS_IN_TURNS)
        job->digest = checksum_add(job->digest, confirmation->digest);
    if (job->gatherer)
        remote->result->new_bytes = confirmation->sent_bytes;
    if (*confirmation->warning)
        wire_put_string(&remote->result->warnings, confirmation->warning);
    remote->is_confirming = false;
    remote->attachment_max = 0;
    job->unconfirmed--;
    timer_soon(&job->review);
    return true;
}

/* After the commits have begun, the source can still fail those hosts that need its blocks. */
static void take_origin_failure(struct remote *remote, const char *cause)
{
    remote_fail(remote, cause);
    remote->job->has_faulty_origin |= remote->is_origin;
    if (remote != remote->job->source_remote)
        remote_dismiss(remote, true);
}

/* Hosts that can reach each other in no other way do so through both their channels. */
static void take_packet(struct remote *remote, host_id end, struct span packet)
{
    struct job *job = remote->job;
    struct transport *tunnel = job->network.transports[TRANSPORT_TUNNEL];

    if (end == LAUNCHER_HOST && tunnel)
        tunnel_deliver(tunnel, remote->id, packet);
    else if (end != LAUNCHER_HOST && job->remotes[end].phase >= REMOTE_SETTING_UP &&
             (job->source_remote || job->payload->origins != ORIGINS_AT_SOURCE))
        control_send(&job->remotes[end].channel,
                     &(struct control){CONTROL_TUNNEL, .tunnel = {remote->id, packet}});
}

static bool take_findings(struct remote *remote, struct span list, struct error *error)
{
    struct job *job = remote->job;

    if (remote == job->gatherer)
        return census_take_findings(job, list, error);
    remote->differs |= job->request->kind == JOB_VERIFY;
    return findings_add(&job->result->findings, remote->id - 1, list, error);
}

static void take_success(struct remote *remote, const struct outcome *outcome)
{
    struct job *job = remote->job;

    buffer_append(&remote->result->warnings, outcome->warnings.data, outcome->warnings.length);
    buffer_append(&remote->receipt, outcome->receipt.data, outcome->receipt.length);
    if (!job->any_succeeded)
        snprintf(job->landed_as, sizeof job->landed_as, "%s", outcome->landed_as);
    job->any_succeeded = true;
    job->landed_differently |= strcmp(job->landed_as, outcome->landed_as) != 0;
    remote_succeed(remote);
    remote_log(remote, "done after %s", format_duration(remote->result->seconds).text);
}

static bool take_outcome(struct remote *remote, const struct outcome *outcome, struct error *error)
{
    struct job *job = remote->job;
    struct host_result *result = remote->result;

    if (result->status != HOST_PENDING)
        return true;
    /* Only the command of a pipe can succeed before it is told to commit. */
    if (!*outcome->error && remote->phase != REMOTE_COMMITTING && job->request->kind != JOB_PIPE)
        return FAIL(error, "the agent reported success out of turn");
    result->new_bytes = outcome->new_bytes;
    result->was_changed = outcome->switched;
    result->damaged = outcome->damaged;
    result->removals = outcome->removals;
    for (enum activity activity = ACTIVITY_LOGIN + 1; activity < ACTIVITIES; activity++)
        job->result->stats[remote->id].spent[activity] = outcome->stats.spent[activity];
    result->exit_status = outcome->exit_status;
    result->switched = outcome->switched || !*outcome->error ? SWITCHED_YES : SWITCHED_NO;
    for (struct reader ranks = reader_over(outcome->rank_statuses); ranks.left >= sizeof(uint16_t);)
        if (!ARRAY_PUSH(&result->rank_statuses, wire_get_u16(&ranks) - 1, error))
            return false;
    if (*outcome->error)
        (outcome->still_serves ? remote_fail_copy : remote_fail)(remote, outcome->error);
    else
        take_success(remote, outcome);
    return true;
}

static void print_output(struct task *task, unsigned worker)
{
    struct remote *remote = CONTAINER_OF(task, struct remote, printing);
    const struct job_observer *observer = remote->job->observer;

    observer->output(observer->context, &remote->batch);
}

static void end_printing(struct task *task)
{
    struct remote *remote = CONTAINER_OF(task, struct remote, printing);

    remote->is_printing = false;
    buffer_free(&remote->output);
    control_send(&remote->channel, &(struct control){.kind = CONTROL_OUTPUT_TAKEN});
    if (remote->job->phase == JOB_LEAVING)
        timer_soon(&remote->job->review);
}

/* `stream` is as in struct sink_config. */
static bool take_output(struct remote *remote, uint32_t stream, struct span lines,
                        struct error *error)
{
    size_t host = remote->id - 1, per_host = MAX(remote->job->request->ranks_per_host, 1);

    if (stream < 1 || stream > 2 * per_host)
        return FAIL(error, MALFORMED);
    buffer_append(&remote->output, lines.data, lines.length);
    if (remote->output.failed)
        return FAIL_MEMORY(error);
    remote->is_printing = true;
    remote->batch = (struct job_output){.host = host,
                                        .command = host * per_host + (stream - 1) / 2,
                                        .fd = stream % 2 ? STDOUT_FILENO : STDERR_FILENO,
                                        .lines = buffer_span(&remote->output)};
    remote->printing = (struct task){.run = print_output, .done = end_printing};
    workers_submit(remote->job->background, &remote->printing);
    return true;
}

static bool is_in_turn(const struct remote *remote, enum control_kind kind)
{
    switch (kind) {
    case CONTROL_OUTCOME:
    case CONTROL_PING:
    case CONTROL_ATTACHMENT:
        return true;
    case CONTROL_SURVEYED:
    case CONTROL_LISTED:
        return remote->phase == REMOTE_SURVEYING &&
               remote->owes_listing == (kind == CONTROL_LISTED);
    case CONTROL_ORIGIN_FAILED:
        return remote->phase == REMOTE_SURVEYING || remote->is_origin;
    case CONTROL_CONFIRMED:
        return remote->is_confirming;
    case CONTROL_HELLO:
        return remote->phase == REMOTE_SETTING_UP;
    case CONTROL_STAGED:
    case CONTROL_SHARING:
        return remote->phase == REMOTE_WORKING && !remote->verdict;
    case CONTROL_PREPARING:
    case CONTROL_HOLDINGS:
        return job_is_download(remote->job) && remote->phase == REMOTE_WORKING &&
               !remote->has_told_holdings;
    case CONTROL_LOAN:
        return remote->has_told_holdings;
    case CONTROL_OUTPUT:
        return job_runs_commands(remote->job->request->kind) && !remote->is_printing;
    case CONTROL_FINDINGS:
        return remote->phase == REMOTE_COMMITTING;
    default:
        return remote->phase >= REMOTE_SERVING && (remote->receives || remote->is_origin);
    }
}

static bool take_message(struct remote *remote, const struct control *message, struct error *error)
{
    struct job *job = remote->job;
    switch (message->kind) {
    case CONTROL_PING:
        return true;
    case CONTROL_ATTACHMENT:
        return take_attachment(remote, message->bulk.bytes, error);
    case CONTROL_SURVEYED:
        return census_take_summary(remote, &message->summary, error);
    case CONTROL_LISTED:
        return census_take_listing(remote, error);
    case CONTROL_CONFIRMED:
        return take_confirmation(remote, &message->confirmation, error);
    case CONTROL_ORIGIN_FAILED:
        take_origin_failure(remote, message->cause);
        return true;
    case CONTROL_HELLO:
        return take_hello(remote, &message->hello, error);
    case CONTROL_PREPARING:
        holdings_expect(job);
        return true;
    case CONTROL_HOLDINGS:
        return holdings_take(remote, error);
    case CONTROL_LOAN:
        return loans_take(remote, message->loan.number, error);
    case CONTROL_BROADCAST:
        return coordinator_receive(job->coordinator, remote->id, message->bulk.bytes) ||
               FAIL(error, MALFORMED);
    case CONTROL_TUNNEL:
        take_packet(remote, message->tunnel.end, message->tunnel.packet);
        return true;
    case CONTROL_SHARING:
        return sharing_begin(remote, message->sharing.writer, message->sharing.mounts, error);
    case CONTROL_STAGED:
        return take_staged(remote, &message->totals, error);
    case CONTROL_OUTPUT:
        return take_output(remote, message->bulk.stream, message->bulk.bytes, error);
    case CONTROL_FINDINGS:
        return take_findings(remote, message->bulk.bytes, error);
    case CONTROL_OUTCOME:
        return take_outcome(remote, &message->outcome, error);
    default:
        return FAIL(error, MALFORMED);
    }
}

static void receive(struct channel *channel, struct span bytes)
{
    struct remote *remote = CONTAINER_OF(channel, struct remote, channel);
    struct control message;
    struct error error;

    coordinator_hear(remote->job->coordinator, remote->id);
    if (remote->result->status == HOST_FAILED && (!remote->is_origin || remote->dismissed))
        return;
    if (!control_decode(bytes, remote->job->setup.host_count, &message) ||
        !is_in_turn(remote, message.kind))
        cut_off(remote, MALFORMED);
    else if (!take_message(remote, &message, &error))
        cut_off(remote, error.text);
}

static void lose_channel(struct channel *channel, const char *cause)
{
    struct remote *remote = CONTAINER_OF(channel, struct remote, channel);
    struct job *job = remote->job;
    struct error error;

    remote_close_tunnels(remote);
    /*
     * A host that has not joined is removed only when it fails. Until then the first plan waits for
     * it, and so cannot start a job that this failure is about to stop.
     */
    if (remote->phase >= REMOTE_SERVING)
        coordinator_remove(job->coordinator, remote->id);
    timer_soon(&job->review);
    if (remote->result->status != HOST_PENDING) {
        remote_fail(remote, remote->result->status == HOST_FAILED
                                ? buffer_text(&remote->result->error)
                                : "lost the connection");
        return;
    }
    if (cause) {
        error_set(&error, "lost the connection: %s", cause);
        remote_fail(remote, error.text);
        return;
    }
    /* It fails once its login has said why. Meanwhile it must not count as ready to commit. */
    if (remote->phase == REMOTE_STAGED || remote->phase == REMOTE_SHARING)
        remote_set_phase(remote, REMOTE_WORKING);
    login_queue_explain_loss(remote->logins, remote->login);
}

void events_take_login(struct remote *remote, int channel)
{
    struct job *job = remote->job;
    struct error error;

    remote->channel = (struct channel){.received = receive, .broken = lose_channel};
    if (!channel_open(&remote->channel, job->loop, channel, channel, &error))
        remote_fail(remote, error.text);
    else if (job->phase > JOB_SURVEYING)
        remote_set_up(remote);
    else if (job->source_remote ? remote == job->source_remote : remote != job->gatherer)
        census_ask(remote);
    else
        remote_set_phase(remote, REMOTE_WAITING);
    if (remote == job->gatherer)
        timer_soon(&job->review);
}

void events_take_silence(void *context, host_id id)
{
    struct job *job = context;
    struct error cause;

    error_set(&cause, "silent for %s (see --timeout)",
              format_duration(clock_seconds(job->setup.timeout)).text);
    if (channel_is_open(&job->remotes[id].channel))
        cut_off(&job->remotes[id], cause.text);
}

void events_take_give_up(void *context, host_id id, const char *trouble)
{
    struct remote *remote = &((struct job *)context)->remotes[id];

    remote_dismiss(remote, true);
    remote_fail(remote, trouble ? trouble
                        : remote->job->source_remote
                            ? "cannot get blocks: no host that tried could reach the source"
                            : "cannot get blocks: no host that tried could reach the launcher");
}
