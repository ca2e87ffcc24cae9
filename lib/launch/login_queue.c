/* Paces the logins, retries those that a busy server turned away, and times out the rest. */
#include "launch/login_queue.h"

#include <string.h>
#include <unistd.h>

#include "base/io.h"
#include "base/workers.h"
#include "launch/limits.h"
#include "launch/login.h"
#include "launch/slurm.h"

#define TICK (100 * MILLISECOND)

/* A login that takes longer is waiting on the network, and no longer counts against the pace. */
#define SLOW_LOGIN (3 * SECOND)

/* ssh's own timeout should come first, since it can say more. */
#define TIMEOUT_MARGIN SECOND

/* A person may be typing a password. sshd allows as long. */
#define PROMPT_PATIENCE (120 * SECOND)

#define EXIT_PATIENCE (300 * MILLISECOND)

enum {
    LOGINS_AT_ONCE = 64,
    LOGINS_AT_ONCE_WHEN_BUSY = 8, /* sshd's default MaxStartups begins to refuse at 10 */
    ATTEMPTS_MAX = 8,
    SRUN_TASKS = 6,  /* two processes, and their threads */
    AGENT_TASKS = 3, /* besides the workers */
};

enum progress {
    LOGIN_WAITING,
    LOGIN_UNDER_WAY,
    LOGIN_OVER,
};

struct seat {
    struct login login;
    enum progress progress;
    bool counted; /* against the pace */
    unsigned attempts;
    micros not_before;
};

struct login_queue {
    struct login_context context;
    struct launch_events events;
    struct seat *seats;
    size_t count;
    size_t first_waiting;
    size_t under_way;
    size_t pace;
    struct timer next;
    struct timer tick;
};

static void set_progress(struct login_queue *queue, struct seat *seat, enum progress progress)
{
    queue->under_way -= seat->counted;
    seat->counted = progress == LOGIN_UNDER_WAY;
    queue->under_way += seat->counted;
    seat->progress = progress;
    timer_soon(&queue->next);
}

static void login_ended(struct login_context *context, size_t index, int channel,
                        const struct error *cause)
{
    struct login_queue *queue = CONTAINER_OF(context, struct login_queue, context);
    struct seat *seat = &queue->seats[index];

    if (cause && seat->attempts < ATTEMPTS_MAX && !seat->login.running_agent &&
        !seat->login.handed_over && ssh_was_turned_away(buffer_text(&seat->login.complaints))) {
        queue->pace = LOGINS_AT_ONCE_WHEN_BUSY;
        queue->first_waiting = MIN(queue->first_waiting, index);
        seat->not_before = clock_now() + seat->attempts * TICK;
        set_progress(queue, seat, LOGIN_WAITING);
        return;
    }
    set_progress(queue, seat, LOGIN_OVER);
    if (cause)
        queue->events.failed(queue->events.context, index, cause);
    else
        queue->events.ready(queue->events.context, index, channel);
}

static void start_logins(void *context)
{
    struct login_queue *queue = context;
    micros now = clock_now();
    struct error error;

    for (size_t i = queue->first_waiting; i < queue->count && queue->under_way < queue->pace; i++) {
        struct seat *seat = &queue->seats[i];

        if (seat->progress == LOGIN_WAITING && seat->not_before <= now) {
            seat->attempts++;
            set_progress(queue, seat, LOGIN_UNDER_WAY);
            if (!login_start(&seat->login, &error))
                login_ended(&queue->context, i, -1, &error);
        }
        if (i == queue->first_waiting && seat->progress != LOGIN_WAITING)
            queue->first_waiting++;
    }
    timer_stop(&queue->next);
}

static void tick(void *context)
{
    struct login_queue *queue = context;
    micros now = clock_now();
    bool unfinished = false;
    struct error error;

    for (size_t i = 0; i < queue->count; i++) {
        struct seat *seat = &queue->seats[i];
        micros idle = now - seat->login.active_at;

        unfinished |= seat->progress != LOGIN_OVER;
        if (seat->progress != LOGIN_UNDER_WAY || seat->login.exit_check.armed)
            continue;

        micros timeout = queue->context.options.timeout;
        if (queue->context.may_prompt && !seat->login.logged_in)
            timeout = MAX(timeout, PROMPT_PATIENCE);
        if (idle > timeout + TIMEOUT_MARGIN) {
            login_stop(&seat->login);
            error_set(&error, "the login got no further for %s (see --timeout)",
                      format_duration(clock_seconds(timeout)).text);
            login_ended(&queue->context, i, -1, &error);
        } else if (idle > SLOW_LOGIN && seat->counted && !seat->login.logged_in) {
            seat->counted = false;
            queue->under_way--;
        }
    }
    if (unfinished) {
        timer_soon(&queue->next);
        timer_start(&queue->tick, TICK);
    }
}

/* Whatever only ssh can do, or a host outside the allocation, shows that ssh is meant. */
static bool choose_way(struct launch_options *options, const struct host *hosts, size_t count,
                       struct error *error)
{
    const char *for_ssh = options->local_folder                 ? "--local"
                          : options->remote_shell               ? "--rsh"
                          : options->user                       ? "--user"
                          : options->control == CONTROL_FORWARD ? "--control forward"
                                                                : NULL;

    if (options->way == LAUNCH_SLURM)
        return for_ssh ? FAIL(error, "%s does not go with --launcher slurm", for_ssh)
                       : slurm_check_hosts(hosts, count, error);
    if (options->local_folder)
        options->way = LAUNCH_LOCAL;
    else if (options->way == LAUNCH_AUTO && !for_ssh && slurm_check_hosts(hosts, count, error))
        options->way = LAUNCH_SLURM;
    else
        options->way = LAUNCH_SSH;
    return true;
}

static bool make_room(const struct launch_options *options, size_t hosts, struct error *error)
{
    size_t tasks = options->way == LAUNCH_SLURM   ? SRUN_TASKS
                   : options->way == LAUNCH_LOCAL ? AGENT_TASKS + workers_suggested()
                                                  : 1;

    /* The channel, standard error, and a link if the launcher has to supply the host. */
    return limits_raise_files(hosts, 3, error) && limits_raise_tasks(hosts, tasks, error);
}

static bool prepare_context(struct login_context *context, size_t hosts, struct error *error)
{
    struct launch_options *options = &context->options;

    /* By its real name, so that a local agent shows as relaycp in ps, and is not sought in PATH. */
    const char *agent = options->agent_path ? options->agent_path : "/proc/self/exe";
    if (!realpath(agent, context->agent_path))
        return FAIL_ERRNO(error, "cannot read the agent %s", agent);
    options->agent_path = context->agent_path;
    if (options->control == CONTROL_FORWARD) {
        /* Not TMPDIR: a socket's path must be short, and hold no colon. */
        char folder[] = "/tmp/relaycp-control-XXXXXX";

        if (!mkdtemp(folder))
            return FAIL_ERRNO(error, "cannot create a folder in /tmp for --control forward");
        if (!(context->socket_folder = memory_copy_string(folder, error)))
            return false;
    }
    if (options->local_folder)
        return io_make_folders(options->local_folder, error) &&
               ((context->local_folder = realpath(options->local_folder, NULL)) ||
                FAIL_ERRNO(error, "--local %s", options->local_folder));
    context->loader_size = hosts > 1 && options->listening ? loader_image_size : 0;
    context->unsettled = hosts;
    context->may_prompt =
        options->way == LAUNCH_SSH && hosts == 1 && tcgetpgrp(STDERR_FILENO) == getpgrp();
    return remote_shell_parse(&context->shell,
                              options->remote_shell ? options->remote_shell : "ssh", error) &&
           agent_image_load(&context->image, options->agent_path, error);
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
    queue->pace = LOGINS_AT_ONCE;
    timer_init(&queue->next, loop, start_logins, queue);
    timer_init(&queue->tick, loop, tick, queue);
    queue->seats = memory_allocate(count, sizeof *queue->seats, error);
    if (!queue->seats || !choose_way(&queue->context.options, hosts, count, error) ||
        !make_room(&queue->context.options, count, error) ||
        !prepare_context(&queue->context, count, error)) {
        login_queue_destroy(queue);
        return NULL;
    }
    for (; queue->count < count; queue->count++)
        queue->seats[queue->count].login = (struct login){
            .context = &queue->context, .host = &hosts[queue->count], .index = queue->count};
    timer_soon(&queue->tick);
    return queue;
}

void login_queue_drop(struct login_queue *queue, size_t host)
{
    login_stop(&queue->seats[host].login);
    set_progress(queue, &queue->seats[host], LOGIN_OVER);
}

void login_queue_explain_loss(struct login_queue *queue, size_t host)
{
    login_explain_end(&queue->seats[host].login);
}

/* The loop has ended, so this may sleep. */
static void reap_all(struct login_queue *queue)
{
    micros deadline = clock_now() + EXIT_PATIENCE;

    for (size_t i = 0; i < queue->count; i++)
        while (!login_reap(&queue->seats[i].login) && clock_now() < deadline)
            (void)usleep(500);
}

void login_queue_destroy(struct login_queue *queue)
{
    if (!queue)
        return;
    reap_all(queue);
    for (size_t i = 0; i < queue->count; i++)
        login_free(&queue->seats[i].login);
    reap_all(queue);
    if (queue->context.socket_folder)
        (void)rmdir(queue->context.socket_folder); /* nothing more could be done about it */
    timer_stop(&queue->next);
    timer_stop(&queue->tick);
    remote_shell_free(&queue->context.shell);
    agent_image_free(&queue->context.image);
    free(queue->context.socket_folder);
    free(queue->context.local_folder);
    free(queue->seats);
    free(queue);
}
