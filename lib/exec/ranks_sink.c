/* Starts this host's ranks of a program, which is on the host or else is the payload. */
#include <fcntl.h>
#include <string.h>

#include "base/io.h"
#include "base/memory.h"
#include "base/text.h"
#include "exec/sent_program.h"
#include "exec/supervisor.h"

struct ranks_sink {
    struct sink sink;
    struct supervisor supervisor;
    struct sent_program sent;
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
        if (!io_write_at(self->sent.image, block->extents[i].data, block->extents[i].length,
                         offset))
            return FAIL_ERRNO(error, "cannot keep the program in memory");
    return true;
}

static bool prepare(struct sink *sink, struct error *error)
{
    return sink->config.request.program != PROGRAM_SENT ||
           sent_program_open(&ranks_sink_of(&sink->io)->sent, error);
}

static bool finish(struct sink *sink, uint64_t blocks, uint64_t bytes, struct error *error)
{
    const struct sink_request *request = &sink->config.request;

    return request->program != PROGRAM_SENT ||
           sent_program_finish(&ranks_sink_of(&sink->io)->sent, bytes, request->library_size,
                               error);
}

/* Appends a setting of the form NAME=VALUE, unless this host has the variable. */
static void put_default(struct buffer *settings, const char *setting)
{
    STACK_BUFFER(name, 64);

    buffer_printf(&name, "%.*s", (int)strcspn(setting, "="), setting);
    if (!text_is_given(getenv(buffer_text(&name))))
        wire_put_string(settings, setting);
}

static void put_default_number(struct buffer *settings, const char *name, size_t number)
{
    STACK_BUFFER(setting, 64);

    buffer_printf(&setting, "%s=%zu", name, number);
    put_default(settings, buffer_text(&setting));
}

/* Lists the next rank's settings. `ordered` are those of the launcher, as an array. */
static void put_settings(struct ranks_sink *self, const char *const *ordered,
                         struct buffer *settings)
{
    const struct commit_order *order = &self->sink.order;
    const char *libraries = process_read_setting(ordered, "LD_LIBRARY_PATH");
    size_t local_rank = self->supervisor.count, rank = order->first_rank + local_rank;

    buffer_printf(settings, "RELAYCP_RANK=%zu%cRELAYCP_LOCAL_RANK=%zu%c", rank, 0, local_rank, 0);
    if (self->sent.library_folder.length > 0)
        buffer_printf(settings, "LD_LIBRARY_PATH=%s%s%s%c", buffer_text(&self->sent.library_folder),
                      text_is_given(libraries) ? ":" : "", libraries ? libraries : "", 0);
    buffer_append(settings, order->variables.data, order->variables.length);
    put_default_number(settings, "RANK", rank);
    put_default_number(settings, "LOCAL_RANK", local_rank);
    for (struct reader rest = reader_over(order->defaults); rest.left > 0 && !rest.failed;)
        put_default(settings, wire_get_string(&rest));
}

/* An installed program is looked for in the PATH that the ranks get, and not in the agent's. */
static bool find_program(const struct ranks_sink *self, const char *const *ordered,
                         struct buffer *path, struct error *error)
{
    enum program_origin origin = self->sink.config.request.program;
    const char *name = *self->supervisor.arguments,
               *folders = process_read_setting(ordered, "PATH");

    if (origin == PROGRAM_SENT)
        buffer_printf(path, "%s", sent_program_path(&self->sent).text);
    else if (origin == PROGRAM_AGENT)
        buffer_printf(path, "/proc/self/exe");
    else if (strchr(name, '/') || folders == getenv("PATH"))
        buffer_printf(path, "%s", name);
    else if (!process_find_program(name, folders, path))
        return FAIL(error, "cannot run %s: it is not in the PATH that --env gives", name);
    return !path->failed || FAIL_MEMORY(error);
}

static bool start_rank(struct ranks_sink *self, int input, struct error *error)
{
    const char **ordered = wire_list_strings(self->sink.order.variables, error), **settings = NULL;
    struct buffer strings = {0}, path = {0};

    if (ordered && find_program(self, ordered, &path, error)) {
        put_settings(self, ordered, &strings);
        if (!strings.failed || FAIL_MEMORY(error))
            settings = wire_list_strings(buffer_span(&strings), error);
    }

    bool ok = settings && supervisor_start(&self->supervisor,
                                           (struct spawn){.settings = settings,
                                                          .streams = {input},
                                                          .program = buffer_text(&path)},
                                           -1, error);
    free(ordered);
    free(settings);
    buffer_free(&strings);
    buffer_free(&path);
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
    sent_program_free(&ranks_sink_of(&sink->io)->sent);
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
    self->sent = SENT_PROGRAM_NONE;
    if (supervisor_init(&self->supervisor, &self->sink.config, config->request.ranks, error))
        return &self->sink;
    sink_destroy(&self->sink, false);
    return NULL;
}
