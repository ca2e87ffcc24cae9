/* Sets up the launcher's side of a job, runs its loop, and gathers the result. */
#include <string.h>

#include "base/cpu.h"
#include "base/format.h"
#include "files/sums.h"
#include "hosts/fold.h"
#include "job/job_state.h"

#define SIGNAL_DEADLINE (1800 * MILLISECOND)
#define WORKER_PATIENCE (200 * MILLISECOND)
#define LOCAL_THREADS_MIN ((size_t)3)

static void log_line(void *context, bool is_trouble, const char *line)
{
    const struct job *job = context;

    job->observer->detail(job->observer->context, line);
}

static void warn(const struct job *job, const char *text)
{
    job->observer->warning(job->observer->context, text);
}

static void take_login_warning(void *context, const char *text)
{
    warn(context, text);
}

static bool list_hosts(struct job *job, struct error *error)
{
    size_t count = job->request->host_count;
    struct job_result *result = job->result;

    job->remotes = memory_allocate(count + 1, sizeof *job->remotes, error);
    result->hosts = memory_allocate(count, sizeof *result->hosts, error);
    result->stats = memory_allocate(count + 1, sizeof *result->stats, error);
    if (!job->remotes || !result->hosts || !result->stats)
        return false;
    result->host_count = result->findings.host_count = job->pending[REMOTE_LOGGING_IN] = count;
    for (host_id id = 1; id <= count; id++) {
        result->hosts[id - 1] = (struct host_result){.transport = "none", .exit_status = -1};
        job->remotes[id] = (struct remote){.job = job, .id = id, .result = &result->hosts[id - 1]};
    }
    return true;
}

static void send_to_participant(void *context, host_id host, struct span message)
{
    struct job *job = context;
    struct error error;

    if (host != LAUNCHER_HOST)
        control_send(&job->remotes[host].channel,
                     &(struct control){CONTROL_BROADCAST, .bulk = {0, message}});
    else if (!participant_receive(&job->participant, message, &error))
        loop_abort(job->loop, &error);
}

static void send_to_coordinator(void *context, struct span message)
{
    struct job *job = context;

    if (!coordinator_receive(job->coordinator, LAUNCHER_HOST, message))
        loop_abort(job->loop, &(struct error){.text = "the launcher's own report is malformed"});
}

static bool start_coordinator(struct job *job, struct error *error)
{
    const struct job_request *request = job->request;
    const struct job_payload *payload = &job->payload;
    host_id count = (host_id)request->host_count + 1;
    struct broadcast_host *hosts = memory_allocate(count, sizeof *hosts, error);
    uint64_t size = payload->source->size;

    if (!hosts)
        return false;
    hosts[LAUNCHER_HOST].name = "the launcher";
    hosts[LAUNCHER_HOST].rack = rack_id(request->launcher_rack);
    FOR_EACH_REMOTE (job, remote)
        hosts[remote->id] = (struct broadcast_host){remote->id, remote_label(remote),
                                                    .rack = rack_id(remote_rack(remote))};
    job->setup.host_count = count;
    job->setup.timeout = request->launch.timeout;
    job->setup.report_interval = MIN(planner_report_interval(count), job->setup.timeout / 4);
    job->coordinator = coordinator_create(
        &(struct coordinator_config){
            .loop = job->loop,
            .hosts = hosts,
            .count = count,
            .host_count = count,
            .workload = {.bytes = size == SIZE_UNKNOWN ? size : size + payload->preamble.length,
                         .paced = payload->paced,
                         .send_limit = request->network.send_limit,
                         .memory = request->memory,
                         .link_rate = request->launch.local_folder
                                          ? 0
                                          : network_link_rate(&request->network)},
            .schedule = job_schedule(request),
            .params = {.block_size = request->block_size,
                       .encrypt = !request->no_encrypt,
                       .compress = request->compress,
                       .sums_only = payload->sums_only},
            .fallback = payload->fallback,
            .waits_for_all = job_sends_once(request),
            .report_interval = job->setup.report_interval,
            .trouble_limit = job->setup.timeout,
            .silence_limit = job->setup.timeout,
            .send = send_to_participant,
            .give_up = events_take_give_up,
            .silent = events_take_silence,
            .log = log_line,
            .context = job},
        error);
    free(hosts);
    return job->coordinator != NULL;
}

static bool complete_setup(struct job *job, struct error *error)
{
    const struct job_request *request = job->request;
    struct setup *setup = &job->setup;

    setup->params = *coordinator_params(job->coordinator);
    setup->preamble_length = job->payload.preamble.length;
    setup->request = job->payload.sink;
    setup->cleans_cache = request->kind == JOB_CLEAN;
    setup->network = request->network;
    setup->network.transport.local = request->launch.local_folder;
    setup->network.transport.pool_min = transfer_pool_min(&setup->params);
    setup->network.compare_paths =
        params_moves_bulk(&setup->params, job_schedule(request), job->payload.source->size);
    return seal_random(setup->key.bytes, KEY_SIZE, error);
}

static bool open_source(struct job *job, struct error *error)
{
    const char *sums_path = job->request->sums_to_write;
    const struct transfer_params *params = &job->setup.params;
    struct source *source = job->payload.source;
    struct span preamble = job->payload.preamble;

    source->config =
        (struct source_config){.block_size = params->block_size,
                               .threads = job->threads,
                               .blocks_kept = params->lead,
                               .blocks_kept_max = params_widen(params, UINT32_MAX).lead,
                               .changed = &job->source_changed,
                               .may_skip_files = job->setup.request.quick,
                               .wants_sums = sums_path,
                               .sums_kind = sums_path ? sums_kind_for(sums_path) : 0};
    preamble_io_init(&job->io, &source->io, (uint8_t *)preamble.data, preamble.length,
                     params->block_size);
    return source->ops->open(source, error);
}

static bool send_through_tunnel(void *context, host_id to, struct span packet)
{
    struct channel *channel = &((struct job *)context)->remotes[to].channel;

    control_send(channel, &(struct control){CONTROL_TUNNEL, .bulk = {0, packet}});
    return channel_is_open(channel);
}

/* A launcher outside the cluster does not have the interface that the hosts are to use. */
static bool open_network(struct job *job, struct error *error)
{
    const struct tunnel_carrier carrier = {send_through_tunnel, job};
    struct network_options options = job->setup.network;

    if (network_open(&job->network, &options, &carrier, error))
        return true;
    if (options.forced || options.transport.local || !options.transport.interface)
        return false;
    error_prefix(error, "the launcher can use only tunnels");
    log_line(job, false, error->text);
    network_close(&job->network);
    options.forced = true;
    options.kind = TRANSPORT_TUNNEL;
    return network_open(&job->network, &options, &carrier, error);
}

static bool open_links(struct job *job, struct error *error)
{
    const struct setup *setup = &job->setup;
    struct error remark = job->network.remark;

    if (*remark.text) {
        error_prefix(&remark, "the launcher");
        log_line(job, false, remark.text);
    }
    job->links = links_create(job->loop,
                              &(struct links_config){.host_count = setup->host_count,
                                                     .key = setup->key,
                                                     .network = &job->network,
                                                     .send_limit = setup->network.send_limit,
                                                     .tunnels = true},
                              error);
    return job->links &&
           coordinator_describe(job->coordinator, LAUNCHER_HOST,
                                job_groups_machines(job->request) ? network_machine() : 0,
                                &job->network.addresses, error);
}

static void release_blocks(void *context, uint64_t floor)
{
    struct job *job = context;
    struct source *source = job->payload.source;

    if (source_forgets(source))
        source->ops->release(source, floor - MIN(floor, job->io.blocks),
                             transfer_lead(job->participant.transfer));
}

static void note_plan(void *context, const struct plan *plan)
{
    struct job *job = context;

    if (job->cpu_before == 0)
        job->cpu_before = cpu_demand();
}

static bool start_transfer(struct job *job, struct error *error)
{
    const struct setup *setup = &job->setup;
    bool forgets = source_forgets(job->payload.source);

    job->participant = (struct participant){
        .host_count = setup->host_count, .send = send_to_coordinator, .planned = note_plan};
    return (job->workers = workers_create_for_blocks(job->loop, job->threads, error)) &&
           (job->background = workers_create(job->loop, 1, error)) &&
           participant_start(
               &job->participant,
               (struct transfer_config){
                   .id = JOB_TRANSFER,
                   .self = LAUNCHER_HOST,
                   .source = LAUNCHER_HOST,
                   .key = setup->key,
                   .params = setup->params,
                   .forgets_from = forgets ? job->io.blocks : NO_BLOCK,
                   /* A source that forgets blocks has no use for their checksums either. */
                   .ledger_wrap = forgets ? 2 * (uint64_t)setup->params.slots_max : 0,
                   .loop = job->loop,
                   .links = job->links,
                   .workers = job->workers,
                   .origin_io = &job->io.io,
                   .origin_failed = course_fail_source,
                   .released = release_blocks,
                   .context = job},
               error);
}

static void choose_threads(struct job *job)
{
    const struct job_request *request = job->request;

    job->setup.threads = request->threads;
    /* Hosts on this machine share its cores. */
    if (request->threads == 0 && request->launch.local_folder)
        job->setup.threads =
            (uint32_t)MAX(params_choose_threads(0) / request->host_count, LOCAL_THREADS_MIN);
    job->threads = job->setup.threads > 0
                       ? job->setup.threads
                       : params_choose_threads(network_link_rate(&request->network));
}

/* The walk of the sources comes before any thread, and signals are caught before any child. */
static bool begin(struct job *job, struct error *error)
{
    const struct job_request *request = job->request;
    const struct launch_events events = {events_take_login, events_take_login_failure,
                                         take_login_warning, job};
    struct launch_options launch = request->launch;
    struct error line;

    choose_threads(job);
    launch.threads = job->threads;
    launch.runs_commands = job_runs_commands(request->kind);
    launch.listening = job_is_tunnelled(request) ? NULL : &request->network.transport;
    if (!job_payload_make(&job->payload, request, job->observer, error))
        return false;
    job->listing_took = clock_now() - job->began_at;
    if (request->schedule_forced && request->schedule != job_schedule(request))
        warn(job,
             "with --transport tunnel the launcher supplies every host, whatever --schedule says");
    if (!list_hosts(job, error) || !(job->loop = loop_create(error)) ||
        !signals_start(&job->signals, job->loop, SIGNAL_DEADLINE, course_take_signal, job, error) ||
        !wakeup_start(&job->source_changed, job->loop, course_follow_source, job, error) ||
        !(job->logins = login_queue_create(job->loop, request->hosts, request->host_count, &launch,
                                           &events, error)) ||
        !start_coordinator(job, error) || !complete_setup(job, error) || !open_source(job, error) ||
        !open_network(job, error) || !open_links(job, error) || !start_transfer(job, error))
        return false;
    error_set(&line, "%s, blocks of %s", schedule_get(coordinator_schedule(job->coordinator))->name,
              format_size(job->setup.params.block_size).text);
    log_line(job, false, line.text);
    course_begin(job);
    return true;
}

static void warn_of_unreachable_hosts(const struct job *job)
{
    const char **labels = calloc(job->request->host_count, sizeof *labels);
    struct buffer text = {0};
    size_t count = 0;

    FOR_EACH_REMOTE (job, remote)
        if (labels && coordinator_progress(job->coordinator, remote->id).unreachable)
            labels[count++] = remote_label(remote);
    if (count > 0) {
        fold_names(&text, labels, count);
        buffer_printf(&text, ": no other host could be reached, so the launcher sent to each; open "
                             "some ports between the hosts, and name them with --ports");
        warn(job, buffer_text(&text));
    }
    buffer_free(&text);
    free(labels);
}

static void write_sums(struct job *job)
{
    struct job_result *result = job->result;
    const char *path = job->request->sums_to_write;

    if (!path || !job->any_succeeded || result->source_failed || result->signal)
        return;
    if (job->landed_differently)
        warn(job, "DEST is a folder on some hosts and a file on others, so the checksum file fits "
                  "only some");
    result->source_failed = !sums_write(path, buffer_span(&job->payload.source->sums),
                                        job->landed_as, &result->source_error);
}

static void gather_result(struct job *job)
{
    struct job_result *result = job->result;

    result->schedule = coordinator_schedule(job->coordinator);
    result->block_size = job->setup.params.block_size;
    result->stats[LAUNCHER_HOST].spent[ACTIVITY_PREPARE] = job->listing_took;
    result->stats[LAUNCHER_HOST].spent[ACTIVITY_READ] = job->payload.source->waited;
    stats_add_transfer(&result->stats[LAUNCHER_HOST],
                       transfer_work_times(job->participant.transfer), 0);
    if (job->participant.first_plan_at > 0)
        stats_add_cpu(&result->stats[LAUNCHER_HOST], cpu_demand() - job->cpu_before, job->threads,
                      clock_now() - job->participant.first_plan_at);
    FOR_EACH_REMOTE (job, remote) {
        struct host_progress progress = coordinator_progress(job->coordinator, remote->id);

        result->stats[remote->id].backlog = progress.backlog;
        remote->result->damaged = MAX(remote->result->damaged, progress.damaged);
        if (*progress.transport)
            memcpy(remote->result->transport, progress.transport, sizeof progress.transport);
    }
    findings_sort(&result->findings);
    warn_of_unreachable_hosts(job);
    write_sums(job);
}

/* False if a thread is stuck, on a disk or a full pipe, and still uses the job. */
static bool end(struct job *job)
{
    size_t remote_count = job->remotes ? job->request->host_count + 1 : 0;

    if (job->payload.source)
        job->payload.source->cancelled = true;
    for (size_t id = 0; id < remote_count; id++)
        channel_close(&job->remotes[id].channel);
    login_queue_destroy(job->logins);
    if (!workers_destroy(job->workers, WORKER_PATIENCE) ||
        !workers_destroy(job->background, WORKER_PATIENCE))
        return false;
    transfer_destroy(job->participant.transfer);
    coordinator_destroy(job->coordinator);
    links_destroy(job->links);
    network_close(&job->network);
    /* The remotes outlast the network, since a tunnel that closes looks for its host's channel. */
    for (size_t id = 0; id < remote_count; id++)
        remote_free(&job->remotes[id]);
    free(job->remotes);
    job_payload_free(&job->payload);
    wakeup_stop(&job->source_changed);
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
        course_fail_source(job, &failure);
        FOR_EACH_REMOTE (job, remote)
            remote_fail(remote, failure.text);
    }
    if (began)
        gather_result(job);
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
        free(result->hosts[i].rank_statuses.items);
    }
    free(result->hosts);
    free(result->stats);
    findings_free(&result->findings);
}
