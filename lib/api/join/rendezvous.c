#include "api/join/rendezvous.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "base/format.h"
#include "base/memory.h"

#define RETRY_PAUSE (20 * MILLISECOND)

/* So that rank 0, which knows who is missing, is the first to give up. */
#define PATIENCE_WITH_HOST SECOND

enum {
    HOST_RANK = 0,
    EVERYBODY = -1, /* to whom there is a line: for any rank but 0, only rank 0 */
    PROTOCOL_VERSION = 1,
    PAGE_SIZE_MAX = LINK_MESSAGE_MAX - 64,
};

enum meeting_note {
    MEETING_ARRIVAL = 1, /* version, size, card */
    MEETING_PAGE,        /* key, and the next cards */
    MEETING_MORE,        /* asks for another page, or says that all have come */
    MEETING_CALL,        /* to rank 0: who is to dial; from it: who wants to be dialled */
    MEETING_GONE,        /* rank, whether it left, cause */
    MEETING_REFUSAL,     /* status, rank, cause */
    MEETING_WELCOME,     /* answers an arrival */
};

struct guest {
    struct buffer card;
    bool present; /* there is a line to it */
    bool gone;
    bool left;
    bool served; /* it has all cards */
    int cards_sent;
};

struct rendezvous {
    struct loop *loop;
    int rank;
    int size;
    micros timeout;
    struct network network;
    struct links *links;
    struct key job_key;
    struct guest *guests;
    int cards;
    int served;
    bool welcomed;
    bool over;
    bool turned_away; /* before rank 0 had answered; `verdict` says how */
    struct api_error failure;
    struct timer deadline;
    struct rendezvous_events events;
};

static void say(struct rendezvous *self, int to, enum meeting_note kind, const struct buffer *body)
{
    int first = to == EVERYBODY ? 0 : to, last = to == EVERYBODY ? self->size - 1 : to;

    for (int rank = first; rank <= last; rank++)
        if (self->guests[rank].present)
            links_say(self->links, (host_id)rank, (struct span){&(uint8_t){(uint8_t)kind}, 1},
                      buffer_span(body));
}

static void say_gone(struct rendezvous *self, int to, int rank, bool left, const char *cause)
{
    uint8_t storage[LINK_MESSAGE_MAX];
    struct buffer body = buffer_over(storage, sizeof storage);

    wire_put_u32(&body, (uint32_t)rank);
    wire_put_u8(&body, left);
    wire_put_string(&body, cause);
    say(self, to, MEETING_GONE, &body);
}

static void say_call(struct rendezvous *self, int to, int rank)
{
    uint8_t storage[sizeof(uint32_t)];
    struct buffer body = buffer_over(storage, sizeof storage);

    wire_put_u32(&body, (uint32_t)rank);
    say(self, to, MEETING_CALL, &body);
}

static void refuse_all(struct rendezvous *self)
{
    uint8_t storage[LINK_MESSAGE_MAX];
    struct buffer body = buffer_over(storage, sizeof storage);

    wire_put_u32(&body, self->failure.status);
    wire_put_u32(&body, (uint32_t)self->failure.rank);
    wire_put_string(&body, self->failure.error.text);
    say(self, EVERYBODY, MEETING_REFUSAL, &body);
    loop_quit(self->loop);
}

static void send_page(struct rendezvous *self, int rank)
{
    uint8_t storage[LINK_MESSAGE_MAX];
    struct buffer page = buffer_over(storage, sizeof storage);
    int *sent = &self->guests[rank].cards_sent;

    buffer_append(&page, self->job_key.bytes, KEY_SIZE);
    for (; *sent < self->size && page.length + self->guests[*sent].card.length < PAGE_SIZE_MAX;
         ++*sent)
        wire_put_blob(&page, buffer_span(&self->guests[*sent].card));
    say(self, rank, MEETING_PAGE, &page);
}

static void count_served(struct rendezvous *self, int rank)
{
    self->guests[rank].served = true;
    self->over = ++self->served == self->size - 1;
    if (self->over)
        loop_quit(self->loop);
}

/* False if the card is malformed. If there is no memory for it, the meeting fails. */
static bool keep_card(struct rendezvous *self, int rank, struct span card)
{
    if (card.length == 0 || card.length >= PAGE_SIZE_MAX - KEY_SIZE)
        return false;
    buffer_append(&self->guests[rank].card, card.data, card.length);
    if (self->guests[rank].card.failed) {
        api_error_set(&self->failure, RELAYCP_FAILED, self->rank, "rank %d is out of memory",
                      self->rank);
        refuse_all(self);
        return false;
    }
    self->cards++;
    timer_start(&self->deadline, self->timeout);
    return true;
}

static bool take_arrival(struct rendezvous *self, int rank, struct reader *packet)
{
    uint32_t version = wire_get_u32(packet), size = wire_get_u32(packet);

    /* A rank that comes twice has left this job, and will keep trying for the next. */
    if (self->guests[rank].card.length > 0)
        return false;
    if (version != PROTOCOL_VERSION || size != (uint32_t)self->size) {
        if (version != PROTOCOL_VERSION)
            api_error_set(&self->failure, RELAYCP_INVALID, rank,
                          "rank %d has another version of librelaycp", rank);
        else
            api_error_set(&self->failure, RELAYCP_INVALID, rank,
                          "rank %d counts %u ranks, and rank 0 counts %d", rank, size, self->size);
        refuse_all(self);
        return true;
    }
    if (!keep_card(self, rank, wire_get_blob(packet)))
        return false;
    say(self, rank, MEETING_WELCOME, &(struct buffer){0});
    if (self->cards == self->size)
        for (int guest = 1; guest < self->size; guest++)
            send_page(self, guest);
    return true;
}

static bool take_page(struct rendezvous *self, struct reader *page)
{
    wire_get_raw(page, self->job_key.bytes, KEY_SIZE);
    while (page->left > 0)
        if (self->cards == self->size || !keep_card(self, self->cards, wire_get_blob(page)))
            return false;
    say(self, HOST_RANK, MEETING_MORE, &(struct buffer){0});
    self->over = self->cards == self->size;
    if (self->over)
        loop_quit(self->loop);
    return !page->failed;
}

static bool take_more(struct rendezvous *self, int rank)
{
    int sent = self->guests[rank].cards_sent;

    if (sent == 0 || self->guests[rank].served)
        return false;
    timer_start(&self->deadline, self->timeout);
    if (sent < self->size)
        send_page(self, rank);
    else
        count_served(self, rank);
    return true;
}

static void note_gone(struct rendezvous *self, int rank, bool left, const char *cause)
{
    if (self->guests[rank].gone || rank == self->rank)
        return;
    self->guests[rank].gone = true;
    self->guests[rank].left = left;
    /* All must hear of a death. A departure is told only to a rank that asks for a call. */
    if (self->rank == HOST_RANK && !left)
        say_gone(self, EVERYBODY, rank, left, cause);
    if (self->events.gone)
        self->events.gone(self->events.context, rank, left, cause);
}

static bool take_gone(struct rendezvous *self, struct reader *packet)
{
    int rank = (int)wire_get_bounded(packet, 0, (uint32_t)self->size - 1);
    bool left = wire_get_u8(packet);
    const char *cause = wire_get_string(packet);

    if (!reader_finished(packet) || strlen(cause) >= ERROR_TEXT_MAX)
        return false;
    note_gone(self, rank, left, cause);
    return true;
}

/* A call that is asked for too early is asked for again. */
static bool take_call(struct rendezvous *self, int from, struct reader *packet)
{
    int named = (int)wire_get_bounded(packet, 0, (uint32_t)self->size - 1);

    if (!reader_finished(packet))
        return false;
    if (self->rank == HOST_RANK && named != HOST_RANK) {
        if (self->guests[named].left)
            say_gone(self, from, named, true, "");
        say_call(self, named, from);
    } else if (self->events.call_wanted) {
        self->events.call_wanted(self->events.context, self->rank == HOST_RANK ? from : named);
    }
    return true;
}

static bool take_refusal(struct rendezvous *self, struct reader *packet)
{
    relaycp_status status = wire_get_bounded(packet, RELAYCP_INVALID, RELAYCP_FAILED);
    int rank = (int)wire_get_u32(packet); /* not bounded: the ranks may disagree on the size */
    const char *cause = wire_get_string(packet);

    if (!reader_finished(packet))
        return false;
    api_error_set(&self->failure, status, rank, "%s", cause);
    loop_quit(self->loop);
    return true;
}

static bool hear(void *context, host_id host, struct reader *packet)
{
    struct rendezvous *self = context;
    enum meeting_note kind = wire_get_u8(packet);
    bool hosting = self->rank == HOST_RANK, admitted = hosting || self->welcomed;

    switch (kind) {
    case MEETING_ARRIVAL:
        return hosting && take_arrival(self, (int)host, packet);
    case MEETING_PAGE:
        return !hosting && take_page(self, packet);
    case MEETING_MORE:
        return hosting && take_more(self, (int)host);
    case MEETING_CALL:
        return admitted && take_call(self, (int)host, packet);
    case MEETING_GONE:
        return admitted && take_gone(self, packet);
    case MEETING_REFUSAL:
        return !hosting && take_refusal(self, packet);
    case MEETING_WELCOME:
        self->welcomed = true;
        return !admitted;
    default:
        return false;
    }
}

static void greet(void *context, host_id host)
{
    struct rendezvous *self = context;

    self->guests[host].present = true;
    if (self->rank != HOST_RANK)
        loop_quit(self->loop);
}

static void lose(void *context, host_id host, const char *cause)
{
    struct rendezvous *self = context;
    struct guest *guest = &self->guests[host];
    bool was_present = guest->present;

    guest->present = false;
    if (self->over || guest->served) {
        if (was_present)
            note_gone(self, (int)host, false, cause);
    } else if (self->failure.status == RELAYCP_OK && (was_present || self->rank != HOST_RANK)) {
        self->turned_away = self->rank != HOST_RANK && !self->welcomed;
        api_error_set(&self->failure, RELAYCP_LOST, (int)host, "%s", cause);
        if (!self->turned_away)
            error_prefix(&self->failure.error, "rank %u was lost while the ranks were joining",
                         host);
        refuse_all(self);
    }
}

static bool refuse_data(void *context, host_id host, const struct pair_event *event)
{
    return false;
}

/* Rank 0 waits for cards, and then for the others to have them all. They wait for rank 0. */
static int find_missing(const struct rendezvous *self)
{
    if (self->rank != HOST_RANK)
        return HOST_RANK;
    for (int rank = 1; rank < self->size - 1; rank++) {
        const struct guest *guest = &self->guests[rank];

        if (self->cards < self->size ? guest->card.length == 0 : !guest->served)
            return rank;
    }
    return self->size - 1;
}

static void give_up(void *context)
{
    struct rendezvous *self = context;
    int missing = find_missing(self);

    api_error_set(&self->failure, RELAYCP_TIMEOUT, missing, "rank %d has not joined after %s",
                  missing, format_duration(clock_seconds(self->timeout)).text);
    if (self->rank == HOST_RANK && self->size - self->cards > 1)
        error_advise(&self->failure.error, "%d are missing", self->size - self->cards);
    refuse_all(self);
}

static bool open_links(struct rendezvous *self, const struct key *key, struct error *error)
{
    static const struct line_events events = {greet, lose, hear, refuse_data, NULL};

    links_destroy(self->links);
    self->links = links_create(self->loop,
                               &(struct links_config){.self = (host_id)self->rank,
                                                      .host_count = (host_id)self->size,
                                                      .key = *key,
                                                      .network = &self->network,
                                                      .lines = &events,
                                                      .context = self},
                               error);
    return self->links != NULL;
}

static bool run(struct rendezvous *self)
{
    if (!loop_run(self->loop, &self->failure.error))
        api_error_mark(&self->failure, RELAYCP_FAILED);
    links_poll(self->links);
    return self->failure.status == RELAYCP_OK;
}

static bool preside(struct rendezvous *self, const struct settings *settings, struct span card)
{
    struct error *error = &self->failure.error;
    struct meeting_point point;

    if (!seal_random(self->job_key.bytes, KEY_SIZE, error) ||
        !(keep_card(self, HOST_RANK, card) || FAIL_MEMORY(error)))
        return api_error_mark(&self->failure, RELAYCP_FAILED);
    if (self->size == 1)
        return true;
    if (!meeting_point_open(settings, &self->network, &point, error) ||
        !open_links(self, &point.key, error))
        return api_error_mark(&self->failure, RELAYCP_FAILED);

    bool ok = run(self);
    meeting_point_withdraw(settings);
    return ok;
}

static bool arrive(struct rendezvous *self, struct span card)
{
    uint8_t storage[LINK_MESSAGE_MAX - 1];
    struct buffer arrival = buffer_over(storage, sizeof storage);

    wire_put_u32(&arrival, PROTOCOL_VERSION);
    wire_put_u32(&arrival, (uint32_t)self->size);
    wire_put_blob(&arrival, card);
    say(self, HOST_RANK, MEETING_ARRIVAL, &arrival);
    /* Rank 0 waits anew after each arrival, of which nobody else hears. */
    timer_start(&self->deadline, 2 * self->timeout + PATIENCE_WITH_HOST);
    return run(self);
}

/* Sets `turned_away` if it is worth another try. */
static bool knock(struct rendezvous *self, const struct settings *settings, struct span card)
{
    struct error *error = &self->failure.error;
    struct meeting_point point;

    self->failure = (struct api_error){0};
    self->turned_away = false;
    if (!meeting_point_find(settings, &point, error) || !open_links(self, &point.key, error) ||
        !links_set_addresses(self->links, HOST_RANK, &point.addresses, error)) {
        self->turned_away = error->code == EAGAIN;
        return api_error_mark(&self->failure, RELAYCP_FAILED);
    }
    links_open_line(self->links, HOST_RANK);
    return run(self) && arrive(self, card);
}

static bool attend(struct rendezvous *self, const struct settings *settings, struct span card)
{
    const struct network_options dialling_only = {
        .forced = true, .kind = TRANSPORT_TCP, .transport.local = true};

    if (!network_open(&self->network, &dialling_only, NULL, &self->failure.error))
        return api_error_mark(&self->failure, RELAYCP_FAILED);

    micros end = clock_now() + self->timeout;
    while (!knock(self, settings, card)) {
        if (!self->turned_away)
            return false;
        if (clock_now() >= end) {
            self->failure.status = RELAYCP_TIMEOUT;
            self->failure.rank = HOST_RANK;
            error_prefix(&self->failure.error, "rank 0 has not been reached after %s",
                         format_duration(clock_seconds(self->timeout)).text);
            error_advise(&self->failure.error, "check that it runs, with the same secret and size");
            return false;
        }
        (void)usleep(RETRY_PAUSE);
    }
    return true;
}

struct rendezvous *rendezvous_run(struct loop *loop, const struct settings *settings,
                                  struct span card, struct api_error *failure)
{
    struct rendezvous *self = memory_allocate(1, sizeof *self, &failure->error);

    if (!self || !(self->guests = memory_allocate((size_t)settings->size, sizeof *self->guests,
                                                  &failure->error))) {
        api_error_mark(failure, RELAYCP_FAILED);
        free(self);
        return NULL;
    }
    self->loop = loop;
    self->rank = settings->rank;
    self->size = settings->size;
    self->timeout = settings->timeout;
    timer_init(&self->deadline, loop, give_up, self);

    bool ok =
        self->rank == HOST_RANK ? preside(self, settings, card) : attend(self, settings, card);
    timer_stop(&self->deadline);
    if (ok)
        return self;
    *failure = self->failure;
    rendezvous_destroy(self);
    return NULL;
}

void rendezvous_subscribe(struct rendezvous *rendezvous, const struct rendezvous_events *events)
{
    rendezvous->events = *events;
    for (int rank = 0; rank < rendezvous->size; rank++)
        if (rendezvous->guests[rank].gone)
            events->gone(events->context, rank, rendezvous->guests[rank].left,
                         "it ended at the start");
}

struct key rendezvous_job_key(const struct rendezvous *rendezvous)
{
    return rendezvous->job_key;
}

struct span rendezvous_record(const struct rendezvous *rendezvous, int rank)
{
    return buffer_span(&rendezvous->guests[rank].card);
}

void rendezvous_request_call(struct rendezvous *rendezvous, int rank)
{
    if (rendezvous->rank == HOST_RANK)
        say_call(rendezvous, rank, HOST_RANK);
    else
        say_call(rendezvous, HOST_RANK, rank);
}

void rendezvous_leave(struct rendezvous *rendezvous, const char *cause)
{
    say_gone(rendezvous, EVERYBODY, rendezvous->rank, !cause, cause ? cause : "");
}

void rendezvous_destroy(struct rendezvous *rendezvous)
{
    if (!rendezvous)
        return;
    links_destroy(rendezvous->links);
    network_close(&rendezvous->network);
    for (int rank = 0; rank < rendezvous->size; rank++)
        buffer_free(&rendezvous->guests[rank].card);
    free(rendezvous->guests);
    free(rendezvous);
}
