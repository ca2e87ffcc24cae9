#include "agent/agent.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "agent/agent_state.h"
#include "base/io.h"
#include "launch/bootstrap.h"
#include "relay/engine.h"

#define PARTING_PATIENCE SECOND

static void tick(void *context)
{
    struct agent *agent = context;
    struct control message = {.kind = CONTROL_REPORT};

    timer_start(&agent->tick, agent->setup.report_interval);
    agent->unheard_for += agent->setup.report_interval;
    if (agent->unheard_for > agent->setup.timeout) {
        if (agent->phase != PHASE_COMMITTING)
            agent_send_outcome(
                agent, &(struct error){.text = "heard nothing from the launcher (see --timeout)"});
        agent_leave(agent, true);
    }
    if (agent->phase == PHASE_NEW)
        return;
    transfer_report(agent->transfer, &message.progress.report);
    /* Hosts behind a slow reader have received as much as it has, but have also read it. */
    message.progress.bytes = transfer_tally(agent->transfer).bytes;
    message.progress.bytes -= MIN(agent->unread, message.progress.bytes);
    control_send(&agent->channel, &message);
    agent_watch_disk(agent);
    agent_advance(agent);
}

static void request_call(void *context, host_id supplier)
{
    struct agent *agent = context;

    control_send(&agent->channel,
                 &(struct control){CONTROL_CALL_REQUEST, .link = {supplier, .text = ""}});
}

static void report_route(void *context, host_id supplier, const struct route *route)
{
    struct agent *agent = context;

    control_send(&agent->channel,
                 &(struct control){CONTROL_ROUTE, .link = {supplier, .transport = route->kind,
                                                           route->text, route->round_trip}});
}

static void report_wall(void *context, host_id consumer)
{
    struct agent *agent = context;

    control_send(&agent->channel, &(struct control){CONTROL_WALL, .host = consumer});
}

static void report_trouble(void *context, host_id supplier, uint32_t plan, const char *cause)
{
    struct agent *agent = context;

    control_send(&agent->channel,
                 &(struct control){CONTROL_TROUBLE, .link = {supplier, plan, .text = cause}});
}

static bool carry(void *context, host_id to, struct span packet)
{
    struct agent *agent = context;

    if (to == SOURCE_HOST)
        control_send(&agent->channel, &(struct control){CONTROL_TUNNEL, .bulk = {0, packet}});
    return to == SOURCE_HOST;
}

static bool join_network(struct agent *agent, struct error *error)
{
    const struct setup *setup = &agent->setup;

    if (!network_open(&agent->network, &setup->network, &(struct tunnel_carrier){carry, agent},
                      error))
        return false;
    agent->links =
        links_create(agent->loop,
                     &(struct links_config){.self = setup->self,
                                            .host_count = setup->host_count,
                                            .key = setup->key,
                                            .network = &agent->network,
                                            .send_limit = setup->network.send_limit,
                                            .compare_paths = setup->network.compare_paths,
                                            .request_call = request_call,
                                            .linked = report_route,
                                            .walled = report_wall,
                                            .context = agent},
                     error);
    return agent->links != NULL;
}

static bool start_transfer(struct agent *agent, struct error *error)
{
    const struct setup *setup = &agent->setup;

    if (!(agent->preamble = memory_allocate(setup->preamble_length, 1, error)) ||
        !(agent->workers = workers_create(agent->loop, workers_suggested(), error)) ||
        !(agent->stepper = workers_create(agent->loop, 1, error)))
        return false;
    preamble_io_init(&agent->io, &agent->sink->io, agent->preamble, setup->preamble_length,
                     setup->params.block_size);
    agent->transfer = transfer_create(&(struct transfer_config){.id = JOB_TRANSFER,
                                                                .self = setup->self,
                                                                .key = setup->key,
                                                                .params = setup->params,
                                                                .lasting = NO_BLOCK,
                                                                .loop = agent->loop,
                                                                .links = agent->links,
                                                                .workers = agent->workers,
                                                                .io = &agent->io.io,
                                                                .failed = agent_fail,
                                                                .advanced = agent_advance,
                                                                .troubled = report_trouble,
                                                                .context = agent},
                                      error);
    return agent->transfer != NULL;
}

static bool set_up(struct agent *agent, struct span bytes, struct error *error)
{
    struct control message;

    buffer_append(&agent->setup_bytes, bytes.data, bytes.length);
    if (agent->setup_bytes.failed)
        return FAIL_MEMORY(error);
    if (!control_decode(buffer_span(&agent->setup_bytes), 1, &message) ||
        message.kind != CONTROL_SETUP)
        return FAIL(error, "the launcher's first message is malformed");
    agent->setup = message.setup;
    if (agent->setup.request.kind != SINK_CLEAN)
        bootstrap_hold_agent();
    if (!agent_open_sink(agent, error) || !join_network(agent, error) ||
        !start_transfer(agent, error) ||
        (agent->setup.request.kind == SINK_RANKS &&
         !rendezvous_port_reserve(&agent->rendezvous_port, &agent->setup.network.transport, error)))
        return false;

    agent->phase = PHASE_PREAMBLE;
    transfer_on_room(agent->transfer, agent->io.blocks, false);
    control_send(&agent->channel,
                 &(struct control){CONTROL_HELLO,
                                   .contact = {.addresses = agent->network.addresses,
                                               .remark = agent->network.remark.text,
                                               .meeting_point = agent->rendezvous_port.point}});
    timer_start(&agent->tick, agent->setup.report_interval);
    return true;
}

static bool take_plan(struct agent *agent, const struct plan *plan, struct span address_list,
                      struct error *error)
{
    struct reader reader = reader_over(address_list);
    struct pair_addresses addresses;

    for (uint32_t i = 0; i <= plan->supplier_count; i++) {
        pair_addresses_get(&reader, &addresses);
        if (reader.failed)
            return FAIL(error, "the launcher's plan is malformed");
        if (!links_set_addresses(agent->links,
                                 i < plan->supplier_count ? plan->suppliers[i].host : SOURCE_HOST,
                                 &addresses, error))
            return false;
    }
    agent->planned_at = agent->planned_at ? agent->planned_at : clock_now();
    transfer_on_plan(agent->transfer, plan);
    return true;
}

static bool obey(struct agent *agent, const struct control *message, struct error *error)
{
    switch (message->kind) {
    case CONTROL_PLAN:
        return take_plan(agent, &message->plan.plan, message->plan.addresses, error);
    case CONTROL_END:
        if (!agent->end_known)
            agent->end = message->totals;
        agent->end_known = true;
        return true;
    case CONTROL_COMMIT:
        if (agent->phase != PHASE_STAGED)
            break;
        if (agent->setup.request.kind == SINK_RANKS &&
            !ranks_sink_start(agent->sink, message->start.first_rank, message->start.variables,
                              error))
            return false;
        buffer_append(&agent->shared, message->start.shared.data, message->start.shared.length);
        if (agent->shared.failed)
            return FAIL_MEMORY(error);
        agent->sink->sharers_mounts = buffer_span(&agent->shared);
        agent_begin_step(agent);
        return true;
    case CONTROL_CALL:
        if (!links_set_addresses(agent->links, message->contact.host, &message->contact.addresses,
                                 error))
            return false;
        links_call_back(agent->links, message->contact.host);
        return true;
    case CONTROL_TAKE_OVER:
        if (!agent->shares || agent->phase != PHASE_STAGED)
            break;
        agent_take_over(agent, message->host);
        return true;
    case CONTROL_TUNNEL:
        if (!agent->network.transports[TRANSPORT_TUNNEL])
            break;
        tunnel_deliver(agent->network.transports[TRANSPORT_TUNNEL], SOURCE_HOST,
                       message->bulk.bytes);
        return true;
    case CONTROL_OUTPUT_TAKEN:
        if (!agent->sink->ops->resume)
            break;
        agent->sink->ops->resume(agent->sink);
        return true;
    case CONTROL_LEAVE:
        agent_leave(agent, message->keep_partial);
        return true;
    case CONTROL_PING:
        return true;
    default:
        break;
    }
    return FAIL(error, "the launcher sent a message out of turn");
}

static void receive(struct channel *channel, struct span bytes)
{
    struct agent *agent = CONTAINER_OF(channel, struct agent, channel);
    struct control message;
    struct error error;
    bool ok;

    agent->unheard_for = 0;
    if (agent->leaving)
        return;
    if (agent->phase == PHASE_NEW)
        ok = set_up(agent, bytes, &error);
    else if (control_decode(bytes, agent->setup.host_count, &message))
        ok = obey(agent, &message, &error);
    else
        ok = FAIL(&error, "the launcher sent a malformed message");
    if (ok)
        agent_advance(agent);
    else
        agent_fail(agent, &error);
}

static void lose_launcher(struct channel *channel, const char *cause)
{
    struct agent *agent = CONTAINER_OF(channel, struct agent, channel);

    if (cause)
        error_set(&agent->channel_failure, "%s", cause);
    agent_leave(agent, true);
}

static void take_signal(void *context, int number)
{
    struct agent *agent = context;
    struct error error;

    if (number == SIGCHLD) {
        agent_advance(agent);
        return;
    }
    error_set(&error, "the agent was ended by signal %d (%s)", number, strsignal(number));
    if (agent->phase != PHASE_COMMITTING)
        agent_send_outcome(agent, &error);
    agent_leave(agent, true);
}

static int connect_forwarded(const char *path, struct error *error)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);

    snprintf(address.sun_path, sizeof address.sun_path, "%s", path);
    if (fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof address) < 0) {
        error_set_errno(error, "%s", path);
        if (error->code == ENOENT)
            error_set(error, "sshd did not forward the control socket: see AllowTcpForwarding and "
                             "AllowStreamLocalForwarding there, or use --control stdio");
        io_close(&fd);
    }
    (void)unlink(path); /* sshd never would */
    return fd;
}

static bool open_channel(struct agent *agent, const char *socket_path, struct error *error)
{
    static const char ready[] = "\n" BOOT_READY "\n";
    int input = STDIN_FILENO, output = STDOUT_FILENO;

    if (!io_write_all(STDOUT_FILENO, ready, strlen(ready)))
        return FAIL_ERRNO(error, "cannot reach the launcher");
    if (socket_path && (input = output = connect_forwarded(socket_path, error)) < 0)
        return false;
    agent->channel = (struct channel){.received = receive, .broken = lose_launcher};
    return channel_open(&agent->channel, agent->loop, input, output, error);
}

/* The channel closes last: that is how the launcher knows that all is tidied up. */
static void shut_down(struct agent *agent)
{
    channel_drain(&agent->channel, PARTING_PATIENCE);
    if (agent->sink)
        agent->sink->claimant.cancelled = true;
    if (agent->sink && agent->sink->ops->interrupt)
        agent->sink->ops->interrupt(agent->sink);
    /* Threads that are stuck on a disk still use the rest, so it all goes with the process. */
    if (!workers_destroy(agent->stepper, PARTING_PATIENCE) ||
        !workers_destroy(agent->workers, PARTING_PATIENCE))
        _exit(EXIT_FAILURE);
    transfer_destroy(agent->transfer);
    links_destroy(agent->links);
    network_close(&agent->network);
    if (!sink_destroy(agent->sink, agent->keep_partial))
        _exit(EXIT_FAILURE);
    io_close(&agent->rendezvous_port.holder);
    free(agent->preamble);
    buffer_free(&agent->setup_bytes);
    buffer_free(&agent->mounts);
    buffer_free(&agent->shared);
    channel_close(&agent->channel);
    wakeup_stop(&agent->news);
    signals_stop(&agent->signals);
    loop_destroy(agent->loop);
}

bool agent_run(const char *socket_path, struct error *error)
{
    /* Until the launcher says otherwise. It may be busy logging in to thousands of others. */
    struct agent agent = {.setup = {.timeout = 120 * SECOND, .report_interval = SECOND},
                          .rendezvous_port.holder = -1};

    agent.loop = loop_create(error);
    if (!agent.loop)
        return false;
    timer_init(&agent.tick, agent.loop, tick, &agent);
    timer_start(&agent.tick, agent.setup.report_interval);

    bool ok = signals_start(&agent.signals, agent.loop, 0, take_signal, &agent, error) &&
              wakeup_start(&agent.news, agent.loop, agent_advance, &agent, error) &&
              open_channel(&agent, socket_path, error) && loop_run(agent.loop, error);
    shut_down(&agent);
    /* The launcher reads this from standard error. */
    return ok && (!*agent.channel_failure.text || FAIL(error, "%s", agent.channel_failure.text));
}
