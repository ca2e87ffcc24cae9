#include "job/agent.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/io.h"
#include "base/signals.h"
#include "job/control.h"
#include "job/stall.h"
#include "launch/bootstrap.h"
#include "payload/preamble.h"
#include "relay/engine.h"
#include "relay/transfer.h"

#define FINDINGS_PER_MESSAGE (256 * KIB)
#define PARTING_PATIENCE SECOND

/* The sink is at work on a worker in those that end in -ING. */
enum phase {
    PHASE_NEW,
    PHASE_PREAMBLE,
    PHASE_PREPARING,
    PHASE_BLOCKS,
    PHASE_FINISHING,
    PHASE_STAGED,
    PHASE_COMMITTING,
    PHASE_COMMITTED,
};

struct agent {
    struct loop *loop;
    struct channel channel;
    struct signals signals;
    struct timer tick;
    struct bell news;

    struct buffer setup_bytes; /* what `setup` points into */
    struct setup setup;
    struct transport *transport;
    struct peers *peers;
    struct workers *workers;
    struct sink *sink;
    uint8_t *preamble;
    struct prefaced_store store;
    struct transfer *transfer;

    enum phase phase;
    bool end_known;
    struct totals end;
    uint64_t unread;
    bool outcome_sent;
    bool leaving;
    bool keep_partial;

    struct workers *stepper; /* one thread for the sink's steps, so that relaying goes on */
    struct task step;
    bool step_succeeded;
    struct error step_error;

    micros unheard_for; /* in ticks' time, which a pause of this process is not */
    struct stall_watch disk;
};

static void advance(void *context);

/* A switch that has begun is carried through. */
static void leave(struct agent *agent, bool keep_partial)
{
    if (!agent->leaving)
        agent->keep_partial = keep_partial;
    agent->leaving = true;
    if (agent->phase != PHASE_COMMITTING)
        loop_quit(agent->loop);
}

static void send_findings(struct agent *agent)
{
    struct reader rest = reader_over(buffer_span(&agent->sink->findings));

    while (rest.left > 0) {
        struct span part = {rest.at, rest.left};

        while (rest.left > 0 && part.length - rest.left < FINDINGS_PER_MESSAGE)
            get_finding(&rest);
        part.length -= rest.left;
        control_send(&agent->channel, &(struct control){CONTROL_FINDINGS, .bulk = {0, part}});
    }
}

/* `failure` is NULL for success. While a step runs, the sink's results are not to be read. */
static void send_outcome(struct agent *agent, const struct error *failure)
{
    struct outcome outcome = {
        .error = failure ? failure->text : "", .landed_as = "", .exit_status = -1};
    struct sink *sink = agent->sink;
    struct report report;

    if (agent->outcome_sent)
        return;
    agent->outcome_sent = true;
    if (agent->transfer) {
        transfer_report(agent->transfer, &report);
        outcome.damaged = report.damaged;
        outcome.new_bytes = transfer_tally(agent->transfer).new_bytes;
        outcome.exit_status = sink->exit_status;
        outcome.switched = sink->switched;
    }
    if (!failure) {
        if (omissions_describe(&sink->omissions, &sink->warnings))
            put_u8(&sink->warnings, 0);
        if (sink->findings.failed)
            outcome.error = "out of memory";
        outcome.warnings = buffer_span(&sink->warnings);
        outcome.landed_as = sink->landed_as;
        send_findings(agent);
    }
    control_send(&agent->channel, &(struct control){CONTROL_OUTCOME, .outcome = outcome});
}

/* A partial copy is not left to fill a disk that has just failed. */
static void fail(void *context, const struct error *cause)
{
    struct agent *agent = context;

    send_outcome(agent, cause);
    leave(agent, false);
}

static void run_step(struct task *task, unsigned worker)
{
    struct agent *agent = CONTAINER_OF(task, struct agent, step);
    struct sink *sink = agent->sink;
    struct error *error = &agent->step_error;

    if (agent->phase == PHASE_PREPARING)
        agent->step_succeeded = sink->ops->prepare(
            sink, (struct span){agent->preamble, agent->setup.preamble_length}, error);
    else if (agent->phase == PHASE_FINISHING)
        agent->step_succeeded = sink->ops->finish(sink, agent->end.blocks, agent->end.bytes, error);
    else if (agent->setup.request.kind == SINK_CLEAN)
        agent->step_succeeded = agent_cache_clean(error);
    else
        agent->step_succeeded = !sink->ops->commit || sink->ops->commit(sink, error);
}

static void end_step(struct task *task)
{
    struct agent *agent = CONTAINER_OF(task, struct agent, step);
    struct tally tally = transfer_tally(agent->transfer);

    agent->phase++;
    if (!agent->step_succeeded) {
        fail(agent, &agent->step_error);
        return;
    }
    if (agent->phase == PHASE_STAGED)
        control_send(&agent->channel,
                     &(struct control){CONTROL_STAGED,
                                       .totals = {agent->end.blocks, tally.bytes, tally.digest}});
    if (agent->phase == PHASE_COMMITTED && !agent->sink->ends_by_itself)
        send_outcome(agent, NULL);
    if (agent->leaving)
        loop_quit(agent->loop);
    else
        advance(agent);
}

static void begin_step(struct agent *agent)
{
    agent->phase++;
    agent->step = (struct task){.run = run_step, .done = end_step};
    workers_submit(agent->stepper, &agent->step);
}

/* Called whenever anything has happened that may let the job go on. */
static void advance(void *context)
{
    struct agent *agent = context;
    struct sink_status status;
    struct error error;

    if (agent->phase == PHASE_PREAMBLE && transfer_low(agent->transfer) == agent->store.blocks)
        begin_step(agent);
    if (agent->phase < PHASE_BLOCKS || agent->leaving ||
        (agent->phase > PHASE_BLOCKS && !agent->sink->ends_by_itself))
        return;

    enum sink_state state = agent->sink->ops->status(agent->sink, &status, &error);
    if (state == SINK_FAILED) {
        fail(agent, &error);
        return;
    }
    agent->unread = status.unread;
    if (state == SINK_SUCCEEDED)
        send_outcome(agent, NULL);
    if (agent->phase > PHASE_BLOCKS)
        return;
    if (agent->end_known)
        status.room = MIN(status.room, agent->end.blocks);
    transfer_on_room(agent->transfer, agent->store.blocks + status.room, status.has_old_content);
    if (agent->end_known &&
        transfer_low(agent->transfer) == agent->store.blocks + agent->end.blocks)
        begin_step(agent);
}

/* Waiting for a command to read its input is no disk operation. */
static void watch_disk(struct agent *agent)
{
    struct sink *sink = agent->sink;
    uint64_t activity =
        workers_completed(agent->workers) + workers_completed(agent->stepper) + sink->strides;
    bool busy = workers_pending(agent->workers) > 0 || sink->disk_busy ||
                (workers_pending(agent->stepper) > 0 && !sink->ends_by_itself);
    struct error error;

    if (!is_stalled(&agent->disk, busy, activity, agent->setup.report_interval,
                    agent->setup.timeout))
        return;
    error_set(&error, "%s: the disk has made no progress for %s", agent->setup.request.destination,
              format_duration(to_seconds(agent->disk.idle_for)).text);
    fail(agent, &error);
    loop_quit(agent->loop);
}

static void tick(void *context)
{
    struct agent *agent = context;
    struct control message = {.kind = CONTROL_REPORT};

    timer_start(&agent->tick, agent->setup.report_interval);
    agent->unheard_for += agent->setup.report_interval;
    if (agent->unheard_for > agent->setup.timeout) {
        if (agent->phase != PHASE_COMMITTING)
            send_outcome(
                agent, &(struct error){.text = "heard nothing from the launcher (see --timeout)"});
        leave(agent, true);
    }
    if (agent->phase == PHASE_NEW)
        return;
    transfer_report(agent->transfer, &message.progress.report);
    /* Hosts behind a slow reader have received as much as it has, but have also read it. */
    message.progress.bytes = transfer_tally(agent->transfer).bytes;
    message.progress.bytes -= MIN(agent->unread, message.progress.bytes);
    control_send(&agent->channel, &message);
    watch_disk(agent);
    advance(agent);
}

static void tell_of_link(struct agent *agent, enum control_kind kind, host_id supplier,
                         uint32_t plan, const char *text)
{
    control_send(&agent->channel, &(struct control){kind, .link = {supplier, plan, text}});
}

static void request_call(void *context, host_id supplier)
{
    tell_of_link(context, CONTROL_CALL_REQUEST, supplier, 0, "");
}

static void report_route(void *context, host_id supplier, const char *route)
{
    tell_of_link(context, CONTROL_ROUTE, supplier, 0, route);
}

static void report_trouble(void *context, host_id supplier, uint32_t plan, const char *cause)
{
    tell_of_link(context, CONTROL_TROUBLE, supplier, plan, cause);
}

static void send_output(void *context, int stream, struct span lines)
{
    struct agent *agent = context;

    control_send(&agent->channel,
                 &(struct control){CONTROL_OUTPUT, .bulk = {(uint32_t)stream, lines}});
}

/* The bootstrap has left the working folder elsewhere. */
static bool go_home(const struct sink_request *request, struct error *error)
{
    const char *home = getenv("HOME");

    if (home && chdir(home) == 0)
        return setenv("PWD", home, 1) == 0 || FAIL_MEMORY(error);
    if (*request->destination && *request->destination != '/')
        return FAIL_ERRNO(error, "cannot enter the home folder, where a relative DEST starts");
    return chdir("/") == 0 || FAIL_ERRNO(error, "/");
}

static bool join_network(struct agent *agent, struct error *error)
{
    const struct setup *setup = &agent->setup;

    agent->transport = tcp_create(&setup->network, error);
    if (!agent->transport)
        return false;
    agent->peers =
        peers_create(agent->loop,
                     &(struct peers_config){setup->self, setup->host_count, setup->key,
                                            agent->transport, request_call, report_route, agent},
                     error);
    return agent->peers != NULL;
}

static bool start_transfer(struct agent *agent, struct error *error)
{
    const struct setup *setup = &agent->setup;

    agent->sink = sink_create(&(struct sink_setting){setup->request, setup->terms.block_size,
                                                     setup->terms.window, agent->loop, &agent->news,
                                                     send_output, agent},
                              error);
    if (!agent->sink || !(agent->preamble = allocate(setup->preamble_length, 1, error)) ||
        !(agent->workers = workers_create(agent->loop, workers_suggested(), error)) ||
        !(agent->stepper = workers_create(agent->loop, 1, error)))
        return false;
    prefaced_store_init(&agent->store, &agent->sink->store, agent->preamble, setup->preamble_length,
                        setup->terms.block_size);
    agent->transfer = transfer_create(&(struct transfer_config){.id = JOB_TRANSFER,
                                                                .self = setup->self,
                                                                .key = setup->key,
                                                                .terms = setup->terms,
                                                                .lasting = NO_BLOCK,
                                                                .loop = agent->loop,
                                                                .peers = agent->peers,
                                                                .workers = agent->workers,
                                                                .store = &agent->store.store,
                                                                .failed = fail,
                                                                .advanced = advance,
                                                                .troubled = report_trouble,
                                                                .context = agent},
                                      error);
    return agent->transfer != NULL;
}

static bool set_up(struct agent *agent, struct span bytes, struct error *error)
{
    struct control message;

    put_raw(&agent->setup_bytes, bytes.data, bytes.length);
    if (!control_decode(buffer_span(&agent->setup_bytes), 1, &message) ||
        message.kind != CONTROL_SETUP)
        return FAIL(error, "the launcher's first message is malformed");
    agent->setup = message.setup;
    if (agent->setup.request.kind != SINK_CLEAN)
        agent_cache_hold();
    if (!go_home(&agent->setup.request, error) || !join_network(agent, error) ||
        !start_transfer(agent, error))
        return false;

    agent->phase = PHASE_PREAMBLE;
    transfer_on_room(agent->transfer, agent->store.blocks, false);
    control_send(
        &agent->channel,
        &(struct control){CONTROL_HELLO, .contact = {.addresses = agent->transport->addresses}});
    timer_start(&agent->tick, agent->setup.report_interval);
    return true;
}

static bool take_plan(struct agent *agent, const struct plan *plan, struct span address_list,
                      struct error *error)
{
    struct reader reader = reader_over(address_list);
    struct pair_addresses addresses;

    for (uint32_t i = 0; i <= plan->supplier_count; i++) {
        get_addresses(&reader, &addresses);
        if (reader.failed)
            return FAIL(error, "the launcher's plan is malformed");
        if (!peers_set_addresses(agent->peers,
                                 i < plan->supplier_count ? plan->suppliers[i].host : SOURCE_HOST,
                                 &addresses, error))
            return false;
    }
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
        begin_step(agent);
        return true;
    case CONTROL_CALL:
        if (!peers_set_addresses(agent->peers, message->contact.host, &message->contact.addresses,
                                 error))
            return false;
        peers_call_back(agent->peers, message->contact.host);
        return true;
    case CONTROL_OUTPUT_TAKEN:
        if (!agent->sink->ops->resume)
            break;
        agent->sink->ops->resume(agent->sink);
        return true;
    case CONTROL_LEAVE:
        leave(agent, message->keep_partial);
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
        advance(agent);
    else
        fail(agent, &error);
}

static void lose_launcher(struct channel *channel, const char *cause)
{
    leave(CONTAINER_OF(channel, struct agent, channel), true);
}

static void take_signal(void *context, int number)
{
    struct agent *agent = context;
    struct error error;

    if (number == SIGCHLD) {
        advance(agent);
        return;
    }
    error_set(&error, "the agent was ended by signal %d (%s)", number, strsignal(number));
    if (agent->phase != PHASE_COMMITTING)
        send_outcome(agent, &error);
    leave(agent, true);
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
        close_fd(&fd);
    }
    (void)unlink(path); /* sshd never would */
    return fd;
}

static bool open_channel(struct agent *agent, const char *socket_path, struct error *error)
{
    static const char ready[] = "\n" BOOT_READY "\n";
    int input = STDIN_FILENO, output = STDOUT_FILENO;

    if (!write_all(STDOUT_FILENO, ready, strlen(ready)))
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
    if (agent->sink && agent->sink->ops->interrupt)
        agent->sink->ops->interrupt(agent->sink);
    /* Threads that are stuck on a disk still use the rest, so it all goes with the process. */
    if (!workers_destroy(agent->stepper, PARTING_PATIENCE) ||
        !workers_destroy(agent->workers, PARTING_PATIENCE))
        _exit(EXIT_FAILURE);
    transfer_destroy(agent->transfer);
    peers_destroy(agent->peers);
    transport_destroy(agent->transport);
    if (!sink_destroy(agent->sink, agent->keep_partial))
        _exit(EXIT_FAILURE);
    free(agent->preamble);
    buffer_free(&agent->setup_bytes);
    channel_close(&agent->channel);
    bell_stop(&agent->news);
    signals_stop(&agent->signals);
    loop_destroy(agent->loop);
}

bool agent_run(const char *socket_path, struct error *error)
{
    /* Until the launcher says otherwise. It may be busy logging in to thousands of others. */
    struct agent agent = {.setup = {.timeout = 120 * SECOND, .report_interval = SECOND}};

    agent.loop = loop_create(error);
    if (!agent.loop)
        return false;
    timer_init(&agent.tick, agent.loop, tick, &agent);
    timer_start(&agent.tick, agent.setup.report_interval);

    bool ok = signals_start(&agent.signals, agent.loop, 0, take_signal, &agent, error) &&
              bell_start(&agent.news, agent.loop, advance, &agent, error) &&
              open_channel(&agent, socket_path, error) && loop_run(agent.loop, error);
    shut_down(&agent);
    return ok;
}
