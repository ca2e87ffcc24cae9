/*
 * Sets up the job's broadcast: its coordinator, the setup for the agents, and the launcher's own
 * network and transfer. A launcher whose source is a host has neither of those last two.
 */
#include "base/cpu.h"
#include "base/format.h"
#include "fetch/downloader.h"
#include "job/job_state.h"

/*
 * A turn at a shared source is long enough for a file server's reads to be efficient. And each
 * change of origin costs about the time of one block.
 */
#define TURN_BYTES_MIN (4 * MIB)
enum {
    TURN_BLOCKS_MIN = 32,

    /* A download's last round of turns is relayed after the server has sent all, so it is kept
     * short. */
    DOWNLOAD_ROUNDS_MIN = 8,
    CONNECTIONS_PER_HOST_MIN = 4,
};

/* A download resumes only in blocks of the same size, so that does not depend on the hosts. */
#define DOWNLOAD_BLOCK_SIZE (256 * KIB)

static void log_line(void *context, bool is_trouble, const char *line)
{
    const struct job *job = context;

    job->observer->detail(job->observer->context, line);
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

static struct broadcast_host describe(const struct remote *remote)
{
    return (struct broadcast_host){remote->id, remote_label(remote),
                                   .rack = rack_id(remote_rack(remote))};
}

/* Fills in the source and then the others, and returns how many there are. */
static size_t list_hosts(const struct job *job, struct broadcast_host *hosts)
{
    size_t count = 1;

    hosts[0] = job->source_remote
                   ? describe(job->source_remote)
                   : (struct broadcast_host){LAUNCHER_HOST, "the launcher",
                                             .rack = rack_id(job->request->launcher_rack)};
    for (size_t i = 0; i < job->request->host_count; i++)
        if (&job->remotes[job->ring[i] + 1] != job->source_remote)
            hosts[count++] = describe(&job->remotes[job->ring[i] + 1]);
    if (job->gatherer)
        hosts[count++] = describe(job->gatherer);
    return count;
}

/* If the launcher supplies every host, those that fell behind would cost a second download. */
static bool keeps_hosts_together(const struct job *job)
{
    return job_is_download(job) && job_schedule(job->request) == SCHEDULE_SEQUENTIAL;
}

static struct workload describe_workload(const struct job *job)
{
    const struct job_request *request = job->request;
    const struct job_payload *payload = job->payload;
    uint64_t link_rate =
        job_surveys_hosts(request) ? job->link_rate : network_link_rate(&request->network);

    return (struct workload){.bytes = payload->size == SIZE_UNKNOWN
                                          ? SIZE_UNKNOWN
                                          : payload->size + payload->preamble.length,
                             .paced = payload->paced || keeps_hosts_together(job),
                             .has_fixed_origins = planner_has_fixed_origins(payload->origins),
                             .send_limit = request->network.send_limit,
                             .memory = request->memory,
                             .link_rate = request->launch.local_folder ? 0 : link_rate};
}

/* Returns 0 if the coordinator is to choose, as it must within a limit on memory or on the rate. */
static uint32_t block_size_of(const struct job *job)
{
    const struct job_request *request = job->request;
    bool is_limited = request->memory > 0 || request->network.send_limit > 0;

    return request->block_size == 0 && job_is_download(job) && !is_limited ? DOWNLOAD_BLOCK_SIZE
                                                                           : request->block_size;
}

static struct coordinator *make_coordinator(struct job *job, struct error *error)
{
    const struct job_request *request = job->request;
    const struct job_payload *payload = job->payload;
    struct broadcast_host *hosts = memory_allocate(job->setup.host_count, sizeof *hosts, error);

    if (!hosts)
        return NULL;

    struct coordinator *coordinator = coordinator_create(
        &(struct coordinator_config){
            .loop = job->loop,
            .hosts = hosts,
            .count = list_hosts(job, hosts),
            .host_count = job->setup.host_count,
            .workload = describe_workload(job),
            .schedule = job_schedule(request),
            .params = {.block_size = block_size_of(job),
                       /* A program that could be forged on the way would be run all the same. */
                       .encrypt = !request->no_encrypt || job_starts_ranks(request->kind),
                       .compress = request->compress,
                       .has_differences =
                           request->delta_from && !payload->sums_only && !payload->paced,
                       .takes_proofs = job_is_download(job),
                       .sums_only = payload->sums_only},
            .fallback = payload->fallback,
            .origins = payload->origins,
            .waits_for_all = job_sends_once(request) || job_merges_lists(request->kind),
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
    return coordinator;
}

static bool replace_coordinator(struct job *job, struct error *error)
{
    struct coordinator *coordinator = make_coordinator(job, error);

    if (!coordinator)
        return false;
    coordinator_destroy(job->coordinator);
    job->coordinator = coordinator;
    FOR_EACH_REMOTE (job, remote)
        if (remote->result->status != HOST_PENDING || remote->phase == REMOTE_SERVING)
            coordinator_remove(coordinator, remote->id);
    return true;
}

/* A small payload gets shorter turns, so that every host still has a share. */
static uint32_t choose_turn_length(const struct job *job)
{
    uint32_t block_size = job->setup.params.block_size;
    uint64_t turns = job->request->host_count * (job_is_download(job) ? DOWNLOAD_ROUNDS_MIN : 1);
    uint64_t share = number_divide_up(job->payload->size, turns * block_size);

    if (job->payload->origins != ORIGINS_IN_TURNS)
        return 0;
    return (uint32_t)MAX(MIN(MAX(TURN_BYTES_MIN / block_size, TURN_BLOCKS_MIN), share), 1);
}

static void describe_preamble(struct job *job)
{
    job->setup.preamble_length = job->payload->preamble.length;
    job->setup.appendix_length = job->payload->appendix_length;
    job->setup.request = job->payload->sink;
}

bool job_plan_transfer(struct job *job, struct error *error)
{
    const struct job_request *request = job->request;
    struct setup *setup = &job->setup;

    setup->host_count = (host_id)job->remote_count + 1;
    setup->timeout = request->launch.timeout;
    setup->report_interval = MIN(planner_report_interval(setup->host_count), setup->timeout / 4);
    if (!replace_coordinator(job, error))
        return false;
    setup->params = *coordinator_params(job->coordinator);
    setup->source = job->source_remote ? job->source_remote->id : LAUNCHER_HOST;
    setup->origins = job->payload->origins;
    setup->turn_length = choose_turn_length(job);
    setup->connections = request->connections > 0
                             ? request->connections
                             : (uint32_t)MAX(DOWNLOAD_CONNECTIONS_DEFAULT / request->host_count,
                                             CONNECTIONS_PER_HOST_MIN);
    setup->memory = request->memory;
    setup->cleans_cache = request->kind == JOB_CLEAN;
    setup->network = request->network;
    setup->network.transport.local = request->launch.local_folder;
    setup->network.transport.pool_min = transfer_pool_min(&setup->params);
    setup->network.compare_paths =
        params_moves_bulk(&setup->params, job_schedule(request), job->payload->size);
    describe_preamble(job);
    return seal_random(setup->key.bytes, KEY_SIZE, error);
}

static bool open_source(struct job *job, struct error *error)
{
    const struct transfer_params *params = &job->setup.params;
    struct source *source = job->payload->source;
    struct span preamble = job->payload->preamble;

    source->config =
        (struct source_config){.block_size = params->block_size,
                               .threads = job->threads,
                               .blocks_kept = params->lead,
                               .blocks_kept_max = params_widen(params, UINT32_MAX).lead,
                               .changed = job->source_changed,
                               .may_skip_files = job->setup.request.quick,
                               .hashes = survey_source_hashes(&job->payload->survey.request),
                               .turn_length = job->setup.turn_length,
                               .borrow = loans_borrow,
                               .context = job};
    preamble_io_init(&job->io, &source->io, (uint8_t *)preamble.data, preamble.length,
                     params->block_size);
    if (!source->ops->open(source, error))
        return false;
    if (!job_is_download(job))
        return true;
    holdings_begin(job);
    return wakeup_start(&job->loans.wanted, job->loop, course_review, job, error);
}

static bool send_through_tunnel(void *context, host_id to, struct span packet)
{
    struct channel *channel = &((struct job *)context)->remotes[to].channel;

    control_send(channel, &(struct control){CONTROL_TUNNEL, .tunnel = {LAUNCHER_HOST, packet}});
    return channel_is_open(channel);
}

/* A launcher outside the cluster does not have the interface that the hosts are to use. */
static bool open_network(struct job *job, struct error *error)
{
    const struct tunnel_carrier carrier = {send_through_tunnel, job};
    struct network_options options = job->setup.network;

    /* Only a gather's receiver dials the launcher, and that needs the ports for itself. */
    if (job->gatherer)
        options.transport.lowest_port = options.transport.highest_port = 0;
    if (network_open(&job->network, &options, &carrier, error))
        return true;
    if (options.forced || options.transport.local || !options.transport.interface)
        return false;
    error_prefix(error, "the launcher can use only tunnels");
    log_line(job, false, error->text);
    network_close(&job->network);
    job->only_tunnels = options.forced = true;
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
    struct source *source = job->payload->source;

    if (source_forgets(source))
        source->ops->release(source, floor - MIN(floor, job->io.blocks),
                             transfer_lead(job->participant.transfer));
}

static void note_plan(void *context, const struct plan *plan)
{
    struct job *job = context;

    source_follow_plan(job->payload->source, plan);
    if (job->cpu_before == 0)
        job->cpu_before = cpu_demand();
}

static bool start_participant(struct job *job, struct error *error)
{
    const struct setup *setup = &job->setup;
    bool forgets = source_forgets(job->payload->source);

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

static void log_choice(struct job *job)
{
    struct error line;

    error_set(&line, "%s, blocks of %s", schedule_get(coordinator_schedule(job->coordinator))->name,
              format_size(job->setup.params.block_size).text);
    log_line(job, false, line.text);
}

bool job_start_transfer(struct job *job, struct error *error)
{
    if (!open_source(job, error) || !open_network(job, error) || !open_links(job, error) ||
        !start_participant(job, error))
        return false;
    log_choice(job);
    return true;
}

/* Of merged lists, the launcher gives out only the preamble. */
static bool start_merged(struct job *job, struct error *error)
{
    if (!census_merge(job, error))
        return false;
    if (job->needs_another_pass || job_count_pending(job) == 0)
        return true;
    if (!job_plan_transfer(job, error) || !census_lay_out(job, error))
        return false;
    describe_preamble(job);
    if ((job->gatherer &&
         !control_hash_preamble(job->payload->preamble, job->setup.preamble_hash, error)) ||
        !job_start_transfer(job, error))
        return false;
    transfer_on_offer(job->participant.transfer, 0, job->io.blocks);
    coordinator_set_size(job->coordinator, job->io.blocks + job->source.blocks);
    return true;
}

static bool start_remote_source(struct job *job, struct error *error)
{
    if (!job_plan_transfer(job, error))
        return false;
    log_choice(job);
    remote_set_up(job->source_remote);
    return true;
}

void job_follow_surveys(void *context)
{
    struct job *job = context;
    struct error error;

    timer_soon(&job->review);
    /* A host may have failed since the review that called for this. */
    if (job->phase != JOB_SURVEYING || job->culprit || !census_is_complete(job))
        return;
    job->is_surveyed = true;
    if (!(job->source_remote ? start_remote_source : start_merged)(job, &error))
        course_fail_source(job, &error);
}
