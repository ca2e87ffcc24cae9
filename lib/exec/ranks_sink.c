/* Starts this host's ranks of a program. A program that is sent as the payload runs from memory. */
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "base/io.h"
#include "base/memory.h"
#include "exec/supervisor.h"

struct ranks_sink {
    struct sink sink;
    struct supervisor supervisor;
    int image; /* A file in memory that holds the program, if that is sent, or else -1. */
};

static struct ranks_sink *ranks_sink_of(struct block_io *io)
{
    return CONTAINER_OF(io, struct ranks_sink, sink.io);
}

static bool write_block(struct block_io *io, unsigned worker, struct block *block,
                        struct error *error)
{
    struct ranks_sink *self = ranks_sink_of(io);
    uint64_t offset = block->number * self->sink.config.block_size;

    for (uint32_t i = 0; i < block->count; offset += block->extents[i++].length)
        if (!io_write_at(self->image, block->extents[i].data, block->extents[i].length, offset))
            return FAIL_ERRNO(error, "cannot keep the program in memory");
    return true;
}

static bool prepare(struct sink *sink, struct error *error)
{
    struct ranks_sink *self = ranks_sink_of(&sink->io);

    if (sink->config.request.program != PROGRAM_SENT)
        return true;
    self->image = io_open_memory_file("relaycp-program", true, error);
    return self->image >= 0;
}

/* The path has this process's id in place of "self", so that a script's interpreter can open it. */
static struct phrase image_path(const struct ranks_sink *self)
{
    struct phrase path;

    snprintf(path.text, sizeof path.text, "/proc/%d/fd/%d", getpid(), self->image);
    return path;
}

static bool finish(struct sink *sink, uint64_t blocks, uint64_t bytes, struct error *error)
{
    struct ranks_sink *self = ranks_sink_of(&sink->io);

    if (bytes > 0 && lseek(self->image, 0, SEEK_END) != (off_t)bytes)
        return FAIL(error, "the blocks do not make up the program");
    if (self->image < 0)
        return true;

    /* A file in a folder cannot be run while it is open for writing. */
    int read_only = open(image_path(self).text, O_RDONLY | O_CLOEXEC);
    io_close(&self->image);
    self->image = read_only;
    return read_only >= 0 || FAIL_ERRNO(error, "cannot open the program through /proc");
}

static bool start_rank(struct ranks_sink *self, int input, struct error *error)
{
    enum program_origin origin = self->sink.config.request.program;
    size_t local_rank = self->supervisor.count;
    struct span variables = self->sink.order.variables;
    struct buffer strings = {0};
    struct phrase program =
        origin == PROGRAM_SENT ? image_path(self) : (struct phrase){"/proc/self/exe"};

    buffer_printf(&strings, "RELAYCP_RANK=%zu%cRELAYCP_LOCAL_RANK=%zu%c",
                  self->sink.order.first_rank + local_rank, 0, local_rank, 0);
    buffer_append(&strings, variables.data, variables.length);

    const char **settings = !strings.failed || FAIL_MEMORY(error)
                                ? wire_list_strings(buffer_span(&strings), error)
                                : NULL;
    bool ok = settings &&
              supervisor_start(
                  &self->supervisor,
                  (struct spawn){.settings = settings,
                                 .streams = {input},
                                 .program = origin == PROGRAM_INSTALLED ? NULL : program.text},
                  -1, error);
    free(settings);
    buffer_free(&strings);
    return ok;
}

static bool start(struct sink *sink, struct error *error)
{
    struct ranks_sink *self = ranks_sink_of(&sink->io);
    int input = open("/dev/null", O_RDONLY | O_CLOEXEC);
    bool ok = input >= 0 || FAIL_ERRNO(error, "/dev/null");

    while (ok && self->supervisor.count < sink->config.request.ranks)
        ok = start_rank(self, input, error);
    io_close(&input);
    supervisor_resume(&self->supervisor);
    return ok;
}

/* A lone rank goes by the program's name, so that hosts which fail alike share a line of output. */
static void describe_failure(const struct ranks_sink *self, size_t index, int wait_status,
                             bool first, struct error *error)
{
    size_t rank = self->sink.order.first_rank + index;
    struct phrase ending = process_describe_status(wait_status);

    if (self->supervisor.count == 1)
        error_set(error, "%s %s", *self->supervisor.arguments, ending.text);
    else if (first)
        error_set(error, "rank %zu %s", rank, ending.text);
    else
        error_advise(error, "rank %zu %s", rank, ending.text);
}

static enum sink_state get_status(struct sink *sink, struct sink_status *status,
                                  struct error *error)
{
    struct ranks_sink *self = ranks_sink_of(&sink->io);
    size_t running = sink->config.request.ranks;
    int first_failure = 0;

    status->room = UINT32_MAX;
    sink->rank_statuses.length = 0;
    for (size_t i = 0; i < self->supervisor.count; i++) {
        int wait_status;
        bool ended = supervisor_has_ended(&self->supervisor, i, &wait_status);

        wire_put_u16(&sink->rank_statuses,
                     ended ? (uint16_t)(process_shell_status(wait_status) + 1) : 0);
        running -= ended;
        if (!ended || wait_status == 0)
            continue;
        describe_failure(self, i, wait_status, !first_failure, error);
        first_failure = first_failure ? first_failure : process_shell_status(wait_status);
    }
    if (running > 0 && !(first_failure && sink->config.request.fail_fast))
        return SINK_WORKING;
    sink->exit_status = first_failure;
    return first_failure ? SINK_FAILED : SINK_SUCCEEDED;
}

static void resume(struct sink *sink)
{
    supervisor_resume(&ranks_sink_of(&sink->io)->supervisor);
}

static void destroy(struct sink *sink, bool keep_partial)
{
    supervisor_free(&ranks_sink_of(&sink->io)->supervisor);
    io_close(&ranks_sink_of(&sink->io)->image);
}

struct sink *ranks_sink_create(const struct sink_config *config, struct error *error)
{
    static const struct block_io_ops io_ops = {.write = write_block};
    static const struct sink_ops ops = {.prepare = prepare,
                                        .finish = finish,
                                        .start = start,
                                        .status = get_status,
                                        .resume_output = resume,
                                        .destroy = destroy};
    struct ranks_sink *self = sink_allocate(sizeof *self, &io_ops, &ops, config, error);

    if (!self)
        return NULL;
    self->sink.ends_by_itself = true;
    self->image = -1;
    if (supervisor_init(&self->supervisor, &self->sink.config, config->request.ranks, error))
        return &self->sink;
    sink_destroy(&self->sink, false);
    return NULL;
}
