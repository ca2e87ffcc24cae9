#include "api/lines.h"

#include "api/context.h"
#include "api/log.h"
#include "base/memory.h"

#define RETRY_PAUSE (100 * MILLISECOND)

_Static_assert(NOTE_BODY_MAX + 64 <= (int)LINK_MESSAGE_MAX, "a note is one message");

enum line_state {
    LINE_UNUSED,
    LINE_OPENING,
    LINE_UP,
    LINE_GONE,
    LINE_STATES,
};

struct line {
    enum line_state state;
    bool dead;
    micros opened_at;
    struct buffer unsent; /* notes, as blobs, until it is up or they are echoed */
    struct verdict *loss; /* NULL if it went with the context */
    STAILQ_ENTRY(line) link;
};

struct lines {
    struct lines_listener listener;
    struct line *by_rank;
    int counts[LINE_STATES]; /* of the lines to other ranks */
    STAILQ_HEAD(, line) to_close;
    int first_dead;
    int last_gone;
    bool leaving;
    struct timer closing;
    struct timer echo;
    struct timer retry;
};

static struct line *line_to(const relaycp_context *context, int rank)
{
    return &context->lines->by_rank[rank];
}

static void set_state(relaycp_context *context, int rank, enum line_state state)
{
    context->lines->counts[line_to(context, rank)->state]--;
    context->lines->counts[state]++;
    line_to(context, rank)->state = state;
    progress_announce(&context->progress);
}

static void run_out_of_memory(relaycp_context *context)
{
    loop_abort(context->loop, &(struct error){.text = "out of memory"});
}

/* The rest waits for a timer, since this may be a callback of the peers. */
static void end_line(relaycp_context *context, int rank)
{
    set_state(context, rank, LINE_GONE);
    buffer_free(&line_to(context, rank)->unsent);
    STAILQ_INSERT_TAIL(&context->lines->to_close, line_to(context, rank), link);
    timer_soon(&context->lines->closing);
}

static void close_ended(void *argument)
{
    relaycp_context *context = argument;
    struct lines *lines = context->lines;

    links_poll(context->links); /* for last words */
    for (struct line *line; (line = STAILQ_FIRST(&lines->to_close));) {
        int rank = (int)(line - lines->by_rank);

        STAILQ_REMOVE_HEAD(&lines->to_close, link);
        links_close_line(context->links, (host_id)rank);
        lines->listener.closed(context, rank);
    }
    lines->listener.review(context);
}

static void lose(relaycp_context *context, int rank, bool dead, const char *cause)
{
    struct line *line = line_to(context, rank);

    if (line->state == LINE_GONE || rank == context->rank)
        return;
    if (!(line->loss = malloc(sizeof *line->loss))) {
        run_out_of_memory(context);
        return;
    }
    verdict_set(line->loss, RELAYCP_LOST, rank, "%s", cause);
    log_line(dead ? RELAYCP_LOG_WARN : RELAYCP_LOG_DEBUG, context->rank, "%s", cause);
    line->dead = dead;
    context->lines->last_gone = rank;
    if (dead && context->lines->first_dead < 0)
        context->lines->first_dead = rank;
    end_line(context, rank);
}

void line_cut(relaycp_context *context, int rank, const char *cause)
{
    lose(context, rank, true, cause);
}

static void note_departure(relaycp_context *context, int rank, bool left, const char *cause)
{
    struct error story;

    if (left)
        error_set(&story, "rank %d has left", rank);
    else
        error_set(&story, "rank %d is lost: %s", rank, cause);
    lose(context, rank, !left, story.text);
}

struct buffer *note_begin(struct note *note, enum note_topic topic)
{
    note->head = buffer_over(note->storage, sizeof note->storage);
    note->body = (struct span){0};
    wire_put_u8(&note->head, (uint8_t)topic);
    return &note->head;
}

static void dial(relaycp_context *context, int rank)
{
    if (context_introduce(context, rank))
        links_open_line(context->links, (host_id)rank);
}

void line_open(relaycp_context *context, int rank)
{
    if (line_to(context, rank)->state != LINE_UNUSED)
        return;
    set_state(context, rank, LINE_OPENING);
    line_to(context, rank)->opened_at = clock_now();
    dial(context, rank);
}

static void dial_again(void *argument)
{
    relaycp_context *context = argument;

    for (int rank = 0; rank < context->size; rank++)
        if (line_to(context, rank)->state == LINE_OPENING)
            dial(context, rank);
}

void line_say(relaycp_context *context, int rank, const struct note *note)
{
    struct line *line = line_to(context, rank);

    line_open(context, rank);
    if (line->state == LINE_GONE)
        return;
    if (line->state == LINE_UP && rank != context->rank) {
        links_say(context->links, (host_id)rank, buffer_span(&note->head), note->body);
        return;
    }
    wire_put_u32(&line->unsent, (uint32_t)(note->head.length + note->body.length));
    buffer_append(&line->unsent, note->head.data, note->head.length);
    buffer_append(&line->unsent, note->body.data, note->body.length);
    if (line->unsent.failed)
        run_out_of_memory(context);
    if (rank == context->rank)
        timer_soon(&context->lines->echo);
}

struct pair *line_pair(relaycp_context *context, int rank)
{
    bool usable = line_to(context, rank)->state == LINE_UP && rank != context->rank;

    return usable ? links_line(context->links, (host_id)rank) : NULL;
}

/* An empty cause means that this rank leaves in good order. */
static void say_farewell(relaycp_context *context, int rank, const char *cause)
{
    struct note note;

    wire_put_string(note_begin(&note, TOPIC_FAREWELL), cause);
    line_say(context, rank, &note);
}

/* Dropping the line is how a farewell is answered. */
static bool hear(void *argument, host_id host, struct reader *note)
{
    relaycp_context *context = argument;
    enum note_topic topic = wire_get_u8(note);
    int rank = (int)host;

    if (line_to(context, rank)->state == LINE_GONE || context_has_failed(context))
        return false;
    if (topic == TOPIC_FAREWELL) {
        const char *cause = wire_get_string(note);

        note_departure(context, rank, !*cause, cause);
        return false;
    }
    if (topic != TOPIC_CALL_BACK)
        return context->lines->listener.heard(context, rank, topic, note);
    if (context_introduce(context, rank))
        links_call_back(context->links, host);
    return true;
}

/* Hears what this rank has said to itself. */
static void echo(void *argument)
{
    relaycp_context *context = argument;
    struct buffer notes = line_to(context, context->rank)->unsent;
    struct reader reader = reader_over(buffer_span(&notes));

    line_to(context, context->rank)->unsent = (struct buffer){0};
    while (reader.left > 0 && !notes.failed) {
        struct reader note = reader_over(wire_get_blob(&reader));

        (void)hear(context, (host_id)context->rank, &note);
    }
    buffer_free(&notes);
}

static void on_up(void *argument, host_id host)
{
    relaycp_context *context = argument;
    struct line *line = line_to(context, (int)host);
    struct reader unsent = reader_over(buffer_span(&line->unsent));

    if (line->state == LINE_GONE)
        return;
    set_state(context, (int)host, LINE_UP);
    while (unsent.left > 0 && !line->unsent.failed)
        links_say(context->links, host, wire_get_blob(&unsent), (struct span){0});
    buffer_free(&line->unsent);
    if (context->lines->leaving)
        say_farewell(context, (int)host, "");
}

static void on_down(void *argument, host_id host, const char *cause)
{
    relaycp_context *context = argument;
    const struct line *line = line_to(context, (int)host);

    if (line->state == LINE_UP && context->lines->leaving)
        note_departure(context, (int)host, true, "");
    else if (line->state == LINE_UP ||
             (line->state == LINE_OPENING && clock_now() - line->opened_at >= context->timeout))
        note_departure(context, (int)host, false, cause);
    else if (!context->lines->retry.armed)
        timer_start(&context->lines->retry, RETRY_PAUSE);
}

static bool on_moved(void *argument, host_id host, const struct pair_event *event)
{
    relaycp_context *context = argument;

    return line_to(context, (int)host)->state == LINE_UP &&
           context->lines->listener.moved(context, (int)host, event);
}

static void ask_for_line(void *argument, host_id host)
{
    const relaycp_context *context = argument;

    meeting_request_call(context->meeting, (int)host);
}

static void ask_for_link(void *context, host_id supplier)
{
    struct note note;

    note_begin(&note, TOPIC_CALL_BACK);
    line_say(context, (int)supplier, &note);
}

static void log_route(void *argument, host_id host, const struct route *route)
{
    const relaycp_context *context = argument;

    log_line(RELAYCP_LOG_INFO, context->rank, "reaches rank %u by %s", host, route->text);
}

static void on_call_wanted(void *context, int rank)
{
    line_open(context, rank);
}

/* A line that is up brings the same news, after whatever the rank has still sent. */
static void on_gone(void *context, int rank, bool left, const char *cause)
{
    if (line_to(context, rank)->state != LINE_UP)
        note_departure(context, rank, left, cause);
}

bool lines_create(relaycp_context *context, const struct lines_listener *listener,
                  struct error *error)
{
    static const struct line_events events = {on_up, on_down, hear, on_moved, ask_for_line};
    struct lines *lines = context->lines = memory_allocate(1, sizeof *lines, error);

    if (!lines ||
        !(lines->by_rank = memory_allocate((size_t)context->size, sizeof *lines->by_rank, error)))
        return false;
    lines->listener = *listener;
    lines->by_rank[context->rank].state = LINE_UP;
    lines->counts[LINE_UNUSED] = context->size - 1;
    lines->first_dead = -1;
    STAILQ_INIT(&lines->to_close);
    timer_init(&lines->closing, context->loop, close_ended, context);
    timer_init(&lines->echo, context->loop, echo, context);
    timer_init(&lines->retry, context->loop, dial_again, context);
    context->links = links_create(context->loop,
                                  &(struct links_config){.self = (host_id)context->rank,
                                                         .host_count = (host_id)context->size,
                                                         .key = context->key,
                                                         .network = &context->network,
                                                         .compare_paths = true,
                                                         .request_call = ask_for_link,
                                                         .linked = log_route,
                                                         .lines = &events,
                                                         .context = context},
                                  error);
    if (context->links)
        meeting_follow(context->meeting,
                       &(struct meeting_events){on_call_wanted, on_gone, context});
    return context->links != NULL;
}

void lines_destroy(relaycp_context *context)
{
    struct lines *lines = context->lines;

    if (!lines)
        return;
    links_destroy(context->links);
    timer_stop(&lines->closing);
    timer_stop(&lines->echo);
    timer_stop(&lines->retry);
    for (int rank = 0; lines->by_rank && rank < context->size; rank++) {
        buffer_free(&lines->by_rank[rank].unsent);
        free(lines->by_rank[rank].loss);
    }
    free(lines->by_rank);
    free(lines);
}

const struct verdict *line_loss(const relaycp_context *context, int rank)
{
    return context_has_failed(context) ? &context->failure : line_to(context, rank)->loss;
}

bool line_is_dead(const relaycp_context *context, int rank)
{
    return line_to(context, rank)->dead;
}

const struct verdict *lines_first_death(const relaycp_context *context)
{
    return context->lines->first_dead < 0 ? NULL : line_loss(context, context->lines->first_dead);
}

const struct verdict *lines_last_loss(const relaycp_context *context)
{
    bool alone = context->size > 1 && context->lines->counts[LINE_GONE] == context->size - 1;

    return alone ? line_loss(context, context->lines->last_gone) : NULL;
}

void lines_take_leave(relaycp_context *context)
{
    const int *counts = context->lines->counts;
    micros deadline = clock_now() + context->timeout;

    if (context_has_failed(context))
        return;
    context->lines->leaving = true;
    for (int rank = 0; rank < context->size; rank++) {
        const struct line *line = line_to(context, rank);

        if (line->state == LINE_UP && rank != context->rank)
            say_farewell(context, rank, "");
        else if (line->state == LINE_OPENING && line->unsent.length == 0)
            set_state(context, rank, LINE_UNUSED);
    }
    while (counts[LINE_OPENING] + counts[LINE_UP] > 0 && clock_now() < deadline)
        progress_pause(&context->progress, deadline);
}

void lines_abandon(relaycp_context *context)
{
    const char *cause = context->lines->leaving ? NULL : context->failure.error.text;

    meeting_say_farewell(context->meeting, cause);
    for (int rank = 0; rank < context->size; rank++) {
        if (rank == context->rank || line_to(context, rank)->state == LINE_GONE)
            continue;
        if (cause && line_to(context, rank)->state == LINE_UP)
            say_farewell(context, rank, cause);
        end_line(context, rank);
    }
    timer_soon(&context->lines->closing);
}

relaycp_status relaycp_connect_all(relaycp_context *context)
{
    if (!context)
        return give_invalid("there is no context");
    progress_enter(&context->progress);
    for (int rank = 0; rank < context->size; rank++)
        line_open(context, rank);
    /* Each line gives up by itself. */
    while (context->lines->counts[LINE_OPENING] > 0)
        progress_pause(&context->progress, clock_now() + context->timeout);

    const struct verdict *failure =
        context_has_failed(context) ? &context->failure : lines_first_death(context);
    relaycp_status status = failure ? verdict_give(failure) : RELAYCP_OK;
    progress_exit(&context->progress);
    return status;
}

int relaycp_lost(relaycp_context *context, int *ranks, int capacity)
{
    int count = 0;

    progress_enter(&context->progress);
    for (int rank = 0; rank < context->size; rank++)
        if (line_is_dead(context, rank) && count++ < capacity)
            ranks[count - 1] = rank;
    progress_exit(&context->progress);
    return count;
}
