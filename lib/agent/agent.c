#include "agent/agent.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "agent/agent_state.h"
#include "base/io.h"
#include "launch/bootstrap.h"

#define LEAVING_PATIENCE SECOND
#define MALFORMED "the launcher sent a malformed message"
#define OUT_OF_TURN "the launcher sent a message out of turn"

/* The launcher waits for a host that may hold some of a download only while it makes progress. */
static void tell_of_preparing(struct agent *agent)
{
    uint64_t count = agent->sink->progress_count;

    if (agent->phase == AGENT_PREPARING && agent->setup.request.is_download &&
        count != agent->told_progress && agent->sink->has_destination)
        control_send(&agent->channel, &(struct control){.kind = CONTROL_PREPARING});
    agent->told_progress = count;
}

static void tick(void *context)
{
    struct agent *agent = context;

    timer_start(&agent->tick, agent->setup.report_interval);
    agent->unheard_for += agent->setup.report_interval;
    if (agent->unheard_for > agent->setup.timeout) {
        if (agent->phase != AGENT_COMMITTING)
            agent_send_outcome(
                agent, &(struct error){.text = "heard nothing from the launcher (see --timeout)"});
        agent_leave(agent, true);
    }
    origin_watch_disk(&agent->origin, agent->setup.report_interval, agent->setup.timeout);
    if (agent->phase == AGENT_NEW) {
        if (agent->survey_bytes.length > 0)
            control_send(&agent->channel, &(struct control){.kind = CONTROL_PING});
        return;
    }
    /* Unread bytes do not count, or a slow reader would look no slower than the hosts it feeds. */
    participant_report(&agent->participant, agent->unread);
    tell_of_preparing(agent);
    agent_watch_disk(agent);
    agent_advance(agent);
}

static void send_to_coordinator(void *context, struct span message)
{
    struct agent *agent = context;

    control_send(&agent->channel, &(struct control){CONTROL_BROADCAST, .bulk = {0, message}});
}

static void follow_plan(void *context, const struct plan *plan)
{
    struct agent *agent = context;

    agent->window = params_widen(&agent->setup.params, MAX(agent->window, plan->window)).window;
    agent->sink->config.window = agent->window;
    origin_follow_plan(&agent->origin, plan);
}

static bool send_through_tunnel(void *context, host_id to, struct span packet)
{
    struct agent *agent = context;

    control_send(&agent->channel, &(struct control){CONTROL_TUNNEL, .tunnel = {to, packet}});
    return true;
}

/* No other host can stand in for an origin, so it must get through, even by the launcher. */
static bool opens_tunnels(const struct setup *setup)
{
    bool has_no_other_way = setup->network.forced && setup->network.kind == TRANSPORT_TUNNEL;

    return setup->is_origin || (has_no_other_way && setup->origins != ORIGINS_AT_SOURCE);
}

static bool join_network(struct agent *agent, struct error *error)
{
    const struct setup *setup = &agent->setup;

    if (!network_open(&agent->network, &setup->network,
                      &(struct tunnel_carrier){send_through_tunnel, agent}, error))
        return false;
    agent->links =
        links_create(agent->loop,
                     &(struct links_config){.self = setup->self,
                                            .host_count = setup->host_count,
                                            .key = setup->key,
                                            .network = &agent->network,
                                            .send_limit = setup->network.send_limit,
                                            .compare_paths = setup->network.compare_paths,
                                            .tunnels = opens_tunnels(setup)},
                     error);
    return agent->links != NULL;
}

static void fail_origin(void *context, const struct error *cause)
{
    origin_fail(&((struct agent *)context)->origin, cause);
}

static bool start_transfer(struct agent *agent, struct error *error)
{
    const struct setup *setup = &agent->setup;
    bool receives = setup->request.kind != SINK_NONE;
    struct block_io *origin_io;

    if (!origin_open(&agent->origin, setup, &origin_io, error))
        return false;

    preamble_io_init(&agent->io, &agent->sink->io, agent->preamble, setup->preamble_length,
                     setup->params.block_size);
    agent->participant = (struct participant){
        .host_count = setup->host_count, .send = send_to_coordinator, .planned = follow_plan};
    return (agent->workers = workers_create_for_blocks(agent->loop, setup->threads, error)) &&
           (agent->stepper = workers_create(agent->loop, 1, error)) &&
           participant_start(&agent->participant,
                             (struct transfer_config){.id = JOB_TRANSFER,
                                                      .self = setup->self,
                                                      .source = setup->source,
                                                      .key = setup->key,
                                                      .params = setup->params,
                                                      .forgets_from = NO_BLOCK,
                                                      .loop = agent->loop,
                                                      .links = agent->links,
                                                      .workers = agent->workers,
                                                      .origin_io = origin_io,
                                                      .sink_io = receives ? &agent->io.io : NULL,
                                                      .origin_failed = fail_origin,
                                                      .sink_failed = agent_fail_sink,
                                                      .advanced = agent_advance,
                                                      .context = agent},
                             error);
}

/* The bootstrap has left the working folder elsewhere. Commands and relative paths start here. */
static bool go_home(struct agent *agent, struct error *error)
{
    const char *home = getenv(getenv(LOGIN_HOME_VARIABLE) ? LOGIN_HOME_VARIABLE : "HOME");

    if (agent->has_gone_home)
        return true;
    agent->has_gone_home = true;
    if (home && chdir(home) == 0)
        return (setenv("PWD", home, 1) == 0 && unsetenv(LOGIN_HOME_VARIABLE) == 0) ||
               FAIL_MEMORY(error);
    agent->home_failure = home ? errno : ENOENT;
    return chdir("/") == 0 || FAIL_ERRNO(error, "/");
}

static bool check_start_of(const struct agent *agent, const char *path, const char *name,
                           struct error *error)
{
    errno = agent->home_failure;
    return errno == 0 || !*path || *path == '/' ||
           FAIL_ERRNO(error, "cannot enter the home folder, where a relative %s starts", name);
}

/* Decodes a message from a copy of its bytes, so that what it points to lasts. */
static bool keep_message(struct span bytes, struct buffer *copy, struct control *message,
                         struct error *error)
{
    buffer_append(copy, bytes.data, bytes.length);
    if (copy->failed)
        return FAIL_MEMORY(error);
    return control_decode(buffer_span(copy), 1, message) || FAIL(error, MALFORMED);
}

static bool begin_survey(struct agent *agent, struct span bytes, struct error *error)
{
    struct control message;
    struct survey_order *order = &message.survey;

    if (!keep_message(bytes, &agent->survey_bytes, &message, error) || !go_home(agent, error))
        return false;
    for (struct reader paths = reader_over(order->request.paths); paths.left > 0;) {
        const char *path = path_strip_home(wire_get_string(&paths));

        if (!check_start_of(agent, path, "path", error))
            return false;
        wire_put_string(&agent->survey_paths, path);
    }
    order->request.paths = buffer_span(&agent->survey_paths);
    if (*order->request.delta_from)
        order->request.delta_from = path_strip_home(order->request.delta_from);
    agent->setup.timeout = order->timeout;
    agent->setup.report_interval = order->report_interval;
    timer_start(&agent->tick, order->report_interval);
    return (!agent->survey_paths.failed || FAIL_MEMORY(error)) &&
           origin_survey(&agent->origin, order, error);
}

static bool set_up(struct agent *agent, struct span bytes, struct error *error)
{
    const struct setup *setup = &agent->setup;
    struct totals payload = {0};
    struct control message;

    if (!keep_message(bytes, &agent->setup_bytes, &message, error))
        return false;

    bool receives = message.setup.request.kind != SINK_NONE;
    agent->setup = message.setup;
    if (setup->threads == 0)
        agent->setup.threads = params_choose_threads(network_link_rate(&setup->network));
    if (!setup->cleans_cache)
        bootstrap_hold_agent();
    if (!go_home(agent, error) ||
        !check_start_of(agent, setup->request.destination, "DEST", error) ||
        !(agent->preamble = memory_allocate(receives ? setup->preamble_length : 0, 1, error)) ||
        !agent_open_sink(agent, setup->request.kind, 0, error) || !join_network(agent, error) ||
        !start_transfer(agent, error) ||
        !origin_offer(&agent->origin, agent->participant.transfer, &payload, error) ||
        (setup->request.ranks > 0 &&
         !rendezvous_port_reserve(&agent->rendezvous, &setup->network.transport, error)))
        return false;

    agent->phase = receives ? AGENT_PREAMBLE : AGENT_SERVING;
    transfer_on_room(agent->participant.transfer, agent->io.blocks, false);
    control_send(&agent->channel,
                 &(struct control){CONTROL_HELLO,
                                   .hello = {agent->network.addresses, network_machine(),
                                             agent->network.remark.text, agent->rendezvous.point,
                                             agent->rendezvous.torch_address,
                                             agent->rendezvous.torch_port, payload}});
    timer_start(&agent->tick, setup->report_interval);
    return true;
}

static bool obey_before_setup(struct agent *agent, struct span bytes, struct error *error)
{
    struct buffer *files = &agent->origin.files;
    struct control message;

    if (!control_decode(bytes, 1, &message))
        return FAIL(error, MALFORMED);
    switch (message.kind) {
    case CONTROL_SETUP:
        return set_up(agent, bytes, error);
    case CONTROL_SURVEY:
        return agent->survey_bytes.length == 0 ? begin_survey(agent, bytes, error)
                                               : FAIL(error, OUT_OF_TURN);
    case CONTROL_LIST:
        return origin_send_listing(&agent->origin) || FAIL(error, OUT_OF_TURN);
    case CONTROL_ATTACHMENT:
        buffer_append(files, message.bulk.bytes.data, message.bulk.bytes.length);
        return !files->failed || FAIL_MEMORY(error);
    case CONTROL_LEAVE:
        agent_leave(agent, true);
        return true;
    default:
        return message.kind == CONTROL_PING || FAIL(error, OUT_OF_TURN);
    }
}

static bool begin_commit(struct agent *agent, struct span bytes, struct error *error)
{
    struct sink *sink = agent->sink;
    struct control message;

    if (!keep_message(bytes, &agent->order_bytes, &message, error))
        return false;
    sink->order = message.order;
    if (sink->ops->start && !sink->ops->start(sink, error))
        return false;
    agent_begin_step(agent);
    return true;
}

/*
 * A download has no origin that could confirm it. The launcher wants the sums that this host made.
 */
static bool confirm(struct agent *agent)
{
    if (!agent->setup.request.is_download)
        return origin_confirm(&agent->origin);
    if (agent->phase != AGENT_STAGED)
        return false;
    control_attach(&agent->channel, buffer_span(&agent->sink->sums));
    control_send(&agent->channel, &(struct control){CONTROL_CONFIRMED, .confirmation.warning = ""});
    return true;
}

static bool lend(struct agent *agent, struct loan_order order)
{
    if (!agent->lender.sink)
        agent->lender = (struct lender){agent->sink, .channel = &agent->channel};
    return lender_take_order(&agent->lender, agent->workers, order);
}

static bool obey(struct agent *agent, struct span bytes, struct error *error)
{
    struct transport *tunnel = agent->network.transports[TRANSPORT_TUNNEL];
    struct control message;

    if (!control_decode(bytes, agent->setup.host_count, &message))
        return FAIL(error, MALFORMED);
    switch (message.kind) {
    case CONTROL_BROADCAST:
        return participant_receive(&agent->participant, message.bulk.bytes, error);
    case CONTROL_END:
        if (!agent->end_known)
            agent->end = message.totals;
        agent->end_known = true;
        return true;
    case CONTROL_COMMIT:
        if (agent->phase != AGENT_STAGED)
            break;
        return begin_commit(agent, bytes, error);
    case CONTROL_TAKE_OVER:
        if (agent->phase != AGENT_STAGED || !agent->is_sharing)
            break;
        agent->is_sharing = false;
        agent->phase = AGENT_PREAMBLE;
        return agent_open_sink(agent, agent->setup.request.kind, message.host, error);
    case CONTROL_CONFIRM:
        return confirm(agent) || FAIL(error, OUT_OF_TURN);
    case CONTROL_ATTACHMENT:
        buffer_append(&agent->attachment, message.bulk.bytes.data, message.bulk.bytes.length);
        return !agent->attachment.failed || FAIL_MEMORY(error);
    case CONTROL_HELD_BLOCKS:
        if (agent->phase != AGENT_BLOCKS || !origin_awaits_held_blocks(&agent->origin))
            break;
        return origin_take_held_blocks(&agent->origin, buffer_span(&agent->attachment), error);
    case CONTROL_BORROW:
        if (agent->phase < AGENT_BLOCKS || agent->is_sharing || !lend(agent, message.loan))
            break;
        return true;
    case CONTROL_TUNNEL:
        if (!tunnel)
            break;
        tunnel_deliver(tunnel, message.tunnel.end, message.tunnel.packet);
        return true;
    case CONTROL_OUTPUT_TAKEN:
        if (!agent->sink->ops->resume_output)
            break;
        agent->sink->ops->resume_output(agent->sink);
        return true;
    case CONTROL_LEAVE:
        agent_leave(agent, message.keep_partial);
        return true;
    case CONTROL_PING:
        return true;
    default:
        break;
    }
    return FAIL(error, OUT_OF_TURN);
}

static void receive(struct channel *channel, struct span bytes)
{
    struct agent *agent = CONTAINER_OF(channel, struct agent, channel);
    struct error error;

    agent->unheard_for = 0;
    if (agent->leaving)
        return;
    if ((agent->phase == AGENT_NEW ? obey_before_setup : obey)(agent, bytes, &error))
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
    if (agent->phase != AGENT_COMMITTING)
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
    (void)unlink(path); /* sshd never removes the socket. */
    return fd;
}

static bool open_channel(struct agent *agent, const char *socket_path, struct error *error)
{
    static const char ready[] = "\n" BOOT_READY "\n";
    int input = STDIN_FILENO, output = STDOUT_FILENO;

    /* Under Slurm the channel is a TCP socket. On anything else this fails, and does no harm. */
    (void)setsockopt(STDOUT_FILENO, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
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
    channel_drain(&agent->channel, LEAVING_PATIENCE);
    sink_cancel(agent->sink);
    /* Threads that are stuck on a disk still use the rest, so it all goes with the process. */
    if (!origin_stop(&agent->origin, LEAVING_PATIENCE) ||
        !workers_destroy(agent->stepper, LEAVING_PATIENCE) ||
        !workers_destroy(agent->workers, LEAVING_PATIENCE))
        _exit(EXIT_FAILURE);
    transfer_destroy(agent->participant.transfer);
    links_destroy(agent->links);
    network_close(&agent->network);
    if (!sink_destroy(agent->sink, agent->keep_partial))
        _exit(EXIT_FAILURE);
    rendezvous_port_release(&agent->rendezvous);
    origin_free(&agent->origin);
    lender_free(&agent->lender);
    buffer_free(&agent->attachment);
    free(agent->preamble);
    buffer_free(&agent->survey_bytes);
    buffer_free(&agent->survey_paths);
    buffer_free(&agent->setup_bytes);
    buffer_free(&agent->order_bytes);
    channel_close(&agent->channel);
    wakeup_stop(&agent->sink_changed);
    signals_stop(&agent->signals);
    loop_destroy(agent->loop);
}

bool agent_run(const char *socket_path, struct error *error)
{
    /* Until the setup comes the timeout is long, as the launcher may have thousands of logins. */
    struct agent agent = {.setup = {.timeout = 120 * SECOND, .report_interval = SECOND},
                          .rendezvous = RENDEZVOUS_PORT_NONE};

    agent.loop = loop_create(error);
    if (!agent.loop)
        return false;
    agent.origin.loop = agent.loop;
    agent.origin.channel = &agent.channel;
    timer_init(&agent.tick, agent.loop, tick, &agent);
    timer_start(&agent.tick, agent.setup.report_interval);

    bool ok = signals_start(&agent.signals, agent.loop, 0, take_signal, &agent, error) &&
              wakeup_start(&agent.sink_changed, agent.loop, agent_advance, &agent, error) &&
              open_channel(&agent, socket_path, error) && loop_run(agent.loop, error);
    shut_down(&agent);
    /* The launcher reads this from standard error. */
    return ok && (!*agent.channel_failure.text || FAIL(error, "%s", agent.channel_failure.text));
}
