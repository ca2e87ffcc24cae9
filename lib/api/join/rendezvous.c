#include "api/join/rendezvous.h"

#include <string.h>

#include "base/format.h"
#include "base/memory.h"

#define RETRY_PAUSE (20 * MILLISECOND)

/* The others wait this much longer, so that rank 0, which knows who is missing, gives up first. */
#define ROOT_HEAD_START SECOND

enum {
    ROOT = 0,       /* The rank that all others connect to. */
    EVERYBODY = -1, /* All connected ranks. For any rank but the root, that is only the root. */
    PROTOCOL_VERSION = 3,
    PAGE_SIZE_MAX = LINK_MESSAGE_MAX - 64,
};

/* A packet's first byte. The values are part of the wire format. */
enum rendezvous_packet {
    RENDEZVOUS_ARRIVAL = 1, /* To the root: the protocol version, the job's size, and a record. */
    RENDEZVOUS_PAGE,        /* From the root: the job's key, and as many more records as fit. */
    RENDEZVOUS_PAGE_READ,   /* To the root: a page has arrived, and any next one is wanted. */
    RENDEZVOUS_CALL,    /* A rank. To the root, who is to dial; from it, who is to be dialled. */
    RENDEZVOUS_GONE,    /* A rank, whether it left in good order, and the cause if not. */
    RENDEZVOUS_FAILURE, /* From the root: joining has failed, with a status, rank and cause. */
    RENDEZVOUS_WELCOME, /* From the root: the arrival has been accepted. */
};

struct rank_state {
    struct buffer record;
    bool connected; /* A duplex link to the rank is up. */
    bool gone;
    bool left;        /* The rank is gone, and went in good order. */
    bool served;      /* The root knows that the rank has all records. */
    int records_sent; /* The number of records that the root has sent to the rank. */
};

struct rendezvous {
    struct loop *loop;
    int rank;
    int size;
    micros timeout;
    struct span own_record; /* It is the caller's, and lasts only during rendezvous_run. */
    struct network network;
    struct links *links;
    struct key job_key;
    int record_count;
    int served;     /* In the root, the number of other ranks that have all records. */
    bool welcomed;  /* The root has accepted this rank's arrival. */
    bool complete;  /* This rank has all records. In the root, every rank has them. */
    bool try_again; /* `failure` came before the root had answered, so it may not be ready yet. */
    struct api_error failure;
    struct timer deadline;
    struct rendezvous_events events;
    struct rank_state by_rank[];
};

/* Sending packets */

static void send_packet(struct rendezvous *self, int to, enum rendezvous_packet kind,
                        const struct buffer *body)
{
    int first = to == EVERYBODY ? 0 : to, last = to == EVERYBODY ? self->size - 1 : to;

    for (int rank = first; rank <= last; rank++)
        if (self->by_rank[rank].connected)
            duplex_send(self->links, (host_id)rank, (struct span){&(uint8_t){(uint8_t)kind}, 1},
                        buffer_span(body));
}

static void send_arrival(struct rendezvous *self)
{
    STACK_BUFFER(arrival, LINK_MESSAGE_MAX - 1);

    wire_put_u32(&arrival, PROTOCOL_VERSION);
    wire_put_u32(&arrival, (uint32_t)self->size);
    wire_put_blob(&arrival, self->own_record);
    send_packet(self, ROOT, RENDEZVOUS_ARRIVAL, &arrival);
    /* The root restarts its timeout at each arrival, which this rank does not see, so allow two. */
    timer_start(&self->deadline, 2 * self->timeout + ROOT_HEAD_START);
}

static void send_gone(struct rendezvous *self, int to, int rank, bool left, const char *cause)
{
    STACK_BUFFER(body, LINK_MESSAGE_MAX);

    wire_put_u32(&body, (uint32_t)rank);
    wire_put_u8(&body, left);
    wire_put_string(&body, cause);
    send_packet(self, to, RENDEZVOUS_GONE, &body);
}

static void send_call(struct rendezvous *self, int to, int rank)
{
    STACK_BUFFER(body, sizeof(uint32_t));

    wire_put_u32(&body, (uint32_t)rank);
    send_packet(self, to, RENDEZVOUS_CALL, &body);
}

/* Ends the rendezvous with `self->failure`, and tells the connected ranks. */
static void announce_failure(struct rendezvous *self)
{
    STACK_BUFFER(body, LINK_MESSAGE_MAX);

    wire_put_u32(&body, self->failure.status);
    wire_put_u32(&body, (uint32_t)self->failure.rank);
    wire_put_string(&body, self->failure.error.text);
    send_packet(self, EVERYBODY, RENDEZVOUS_FAILURE, &body);
    loop_quit(self->loop);
}

static void send_page(struct rendezvous *self, int rank)
{
    STACK_BUFFER(page, LINK_MESSAGE_MAX);
    int *sent = &self->by_rank[rank].records_sent;

    buffer_append(&page, self->job_key.bytes, KEY_SIZE);
    for (; *sent < self->size && page.length + self->by_rank[*sent].record.length < PAGE_SIZE_MAX;
         ++*sent)
        wire_put_blob(&page, buffer_span(&self->by_rank[*sent].record));
    send_packet(self, rank, RENDEZVOUS_PAGE, &page);
}

/* Handling packets. A handler that returns false breaks the link. */

/* Returns false if the record is malformed, or if memory runs out, which fails the rendezvous. */
static bool add_record(struct rendezvous *self, int rank, struct span record)
{
    if (record.length == 0 || record.length >= PAGE_SIZE_MAX - KEY_SIZE)
        return false;
    buffer_append(&self->by_rank[rank].record, record.data, record.length);
    if (self->by_rank[rank].record.failed) {
        api_error_set(&self->failure, RELAYCP_FAILED, self->rank, "rank %d is out of memory",
                      self->rank);
        announce_failure(self);
        return false;
    }
    self->record_count++;
    timer_start(&self->deadline, self->timeout);
    return true;
}

static bool on_arrival(struct rendezvous *self, int rank, struct reader *packet)
{
    uint32_t version = wire_get_u32(packet), size = wire_get_u32(packet);

    /* A rank that arrives again has left this job and wants the next. Once dropped, it retries. */
    if (self->by_rank[rank].record.length > 0)
        return false;
    if (version != PROTOCOL_VERSION || size != (uint32_t)self->size) {
        if (version != PROTOCOL_VERSION)
            api_error_set(&self->failure, RELAYCP_INVALID, rank,
                          "rank %d has another version of librelaycp", rank);
        else
            api_error_set(&self->failure, RELAYCP_INVALID, rank,
                          "rank %d counts %u ranks, and rank 0 counts %d", rank, size, self->size);
        announce_failure(self);
        return true;
    }
    if (!add_record(self, rank, wire_get_blob(packet)))
        return false;
    send_packet(self, rank, RENDEZVOUS_WELCOME, &(struct buffer){0});
    if (self->record_count == self->size)
        for (int other = 1; other < self->size; other++)
            send_page(self, other);
    return true;
}

static bool on_page(struct rendezvous *self, struct reader *page)
{
    wire_get_raw(page, self->job_key.bytes, KEY_SIZE);
    while (page->left > 0)
        if (self->record_count == self->size ||
            !add_record(self, self->record_count, wire_get_blob(page)))
            return false;
    send_packet(self, ROOT, RENDEZVOUS_PAGE_READ, &(struct buffer){0});
    self->complete = self->record_count == self->size;
    if (self->complete)
        loop_quit(self->loop);
    return !page->failed;
}

static bool on_page_read(struct rendezvous *self, int rank)
{
    int sent = self->by_rank[rank].records_sent;

    if (sent == 0 || self->by_rank[rank].served)
        return false;
    timer_start(&self->deadline, self->timeout);
    if (sent < self->size) {
        send_page(self, rank);
        return true;
    }
    self->by_rank[rank].served = true;
    self->complete = ++self->served == self->size - 1;
    if (self->complete)
        loop_quit(self->loop);
    return true;
}

static void mark_gone(struct rendezvous *self, int rank, bool left, const char *cause)
{
    if (self->by_rank[rank].gone || rank == self->rank)
        return;
    self->by_rank[rank].gone = true;
    self->by_rank[rank].left = left;
    /* All ranks must hear of a death. If a rank has left, on_call tells those that want it. */
    if (self->rank == ROOT && !left)
        send_gone(self, EVERYBODY, rank, left, cause);
    if (self->events.gone)
        self->events.gone(self->events.context, rank, left, cause);
}

static bool on_gone(struct rendezvous *self, struct reader *packet)
{
    int rank = (int)wire_get_bounded(packet, 0, (uint32_t)self->size - 1);
    bool left = wire_get_u8(packet);
    const char *cause = wire_get_string(packet);

    if (!reader_finished(packet) || strlen(cause) >= ERROR_TEXT_MAX)
        return false;
    mark_gone(self, rank, left, cause);
    return true;
}

/* A request that comes before rendezvous_subscribe is dropped, since its sender will repeat it. */
static bool on_call(struct rendezvous *self, int from, struct reader *packet)
{
    int named = (int)wire_get_bounded(packet, 0, (uint32_t)self->size - 1);

    if (!reader_finished(packet))
        return false;
    if (self->rank == ROOT && named != ROOT) {
        if (self->by_rank[named].left)
            send_gone(self, from, named, true, "");
        send_call(self, named, from);
    } else if (self->events.call_wanted) {
        self->events.call_wanted(self->events.context, self->rank == ROOT ? from : named);
    }
    return true;
}

static bool on_failure(struct rendezvous *self, struct reader *packet)
{
    relaycp_status status = wire_get_bounded(packet, RELAYCP_INVALID, RELAYCP_FAILED);
    int rank = (int)wire_get_u32(packet); /* It has no bound, as the sizes may differ. */
    const char *cause = wire_get_string(packet);

    if (!reader_finished(packet))
        return false;
    api_error_set(&self->failure, status, rank, "%s", cause);
    loop_quit(self->loop);
    return true;
}

static bool on_packet(void *context, host_id host, struct reader *packet)
{
    struct rendezvous *self = context;
    enum rendezvous_packet kind = wire_get_u8(packet);
    bool is_root = self->rank == ROOT, admitted = is_root || self->welcomed;

    switch (kind) {
    case RENDEZVOUS_ARRIVAL:
        return is_root && on_arrival(self, (int)host, packet);
    case RENDEZVOUS_PAGE:
        return !is_root && on_page(self, packet);
    case RENDEZVOUS_PAGE_READ:
        return is_root && on_page_read(self, (int)host);
    case RENDEZVOUS_CALL:
        return admitted && on_call(self, (int)host, packet);
    case RENDEZVOUS_GONE:
        return admitted && on_gone(self, packet);
    case RENDEZVOUS_FAILURE:
        return !is_root && on_failure(self, packet);
    case RENDEZVOUS_WELCOME:
        self->welcomed = true;
        return !admitted;
    default:
        return false;
    }
}

/* Events from the links, and the deadline */

static void on_up(void *context, host_id host)
{
    struct rendezvous *self = context;

    self->by_rank[host].connected = true;
    if (self->rank != ROOT && !self->complete)
        send_arrival(self);
}

static void on_down(void *context, host_id host, const char *cause)
{
    struct rendezvous *self = context;
    struct rank_state *other = &self->by_rank[host];
    bool was_connected = other->connected;

    other->connected = false;
    if (self->complete || other->served) {
        if (was_connected)
            mark_gone(self, (int)host, false, cause);
    } else if (self->failure.status == RELAYCP_OK && (was_connected || self->rank != ROOT)) {
        self->try_again = self->rank != ROOT && !self->welcomed;
        api_error_set(&self->failure, RELAYCP_LOST, (int)host, "%s", cause);
        if (!self->try_again)
            error_prefix(&self->failure.error, "rank %u was lost while the ranks were joining",
                         host);
        announce_failure(self);
    }
}

/* The rendezvous sends nothing but packets, so any other event is a fault of the other end. */
static bool on_pair_event(void *context, host_id host, const struct pair_event *event)
{
    return false;
}

/* Returns the first rank that this one still waits for. */
static int find_missing(const struct rendezvous *self)
{
    if (self->rank != ROOT)
        return ROOT;
    for (int rank = 1; rank < self->size - 1; rank++) {
        const struct rank_state *other = &self->by_rank[rank];

        if (self->record_count < self->size ? other->record.length == 0 : !other->served)
            return rank;
    }
    return self->size - 1;
}

static void on_deadline(void *context)
{
    struct rendezvous *self = context;
    int missing = find_missing(self);

    api_error_set(&self->failure, RELAYCP_TIMEOUT, missing, "rank %d has not joined after %s",
                  missing, format_duration(clock_seconds(self->timeout)).text);
    if (self->rank == ROOT && self->size - self->record_count > 1)
        error_advise(&self->failure.error, "%d are missing", self->size - self->record_count);
    announce_failure(self);
}

/* Running the rendezvous */

static bool open_links(struct rendezvous *self, const struct key *key, struct error *error)
{
    static const struct duplex_events events = {on_up, on_down, on_packet, on_pair_event, NULL};

    links_destroy(self->links);
    self->links = links_create(self->loop,
                               &(struct links_config){.self = (host_id)self->rank,
                                                      .host_count = (host_id)self->size,
                                                      .key = *key,
                                                      .network = &self->network,
                                                      .duplex = &events,
                                                      .context = self},
                               error);
    return self->links != NULL;
}

/*
 * Runs the loop until the rendezvous is complete or has failed. That the loop stops proves neither,
 * since the last poll of an earlier attempt may have asked for it.
 */
static bool await_outcome(struct rendezvous *self)
{
    while (!self->complete && self->failure.status == RELAYCP_OK)
        if (!loop_run(self->loop, &self->failure.error))
            api_error_mark(&self->failure, RELAYCP_FAILED);
    links_poll(self->links); /* This sends what the last callbacks have queued. */
    return self->failure.status == RELAYCP_OK;
}

static bool run_as_root(struct rendezvous *self, const struct settings *settings)
{
    struct error *error = &self->failure.error;
    struct meeting_point point;

    if (!seal_random(self->job_key.bytes, KEY_SIZE, error) ||
        !(add_record(self, ROOT, self->own_record) || FAIL_MEMORY(error)))
        return api_error_mark(&self->failure, RELAYCP_FAILED);
    if (self->size == 1)
        return true;
    if (!meeting_point_open(settings, &self->network, &point, error) ||
        !open_links(self, &point.key, error))
        return api_error_mark(&self->failure, RELAYCP_FAILED);

    bool ok = await_outcome(self);
    meeting_point_withdraw(settings);
    return ok;
}

/* Connects to the root once. After a failure, `try_again` tells whether to repeat that. */
static bool try_to_join(struct rendezvous *self, const struct settings *settings)
{
    struct error *error = &self->failure.error;
    struct meeting_point point;

    self->failure = (struct api_error){0};
    self->try_again = false;
    if (!meeting_point_find(settings, &point, error) || !open_links(self, &point.key, error) ||
        !links_set_addresses(self->links, ROOT, &point.addresses, error)) {
        self->try_again = point.try_again;
        return api_error_mark(&self->failure, RELAYCP_FAILED);
    }
    duplex_open(self->links, ROOT);
    return await_outcome(self);
}

static void end_pause(void *loop)
{
    loop_quit(loop);
}

/* The loop runs meanwhile, so that joining can be interrupted. */
static bool pause_before_retry(struct rendezvous *self)
{
    struct timer pause;

    links_destroy(self->links);
    self->links = NULL;
    timer_stop(&self->deadline);
    timer_init(&pause, self->loop, end_pause, self->loop);
    timer_start(&pause, RETRY_PAUSE);

    bool ok = true;
    while (ok && pause.armed)
        ok = loop_run(self->loop, &self->failure.error);
    timer_stop(&pause);
    return ok || api_error_mark(&self->failure, RELAYCP_FAILED);
}

static bool run_as_other(struct rendezvous *self, const struct settings *settings)
{
    const struct network_options dialling_only = {
        .forced = true, .kind = TRANSPORT_TCP, .transport.local = true};

    if (!network_open(&self->network, &dialling_only, NULL, &self->failure.error))
        return api_error_mark(&self->failure, RELAYCP_FAILED);

    micros end = clock_now() + self->timeout;
    while (!try_to_join(self, settings)) {
        if (!self->try_again)
            return false;
        if (clock_now() >= end) {
            self->failure.status = RELAYCP_TIMEOUT;
            self->failure.rank = ROOT;
            error_prefix(&self->failure.error, "rank 0 has not been reached after %s",
                         format_duration(clock_seconds(self->timeout)).text);
            error_advise(&self->failure.error, "check that it runs, with the same secret and size");
            return false;
        }
        if (!pause_before_retry(self))
            return false;
    }
    return true;
}

struct rendezvous *rendezvous_run(struct loop *loop, const struct settings *settings,
                                  struct span record, struct api_error *failure)
{
    struct rendezvous *self = memory_allocate(
        1, sizeof *self + (size_t)settings->size * sizeof(struct rank_state), &failure->error);

    if (!self) {
        api_error_mark(failure, RELAYCP_FAILED);
        return NULL;
    }
    self->loop = loop;
    self->rank = settings->rank;
    self->size = settings->size;
    self->timeout = settings->join_timeout;
    self->own_record = record;
    timer_init(&self->deadline, loop, on_deadline, self);

    bool ok = self->rank == ROOT ? run_as_root(self, settings) : run_as_other(self, settings);
    timer_stop(&self->deadline);
    if (ok)
        return self;
    if (self->failure.status == RELAYCP_TIMEOUT && settings->doubts_store)
        error_advise(&self->failure.error, "unless the hosts share a home folder, set "
                                           "RELAYCP_SECRET, and RELAYCP_MEET or MASTER_ADDR");
    *failure = self->failure;
    rendezvous_destroy(self);
    return NULL;
}

void rendezvous_subscribe(struct rendezvous *rendezvous, const struct rendezvous_events *events)
{
    rendezvous->events = *events;
    for (int rank = 0; rank < rendezvous->size; rank++)
        if (rendezvous->by_rank[rank].gone)
            events->gone(events->context, rank, rendezvous->by_rank[rank].left,
                         "it ended at the start");
}

struct key rendezvous_job_key(const struct rendezvous *rendezvous)
{
    return rendezvous->job_key;
}

struct span rendezvous_record(const struct rendezvous *rendezvous, int rank)
{
    return buffer_span(&rendezvous->by_rank[rank].record);
}

void rendezvous_request_call(struct rendezvous *rendezvous, int rank)
{
    if (rendezvous->rank == ROOT)
        send_call(rendezvous, rank, ROOT);
    else
        send_call(rendezvous, ROOT, rank);
}

void rendezvous_leave(struct rendezvous *rendezvous, const char *cause)
{
    send_gone(rendezvous, EVERYBODY, rendezvous->rank, !cause, cause ? cause : "");
}

void rendezvous_destroy(struct rendezvous *rendezvous)
{
    if (!rendezvous)
        return;
    links_destroy(rendezvous->links);
    network_close(&rendezvous->network);
    for (int rank = 0; rank < rendezvous->size; rank++)
        buffer_free(&rendezvous->by_rank[rank].record);
    free(rendezvous);
}
