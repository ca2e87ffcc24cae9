#include "launch/login_queue.h"

#include <unistd.h>

#include "base/io.h"
#include "base/workers.h"
#include "launch/container.h"
#include "launch/limits.h"
#include "launch/login.h"
#include "launch/slurm.h"
#include "launch/slurm_step.h"

#define TICK (100 * MILLISECOND)

/* A login that takes longer is waiting on the network, and no longer counts as under way. */
#define SLOW_LOGIN (3 * SECOND)

/* ssh's own timeout should come first, since it can say more. */
#define TIMEOUT_MARGIN SECOND

/* A person may be typing a password. sshd allows as long. */
#define PROMPT_PATIENCE (120 * SECOND)

#define EXIT_PATIENCE (300 * MILLISECOND)

enum {
    LOGINS_AT_ONCE = 64,
    LOGINS_AT_ONCE_WHEN_BUSY = 8, /* sshd's default MaxStartups begins to refuse at 10. */
    ATTEMPTS_MAX = 8,
    SRUN_TASKS = 6,  /* An srun is two processes, with their threads. */
    EXEC_TASKS = 16, /* kubectl, docker and podman are Go programs, with many threads. */
    AGENT_TASKS = 3, /* An agent's threads, not counting its workers. */
};

enum login_state {
    LOGIN_HELD, /* It waits for Slurm's common step. */
    LOGIN_WAITING,
    LOGIN_RUNNING,
    LOGIN_OVER,
};

struct entry {
    struct login login;
    enum login_state state;
    int task_socket; /* The socket of its task in the common step until the login starts, or -1. */
    bool is_counted; /* Whether the login counts towards the queue's `at_once_max`. */
    micros not_before; /* The earliest time for the next attempt. */
    bool is_routed;    /* Whether the login's `jump` has been guessed. */
};

struct login_queue {
    struct login_context context;
    struct launch_events events;
    struct jumps jumps;
    struct slurm_step *step;
    size_t own_steps; /* The number of hosts that the common step has left out. */
    struct entry *entries;
    size_t count;
    size_t first_waiting; /* No entry before this one is LOGIN_WAITING. */
    size_t counted;       /* The number of entries that have `is_counted`. */
    size_t at_once_max;
    struct timer start_timer;
    struct timer tick;
};

static void set_state(struct login_queue *queue, struct entry *entry, enum login_state state)
{
    queue->counted -= entry->is_counted;
    entry->is_counted = state == LOGIN_RUNNING;
    queue->counted += entry->is_counted;
    entry->state = state;
    if (state == LOGIN_OVER) {
        io_close(&entry->task_socket);
        delivery_end(&entry->login.delivery);
        jump_open(entry->login.jump, entry->login.host);
    }
    timer_soon(&queue->start_timer);
}

static void enqueue(struct login_queue *queue, struct entry *entry)
{
    queue->first_waiting = MIN(queue->first_waiting, entry->login.index);
    set_state(queue, entry, LOGIN_WAITING);
}

/* Only a second attempt shows for sure that a host is busy, but a jump host is likely to be. */
static void retry_later(struct login_queue *queue, struct entry *entry)
{
    if (entry->login.jump || entry->login.attempts > 1)
        queue->at_once_max = LOGINS_AT_ONCE_WHEN_BUSY;
    entry->not_before = clock_now() + entry->login.attempts * TICK;
    enqueue(queue, entry);
}

/* Adds to `cause` what the server's part in a failed login was, and keeps a pilot's refusal. */
static void blame_server(struct login *login, struct error *cause)
{
    if (login_was_turned_away(login))
        error_advise(cause,
                     "sshd%s turns logins away: it has too many (MaxStartups), or it shuts out "
                     "this address for a while after failed ones (PerSourcePenalties)",
                     login->jump ? " there or on the jump host" : "");
    if (!jump_has_pilot(login->jump, login->host) || login->delivery.stage != DELIVERY_UNHEARD ||
        !ssh_jump_was_refused(buffer_text(&login->error_text)))
        return;
    error_prefix(cause, "the jump host %s", login->jump->name.text);
    jump_close(login->jump, login->host, cause);
}

static void login_ended(struct login_context *context, size_t index, int channel,
                        const struct error *cause)
{
    struct login_queue *queue = CONTAINER_OF(context, struct login_queue, context);
    struct entry *entry = &queue->entries[index];

    if (!cause) {
        set_state(queue, entry, LOGIN_OVER);
        queue->events.ready(queue->events.context, index, channel);
    } else if (entry->login.attempts < ATTEMPTS_MAX && login_was_turned_away(&entry->login)) {
        retry_later(queue, entry);
    } else {
        struct error blamed = *cause;

        blame_server(&entry->login, &blamed);
        set_state(queue, entry, LOGIN_OVER);
        queue->events.failed(queue->events.context, index, &blamed);
    }
}

/* A guess is enough to make a host wait for a pilot, but not to fail it. */
static bool route(struct login_queue *queue, struct entry *entry, struct error *error)
{
    const struct ssh_client *ssh = &queue->context.ssh;
    struct login *login = &entry->login;

    if (!entry->is_routed && !jumps_guess(&queue->jumps, ssh, login->host, &login->jump, error))
        return false;
    entry->is_routed = true;
    return !jump_refusal(login->jump) ||
           jumps_look_up(&queue->jumps, ssh, login->host, &login->jump, error);
}

static bool start_process_or_task(struct entry *entry, struct error *error)
{
    int socket = entry->task_socket;

    entry->task_socket = -1;
    return socket >= 0 ? login_start_task(&entry->login, socket, error)
                       : login_start(&entry->login, error);
}

/* Starts the login or fails it, unless it has to wait for a pilot. */
static void start_login(struct login_queue *queue, struct entry *entry)
{
    struct login *login = &entry->login;
    struct error error;
    bool ok = route(queue, entry, &error);

    if (ok && jump_holds_back(login->jump, login->host))
        return;
    set_state(queue, entry, LOGIN_RUNNING);
    if (ok && jump_refusal(login->jump))
        login_ended(&queue->context, login->index, -1, jump_refusal(login->jump));
    else if (!ok || !start_process_or_task(entry, &error))
        login_ended(&queue->context, login->index, -1, &error);
}

/* Each start blocks the loop, so after a tick's time the logins that are under way get a turn. */
static void start_logins(void *context)
{
    struct login_queue *queue = context;
    micros now = clock_now();

    for (size_t i = queue->first_waiting; i < queue->count && queue->counted < queue->at_once_max;
         i++) {
        struct entry *entry = &queue->entries[i];

        if (entry->state == LOGIN_WAITING && entry->not_before <= now) {
            if (clock_now() - now > TICK) {
                timer_start(&queue->start_timer, MILLISECOND);
                return;
            }
            start_login(queue, entry);
        }
        if (i == queue->first_waiting && entry->state != LOGIN_WAITING)
            queue->first_waiting++;
    }
    /* Starting a login has armed this timer again, but there is nothing more to start. */
    timer_stop(&queue->start_timer);
}

/* Ends the logins that have been idle for too long, and lets retries begin when they are due. */
static void tick(void *context)
{
    struct login_queue *queue = context;
    micros now = clock_now();
    bool unfinished = false;
    struct error error;

    for (size_t i = 0; i < queue->count; i++) {
        struct entry *entry = &queue->entries[i];
        micros idle = now - entry->login.active_at;

        unfinished |= entry->state != LOGIN_OVER;
        if (entry->state != LOGIN_RUNNING || entry->login.exit_check.armed)
            continue;

        micros timeout = queue->context.options.timeout;
        bool logged_in = entry->login.delivery.stage != DELIVERY_UNHEARD;
        /* Unless the first server has yet to decide, a slow pilot waits for a dead host. */
        if (logged_in || (idle > SLOW_LOGIN && (entry->login.trace.greetings == 0 ||
                                                entry->login.trace.acceptances > 0)))
            jump_open(entry->login.jump, entry->login.host);
        if (queue->context.may_prompt && !logged_in)
            timeout = MAX(timeout, PROMPT_PATIENCE);
        if (idle > timeout + TIMEOUT_MARGIN) {
            login_stop(&entry->login);
            error_set(&error, "the login got no further for %s (see --timeout)",
                      format_duration(clock_seconds(timeout)).text);
            login_ended(&queue->context, i, -1, &error);
        } else if (idle > SLOW_LOGIN && entry->is_counted && !logged_in) {
            entry->is_counted = false;
            queue->counted--;
        }
    }
    if (unfinished) {
        timer_soon(&queue->start_timer);
        timer_start(&queue->tick, TICK);
    }
}

/* These are the events of Slurm's common step. A host that has been dropped is no longer held. */

static void take_task(void *context, size_t host, int socket)
{
    struct login_queue *queue = context;
    struct entry *entry = &queue->entries[host];

    if (entry->state != LOGIN_HELD) {
        io_close(&socket);
        return;
    }
    entry->task_socket = socket;
    entry->login.task = LOGIN_TASK_RUNNING;
    enqueue(queue, entry);
}

static void take_task_failure(void *context, size_t host, const struct error *cause)
{
    struct login_queue *queue = context;

    if (queue->entries[host].state == LOGIN_HELD)
        login_ended(&queue->context, host, -1, cause);
}

static void take_left_out(void *context, size_t host)
{
    struct login_queue *queue = context;
    struct error error;

    if (!limits_raise_tasks(++queue->own_steps, SRUN_TASKS, queue->context.options.threads, &error))
        take_task_failure(queue, host, &error);
    else if (queue->entries[host].state == LOGIN_HELD)
        enqueue(queue, &queue->entries[host]);
}

static void take_task_line(void *context, size_t host, const char *line)
{
    login_take_task_line(&((struct login_queue *)context)->entries[host].login, line);
}

static void take_step_warning(void *context, const char *text)
{
    const struct launch_events *events = &((struct login_queue *)context)->events;

    events->warned(events->context, text);
}

static bool prepare_step(struct login_queue *queue, const struct host *hosts, size_t count,
                         struct error *error)
{
    struct login_context *context = &queue->context;

    return slurm_job_load(&context->slurm, slurm_job_id(), context->options.timeout, error) &&
           (queue->step = slurm_step_create(
                &(struct slurm_step_config){.loop = context->loop,
                                            .job = &context->slurm,
                                            .hosts = hosts,
                                            .count = count,
                                            .command = buffer_text(&context->command),
                                            .options = &context->options,
                                            .events = {take_task, take_left_out, take_task_failure,
                                                       take_task_line, take_step_warning, queue}},
                error));
}

/* The default is srun if all hosts are in this Slurm job and no option needs another method. */
static bool choose_method(struct launch_options *options, const struct host *hosts, size_t count,
                          struct error *error)
{
    if (!launch_settle_options(options, error))
        return false;
    if (options->method == LAUNCH_SLURM)
        return slurm_check_hosts(hosts, count, error);
    if (options->method == LAUNCH_AUTO)
        options->method = slurm_check_hosts(hosts, count, error) ? LAUNCH_SLURM : LAUNCH_SSH;
    return !launch_enters_containers(options->method) ||
           container_check_hosts(options, hosts, count, error);
}

static bool raise_limits(const struct launch_options *options, size_t hosts, struct error *error)
{
    size_t tasks = options->method == LAUNCH_SLURM             ? 0
                   : options->method == LAUNCH_LOCAL           ? AGENT_TASKS + options->threads
                   : launch_enters_containers(options->method) ? EXEC_TASKS
                                                               : 1;

    /* A host needs its channel, its standard error, and a link if the launcher has to supply it. */
    return limits_raise_files(hosts, 3, error) &&
           limits_raise_tasks(hosts, tasks, options->threads, error);
}

static bool prepare_local(struct login_context *context, struct error *error)
{
    const struct launch_options *options = &context->options;

    /* With its real path, a local agent shows as relaycp in ps, and is not sought in PATH. */
    const char *agent = options->agent_path ? options->agent_path : "/proc/self/exe";
    if (!realpath(agent, context->agent_path))
        return FAIL_ERRNO(error, "cannot read the agent %s", agent);
    if (options->is_here)
        return true;
    return io_make_folders(options->local_folder, error) &&
           ((context->local_folder = realpath(options->local_folder, NULL)) ||
            FAIL_ERRNO(error, "--local %s", options->local_folder));
}

static bool prepare_remote(struct login_context *context, size_t hosts, struct error *error)
{
    const struct launch_options *options = &context->options;

    context->may_prompt =
        options->method == LAUNCH_SSH && hosts == 1 && tcgetpgrp(STDERR_FILENO) == getpgrp();
    bootstrap_put_command(&context->command, options->sudo);
    if (context->command.failed)
        return FAIL_MEMORY(error);
    if (!remote_shell_parse(&context->shell, launch_command(options), error))
        return false;
    if (options->method == LAUNCH_SSH)
        ssh_client_init(&context->ssh, &context->shell, options->user);
    return delivery_context_init(&context->deliveries, options->agent_path, hosts,
                                 options->listening, error);
}

static bool prepare_context(struct login_context *context, size_t hosts, struct error *error)
{
    const struct launch_options *options = &context->options;

    if (options->control == CONTROL_FORWARD) {
        /* TMPDIR is not used, because a socket's path must be short and hold no colon. */
        char folder[] = "/tmp/relaycp-control-XXXXXX";

        if (!mkdtemp(folder))
            return FAIL_ERRNO(error, "cannot create a folder in /tmp for --control forward");
        if (!(context->socket_folder = memory_copy_string(folder, error)))
            return false;
    }
    return options->method == LAUNCH_LOCAL ? prepare_local(context, error)
                                           : prepare_remote(context, hosts, error);
}

struct login_queue *login_queue_create(struct loop *loop, const struct host *hosts, size_t count,
                                       const struct launch_options *options,
                                       const struct launch_events *events, struct error *error)
{
    struct login_queue *queue = memory_allocate(1, sizeof *queue, error);

    if (!queue)
        return NULL;
    queue->context =
        (struct login_context){.loop = loop, .options = *options, .ended = login_ended};
    queue->events = *events;
    queue->at_once_max = LOGINS_AT_ONCE;
    timer_init(&queue->start_timer, loop, start_logins, queue);
    timer_init(&queue->tick, loop, tick, queue);
    queue->entries = memory_allocate(count, sizeof *queue->entries, error);
    if (!queue->entries || !choose_method(&queue->context.options, hosts, count, error) ||
        !raise_limits(&queue->context.options, count, error) ||
        !prepare_context(&queue->context, count, error) ||
        (queue->context.options.method == LAUNCH_SLURM &&
         !prepare_step(queue, hosts, count, error))) {
        login_queue_destroy(queue);
        return NULL;
    }
    for (; queue->count < count; queue->count++)
        queue->entries[queue->count] =
            (struct entry){.login = {.context = &queue->context,
                                     .host = &hosts[queue->count],
                                     .index = queue->count,
                                     .delivery.context = &queue->context.deliveries},
                           .state = queue->step ? LOGIN_HELD : LOGIN_WAITING,
                           .task_socket = -1};
    timer_soon(&queue->tick);
    return queue;
}

void login_queue_drop(struct login_queue *queue, size_t host)
{
    login_stop(&queue->entries[host].login);
    set_state(queue, &queue->entries[host], LOGIN_OVER);
}

void login_queue_explain_loss(struct login_queue *queue, size_t host)
{
    login_explain_end(&queue->entries[host].login);
}

/* The loop has ended, so this may sleep. */
static void reap_all(struct login_queue *queue)
{
    micros deadline = clock_now() + EXIT_PATIENCE;

    for (size_t i = 0; i < queue->count; i++)
        while (!login_reap(&queue->entries[i].login) && clock_now() < deadline)
            (void)usleep(500);
}

void login_queue_destroy(struct login_queue *queue)
{
    if (!queue)
        return;
    reap_all(queue);
    for (size_t i = 0; i < queue->count; i++) {
        login_free(&queue->entries[i].login);
        io_close(&queue->entries[i].task_socket);
    }
    slurm_step_destroy(queue->step);
    reap_all(queue);
    if (queue->context.socket_folder)
        (void)rmdir(queue->context.socket_folder); /* Nothing could be done about a failure. */
    timer_stop(&queue->start_timer);
    timer_stop(&queue->tick);
    remote_shell_free(&queue->context.shell);
    delivery_context_free(&queue->context.deliveries);
    buffer_free(&queue->context.command);
    slurm_job_free(&queue->context.slurm);
    jumps_free(&queue->jumps);
    free(queue->context.socket_folder);
    free(queue->context.local_folder);
    free(queue->entries);
    free(queue);
}
