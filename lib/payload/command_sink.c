/*
 * Feeds the stream to a command. The command sees the end of its input only at the commit, and is
 * killed first on any other ending. Once it stops reading, the rest is dropped, so that this host
 * still relays.
 */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/io.h"
#include "base/process.h"
#include "base/workers.h"
#include "payload/reorder.h"
#include "payload/sink.h"

#define PIPE_SIZE MIB
#define READ_SIZE (16 * KIB)
#define LINE_LENGTH_MAX MIB

/* How long something that the command left running may hold its output open. */
#define LINGER_MAX (2 * SECOND)

struct output {
    struct command_sink *owner;
    int stream;
    int fd; /* -1 after its end */
    struct watch watch;
    struct buffer pending; /* an unfinished line */
};

struct command_sink {
    struct sink sink;
    struct guarded_session command;
    struct reorder reorder;
    int input;
    int leftover; /* from the commit on: a reading end, to see what the command left unread */
    pthread_t feeder;
    bool feeding;
    atomic_bool dropped; /* some of the stream did not reach the command */
    atomic_bool input_ended;

    struct output outputs[2];
    bool paused;
    bool killed;
    micros exited_at;
};

static struct command_sink *command_sink_of(struct store *store)
{
    return CONTAINER_OF(store, struct command_sink, sink.store);
}

static void *feed(void *argument)
{
    struct command_sink *self = argument;
    struct span bytes;

    while (reorder_take(&self->reorder, &bytes) == REORDER_DATA)
        if (!self->dropped && !write_all(self->input, bytes.data, bytes.length))
            self->dropped = true;
    bell_ring(self->sink.setting.news);
    return NULL;
}

static bool write_block(struct store *store, unsigned worker, struct block *block,
                        struct error *error)
{
    return reorder_put(&command_sink_of(store)->reorder, block, error);
}

static void pass_on(struct output *output, size_t length)
{
    struct command_sink *self = output->owner;
    const struct sink_setting *setting = &self->sink.setting;

    if (length == 0)
        return;
    self->paused = true;
    watch_stop(&self->outputs[0].watch);
    watch_stop(&self->outputs[1].watch);
    setting->output(setting->context, output->stream, (struct span){output->pending.data, length});
    buffer_drop(&output->pending, length);
}

static void read_output(void *context)
{
    struct output *output = context;
    struct buffer *pending = &output->pending;
    uint8_t *room = buffer_reserve(pending, READ_SIZE);
    ssize_t count = room ? read(output->fd, room, READ_SIZE) : 0;

    if (count < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    if (count <= 0) {
        watch_stop(&output->watch);
        close_fd(&output->fd);
        pass_on(output, pending->length);
        bell_ring(output->owner->sink.setting.news);
        return;
    }

    const uint8_t *last_break = memrchr(room, '\n', (size_t)count);
    pending->length += (size_t)count;
    if (last_break)
        pass_on(output, (size_t)(last_break + 1 - pending->data));
    else if (pending->length >= LINE_LENGTH_MAX)
        pass_on(output, pending->length);
}

static void resume(struct sink *sink)
{
    struct command_sink *self = command_sink_of(&sink->store);
    struct error error;

    self->paused = false;
    for (struct output *output = self->outputs; output < self->outputs + 2; output++)
        if (output->fd >= 0 && !output->watch.loop &&
            !watch_start(&output->watch, sink->setting.loop, output->fd, EPOLLIN, read_output,
                         output, &error))
            loop_abort(sink->setting.loop, &error);
}

static bool prepare(struct sink *sink, struct span preamble, struct error *error)
{
    return true;
}

static bool finish(struct sink *sink, uint64_t blocks, uint64_t bytes, struct error *error)
{
    struct command_sink *self = command_sink_of(&sink->store);

    reorder_set_end(&self->reorder, blocks);
    errno = pthread_join(self->feeder, NULL);
    self->feeding = false;
    return errno == 0 || FAIL_ERRNO(error, "cannot wait for the command's input");
}

static bool commit(struct sink *sink, struct error *error)
{
    struct command_sink *self = command_sink_of(&sink->store);
    bool ok = guarded_let_go(&self->command, error);

    char path[32];

    snprintf(path, sizeof path, "/proc/self/fd/%d", self->input);
    self->leftover =
        open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC); /* without it, only a warning is lost */
    if (ok)
        close_fd(&self->input);
    self->input_ended = ok;
    return ok;
}

static bool has_unread(int fd)
{
    int unread = 0;

    return fd >= 0 && ioctl(fd, FIONREAD, &unread) == 0 && unread > 0;
}

static bool is_output_over(struct command_sink *self)
{
    if (self->exited_at == 0)
        self->exited_at = clock_now();
    if (self->outputs[0].fd < 0 && self->outputs[1].fd < 0)
        return true;
    if (clock_now() - self->exited_at < LINGER_MAX)
        return false;
    /* Killing ends the output, unless its holder has left the session. */
    bool was_killed = self->killed;
    guarded_kill(&self->command);
    self->killed = true;
    return was_killed && !self->paused && !has_unread(self->outputs[0].fd) &&
           !has_unread(self->outputs[1].fd) && clock_now() - self->exited_at > 2 * LINGER_MAX;
}

/* A command that has read all so far and exited with 0 still waits for the source's verdict. */
static enum sink_state get_status(struct sink *sink, struct sink_status *status,
                                  struct error *error)
{
    struct command_sink *self = command_sink_of(&sink->store);
    int wait_status;

    *status = reorder_status(&self->reorder);
    if (!guarded_status(&self->command, false, &wait_status) || !is_output_over(self) ||
        (wait_status == 0 && !self->dropped && !self->input_ended))
        return SINK_WORKING;
    sink->exit_status = shell_status(wait_status);
    if (wait_status != 0) {
        error_set(error, "%s %s", (const char *)sink->setting.request.words.data,
                  describe_wait_status(wait_status).text);
        return SINK_FAILED;
    }
    if ((self->dropped || has_unread(self->leftover)) && sink->warnings.length == 0)
        put_string(&sink->warnings, "the command exited with status 0 before the end of its input");
    return SINK_SUCCEEDED;
}

static void interrupt(struct sink *sink)
{
    struct command_sink *self = command_sink_of(&sink->store);

    guarded_kill(&self->command);
    reorder_stop(&self->reorder);
}

static void destroy(struct sink *sink, bool keep_partial)
{
    struct command_sink *self = command_sink_of(&sink->store);

    interrupt(sink);
    guarded_end(&self->command);
    for (size_t i = 0; i < 2; i++) {
        watch_stop(&self->outputs[i].watch);
        close_fd(&self->outputs[i].fd);
        buffer_free(&self->outputs[i].pending);
    }
    sink->stuck = self->feeding && !thread_join(self->feeder, SECOND);
    if (sink->stuck)
        return;
    close_fd(&self->input);
    close_fd(&self->leftover);
    reorder_free(&self->reorder);
}

static bool start_command(struct command_sink *self, const char *const *arguments,
                          struct error *error)
{
    int *ours[] = {&self->input, &self->outputs[0].fd, &self->outputs[1].fd};
    struct spawn spawn = {.arguments = arguments, .streams = {-1, -1, -1}};
    bool ok = true;

    for (size_t i = 0; ok && i < 3; i++) {
        int ends[2] = {-1, -1};

        ok = pipe2(ends, O_CLOEXEC) == 0 || FAIL_ERRNO(error, "cannot create a pipe");
        spawn.streams[i] = ends[i > 0];
        *ours[i] = ends[i == 0];
        ok = ok && (i == 0 || set_nonblocking(*ours[i], error));
    }
    ok = ok && guarded_start(&self->command, spawn, self->input, error);
    for (size_t i = 0; i < 3; i++)
        close_fd(&spawn.streams[i]);
    if (ok)
        (void)fcntl(self->input, F_SETPIPE_SZ, PIPE_SIZE); /* only a gain */
    return ok;
}

static bool start(struct command_sink *self, struct error *error)
{
    const struct sink_setting *setting = &self->sink.setting;
    const char **arguments = list_strings(setting->request.words, error);
    bool ok = reorder_init(&self->reorder, 2 * setting->window, setting->block_size, setting->news,
                           error) &&
              arguments && (*arguments || FAIL(error, "the command is empty")) &&
              start_command(self, arguments, error);
    free(arguments);
    self->feeding = ok && thread_start(&self->feeder, feed, self, error);
    return self->feeding;
}

struct sink *command_sink_create(const struct sink_setting *setting, struct error *error)
{
    static const struct store_ops store_ops = {.write = write_block};
    static const struct sink_ops ops = {prepare, finish,    commit, get_status,
                                        resume,  interrupt, destroy};
    struct command_sink *self = sink_allocate(sizeof *self, &store_ops, &ops, setting, error);

    if (!self)
        return NULL;
    self->sink.ends_by_itself = true;
    self->input = self->leftover = -1;
    for (int i = 0; i < 2; i++)
        self->outputs[i] = (struct output){.owner = self, .stream = i + 1, .fd = -1};
    if (!start(self, error)) {
        sink_destroy(&self->sink, false);
        return NULL;
    }
    resume(&self->sink);
    return &self->sink;
}
