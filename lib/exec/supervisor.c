#include "exec/supervisor.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/io.h"
#include "base/memory.h"

#define READ_SIZE (16 * KIB)
#define LINE_LENGTH_MAX MIB

/* How long something that a command left running may hold its output open. */
#define LINGER_MAX (2 * SECOND)

static struct supervised_output *output_at(const struct supervisor *self, size_t index)
{
    return &self->children[index / 2].outputs[index % 2];
}

static void pass_on(struct supervised_output *output, size_t length)
{
    struct supervisor *self = output->owner;

    if (length == 0)
        return;
    self->paused = true;
    for (size_t i = 0; i < 2 * self->count; i++)
        watch_stop(&output_at(self, i)->watch);
    self->config->output(self->config->context, output->stream,
                         (struct span){output->pending.data, length});
    buffer_drop(&output->pending, length);
}

static void read_output(void *context)
{
    struct supervised_output *output = context;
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

/* A different output is first each time, so that a talkative child cannot starve the others. */
void supervisor_resume(struct supervisor *self)
{
    struct loop *loop = self->config->loop;
    struct error error;

    self->paused = false;
    self->resumptions++;
    for (size_t i = 0; i < 2 * self->count; i++) {
        struct supervised_output *output =
            output_at(self, (self->resumptions + i) % (2 * self->count));

        if (output->fd >= 0 && !output->watch.loop &&
            !watch_start(&output->watch, loop, output->fd, EPOLLIN, read_output, output, &error))
            loop_abort(loop, &error);
    }
}

bool supervisor_init(struct supervisor *self, const struct sink_config *config, size_t capacity,
                     struct error *error)
{
    self->config = config;
    return (self->children = memory_allocate(capacity, sizeof *self->children, error)) &&
           (self->arguments = wire_list_strings(config->request.words, error)) &&
           (*self->arguments || FAIL(error, "the command is empty"));
}

/* pdsh and ssh give their one argument to a shell, so their users quote whole command lines. */
static void explain_absence(const char *program, struct error *error)
{
    struct stat status;

    if (strchr(program, '/') && lstat(program, &status) == 0)
        error_advise(error, "the file is there, but not the interpreter that it names or links to");
    else if (strchr(program, ' '))
        error_advise(error, "no shell reads the command, so put sh -c in front of a quoted one");
}

bool supervisor_start(struct supervisor *self, struct spawn spawn, int held, struct error *error)
{
    size_t index = self->count++;
    struct supervised_process *child = &self->children[index];
    bool ok = true;

    for (size_t i = 0; i < 2; i++) {
        int ends[2] = {-1, -1};

        ok = ok && (pipe2(ends, O_CLOEXEC) == 0 || FAIL_ERRNO(error, "cannot create a pipe")) &&
             io_set_nonblocking(ends[0], error);
        child->outputs[i] = (struct supervised_output){
            .owner = self, .stream = (int)(2 * index + i + 1), .fd = ends[0]};
        spawn.streams[i + 1] = ends[1];
    }
    spawn.arguments = self->arguments;
    ok = ok && guard_start(&child->session, spawn, held, error);
    if (!ok && error->code == ENOENT)
        explain_absence(*self->arguments, error);
    io_close(&spawn.streams[1]);
    io_close(&spawn.streams[2]);
    return ok;
}

/*
 * Kills what an exited child left running, which closes its output. A process that has left the
 * session survives that, so after a second wait the output is given up. Returns whether it was.
 */
static bool end_lingering_output(struct supervisor *self, struct supervised_process *child)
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
    for (size_t i = 0; i < 2 && !self->paused; i++)
        pass_on(&child->outputs[i], child->outputs[i].pending.length);
    return !self->paused;
}

bool supervisor_has_ended(struct supervisor *self, size_t index, int *wait_status)
{
    struct supervised_process *child = &self->children[index];

    if (!guard_status(&child->session, false, wait_status))
        return false;
    if (child->exited_at == 0)
        child->exited_at = clock_now();
    return (child->outputs[0].fd < 0 && child->outputs[1].fd < 0) ||
           end_lingering_output(self, child);
}

void supervisor_kill(struct supervisor *self)
{
    for (size_t i = 0; i < self->count; i++)
        guard_kill(&self->children[i].session);
}

void supervisor_free(struct supervisor *self)
{
    for (size_t i = 0; i < self->count; i++)
        guard_end(&self->children[i].session);
    for (size_t i = 0; i < 2 * self->count; i++) {
        watch_stop(&output_at(self, i)->watch);
        io_close(&output_at(self, i)->fd);
        buffer_free(&output_at(self, i)->pending);
    }
    free(self->children);
    free(self->arguments);
}
