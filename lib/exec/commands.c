#include "exec/commands.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/io.h"
#include "base/memory.h"

#define READ_SIZE (16 * KIB)
#define LINE_LENGTH_MAX MIB

/* How long something that a command left running may hold its output open. */
#define LINGER_MAX (2 * SECOND)

static struct command_output *output_at(const struct commands *commands, size_t index)
{
    return &commands->children[index / 2].outputs[index % 2];
}

static void pass_on(struct command_output *output, size_t length)
{
    struct commands *commands = output->owner;

    if (length == 0)
        return;
    commands->paused = true;
    for (size_t i = 0; i < 2 * commands->count; i++)
        watch_stop(&output_at(commands, i)->watch);
    commands->config->output(commands->config->context, output->stream,
                             (struct span){output->pending.data, length});
    buffer_drop(&output->pending, length);
}

static void read_output(void *context)
{
    struct command_output *output = context;
    struct buffer *pending = &output->pending;
    uint8_t *room = buffer_reserve(pending, READ_SIZE);
    ssize_t count = room ? read(output->fd, room, READ_SIZE) : 0;

    if (count < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    if (count <= 0) {
        watch_stop(&output->watch);
        io_close(&output->fd);
        pass_on(output, pending->length);
        wakeup_signal(output->owner->config->changed);
        return;
    }

    const uint8_t *last_break = memrchr(room, '\n', (size_t)count);
    pending->length += (size_t)count;
    if (last_break)
        pass_on(output, (size_t)(last_break + 1 - pending->data));
    else if (pending->length >= LINE_LENGTH_MAX)
        pass_on(output, pending->length);
}

/* A different one is first each time, so that a talkative command cannot starve the others. */
void commands_resume(struct commands *commands)
{
    struct loop *loop = commands->config->loop;
    struct error error;

    commands->paused = false;
    commands->resumptions++;
    for (size_t i = 0; i < 2 * commands->count; i++) {
        struct command_output *output =
            output_at(commands, (commands->resumptions + i) % (2 * commands->count));

        if (output->fd >= 0 && !output->watch.loop &&
            !watch_start(&output->watch, loop, output->fd, EPOLLIN, read_output, output, &error))
            loop_abort(loop, &error);
    }
}

bool commands_init(struct commands *commands, const struct sink_config *config, size_t capacity,
                   struct error *error)
{
    commands->config = config;
    return (commands->children = memory_allocate(capacity, sizeof *commands->children, error)) &&
           (commands->arguments = wire_list_strings(config->request.words, error)) &&
           (*commands->arguments || FAIL(error, "the command is empty"));
}

bool commands_start(struct commands *commands, struct spawn spawn, int held, struct error *error)
{
    size_t index = commands->count++;
    struct command_process *child = &commands->children[index];
    bool ok = true;

    for (size_t i = 0; i < 2; i++) {
        int ends[2] = {-1, -1};

        ok = ok && (pipe2(ends, O_CLOEXEC) == 0 || FAIL_ERRNO(error, "cannot create a pipe")) &&
             io_set_nonblocking(ends[0], error);
        child->outputs[i] = (struct command_output){
            .owner = commands, .stream = (int)(2 * index + i + 1), .fd = ends[0]};
        spawn.streams[i + 1] = ends[1];
    }
    spawn.arguments = commands->arguments;
    ok = ok && guard_start(&child->session, spawn, held, error);
    io_close(&spawn.streams[1]);
    io_close(&spawn.streams[2]);
    return ok;
}

/* Killing ends the output, unless its holder has left the session. Then the rest is given up. */
static bool end_lingering_output(struct commands *commands, struct command_process *child)
{
    micros lingered = clock_now() - child->exited_at;
    bool was_killed = child->killed;

    if (lingered < LINGER_MAX)
        return false;
    guard_kill(&child->session);
    child->killed = true;
    if (!was_killed || lingered <= 2 * LINGER_MAX || io_has_unread(child->outputs[0].fd) ||
        io_has_unread(child->outputs[1].fd))
        return false;
    for (size_t i = 0; i < 2 && !commands->paused; i++)
        pass_on(&child->outputs[i], child->outputs[i].pending.length);
    return !commands->paused;
}

bool commands_ended(struct commands *commands, size_t index, int *wait_status)
{
    struct command_process *child = &commands->children[index];

    if (!guard_status(&child->session, false, wait_status))
        return false;
    if (child->exited_at == 0)
        child->exited_at = clock_now();
    return (child->outputs[0].fd < 0 && child->outputs[1].fd < 0) ||
           end_lingering_output(commands, child);
}

void commands_kill(struct commands *commands)
{
    for (size_t i = 0; i < commands->count; i++)
        guard_kill(&commands->children[i].session);
}

void commands_free(struct commands *commands)
{
    for (size_t i = 0; i < commands->count; i++)
        guard_end(&commands->children[i].session);
    for (size_t i = 0; i < 2 * commands->count; i++) {
        watch_stop(&output_at(commands, i)->watch);
        io_close(&output_at(commands, i)->fd);
        buffer_free(&output_at(commands, i)->pending);
    }
    free(commands->children);
    free(commands->arguments);
}
