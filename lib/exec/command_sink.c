/*
 * Feeds the stream to a command. The command sees the end of its input only at the commit, and is
 * killed first on any other ending. Once it stops reading, the rest is dropped, so that this host
 * still relays.
 */
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "base/io.h"
#include "base/memory.h"
#include "exec/supervisor.h"
#include "payload/reorder.h"

#define PIPE_SIZE MIB

/* How long the input may stay open and quiet after the command has exited with status 0. */
#define INPUT_END_PATIENCE (2 * SECOND)

struct command_sink {
    struct sink sink;
    struct supervisor supervisor;
    struct reorder reorder;
    int input;    /* The writing end of the command's standard input. */
    int leftover; /* From the commit on, a reading end of `input`, which shows what is unread. */
    atomic_bool dropped;      /* Some of the stream did not reach the command. */
    atomic_bool all_received; /* Every block of the stream has arrived. */
    atomic_bool input_ended;  /* The commit has closed `input`. */
};

static struct command_sink *command_sink_of(struct block_io *io)
{
    return CONTAINER_OF(io, struct command_sink, sink.io);
}

static void feed(void *argument)
{
    struct command_sink *self = argument;
    struct span bytes;

    while (reorder_take(&self->reorder, &bytes) == REORDER_DATA)
        if (!self->dropped && !io_write_all(self->input, bytes.data, bytes.length))
            self->dropped = true;
}

static bool write_block(struct block_io *io, unsigned worker, struct block *block,
                        struct error *error)
{
    return reorder_put(&command_sink_of(io)->reorder, block, error);
}

static void resume(struct sink *sink)
{
    supervisor_resume(&command_sink_of(&sink->io)->supervisor);
}

static bool finish(struct sink *sink, uint64_t blocks, uint64_t bytes, struct error *error)
{
    struct command_sink *self = command_sink_of(&sink->io);

    self->all_received = true;
    reorder_finish(&self->reorder, blocks);
    return true;
}

static bool commit(struct sink *sink, struct error *error)
{
    struct command_sink *self = command_sink_of(&sink->io);
    bool ok = guard_release(&self->supervisor.children->session, error);
    char path[32];

    /* If this fails, only a warning is lost. */
    snprintf(path, sizeof path, "/proc/self/fd/%d", self->input);
    self->leftover = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (ok)
        io_close(&self->input);
    self->input_ended = ok;
    return ok;
}

/*
 * A command such as tar may exit just before its producer does. Waiting a moment lets the job tell
 * whether that was all the input, and whether the producer succeeded.
 */
static bool awaits_end_of_input(const struct command_sink *self)
{
    return !self->dropped && !self->input_ended &&
           (self->all_received ||
            clock_now() - self->supervisor.children->exited_at < INPUT_END_PATIENCE);
}

static enum sink_state get_status(struct sink *sink, struct sink_status *status,
                                  struct error *error)
{
    struct command_sink *self = command_sink_of(&sink->io);
    int wait_status;

    *status = reorder_status(&self->reorder);
    if (!supervisor_has_ended(&self->supervisor, 0, &wait_status) ||
        (wait_status == 0 && awaits_end_of_input(self)))
        return SINK_WORKING;
    sink->exit_status = process_shell_status(wait_status);
    if (wait_status != 0) {
        error_set(error, "%s %s", *self->supervisor.arguments,
                  process_describe_status(wait_status).text);
        return SINK_FAILED;
    }
    if ((self->dropped || !self->input_ended || io_has_unread(self->leftover)) &&
        sink->warnings.length == 0)
        wire_put_string(&sink->warnings,
                        "the command exited with status 0 before the end of its input");
    return SINK_SUCCEEDED;
}

static void interrupt(struct sink *sink)
{
    struct command_sink *self = command_sink_of(&sink->io);

    supervisor_kill(&self->supervisor);
    reorder_stop(&self->reorder);
}

static void destroy(struct sink *sink, bool keep_partial)
{
    struct command_sink *self = command_sink_of(&sink->io);

    interrupt(sink);
    supervisor_free(&self->supervisor);
    sink->stuck = !reorder_free(&self->reorder);
    if (sink->stuck)
        return;
    io_close(&self->input);
    io_close(&self->leftover);
}

static bool start_command(struct command_sink *self, struct error *error)
{
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) < 0)
        return FAIL_ERRNO(error, "cannot create a pipe");
    self->input = ends[1];
    /* A larger pipe is faster, but any will do. */
    (void)fcntl(self->input, F_SETPIPE_SZ, PIPE_SIZE);

    bool ok = supervisor_start(&self->supervisor, (struct spawn){.streams = {ends[0]}}, self->input,
                               error);
    close(ends[0]);
    return ok;
}

struct sink *command_sink_create(const struct sink_config *config, struct error *error)
{
    static const struct block_io_ops io_ops = {.write = write_block};
    static const struct sink_ops ops = {.finish = finish,
                                        .commit = commit,
                                        .status = get_status,
                                        .resume_output = resume,
                                        .interrupt = interrupt,
                                        .destroy = destroy};
    struct command_sink *self = sink_allocate(sizeof *self, &io_ops, &ops, config, error);

    if (!self)
        return NULL;
    self->sink.ends_by_itself = true;
    self->input = self->leftover = -1;
    if (!reorder_init(&self->reorder, &self->sink.config, error) ||
        !supervisor_init(&self->supervisor, &self->sink.config, 1, error) ||
        !start_command(self, error) || !reorder_start(&self->reorder, feed, self, error)) {
        sink_destroy(&self->sink, false);
        return NULL;
    }
    resume(&self->sink);
    return &self->sink;
}
