/* Begins each pass of a job, runs its loop, and gathers the result. */
#include <string.h>

#include "base/cpu.h"
#include "fetch/fetch.h"
#include "files/sums.h"
#include "job/job_state.h"

#define SIGNAL_DEADLINE (1800 * MILLISECOND)
#define WORKER_PATIENCE (200 * MILLISECOND)
#define LOCAL_THREADS_MIN ((size_t)3)

/* What outlasts a pass. */
struct run {
    struct job job;
    struct loop *loop;
    struct signals signals;
    struct wakeup
        source_changed; /* A source's thread may signal it for as long as the source lasts. */
    struct job_payload payload;
    struct census census;
};

static void take_login_warning(void *context, const char *text)
{
    job_warn(context, text);
}

static void take_login(void *context, size_t index, int channel)
{
    struct job *job = context;

    events_take_login(&job->remotes[job->login_ids[index]], channel);
}

static void take_login_failure(void *context, size_t index, const struct error *cause)
{
    struct job *job = context;

    remote_fail(&job->remotes[job->login_ids[index]], cause->text);
}

static struct remote *extra_of(const struct job *job)
{
    return &job->remotes[job->request->host_count + 1];
}

static void take_extra_login(void *context, size_t index, int channel)
{
    events_take_login(extra_of(context), channel);
}

static void take_extra_failure(void *context, size_t index, const struct error *cause)
{
    remote_fail(extra_of(context), cause->text);
}

static void clear_result(struct host_result *result)
{
    buffer_free(&result->error);
    buffer_free(&result->warnings);
    free(result->rank_statuses.items);
    *result = (struct host_result){.transport = "none", .exit_status = -1};
}

static bool make_result(struct job *job, struct error *error)
{
    size_t count = job->request->host_count;
    struct job_result *result = job->result;

    result->hosts = memory_allocate(count, sizeof *result->hosts, error);
    result->stats = memory_allocate(count + 2, sizeof *result->stats, error);
    job->census->listing_of = memory_allocate(count, sizeof(uint32_t), error);
    job->census->copy_ids = memory_allocate(count, sizeof(struct file_id), error);
    if (!result->hosts || !result->stats || !job->census->listing_of || !job->census->copy_ids)
        return false;
    result->host_count = result->findings.host_count = count;
    for (size_t i = 0; i < count; i++) {
        clear_result(&result->hosts[i]);
        job->census->listing_of[i] = NO_LISTING;
    }
    return true;
}

static void add_remote(struct job *job, const struct host *host, struct host_result *result)
{
    struct remote *remote = &job->remotes[++job->remote_count];

    *remote = (struct remote){.job = job,
                              .id = (host_id)job->remote_count,
                              .host = host,
                              .result = result,
                              .receives = !job_merges_lists(job->request->kind)};
    job->pending[REMOTE_LOGGING_IN] += result->status == HOST_PENDING;
    if (host != job->request->source_host)
        return;
    job->source_remote = remote;
    remote->is_origin = true;
    remote->receives = remote->id <= job->request->host_count;
}

static bool list_remotes(struct job *job, struct error *error)
{
    static const struct host this_machine = {"the launcher", "", .machine = "localhost"};
    const struct job_request *request = job->request;

    if (!(job->remotes = memory_allocate(request->host_count + 2, sizeof *job->remotes, error)))
        return false;
    clear_result(&job->result->extra);
    for (size_t i = 0; i < request->host_count; i++)
        add_remote(job, &request->hosts[i], &job->result->hosts[i]);
    if (request->source_host && !job->source_remote)
        add_remote(job, request->source_host, &job->result->extra);
    if (request->kind == JOB_GATHER) {
        add_remote(job, &this_machine, &job->result->extra);
        job->gatherer = extra_of(job);
        job->gatherer->receives = true;
    }
    return true;
}

static int compare_racks(const void *left, const void *right, void *numbers)
{
    uint32_t one = *(const uint32_t *)left, other = *(const uint32_t *)right;
    const uint32_t *rack_of = (const uint32_t *)numbers + 1;
    int order = number_compare(rack_of[one], rack_of[other]);

    return order ? order : number_compare(one, other);
}

/* A ring keeps the order that it is given, so the hosts of a rack are put together here. */
static bool order_hosts(struct job *job, struct error *error)
{
    const struct job_request *request = job->request;
    size_t count = request->host_count;

    if (!(job->ring = memory_allocate(count, sizeof *job->ring, error)))
        return false;
    for (uint32_t i = 0; i < count; i++)
        job->ring[i] = i;
    if (job->payload->origins == ORIGINS_AT_SOURCE)
        return true;

    uint64_t *ids = memory_allocate(count + 1, sizeof *ids, error);
    uint32_t *numbers = memory_allocate(count + 1, sizeof *numbers, error), racks;
    for (size_t i = 0; ids && i < count; i++)
        ids[i + 1] = rack_id(request->hosts[i].rack);

    bool ok = ids && numbers && rack_number(ids, count + 1, numbers, &racks, error);
    if (ok)
        qsort_r(job->ring, count, sizeof *job->ring, compare_racks, numbers);
    free(ids);
    free(numbers);
    return ok;
}

/* The extra host has a queue of its own, since it may lie outside the hosts' Slurm job. */
static bool log_in_extra(struct job *job, struct launch_options launch, struct error *error)
{
    const struct launch_events events = {take_extra_login, take_extra_failure, take_login_warning,
                                         job};
    struct remote *extra = extra_of(job);

    if (job->remote_count == job->request->host_count)
        return true;
    if (job->gatherer)
        launch = (struct launch_options){.method = LAUNCH_LOCAL,
                                         .is_here = true,
                                         .threads = launch.threads,
                                         .timeout = launch.timeout};
    job->extra_login = extra->logins =
        login_queue_create(job->loop, extra->host, 1, &launch, &events, error);
    return job->extra_login != NULL;
}

static bool log_in(struct job *job, struct error *error)
{
    const struct job_request *request = job->request;
    const struct launch_events events = {take_login, take_login_failure, take_login_warning, job};
    struct launch_options launch = request->launch;
    size_t count = 0;

    launch.threads = job->threads;
    launch.withheld = request->has_url ? fetch_secret_variables : NULL;
    launch.runs_commands = job_runs_commands(request->kind);
    launch.listening = job_is_tunnelled(request) ? NULL : &request->network.transport;
    job->login_hosts = memory_allocate(request->host_count, sizeof *job->login_hosts, error);
    job->login_ids = memory_allocate(request->host_count, sizeof *job->login_ids, error);
    if (!job->login_hosts || !job->login_ids)
        return false;
    for (host_id id = 1; id <= request->host_count; id++) {
        if (job->remotes[id].result->status != HOST_PENDING)
            continue;
        job->login_hosts[count] = request->hosts[id - 1];
        job->login_ids[count++] = id;
    }
    if (!(job->logins =
              login_queue_create(job->loop, job->login_hosts, count, &launch, &events, error)))
        return false;
    for (size_t i = 0; i < count; i++) {
        job->remotes[job->login_ids[i]].logins = job->logins;
        job->remotes[job->login_ids[i]].login = i;
    }
    return log_in_extra(job, launch, error);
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

static bool begin_pass(struct job *job, struct error *error)
{
    choose_threads(job);
    job->loans =
        (struct loans){.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    timer_init(&job->surveyed, job->loop, job_follow_surveys, job);
    if (!list_remotes(job, error) || !order_hosts(job, error) || !log_in(job, error) ||
        !job_plan_transfer(job, error) ||
        (!job_surveys_hosts(job->request) && !job_start_transfer(job, error)))
        return false;
    course_begin(job);
    return true;
}

/* The walk of the sources comes before any thread, and signals are caught before any child. */
static bool begin(struct run *run, struct error *error)
{
    struct job *job = &run->job;
    const struct job_request *request = job->request;

    if (!job_payload_make(job->payload, request, job->observer, error))
        return false;
    job->listing_took = clock_now() - job->began_at;
    if (request->schedule_forced && request->schedule != job_schedule(request))
        job_warn(
            job,
            "with --transport tunnel the source supplies every host, whatever --schedule says");
    return make_result(job, error) && (job->loop = run->loop = loop_create(error)) &&
           signals_start(&run->signals, job->loop, SIGNAL_DEADLINE, course_take_signal, job,
                         error) &&
           wakeup_start(&run->source_changed, job->loop, course_follow_source, job, error) &&
           begin_pass(job, error);
}

static bool reaches_no_other_host(const struct remote *remote)
{
    return coordinator_progress(remote->job->coordinator, remote->id).unreachable;
}

static void write_sums(struct job *job)
{
    struct job_result *result = job->result;
    const char *path = job->request->sums_to_write;

    if (!path || !job->any_succeeded || result->source_failed || result->signal)
        return;
    if (job->landed_differently)
        job_warn(job,
                 "DEST is a folder on some hosts and a file on others, so the checksum file fits "
                 "only some");
    result->source_failed = !sums_write(path, buffer_span(&job->payload->source->sums),
                                        job->landed_as, &result->source_error);
}

static void add_own_stats(const struct job *job)
{
    struct host_stats *own = &job->result->stats[LAUNCHER_HOST];

    if (job->gatherer) {
        *own = job->result->stats[job->gatherer->id];
        own->spent[ACTIVITY_LOGIN] = 0;
        return;
    }
    own->spent[ACTIVITY_PREPARE] = job->listing_took;
    own->spent[ACTIVITY_READ] = job->payload->source->waited;
    if (job->participant.transfer)
        stats_add_transfer(own, transfer_work_times(job->participant.transfer), 0);
    if (job->participant.first_plan_at > 0)
        stats_add_cpu(own, cpu_demand() - job->cpu_before, job->threads,
                      clock_now() - job->participant.first_plan_at);
}

/* The receiver of a gather is no host to the user, so what it has to say is the launcher's. */
static void speak_for_gatherer(const struct job *job)
{
    const struct host_result *own = job->gatherer->result;

    for (struct reader warnings = reader_over(buffer_span(&own->warnings)); warnings.left > 0;)
        job_warn(job, wire_get_string(&warnings));
    for (size_t i = 0; i < job->request->host_count; i++)
        if (job->remotes[i + 1].is_origin)
            memcpy(job->result->hosts[i].transport, own->transport, sizeof own->transport);
}

static void gather_result(struct job *job)
{
    struct job_result *result = job->result;

    result->schedule = coordinator_schedule(job->coordinator);
    result->block_size =
        job->source.complete || !job_surveys_hosts(job->request) ? job->setup.params.block_size : 0;
    add_own_stats(job);
    FOR_EACH_REMOTE (job, remote) {
        struct host_progress progress = coordinator_progress(job->coordinator, remote->id);

        result->stats[remote->id].backlog = progress.backlog;
        remote->result->damaged = MAX(remote->result->damaged, progress.damaged);
        if (*progress.transport)
            memcpy(remote->result->transport, progress.transport, sizeof progress.transport);
    }
    if (job->gatherer)
        speak_for_gatherer(job);
    findings_sort(&result->findings);
    remote_warn_of_all(job, reaches_no_other_host,
                       "no other host could be reached, so the %s sent to each; open some ports "
                       "between the hosts, and name them with --ports",
                       job_surveys_hosts(job->request) ? "source" : "launcher");
    write_sums(job);
}

/* False if a thread is stuck, on a disk or a full pipe, and still uses the job. */
static bool end_pass(struct job *job)
{
    source_cancel(job->payload->source);
    loans_close(&job->loans);
    for (size_t id = 1; id <= job->remote_count; id++)
        channel_close(&job->remotes[id].channel);
    login_queue_destroy(job->logins);
    login_queue_destroy(job->extra_login);
    if (!workers_destroy(job->workers, WORKER_PATIENCE) ||
        !workers_destroy(job->background, WORKER_PATIENCE))
        return false;
    transfer_destroy(job->participant.transfer);
    coordinator_destroy(job->coordinator);
    links_destroy(job->links);
    network_close(&job->network);
    /* The remotes outlast the network, since a tunnel that closes looks for its host's channel. */
    for (size_t id = 1; id <= job->remote_count; id++)
        remote_free(&job->remotes[id]);
    free(job->remotes);
    free(job->login_hosts);
    free(job->login_ids);
    free(job->ring);
    buffer_free(&job->offer_ids);
    merge_free(&job->merge);
    holdings_free(&job->holdings);
    wakeup_stop(&job->loans.wanted);
    origins_free(&job->origins);
    timer_stop(&job->tick);
    timer_stop(&job->review);
    timer_stop(&job->surveyed);
    return true;
}

/* Clears the results of the hosts that were merely stopped. Returns false if there are none. */
static bool recall_hosts(struct job *job)
{
    struct job_result *result = job->result;
    bool any_left = false;

    for (size_t i = 0; i < result->host_count; i++) {
        if (result->hosts[i].status == HOST_FAILED && !job->remotes[i + 1].is_stopped)
            continue;
        clear_result(&result->hosts[i]);
        any_left = true;
    }
    if (!any_left)
        return false;
    findings_free(&result->findings);
    result->findings = (struct findings){.host_count = result->host_count};
    result->bytes = 0;
    return true;
}

static void run_pass(struct job *job)
{
    struct error failure;

    if (loop_run(job->loop, &failure))
        return;
    job->needs_another_pass = false;
    course_fail_source(job, &failure);
    FOR_EACH_REMOTE (job, remote)
        remote_fail(remote, failure.text);
}

static void fail_all(struct job_result *result, const struct error *cause)
{
    result->source_failed = true;
    result->source_error = *cause;
    for (size_t i = 0; i < result->host_count; i++) {
        if (result->hosts[i].status != HOST_PENDING)
            continue;
        result->hosts[i].status = HOST_FAILED;
        buffer_printf(&result->hosts[i].error, "stopped, because the job could not begin again");
    }
}

/* Each pass has fewer hosts than the one before, or else tries another hash or more names. */
static void run_passes(struct job *job)
{
    struct job_result *result = job->result;
    struct error error = {.text = "a thread of the launcher is stuck"};

    for (run_pass(job); job->needs_another_pass && !result->signal && recall_hosts(job);
         run_pass(job)) {
        job->observer->detail(job->observer->context,
                              "beginning again, with the hosts that are left");
        result->thread_stuck = !end_pass(job);
        if (!result->thread_stuck)
            *job = (struct job){.request = job->request,
                                .observer = job->observer,
                                .result = result,
                                .payload = job->payload,
                                .census = job->census,
                                .loop = job->loop,
                                .source_changed = job->source_changed,
                                .began_at = job->began_at};
        if (result->thread_stuck || !begin_pass(job, &error)) {
            fail_all(result, &error);
            return;
        }
    }
    gather_result(job);
}

bool job_run(const struct job_request *request, const struct job_observer *observer,
             struct job_result *result, struct error *error)
{
    struct run *run = memory_allocate(1, sizeof *run, error);

    *result = (struct job_result){0};
    if (!run)
        return false;
    run->job = (struct job){.request = request,
                            .observer = observer,
                            .result = result,
                            .payload = &run->payload,
                            .census = &run->census,
                            .source_changed = &run->source_changed,
                            .began_at = clock_now()};

    bool began = begin(run, error);
    if (began)
        run_passes(&run->job);
    result->seconds = clock_seconds(clock_now() - run->job.began_at);
    result->thread_stuck = result->thread_stuck || !end_pass(&run->job);
    if (result->thread_stuck)
        return began;
    job_payload_free(&run->payload);
    wakeup_stop(&run->source_changed);
    census_free(&run->census);
    signals_stop(&run->signals);
    loop_destroy(run->loop);
    free(run);
    return began;
}

void job_result_free(struct job_result *result)
{
    for (size_t i = 0; i < result->host_count; i++)
        clear_result(&result->hosts[i]);
    clear_result(&result->extra);
    free(result->hosts);
    free(result->stats);
    findings_free(&result->findings);
}
