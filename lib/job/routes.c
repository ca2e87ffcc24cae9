/* The launcher's part in how hosts reach each other: addresses, calls back, walls and tunnels. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "hosts/fold.h"
#include "job/job_state.h"

static bool carry(void *context, host_id to, struct span packet)
{
    struct channel *channel = &((struct job *)context)->remotes[to].channel;

    control_send(channel, &(struct control){CONTROL_TUNNEL, .bulk = {0, packet}});
    return channel_is_open(channel);
}

/* A launcher outside the cluster does not have the interface that the hosts are to use. */
static bool open_network(struct job *job, struct error *error)
{
    const struct tunnel_carrier carrier = {carry, job};
    struct network_options options = job->setup.network;

    if (network_open(&job->network, &options, &carrier, error))
        return true;
    if (options.forced || options.transport.local || !options.transport.interface)
        return false;
    job_detail(job, "the launcher can use only tunnels: %s", error->text);
    network_close(&job->network);
    options.forced = true;
    options.kind = TRANSPORT_TUNNEL;
    return network_open(&job->network, &options, &carrier, error);
}

bool routes_open(struct job *job, struct error *error)
{
    const struct setup *setup = &job->setup;

    if (!open_network(job, error))
        return false;
    if (*job->network.remark.text)
        job_detail(job, "%s: %s", host_label(job, SOURCE_HOST), job->network.remark.text);
    pair_addresses_put(&job->remotes[SOURCE_HOST].addresses, &job->network.addresses);
    if (job->remotes[SOURCE_HOST].addresses.failed)
        return FAIL_MEMORY(error);
    job->links = links_create(job->loop,
                              &(struct links_config){.host_count = setup->host_count,
                                                     .key = setup->key,
                                                     .network = &job->network,
                                                     .send_limit = setup->network.send_limit,
                                                     .tunnels = true},
                              error);
    return job->links != NULL;
}

static bool pass_on_call(struct remote *remote, host_id supplier, struct error *error)
{
    struct job *job = remote->job;
    struct control call = {CONTROL_CALL, .contact = {.host = remote->id}};
    struct reader reader = reader_over(buffer_span(&remote->addresses));

    pair_addresses_get(&reader, &call.contact.addresses);
    if (supplier != SOURCE_HOST) {
        control_send(&job->remotes[supplier].channel, &call);
        return true;
    }
    if (!links_set_addresses(job->links, remote->id, &call.contact.addresses, error))
        return false;
    links_call_back(job->links, remote->id);
    return true;
}

static void take_trouble(struct remote *remote, const struct control *message)
{
    struct job *job = remote->job;

    remote->trouble.length = 0;
    buffer_printf(&remote->trouble, "cannot get blocks from %s: %.300s",
                  host_label(job, message->link.supplier), message->link.text);
    job_detail(job, "%s: %s", host_label(job, remote->id), buffer_text(&remote->trouble));
    planner_on_trouble(job->planner, remote->id, message->link.supplier, message->link.plan,
                       job->now);
    timer_soon(&job->review);
}

static void name_transport(struct remote *remote, const char *route)
{
    snprintf(remote->result->transport, sizeof remote->result->transport, "%.*s",
             (int)strcspn(route, " "), route);
}

/*
 * Only the first links count, since data queues up on later ones: one from the launcher, which may
 * be far away, and one between hosts, which stands for all hops.
 */
static void take_round_trip(struct job *job, host_id supplier, micros round_trip)
{
    bool *measured = supplier == SOURCE_HOST ? &job->measured_entry : &job->measured_hop;
    struct supply *supply = &job->supply;
    struct workload workload = supply->workload;

    if (*measured || round_trip == 0)
        return;
    *measured = true;
    workload.round_trip = round_trip;
    if (supplier != SOURCE_HOST && round_trip > ROUND_TRIP_ASSUMED &&
        !job->request->schedule_forced && supply->schedule != SCHEDULE_SEQUENTIAL)
        job->result->schedule = supply->schedule =
            params_choose_schedule(&workload, supply->params.block_size);
    job_detail(job, "a round trip %s takes %" PRId64 " microseconds",
               supplier == SOURCE_HOST ? "to the launcher" : "between hosts", round_trip);
    planner_reshape(
        job->planner, supply->schedule,
        params_choose_window(&workload, supplier == SOURCE_HOST ? SCHEDULE_CHAIN : supply->schedule,
                             &supply->params));
    timer_soon(&job->review);
}

static void take_route(struct remote *remote, const struct control *message)
{
    struct job *job = remote->job;

    job_detail(job, "%s: reaches %s by %s", host_label(job, remote->id),
               host_label(job, message->link.supplier), message->link.text);
    take_round_trip(job, message->link.supplier, message->link.round_trip);
    if (remote->routed && message->link.transport <= remote->transport)
        return;
    remote->routed = true;
    remote->transport = message->link.transport;
    name_transport(remote, message->link.text);
}

bool routes_take(struct remote *remote, const struct control *message, struct error *error)
{
    struct job *job = remote->job;
    struct transport *tunnel = job->network.transports[TRANSPORT_TUNNEL];

    switch (message->kind) {
    case CONTROL_HELLO:
        /* Until there is a link, which a job without blocks never makes. */
        name_transport(remote,
                       network_transport_name(message->contact.addresses.count > 0
                                                  ? message->contact.addresses.items[0].transport
                                                  : TRANSPORT_TUNNEL));
        if (*message->contact.remark)
            job_detail(job, "%s: %s", host_label(job, remote->id), message->contact.remark);
        pair_addresses_put(&remote->addresses, &message->contact.addresses);
        return !remote->addresses.failed || FAIL_MEMORY(error);
    case CONTROL_CALL_REQUEST:
        return pass_on_call(remote, message->link.supplier, error);
    case CONTROL_ROUTE:
        take_route(remote, message);
        return true;
    case CONTROL_TROUBLE:
        take_trouble(remote, message);
        return true;
    case CONTROL_WALL:
        job_detail(job, "%s and %s cannot connect to each other", host_label(job, remote->id),
                   host_label(job, message->host));
        planner_on_wall(job->planner, message->host, remote->id);
        timer_soon(&job->review);
        return true;
    default:
        if (tunnel)
            tunnel_deliver(tunnel, remote->id, message->bulk.bytes);
        return true;
    }
}

void routes_lose(struct remote *remote)
{
    struct transport *tunnel = remote->job->network.transports[TRANSPORT_TUNNEL];

    if (tunnel)
        tunnel_lose(tunnel, remote->id);
}

void routes_warn(const struct job *job)
{
    const char **labels = calloc(job->request->host_count, sizeof *labels);
    struct buffer text = {0};
    size_t count = 0;

    FOR_EACH_REMOTE (job, remote)
        if (labels && planner_found_walled(job->planner, remote->id))
            labels[count++] = host_label(job, remote->id);
    if (count > 0) {
        fold_names(&text, labels, count);
        buffer_printf(&text, ": no other host could be reached, so the launcher sent to each; open "
                             "some ports between the hosts, and name them with --ports");
        job->observer->warning(job->observer->context, buffer_text(&text));
    }
    buffer_free(&text);
    free(labels);
}
