/* Joining and leaving: builds a context from its parts, routes packets to them, and frees it. */
#include <limits.h>
#include <unistd.h>

#include "api/collectives.h"
#include "api/group/groups.h"
#include "api/join/address_record.h"
#include "api/message/bulk.h"
#include "api/message/inbox.h"
#include "api/message/messages.h"
#include "api/message/outbox.h"
#include "api/message/remote_write.h"
#include "api/support/log.h"

/* RDMA is not used where less than this can be registered. */
#define REGISTERED_MIN (3 * MIB)

static bool on_packet(relaycp_context *context, int rank, enum packet_topic topic,
                      struct reader *packet)
{
    switch (topic) {
    case TOPIC_ENVELOPE:
        return inbox_on_envelope(context->inbox, rank, packet);
    case TOPIC_CREDIT:
        peers_record_progress(context->peers, rank);
        return outbox_on_credit(context->outbox, rank, packet);
    case TOPIC_RELEASE:
        peers_record_progress(context->peers, rank);
        return outbox_on_release(context->outbox, rank, packet);
    case TOPIC_REMOTE_WRITE:
        return remote_write_on_packet(context, rank, packet);
    case TOPIC_BULK:
        return bulk_on_packet(context->bulk, rank, packet);
    case TOPIC_GROUP:
        return groups_receive(context, rank, packet);
    case TOPIC_COLLECTIVE_LOST:
        return collectives_on_loss(context, packet);
    default:
        return false;
    }
}

static void on_losses(relaycp_context *context)
{
    if (peers_first_death(context->peers))
        inbox_refuse_unwanted(context->inbox);
    request_end_all_hopeless(context);
    bulk_review(context->bulk);
    groups_review(context);
}

static void on_abort(void *context, const struct error *cause)
{
    context_fail(context, &(struct api_error){RELAYCP_FAILED, -1, *cause});
}

static void on_abort_fd(void *argument)
{
    relaycp_context *context = argument;

    watch_stop(&context->abort);
    loop_abort(context->loop, &(struct error){.text = "it was interrupted"});
}

/* Opens the network, and exchanges address records with all other ranks. */
static bool meet_ranks(relaycp_context *context, struct settings *settings,
                       struct api_error *failure)
{
    struct error *error = &failure->error;
    struct buffer record = {0};

    settings->network.transport.pool_min = REGISTERED_MIN;
    settings->network.shares_memory = settings->size > 1;
    settings->network.compare_paths = true; /* Nothing tells how much its groups will send. */
    context->link_rate = network_link_rate(&settings->network);
    if ((context->loop = loop_create(error)) &&
        (!settings->abort_fd || watch_start(&context->abort, context->loop, *settings->abort_fd,
                                            EPOLLIN, on_abort_fd, context, error)) &&
        network_open(&context->network, &settings->network, NULL, error) &&
        address_record_put(&record, settings, &context->network, error))
        context->rendezvous =
            rendezvous_run(context->loop, settings, buffer_span(&record), failure);
    buffer_free(&record);
    return context->rendezvous != NULL;
}

/* Counts the ranks below `end` that are on this machine. */
static int count_ranks_here(const relaycp_context *context, int end)
{
    int count = 0;

    for (int rank = 0; rank < end; rank++)
        count += context_shares_machine(context, rank);
    return count;
}

static void describe(relaycp_context *context, const struct settings *settings)
{
    char host[HOST_NAME_MAX + 1] = "";
    struct buffer text = buffer_over(context->description, sizeof context->description);
    const char *separator = ", over";

    (void)gethostname(host, sizeof host - 1); /* The description can do without it. */
    buffer_printf(&text, "rank %d of %d, local rank %d on %.200s", context->rank, context->size,
                  context->local_rank, settings->machine ? settings->machine : host);
    for (size_t kind = NETWORK_FIRST_KIND; kind < TRANSPORT_KINDS; kind++) {
        if (context->network.transports[kind]) {
            buffer_printf(&text, "%s %s", separator, context->network.transports[kind]->name);
            separator = " or";
        }
    }
    log_line(RELAYCP_LOG_INFO, context->rank, "has joined as %s", context->description);
    if (context->network.remark.text[0])
        log_line(RELAYCP_LOG_INFO, context->rank, "%s", context->network.remark.text);
}

static bool start_parts(relaycp_context *context, const struct settings *settings,
                        struct error *error)
{
    static const struct peers_listener listener = {on_packet, remote_write_on_pair_event,
                                                   on_losses};

    context->key = rendezvous_job_key(context->rendezvous);
    context->machines = address_record_map_machines(context->rendezvous, context->size, error);
    if (!context->machines || !(context->outbox = outbox_create(context->size, error)) ||
        !(context->inbox = inbox_create(context, error)) ||
        !(context->bulk = bulk_create(context, error)) || !groups_create(context, error))
        return false;
    if (count_ranks_here(context, context->size) == 1)
        network_stop_sharing_memory(&context->network);
    /* What is left of a limit on registered memory is for the pools of groups. */
    if (context->network.pool_max > 0)
        context->network.pool_max -= bulk_pool_size(context->bulk);
    if (!(context->peers = peers_create(context, &listener, error)))
        return false;
    context->local_rank =
        settings->local_rank >= 0 ? settings->local_rank : count_ranks_here(context, context->rank);
    describe(context, settings);
    return progress_start(&context->progress,
                          &(struct progress_config){context->loop, context->links,
                                                    settings->busy_poll, on_abort, context},
                          error);
}

static void destroy(relaycp_context *context)
{
    progress_stop(&context->progress);
    groups_destroy(context);
    (void)workers_destroy(context->workers, context->silence_limit); /* They are idle, not stuck. */
    staging_free(&context->staging);
    peers_destroy(context->peers);
    FOR_EACH_SAFE (LIST, request, &context->requests, in_context)
        request_destroy(request);
    free(context->outbox);
    inbox_destroy(context->inbox);
    bulk_destroy(context->bulk);
    regions_destroy(context);
    rendezvous_destroy(context->rendezvous);
    network_close(&context->network);
    watch_stop(&context->abort);
    loop_destroy(context->loop);
    free(context->machines);
    free(context);
}

relaycp_status relaycp_join(const relaycp_options *options, relaycp_context **joined)
{
    struct api_error failure = API_ERROR_FAILED;
    struct settings settings;

    if (!joined)
        return api_error_invalid("there is no place for the context");
    *joined = NULL;
    if (!log_read_environment(&failure.error) ||
        !settings_resolve(options ? options : &(relaycp_options){0}, &settings, &failure.error))
        return api_error_invalid("%s", failure.error.text);

    relaycp_context *context = memory_allocate(1, sizeof *context, &failure.error);
    if (!context)
        return api_error_report(&failure);
    context->rank = settings.rank;
    context->size = settings.size;
    context->timeout = settings.timeout;
    context->silence_limit = settings.silence_limit;
    context->first_lost_call = UINT64_MAX;
    TAILQ_INIT(&context->written_receives);
    context->encrypt = settings.encrypt;
    context->threads = (unsigned)settings.threads;
    context->memory = settings.memory;
    if (!meet_ranks(context, &settings, &failure) ||
        !start_parts(context, &settings, &failure.error)) {
        destroy(context);
        return api_error_report(&failure);
    }
    *joined = context;
    return RELAYCP_OK;
}

void relaycp_leave(relaycp_context *context)
{
    struct api_error departure;

    if (!context)
        return;
    api_error_set(&departure, RELAYCP_LOST, context->rank, "this rank has left");
    progress_lock(&context->progress);
    groups_abandon(context, context_has_failed(context) ? &context->failure : &departure);
    if (!context_has_failed(context))
        peers_leave(context->peers);
    context_fail(context, &departure);
    while (!groups_have_finished(context) || !bulk_has_finished(context->bulk))
        progress_wait(&context->progress, clock_now() + context->timeout);
    progress_unlock(&context->progress);
    destroy(context);
}
