#include "launch/slurm_step.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/io.h"
#include "base/process.h"
#include "base/text.h"
#include "hosts/fold.h"
#include "launch/slurm_listener.h"
#include "launch/slurm_srun.h"

#define TASK_STARTED "relaycp-task:started "
#define TASK_DIALLED "relaycp-task:dialled "
#define TASK_ENDED "relaycp-task:ended"

/* srun says "Task launch for StepId=7.0 failed on node n2: Communication connection failure". */
#define SRUN_FAILED_ON " failed on node "

#define READ_SIZE (4 * KIB)

/* srun's own timeout should come first, since it can say more. */
#define TIMEOUT_MARGIN SECOND

/* This is enough for a connection's first packet to be lost twice. */
#define DIAL_PATIENCE (4 * SECOND)

/* Once srun has named a node that failed, it names the others at once, and then is slow to exit. */
#define NAMING_PATIENCE (200 * MILLISECOND)

/* Slurm records a step as cancelled unless srun sees it end. */
#define EXIT_PATIENCE SECOND

enum {
    FEW_STRAGGLERS = 2
};

enum task_state {
    TASK_ABSENT, /* The node is not in the step, or its task has connected and ended. */
    TASK_AWAITED,
    TASK_DIALLING,
    TASK_HELD,  /* It has dialled, and waits for the others. */
    TASK_STUCK, /* It has ended, with no socket. */
    TASK_RUNNING,
    TASK_STATES,
};

struct task {
    enum task_state state;
    int socket;              /* In TASK_HELD this is its socket, and otherwise -1. */
    struct phrase challenge; /* The task's own. */
};

struct slurm_step {
    struct slurm_step_config config;
    struct slurm_ports site_ports;
    struct slurm_listener listener;
    struct task *tasks;     /* One for each host. */
    struct lookup by_name;  /* It indexes `tasks`. */
    struct task **numbered; /* By srun's number. An item is NULL until that task has started. */
    size_t counts[TASK_STATES];
    struct timer patience;

    pid_t srun;            /* 0 if none runs. */
    struct watch output;   /* srun's standard output and error. */
    struct buffer pending; /* The part of a line that has been read. */
    bool has_lost_node;    /* srun has named a node on which it cannot start the task. */
    struct error remark;   /* The first error that srun or slurmstepd gave, or "". */
    struct error obstacle; /* The first line from a task that was dialling, or "". */
};

static void start(struct slurm_step *step);

static size_t index_of(const struct slurm_step *step, const struct task *task)
{
    return (size_t)(task - step->tasks);
}

static void set_state(struct slurm_step *step, struct task *task, enum task_state state)
{
    step->counts[task->state]--;
    step->counts[state]++;
    task->state = state;
    if (state != TASK_HELD)
        io_close(&task->socket);
}

static size_t count_members(const struct slurm_step *step)
{
    return step->config.count - step->counts[TASK_ABSENT];
}

static void fail(struct slurm_step *step, struct task *task, const struct error *cause)
{
    set_state(step, task, TASK_ABSENT);
    step->config.events.failed(step->config.events.context, index_of(step, task), cause);
}

static void leave_out(struct slurm_step *step, struct task *task)
{
    set_state(step, task, TASK_ABSENT);
    step->config.events.left_out(step->config.events.context, index_of(step, task));
}

static void say(const struct slurm_step *step, const struct task *task, const char *line)
{
    step->config.events.said(step->config.events.context, index_of(step, task), line);
}

/* Returns the step's next task after `task`, or its first for NULL. Returns NULL at the end. */
static struct task *next_member(const struct slurm_step *step, const struct task *task)
{
    for (size_t i = task ? index_of(step, task) + 1 : 0; i < step->config.count; i++)
        if (step->tasks[i].state != TASK_ABSENT)
            return &step->tasks[i];
    return NULL;
}

/* srun's child must live, to cancel the step. So this does not kill the group. */
static void stop_srun(struct slurm_step *step)
{
    if (step->srun > 0 && kill(step->srun, SIGKILL) == 0)
        (void)waitpid(step->srun, NULL, 0);
    step->srun = 0;
    watch_close(&step->output);
    timer_stop(&step->patience);
}

static void fail_all(struct slurm_step *step, const struct error *cause)
{
    stop_srun(step);
    slurm_listener_close(&step->listener);
    for (struct task *task = NULL; (task = next_member(step, task));)
        fail(step, task, cause);
}

/* The listener closes first, since an agent on this node may need its port. */
static void release_tasks(struct slurm_step *step)
{
    slurm_listener_close(&step->listener);
    for (struct task *task = NULL; (task = next_member(step, task));) {
        int socket = task->socket;

        /* The socket has room. If the task has gone, the login's first read shows that. */
        (void)dprintf(socket, "%s\n", task->challenge.text);
        task->socket = -1;
        set_state(step, task, TASK_RUNNING);
        step->config.events.connected(step->config.events.context, index_of(step, task), socket);
    }
}

/* Warns either of the tasks that are still `awaited`, or of those that cannot dial. */
static void warn_of_own_steps(const struct slurm_step *step, bool awaited)
{
    const char **labels = calloc(step->config.count, sizeof *labels);
    struct buffer text = {0};
    size_t count = 0;

    for (struct task *task = NULL; (task = next_member(step, task));)
        if (labels && task->state != TASK_HELD && (task->state == TASK_AWAITED) == awaited)
            labels[count++] = step->config.hosts[index_of(step, task)].label;
    if (count > 0) {
        fold_names(&text, labels, count);
        if (awaited)
            buffer_printf(&text, ": no task started in time (see --timeout), so each takes a job "
                                 "step of its own");
        else
            buffer_printf(
                &text,
                ": cannot connect to port %u of the launcher (%s), so each takes a job step "
                "of its own; one step for all needs bash on the nodes, and --ports that they "
                "can reach here",
                step->listener.port, *step->obstacle.text ? step->obstacle.text : "no answer");
        step->config.events.warned(step->config.events.context, buffer_text(&text));
    }
    buffer_free(&text);
    free(labels);
}

/* Call this when there is nothing more to wait for. Each new step has fewer nodes than the last. */
static void decide(struct slurm_step *step)
{
    size_t members = count_members(step);
    bool has_ended = !step->output.loop;
    struct error cause = step->remark;

    if (step->has_lost_node) {
        start(step);
    } else if (step->counts[TASK_HELD] == members && !has_ended) {
        timer_stop(&step->patience);
        release_tasks(step);
    } else if (step->counts[TASK_AWAITED] == members || step->counts[TASK_HELD] == members) {
        if (!has_ended)
            error_set(&cause, "srun started no task within %s (see --timeout)",
                      format_duration(clock_seconds(step->config.options->timeout)).text);
        else if (!*cause.text)
            error_set(&cause, "srun ended without a word");
        fail_all(step, &cause);
    } else {
        warn_of_own_steps(step, true);
        warn_of_own_steps(step, false);
        for (struct task *task = NULL; (task = next_member(step, task));)
            if (task->state != TASK_HELD)
                leave_out(step, task);
        start(step);
    }
}

/* Returns how long to wait, after some progress, for more. */
static micros choose_patience(const struct slurm_step *step)
{
    micros timeout = step->config.options->timeout;

    if (step->has_lost_node)
        return NAMING_PATIENCE;
    if (step->counts[TASK_AWAITED] == count_members(step))
        return timeout + TIMEOUT_MARGIN;
    /* Each straggler then takes a step of its own, so it pays to wait longer for many. */
    if (step->counts[TASK_AWAITED] > FEW_STRAGGLERS)
        return MAX(timeout, DIAL_PATIENCE);
    if (step->counts[TASK_AWAITED] > 0)
        return MAX(timeout / 2, DIAL_PATIENCE);
    return step->counts[TASK_DIALLING] > 0 ? DIAL_PATIENCE : 0;
}

static void note_progress(struct slurm_step *step)
{
    timer_start(&step->patience, choose_patience(step));
}

/* Returns NULL unless the node is in a step that has yet to start. */
static struct task *find_member(const struct slurm_step *step, struct span name)
{
    struct lookup_cursor cursor = lookup_start(&step->by_name, lookup_hash(name, 0));

    for (uint32_t i; lookup_next(&cursor, &i);)
        if (span_equal(name, span_of(step->config.hosts[i].machine)) &&
            step->tasks[i].state != TASK_ABSENT && step->tasks[i].state != TASK_RUNNING)
            return &step->tasks[i];
    return NULL;
}

static void take_srun_line(struct slurm_step *step, const char *line)
{
    const char *name = strstr(line, SRUN_FAILED_ON), *reason = name ? strchr(name, ':') : NULL;
    struct error cause;

    /* A first error is the cause of the later ones. srun's other lines are warnings and news. */
    if (!*step->remark.text && (strstr(line, "error: ") || strstr(line, "fatal: ")))
        error_set(&step->remark, "%s", line);
    if (!reason)
        return;
    name += strlen(SRUN_FAILED_ON);

    struct task *task =
        find_member(step, (struct span){(const uint8_t *)name, (size_t)(reason - name)});
    if (!task)
        return;
    error_set(&cause, "Slurm cannot start a task there%s", reason);
    fail(step, task, &cause);
    step->has_lost_node = true;
    note_progress(step);
}

static void take_first_line(struct slurm_step *step, size_t number, const char *line)
{
    const char *mark = strstr(line, TASK_STARTED);
    struct task *task = mark ? find_member(step, span_of(mark + strlen(TASK_STARTED))) : NULL;

    if (!task || task->state != TASK_AWAITED) {
        take_srun_line(step, line);
        return;
    }
    step->numbered[number] = task;
    set_state(step, task, TASK_DIALLING);
    note_progress(step);
}

/* `words` is "OWN THEIRS". A task that has reached a stranger stays in TASK_DIALLING. */
static void take_challenges(struct slurm_step *step, struct task *task, const char *words)
{
    const char *space = strchr(words, ' ');

    if (!space || (task->socket = slurm_listener_claim(&step->listener, space + 1)) < 0)
        return;
    snprintf(task->challenge.text, sizeof task->challenge.text, "%.*s", (int)(space - words),
             words);
    set_state(step, task, TASK_HELD);
    note_progress(step);
}

static void take_task_line(struct slurm_step *step, struct task *task, const char *line)
{
    bool is_last = strcmp(line, TASK_ENDED) == 0;

    if (task->state == TASK_RUNNING) {
        say(step, task, is_last ? NULL : line);
        if (is_last)
            set_state(step, task, TASK_ABSENT);
    } else if (is_last && task->state != TASK_ABSENT) {
        set_state(step, task, TASK_STUCK);
        note_progress(step);
    } else if (task->state == TASK_DIALLING && text_has_prefix(line, TASK_DIALLED)) {
        take_challenges(step, task, line + strlen(TASK_DIALLED));
    } else if (task->state == TASK_DIALLING && !*step->obstacle.text) {
        error_set(&step->obstacle, "%s", line);
    }
}

/* srun puts a label such as " 7: " before each line of a task. */
static void take_line(struct slurm_step *step, const char *line)
{
    char *end;
    size_t number = strtoul(line, &end, 10);

    if (end == line || !text_has_prefix(end, ": ") || number >= step->config.count)
        take_srun_line(step, line);
    else if (step->numbered[number])
        take_task_line(step, step->numbered[number], end + strlen(": "));
    else
        take_first_line(step, number, end + strlen(": "));
}

static void take_end_of_output(struct slurm_step *step)
{
    watch_close(&step->output);
    if (step->listener.watch.loop) {
        decide(step);
        return;
    }
    for (struct task *task = NULL; (task = next_member(step, task));) {
        say(step, task, "the job step has ended");
        take_task_line(step, task, TASK_ENDED);
    }
}

static void read_output(void *context)
{
    struct slurm_step *step = context;
    struct buffer *pending = &step->pending;
    uint8_t *room = buffer_reserve(pending, READ_SIZE), *end;
    ssize_t count = room ? read(step->output.fd, room, READ_SIZE) : 0;

    if (!room) {
        loop_abort(step->config.loop, &(struct error){.text = "out of memory"});
    } else if (count > 0) {
        pending->length += (size_t)count;
        while ((end = memchr(pending->data, '\n', pending->length))) {
            *end = '\0';
            take_line(step, (const char *)pending->data);
            buffer_drop(pending, (size_t)(end + 1 - pending->data));
        }
    } else if (count == 0 || (errno != EAGAIN && errno != EINTR)) {
        take_end_of_output(step);
    }
}

/* The launcher's own links may have taken the last of --ports. */
static bool listen_for_tasks(struct slurm_step *step, struct error *error)
{
    const struct transport_options *own = step->config.options->listening;
    struct slurm_listener *listener = &step->listener;
    struct loop *loop = step->config.loop;
    size_t count = step->config.count;

    if (own && own->lowest_port != 0) {
        if (slurm_listener_open(listener, loop, own->lowest_port, own->highest_port, count, error))
            return true;
        if (error->code != EADDRINUSE)
            return false;
    }
    return slurm_listener_open(listener, loop, step->site_ports.lowest, step->site_ports.highest,
                               count, error);
}

static bool build_command(const struct slurm_step *step, struct buffer *arguments,
                          struct buffer *settings, struct error *error)
{
    const struct slurm_step_config *config = &step->config;
    const struct host **nodes = memory_allocate(config->count, sizeof(struct host *), error);
    size_t count = 0;

    if (!nodes)
        return false;
    for (struct task *task = NULL; (task = next_member(step, task));)
        nodes[count++] = &config->hosts[index_of(step, task)];
    slurm_srun_put(arguments, settings,
                   &(struct slurm_request){.job = config->job,
                                           .nodes = nodes,
                                           .count = count,
                                           .command = config->command,
                                           .port = step->listener.port,
                                           .options = config->options});
    free(nodes);
    return (!arguments->failed && !settings->failed) || FAIL_MEMORY(error);
}

static bool spawn_srun(struct slurm_step *step, int output, struct error *error)
{
    struct buffer arguments = {0}, settings = {0};
    const char **words = NULL, **changes = NULL;
    int nothing = open("/dev/null", O_RDONLY | O_CLOEXEC);
    pid_t srun = -1;

    if ((nothing >= 0 || FAIL_ERRNO(error, "/dev/null")) &&
        build_command(step, &arguments, &settings, error) &&
        (words = wire_list_strings(buffer_span(&arguments), error)) &&
        (changes = wire_list_strings(buffer_span(&settings), error)))
        srun = process_spawn(&(struct spawn){.arguments = words,
                                             .settings = changes,
                                             .streams = {nothing, output, output},
                                             .group = GROUP_SESSION,
                                             .orphan_signal = SIGTERM},
                             error);
    step->srun = MAX(srun, 0);
    io_close(&nothing);
    free(words);
    free(changes);
    buffer_free(&arguments);
    buffer_free(&settings);
    return srun > 0;
}

static bool start_srun(struct slurm_step *step, struct error *error)
{
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) < 0)
        return FAIL_ERRNO(error, "cannot create a pipe");

    bool ok =
        io_set_nonblocking(ends[0], error) && spawn_srun(step, ends[1], error) &&
        watch_start(&step->output, step->config.loop, ends[0], EPOLLIN, read_output, step, error);
    io_close(&ends[1]);
    if (!ok)
        io_close(&ends[0]);
    return ok;
}

/* Starts a step for the nodes that are still members, in place of any earlier one. */
static void start(struct slurm_step *step)
{
    struct error error;

    stop_srun(step);
    memset(step->numbered, 0, step->config.count * sizeof(struct task *));
    step->pending.length = 0;
    step->has_lost_node = false;
    step->remark = step->obstacle = (struct error){0};
    for (struct task *task = NULL; (task = next_member(step, task));)
        set_state(step, task, TASK_AWAITED);
    /* A single node can use srun's own streams, and then needs neither a port nor bash. */
    if (count_members(step) <= 1) {
        slurm_listener_close(&step->listener);
        for (struct task *task = NULL; (task = next_member(step, task));)
            leave_out(step, task);
    } else if ((step->listener.watch.loop || listen_for_tasks(step, &error)) &&
               start_srun(step, &error)) {
        note_progress(step);
    } else {
        fail_all(step, &error);
    }
}

static void lose_patience(void *context)
{
    decide(context);
}

static void begin(void *context)
{
    struct slurm_step *step = context;
    struct error cause;

    error_set(&cause, "Slurm job %s has lost this node", step->config.job->id);
    for (struct task *task = NULL; (task = next_member(step, task));)
        if (!slurm_job_find(step->config.job, &step->config.hosts[index_of(step, task)]))
            fail(step, task, &cause);
    timer_init(&step->patience, step->config.loop, lose_patience, step);
    start(step);
}

static bool list_tasks(struct slurm_step *step, struct error *error)
{
    size_t count = step->config.count;

    if (!(step->numbered = memory_allocate(count, sizeof(struct task *), error)) ||
        !(step->tasks = memory_allocate(count, sizeof *step->tasks, error)))
        return false;
    step->counts[TASK_AWAITED] = count;
    for (size_t i = 0; i < count; i++)
        step->tasks[i] = (struct task){.state = TASK_AWAITED, .socket = -1};
    for (uint32_t i = 0; i < count; i++)
        if (!lookup_add(&step->by_name, lookup_hash(span_of(step->config.hosts[i].machine), 0), i,
                        error))
            return false;
    return true;
}

struct slurm_step *slurm_step_create(const struct slurm_step_config *config, struct error *error)
{
    struct slurm_step *step = memory_allocate(1, sizeof *step, error);

    if (!step)
        return NULL;
    step->config = *config;
    if (!list_tasks(step, error) ||
        (config->count > 1 &&
         !slurm_ports_load(&step->site_ports, config->options->timeout, error))) {
        slurm_step_destroy(step);
        return NULL;
    }
    timer_init(&step->patience, config->loop, begin, step);
    timer_soon(&step->patience);
    return step;
}

/* The loop has ended, so this may sleep. */
static void await_end_of_output(const struct slurm_step *step)
{
    struct pollfd output = {.fd = step->output.fd, .events = POLLIN};
    micros deadline = clock_now() + EXIT_PATIENCE;
    char ignored[READ_SIZE];

    for (micros left; (left = deadline - clock_now()) > 0;)
        if (poll(&output, 1, (int)(left / MILLISECOND) + 1) > 0 &&
            read(output.fd, ignored, sizeof ignored) == 0)
            return;
}

void slurm_step_destroy(struct slurm_step *step)
{
    if (!step)
        return;
    if (step->output.loop && !step->listener.watch.loop)
        await_end_of_output(step);
    stop_srun(step);
    slurm_listener_close(&step->listener);
    for (size_t i = 0; step->tasks && i < step->config.count; i++)
        io_close(&step->tasks[i].socket);
    buffer_free(&step->pending);
    lookup_free(&step->by_name);
    free(step->numbered);
    free(step->tasks);
    free(step);
}
