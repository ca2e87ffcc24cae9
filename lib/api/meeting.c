#include "api/meeting.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/text.h"

#define RETRY_PAUSE (20 * MILLISECOND)

/* So that rank 0, which knows who is missing, is the first to give up. */
#define PATIENCE_WITH_HOST SECOND

enum {
    HOST_RANK = 0,
    PROTOCOL_VERSION = 1,
    PAGE_SIZE_MAX = PEERS_MESSAGE_MAX - 64,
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
    int cards_sent;
};

struct meeting {
    struct loop *loop;
    int rank;
    int size;
    micros timeout;
    struct network network;
    struct peers *peers;
    struct key job_key;
    struct guest *guests;
    int cards;
    int served; /* guests that have all cards, or are gone */
    bool welcomed;
    bool over;
    bool turned_away; /* before rank 0 had answered; `verdict` says how */
    struct verdict verdict;
    struct timer deadline;
    struct meeting_events events;
};

static void say(struct meeting *self, int rank, enum meeting_note kind, const struct buffer *body)
{
    if (self->guests[rank].present)
        peers_say(self->peers, (host_id)rank, (struct span){&(uint8_t){(uint8_t)kind}, 1},
                  buffer_span(body));
}

/* In any rank but 0, "all" is only that. */
static void say_to_all(struct meeting *self, enum meeting_note kind, const struct buffer *body)
{
    for (int rank = 0; rank < self->size; rank++)
        say(self, rank, kind, body);
}

static void refuse_all(struct meeting *self)
{
    uint8_t storage[PEERS_MESSAGE_MAX];
    struct buffer body = buffer_over(storage, sizeof storage);

    put_u32(&body, self->verdict.status);
    put_u32(&body, (uint32_t)self->verdict.rank);
    put_string(&body, self->verdict.error.text);
    say_to_all(self, MEETING_REFUSAL, &body);
    loop_quit(self->loop);
}

static void send_page(struct meeting *self, int rank)
{
    uint8_t storage[PEERS_MESSAGE_MAX];
    struct buffer page = buffer_over(storage, sizeof storage);
    int *sent = &self->guests[rank].cards_sent;

    put_raw(&page, self->job_key.bytes, KEY_SIZE);
    for (; *sent < self->size && page.length + self->guests[*sent].card.length < PAGE_SIZE_MAX;
         ++*sent)
        put_blob(&page, buffer_span(&self->guests[*sent].card));
    say(self, rank, MEETING_PAGE, &page);
}

static void count_served(struct meeting *self, int rank)
{
    self->guests[rank].cards_sent = INT32_MAX;
    self->over = ++self->served == self->size - 1;
    if (self->over)
        loop_quit(self->loop);
}

static bool keep_card(struct meeting *self, int rank, struct span card)
{
    put_raw(&self->guests[rank].card, card.data, card.length);
    self->cards++;
    timer_start(&self->deadline, self->timeout);
    return card.length > 0 && card.length < PAGE_SIZE_MAX - KEY_SIZE &&
           !self->guests[rank].card.failed;
}

static bool take_arrival(struct meeting *self, int rank, struct reader *note)
{
    uint32_t version = get_u32(note), size = get_u32(note);

    /* It has left this meeting, and will try again for the next. */
    if (self->guests[rank].card.length > 0)
        return false;
    if (version != PROTOCOL_VERSION || size != (uint32_t)self->size) {
        if (version != PROTOCOL_VERSION)
            verdict_set(&self->verdict, RELAYCP_INVALID, rank,
                        "rank %d has another version of librelaycp", rank);
        else
            verdict_set(&self->verdict, RELAYCP_INVALID, rank,
                        "rank %d counts %u ranks, and rank 0 counts %d", rank, size, self->size);
        refuse_all(self);
        return true;
    }
    if (!keep_card(self, rank, get_blob(note)))
        return false;
    say(self, rank, MEETING_WELCOME, &(struct buffer){0});
    for (rank = 1; self->cards == self->size && rank < self->size; rank++)
        send_page(self, rank);
    return true;
}

static bool take_page(struct meeting *self, struct reader *page)
{
    get_raw(page, self->job_key.bytes, KEY_SIZE);
    while (page->left > 0)
        if (self->cards == self->size || !keep_card(self, self->cards, get_blob(page)))
            return false;
    say(self, HOST_RANK, MEETING_MORE, &(struct buffer){0});
    self->over = self->cards == self->size;
    if (self->over)
        loop_quit(self->loop);
    return !page->failed;
}

static bool take_more(struct meeting *self, int rank)
{
    int sent = self->guests[rank].cards_sent;

    if (sent == 0 || sent > self->size)
        return false;
    timer_start(&self->deadline, self->timeout);
    if (sent < self->size)
        send_page(self, rank);
    else
        count_served(self, rank);
    return true;
}

static void put_gone(struct buffer *body, int rank, bool left, const char *cause)
{
    put_u32(body, (uint32_t)rank);
    put_u8(body, left);
    put_string(body, cause);
}

static void note_gone(struct meeting *self, int rank, bool left, const char *cause)
{
    uint8_t storage[PEERS_MESSAGE_MAX];
    struct buffer body = buffer_over(storage, sizeof storage);

    if (self->guests[rank].gone || rank == self->rank)
        return;
    self->guests[rank].gone = true;
    self->guests[rank].left = left;
    /* A line's end tells the others of a death at once. Of a departure they need not all hear. */
    put_gone(&body, rank, left, cause);
    if (self->rank == HOST_RANK && !left)
        say_to_all(self, MEETING_GONE, &body);
    if (self->events.gone)
        self->events.gone(self->events.context, rank, left, cause);
}

static void pass_on_call(struct meeting *self, int from, int to)
{
    uint8_t storage[sizeof(uint32_t)];
    struct buffer body = buffer_over(storage, sizeof storage);

    if (self->guests[to].left) {
        struct buffer gone = {0};

        put_gone(&gone, to, true, "");
        say(self, from, MEETING_GONE, &gone);
        buffer_free(&gone);
    }
    put_u32(&body, (uint32_t)from);
    say(self, to, MEETING_CALL, &body);
}

/* A call that is asked for too early is asked for again. */
static bool take_call(struct meeting *self, int from, int named)
{
    if (self->rank == HOST_RANK && named != HOST_RANK)
        pass_on_call(self, from, named);
    else if (self->events.call_wanted)
        self->events.call_wanted(self->events.context, self->rank == HOST_RANK ? from : named);
    return true;
}

static bool hear(void *context, host_id host, struct reader *note)
{
    struct meeting *self = context;
    enum meeting_note kind = get_u8(note);
    bool hosting = self->rank == HOST_RANK;

    if (kind == MEETING_ARRIVAL)
        return hosting && take_arrival(self, (int)host, note);
    if (kind == MEETING_PAGE)
        return !hosting && take_page(self, note);
    if (kind == MEETING_MORE)
        return hosting && take_more(self, (int)host);
    if (kind == MEETING_REFUSAL && !hosting) {
        self->verdict.status = get_bounded(note, RELAYCP_INVALID, RELAYCP_FAILED);
        self->verdict.rank = (int)get_u32(note);
        error_set(&self->verdict.error, "%s", get_string(note));
        loop_quit(self->loop);
        return true;
    }
    if (!hosting && !self->welcomed)
        return self->welcomed = kind == MEETING_WELCOME;

    int named = (int)get_bounded(note, 0, (uint32_t)self->size - 1);
    if (kind == MEETING_CALL)
        return reader_finished(note) && take_call(self, (int)host, named);

    bool left = get_u8(note);
    const char *cause = get_string(note);
    if (kind != MEETING_GONE || !reader_finished(note) || strlen(cause) >= ERROR_TEXT_MAX)
        return false;
    note_gone(self, named, left, cause);
    return true;
}

static void greet(void *context, host_id host)
{
    struct meeting *self = context;

    self->guests[host].present = true;
    if (self->rank != HOST_RANK)
        loop_quit(self->loop);
}

static void lose(void *context, host_id host, const char *cause)
{
    struct meeting *self = context;
    struct guest *guest = &self->guests[host];
    bool was_present = guest->present;

    guest->present = false;
    if (self->over || guest->cards_sent > self->size) {
        if (was_present)
            note_gone(self, (int)host, false, cause);
    } else if (self->verdict.status == RELAYCP_OK && (was_present || self->rank != HOST_RANK)) {
        self->turned_away = self->rank != HOST_RANK && !self->welcomed;
        verdict_set(&self->verdict, RELAYCP_LOST, (int)host, "%s", cause);
        if (!self->turned_away)
            error_prefix(&self->verdict.error, "rank %u was lost while the ranks were joining",
                         host);
        refuse_all(self);
    }
}

static bool refuse_data(void *context, host_id host, const struct pair_event *event)
{
    return false;
}

static void give_up(void *context)
{
    struct meeting *self = context;
    int missing = 0;

    while (self->rank == HOST_RANK && missing < self->size - 1 &&
           (missing == HOST_RANK ||
            (self->cards < self->size ? self->guests[missing].card.length > 0
                                      : self->guests[missing].cards_sent > self->size)))
        missing++;
    verdict_set(&self->verdict, RELAYCP_TIMEOUT, missing, "rank %d has not joined after %s",
                missing, format_duration(to_seconds(self->timeout)).text);
    if (self->rank == HOST_RANK && self->size - self->cards > 1)
        error_advise(&self->verdict.error, "%d are missing", self->size - self->cards);
    refuse_all(self);
}

static bool open_peers(struct meeting *self, const struct key *key, struct error *error)
{
    static const struct line_events events = {greet, lose, hear, refuse_data, NULL};

    peers_destroy(self->peers);
    self->peers = peers_create(self->loop,
                               &(struct peers_config){.self = (host_id)self->rank,
                                                      .host_count = (host_id)self->size,
                                                      .key = *key,
                                                      .network = &self->network,
                                                      .lines = &events,
                                                      .context = self},
                               error);
    return self->peers != NULL;
}

static bool run(struct meeting *self)
{
    if (!loop_run(self->loop, &self->verdict.error))
        verdict_mark(&self->verdict, RELAYCP_FAILED);
    peers_poll(self->peers);
    return self->verdict.status == RELAYCP_OK;
}

static bool host(struct meeting *self, const struct settings *settings, struct span card)
{
    struct error *error = &self->verdict.error;
    struct rendezvous rendezvous;

    if (!random_fill(self->job_key.bytes, KEY_SIZE, error) ||
        !(keep_card(self, HOST_RANK, card) || FAIL_MEMORY(error)))
        return verdict_mark(&self->verdict, RELAYCP_FAILED);
    if (self->size == 1)
        return true;
    if (!rendezvous_offer(settings, &self->network, &rendezvous, error) ||
        !open_peers(self, &rendezvous.key, error))
        return verdict_mark(&self->verdict, RELAYCP_FAILED);

    bool ok = run(self);
    rendezvous_withdraw(settings);
    return ok;
}

static bool arrive(struct meeting *self, struct span card)
{
    struct buffer arrival = {0};

    put_u32(&arrival, PROTOCOL_VERSION);
    put_u32(&arrival, (uint32_t)self->size);
    put_blob(&arrival, card);
    say(self, HOST_RANK, MEETING_ARRIVAL, &arrival);
    buffer_free(&arrival);
    /* Rank 0 waits anew after each arrival, of which nobody else hears. */
    timer_start(&self->deadline, 2 * self->timeout + PATIENCE_WITH_HOST);
    return run(self);
}

/* Sets `turned_away` if it is worth another try. */
static bool knock(struct meeting *self, const struct settings *settings, struct span card)
{
    struct error *error = &self->verdict.error;
    struct rendezvous rendezvous;

    self->verdict = (struct verdict){0};
    self->turned_away = false;
    if (!rendezvous_find(settings, &rendezvous, error) ||
        !open_peers(self, &rendezvous.key, error) ||
        !peers_set_addresses(self->peers, HOST_RANK, &rendezvous.addresses, error)) {
        self->turned_away = error->code == EAGAIN;
        return verdict_mark(&self->verdict, RELAYCP_FAILED);
    }
    peers_open_line(self->peers, HOST_RANK);
    return run(self) && arrive(self, card);
}

static bool attend(struct meeting *self, const struct settings *settings, struct span card)
{
    const struct network_options dialling_only = {
        .forced = true, .kind = TRANSPORT_TCP, .transport.local = true};

    if (!network_open(&self->network, &dialling_only, NULL, &self->verdict.error))
        return verdict_mark(&self->verdict, RELAYCP_FAILED);
    for (micros end = clock_now() + self->timeout; !knock(self, settings, card);
         (void)usleep(RETRY_PAUSE)) {
        if (!self->turned_away)
            return false;
        if (clock_now() >= end) {
            self->verdict.status = RELAYCP_TIMEOUT;
            self->verdict.rank = HOST_RANK;
            error_prefix(&self->verdict.error, "rank 0 has not been reached after %s",
                         format_duration(to_seconds(self->timeout)).text);
            error_advise(&self->verdict.error, "check that it runs, with the same secret and size");
            return false;
        }
    }
    return true;
}

struct meeting *meeting_hold(struct loop *loop, const struct settings *settings, struct span card,
                             struct verdict *verdict)
{
    struct meeting *self = allocate(1, sizeof *self, &verdict->error);

    if (!self ||
        !(self->guests = allocate((size_t)settings->size, sizeof *self->guests, &verdict->error))) {
        verdict_mark(verdict, RELAYCP_FAILED);
        free(self);
        return NULL;
    }
    self->loop = loop;
    self->rank = settings->rank;
    self->size = settings->size;
    self->timeout = settings->timeout;
    timer_init(&self->deadline, loop, give_up, self);

    bool ok = self->rank == HOST_RANK ? host(self, settings, card) : attend(self, settings, card);
    timer_stop(&self->deadline);
    if (ok)
        return self;
    *verdict = self->verdict;
    meeting_destroy(self);
    return NULL;
}

void meeting_follow(struct meeting *meeting, const struct meeting_events *events)
{
    meeting->events = *events;
    for (int rank = 0; rank < meeting->size; rank++)
        if (meeting->guests[rank].gone)
            events->gone(events->context, rank, meeting->guests[rank].left,
                         "it ended at the start");
}

struct key meeting_job_key(const struct meeting *meeting)
{
    return meeting->job_key;
}

struct span meeting_card(const struct meeting *meeting, int rank)
{
    return buffer_span(&meeting->guests[rank].card);
}

void meeting_request_call(struct meeting *meeting, int rank)
{
    uint8_t storage[sizeof(uint32_t)];
    struct buffer body = buffer_over(storage, sizeof storage);

    put_u32(&body, (uint32_t)(meeting->rank == HOST_RANK ? HOST_RANK : rank));
    say(meeting, meeting->rank == HOST_RANK ? rank : HOST_RANK, MEETING_CALL, &body);
}

void meeting_say_farewell(struct meeting *meeting, const char *cause)
{
    uint8_t storage[PEERS_MESSAGE_MAX];
    struct buffer body = buffer_over(storage, sizeof storage);

    put_gone(&body, meeting->rank, !cause, cause ? cause : "");
    say_to_all(meeting, MEETING_GONE, &body);
}

void meeting_destroy(struct meeting *meeting)
{
    if (!meeting)
        return;
    peers_destroy(meeting->peers);
    network_close(&meeting->network);
    for (int rank = 0; rank < meeting->size; rank++)
        buffer_free(&meeting->guests[rank].card);
    free(meeting->guests);
    free(meeting);
}
