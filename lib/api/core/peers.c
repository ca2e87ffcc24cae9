#include "api/core/peers.h"

#include "api/core/context.h"
#include "api/join/address_record.h"
#include "api/support/log.h"
#include "base/format.h"
#include "base/memory.h"

#define RETRY_PAUSE (100 * MILLISECOND)

#define HEARTBEAT_INTERVAL (2 * SECOND)
#define FRAGMENT_HEAD_SIZE (1 + sizeof(uint32_t))

enum peer_state {
    PEER_UNUSED,
    PEER_OPENING,
    PEER_UP,
    PEER_GONE,
    PEER_STATES,
};

struct peer {
    enum peer_state state;
    bool dead;
    micros opened_at;
    micros progress_at;
    /* Silence is counted in this rank's heartbeats, so that no other is blamed for its pauses. */
    unsigned silent_beats;
    struct collective_place collective;
    struct buffer fragments; /* What has arrived of a long packet. */
    struct buffer unsent; /* Packets, as blobs, that wait for the link or for the loopback timer. */
    struct api_error *loss; /* Why the rank is gone, or NULL if peers_abandon ended the link. */
    STAILQ_ENTRY(peer) link;
};

struct peers {
    relaycp_context *context;
    const struct peers_listener *listener;
    int counts[PEER_STATES]; /* The number of other ranks in each state. */
    STAILQ_HEAD(, peer) to_close;
    int first_dead; /* The rank that died first, or -1. */
    int last_gone;
    bool leaving;
    struct buffer spare; /* The last long packet's memory, which the next one reuses. */
    struct timer closing;
    struct timer loopback;
    struct timer retry;
    struct timer heartbeat;
    struct peer by_rank[];
};

static void set_state(struct peers *peers, int rank, enum peer_state state)
{
    peers->counts[peers->by_rank[rank].state]--;
    peers->counts[state]++;
    peers->by_rank[rank].state = state;
    progress_notify(&peers->context->progress);
}

static bool has_link(const struct peers *peers, int rank)
{
    return peers->by_rank[rank].state == PEER_UP && rank != peers->context->rank;
}

static void abort_for_memory(struct peers *peers)
{
    loop_abort(peers->context->loop, &(struct error){.text = "out of memory"});
}

/* Ranks that are gone */

/* The link is closed from a timer, because it must not be closed inside one of its callbacks. */
static void mark_gone(struct peers *peers, int rank)
{
    set_state(peers, rank, PEER_GONE);
    buffer_free(&peers->by_rank[rank].unsent);
    STAILQ_INSERT_TAIL(&peers->to_close, &peers->by_rank[rank], link);
    timer_soon(&peers->closing);
}

static void close_gone_links(void *argument)
{
    struct peers *peers = argument;

    links_poll(peers->context->links); /* This lets a farewell go out before its link closes. */
    for (struct peer *peer; (peer = STAILQ_FIRST(&peers->to_close));) {
        int rank = (int)(peer - peers->by_rank);

        STAILQ_REMOVE_HEAD(&peers->to_close, link);
        duplex_close(peers->context->links, (host_id)rank);
        buffer_free(&peer->fragments);
    }
    peers->listener->losses(peers->context);
}

static void record_loss(struct peers *peers, int rank, bool dead, const char *text)
{
    struct peer *peer = &peers->by_rank[rank];

    if (peer->state == PEER_GONE || rank == peers->context->rank)
        return;
    if (!(peer->loss = malloc(sizeof *peer->loss))) {
        abort_for_memory(peers);
        return;
    }
    api_error_set(peer->loss, RELAYCP_LOST, rank, "%s", text);
    log_line(dead ? RELAYCP_LOG_WARN : RELAYCP_LOG_DEBUG, peers->context->rank, "%s", text);
    peer->dead = dead;
    peers->last_gone = rank;
    if (dead && peers->first_dead < 0)
        peers->first_dead = rank;
    mark_gone(peers, rank);
}

static void record_departure(struct peers *peers, int rank, bool left, const char *cause)
{
    struct error loss;

    if (left)
        error_set(&loss, "rank %d has left", rank);
    else
        error_set(&loss, "rank %d is lost: %s", rank, cause);
    record_loss(peers, rank, !left, loss.text);
}

void peers_declare_dead(struct peers *peers, int rank, const char *cause)
{
    record_loss(peers, rank, true, cause);
}

void peers_declare_silent(struct peers *peers, int rank, micros silence)
{
    struct error cause;

    error_set(&cause, "rank %d is lost: it has been silent for %s", rank,
              format_duration(clock_seconds(silence)).text);
    peers_declare_dead(peers, rank, cause.text);
}

bool peers_is_silent(const struct peers *peers, int rank, micros stalled, micros limit)
{
    return MIN(stalled, peers->by_rank[rank].silent_beats * HEARTBEAT_INTERVAL) >= limit;
}

struct collective_place peers_collective_place(const struct peers *peers, int rank)
{
    return peers->by_rank[rank].collective;
}

void peers_record_progress(struct peers *peers, int rank)
{
    peers->by_rank[rank].progress_at = clock_now();
}

micros peers_last_progress(const struct peers *peers, int rank)
{
    return peers->by_rank[rank].progress_at;
}

bool peers_is_dead(const struct peers *peers, int rank)
{
    return peers->by_rank[rank].dead;
}

const struct api_error *peers_loss(const struct peers *peers, int rank)
{
    return context_has_failed(peers->context) ? &peers->context->failure
                                              : peers->by_rank[rank].loss;
}

const struct api_error *peers_first_death(const struct peers *peers)
{
    return peers->first_dead < 0 ? NULL : peers_loss(peers, peers->first_dead);
}

const struct api_error *peers_last_loss(const struct peers *peers)
{
    int others = peers->context->size - 1;

    return others > 0 && peers->counts[PEER_GONE] == others ? peers_loss(peers, peers->last_gone)
                                                            : NULL;
}

/* Connecting and sending */

bool peers_introduce(struct peers *peers, int rank)
{
    struct pair_addresses addresses;
    struct error error;

    if (address_record_get(peers->context->rendezvous, rank,
                           context_shares_machine(peers->context, rank), &addresses, &error) &&
        links_set_addresses(peers->context->links, (host_id)rank, &addresses, &error))
        return true;
    loop_abort(peers->context->loop, &error);
    return false;
}

static void dial(struct peers *peers, int rank)
{
    if (peers_introduce(peers, rank))
        duplex_open(peers->context->links, (host_id)rank);
}

static void dial_again(void *argument)
{
    struct peers *peers = argument;

    for (int rank = 0; rank < peers->context->size; rank++)
        if (peers->by_rank[rank].state == PEER_OPENING)
            dial(peers, rank);
}

void peers_connect(struct peers *peers, int rank)
{
    if (peers->by_rank[rank].state != PEER_UNUSED)
        return;
    set_state(peers, rank, PEER_OPENING);
    peers->by_rank[rank].opened_at = clock_now();
    dial(peers, rank);
}

void peers_connect_all(struct peers *peers)
{
    for (int rank = 0; rank < peers->context->size; rank++)
        peers_connect(peers, rank);
    /* The wait needs no deadline, since on_down gives up on each rank at the silence limit. */
    while (peers->counts[PEER_OPENING] > 0)
        progress_wait(&peers->context->progress, clock_now() + peers->context->timeout);
}

struct buffer *packet_begin(struct packet *packet, enum packet_topic topic)
{
    packet->head = buffer_over(packet->storage, sizeof packet->storage);
    packet->body = (struct span){0};
    wire_put_u8(&packet->head, (uint8_t)topic);
    return &packet->head;
}

static void send_fragments(struct peers *peers, int rank, size_t total, struct span bytes)
{
    STACK_BUFFER(head, FRAGMENT_HEAD_SIZE);

    wire_put_u8(&head, TOPIC_FRAGMENT);
    wire_put_u32(&head, (uint32_t)total);
    for (struct reader rest = reader_over(bytes); rest.left > 0;)
        duplex_send(peers->context->links, (host_id)rank, buffer_span(&head),
                    wire_get_span(&rest, MIN(rest.left, LINK_MESSAGE_MAX - FRAGMENT_HEAD_SIZE)));
}

static void send_on_link(struct peers *peers, int rank, struct span head, struct span body)
{
    size_t total = head.length + body.length;

    if (total <= LINK_MESSAGE_MAX) {
        duplex_send(peers->context->links, (host_id)rank, head, body);
        return;
    }
    send_fragments(peers, rank, total, head);
    send_fragments(peers, rank, total, body);
}

void peers_send(struct peers *peers, int rank, const struct packet *packet)
{
    struct peer *peer = &peers->by_rank[rank];

    peers_connect(peers, rank);
    if (peer->state == PEER_GONE)
        return;
    if (has_link(peers, rank)) {
        send_on_link(peers, rank, buffer_span(&packet->head), packet->body);
        return;
    }
    wire_put_u32(&peer->unsent, (uint32_t)(packet->head.length + packet->body.length));
    buffer_append(&peer->unsent, packet->head.data, packet->head.length);
    buffer_append(&peer->unsent, packet->body.data, packet->body.length);
    if (peer->unsent.failed)
        abort_for_memory(peers);
    if (rank == peers->context->rank)
        timer_soon(&peers->loopback);
}

void peers_report_progress(struct peers *peers, int rank)
{
    struct packet packet;

    packet_begin(&packet, TOPIC_PROGRESS);
    if (has_link(peers, rank))
        peers_send(peers, rank, &packet);
}

static void beat(void *argument)
{
    struct peers *peers = argument;
    struct packet packet;

    collective_place_put(packet_begin(&packet, TOPIC_HEARTBEAT), peers->context->collective);
    for (int rank = 0; rank < peers->context->size; rank++) {
        if (!has_link(peers, rank))
            continue;
        peers_send(peers, rank, &packet);
        peers->by_rank[rank].silent_beats++;
    }
    timer_start(&peers->heartbeat, HEARTBEAT_INTERVAL);
}

struct pair *peers_pair(struct peers *peers, int rank)
{
    return has_link(peers, rank) ? duplex_pair(peers->context->links, (host_id)rank) : NULL;
}

/* Leaving */

/* An empty cause means that this rank leaves in good order. */
static void send_farewell(struct peers *peers, int rank, const char *cause)
{
    struct packet packet;

    wire_put_string(packet_begin(&packet, TOPIC_FAREWELL), cause);
    peers_send(peers, rank, &packet);
}

void peers_leave(struct peers *peers)
{
    micros deadline = clock_now() + peers->context->silence_limit;

    peers->leaving = true;
    for (int rank = 0; rank < peers->context->size; rank++) {
        const struct peer *peer = &peers->by_rank[rank];

        if (has_link(peers, rank))
            send_farewell(peers, rank, "");
        else if (peer->state == PEER_OPENING && peer->unsent.length == 0)
            set_state(peers, rank, PEER_UNUSED);
    }
    while (peers->counts[PEER_OPENING] + peers->counts[PEER_UP] > 0 && clock_now() < deadline)
        progress_wait(&peers->context->progress, deadline);
}

void peers_abandon(struct peers *peers)
{
    const char *cause = peers->leaving ? NULL : peers->context->failure.error.text;

    rendezvous_leave(peers->context->rendezvous, cause);
    for (int rank = 0; rank < peers->context->size; rank++) {
        if (cause && has_link(peers, rank))
            send_farewell(peers, rank, cause);
        if (rank != peers->context->rank && peers->by_rank[rank].state != PEER_GONE)
            mark_gone(peers, rank);
    }
    timer_soon(&peers->closing);
}

/* Events from the links and from the rendezvous */

static bool take_packet(struct peers *peers, int rank, struct reader *packet)
{
    enum packet_topic topic = wire_get_u8(packet);

    if (topic == TOPIC_PROGRESS)
        peers_record_progress(peers, rank);
    if (topic == TOPIC_HEARTBEAT)
        peers->by_rank[rank].collective = collective_place_get(packet);
    if (topic == TOPIC_HEARTBEAT || topic == TOPIC_PROGRESS)
        return reader_finished(packet);
    if (topic == TOPIC_FAREWELL) {
        const char *cause = wire_get_string(packet);

        record_departure(peers, rank, !*cause, cause);
        return false; /* Dropping the link tells the sender that all its packets have been read. */
    }
    return peers->listener->packet(peers->context, rank, topic, packet);
}

static bool take_fragment(struct peers *peers, int rank, struct reader *fragment)
{
    struct buffer *whole = &peers->by_rank[rank].fragments;
    size_t total = wire_get_bounded(fragment, 1, PACKET_HEAD_MAX + PACKET_BODY_MAX);

    if (fragment->failed || whole->length + fragment->left > total)
        return false;
    if (!whole->data) {
        *whole = peers->spare;
        peers->spare = (struct buffer){0};
    }
    if (!buffer_reserve(whole, total - whole->length)) {
        abort_for_memory(peers);
        return false;
    }
    buffer_append(whole, fragment->at, fragment->left);
    if (whole->length < total)
        return true;

    struct reader packet = reader_over(buffer_span(whole));
    bool ok = take_packet(peers, rank, &packet);
    buffer_free(&peers->spare);
    peers->spare = *whole;
    peers->spare.length = 0;
    *whole = (struct buffer){0};
    return ok;
}

static bool on_packet(void *argument, host_id host, struct reader *packet)
{
    struct peers *peers = argument;
    struct reader fragment = *packet;
    int rank = (int)host;

    if (peers->by_rank[rank].state == PEER_GONE || context_has_failed(peers->context))
        return false;
    peers->by_rank[rank].silent_beats = 0;
    return wire_get_u8(&fragment) == TOPIC_FRAGMENT ? take_fragment(peers, rank, &fragment)
                                                    : take_packet(peers, rank, packet);
}

/* Delivers the packets that this rank has sent to itself. */
static void deliver_loopback(void *argument)
{
    struct peers *peers = argument;
    struct peer *self = &peers->by_rank[peers->context->rank];
    struct buffer packets = self->unsent;
    struct reader reader = reader_over(buffer_span(&packets));

    self->unsent = (struct buffer){0};
    while (reader.left > 0 && !packets.failed) {
        struct reader packet = reader_over(wire_get_blob(&reader));

        (void)on_packet(peers, (host_id)peers->context->rank, &packet);
    }
    buffer_free(&packets);
}

static void on_up(void *argument, host_id host)
{
    struct peers *peers = argument;
    struct peer *peer = &peers->by_rank[host];
    struct reader unsent = reader_over(buffer_span(&peer->unsent));

    if (peer->state == PEER_GONE)
        return;
    set_state(peers, (int)host, PEER_UP);
    while (unsent.left > 0 && !peer->unsent.failed)
        send_on_link(peers, (int)host, wire_get_blob(&unsent), (struct span){0});
    buffer_free(&peer->unsent);
    if (peers->leaving)
        send_farewell(peers, (int)host, "");
}

static void on_down(void *argument, host_id host, const char *cause)
{
    struct peers *peers = argument;
    const struct peer *peer = &peers->by_rank[host];

    /* A wait for the rank may time out before the dialling does, and then cannot name the cause. */
    if (peer->state == PEER_OPENING)
        log_line(RELAYCP_LOG_WARN, peers->context->rank, "cannot reach rank %u: %s", host, cause);
    /* While this rank leaves, a link that drops is the answer to its farewell, and no death. */
    if (peer->state == PEER_UP)
        record_departure(peers, (int)host, peers->leaving, cause);
    else if (peer->state == PEER_OPENING &&
             clock_now() - peer->opened_at >= peers->context->silence_limit)
        record_departure(peers, (int)host, false, cause);
    else if (!peers->retry.armed)
        timer_start(&peers->retry, RETRY_PAUSE);
}

static bool on_pair_event(void *argument, host_id host, const struct pair_event *event)
{
    struct peers *peers = argument;

    return peers->by_rank[host].state == PEER_UP &&
           peers->listener->pair_event(peers->context, (int)host, event);
}

static void on_unreachable(void *argument, host_id host)
{
    const struct peers *peers = argument;

    rendezvous_request_call(peers->context->rendezvous, (int)host);
}

static void log_route(void *argument, host_id host, const struct route *route)
{
    const struct peers *peers = argument;

    log_line(RELAYCP_LOG_INFO, peers->context->rank, "reaches rank %u by %s %s", host,
             route->transport, route->details);
}

static void on_call_wanted(void *peers, int rank)
{
    peers_connect(peers, rank);
}

/* A duplex link that is up will bring the same news, but only after the rank's last packets. */
static void on_gone(void *argument, int rank, bool left, const char *cause)
{
    struct peers *peers = argument;

    if (peers->by_rank[rank].state != PEER_UP)
        record_departure(peers, rank, left, cause);
}

/* Creating and destroying */

struct peers *peers_create(relaycp_context *context, const struct peers_listener *listener,
                           struct error *error)
{
    static const struct duplex_events events = {on_up, on_down, on_packet, on_pair_event,
                                                on_unreachable};
    struct peers *peers =
        memory_allocate(1, sizeof *peers + (size_t)context->size * sizeof(struct peer), error);

    if (!peers)
        return NULL;
    peers->context = context;
    peers->listener = listener;
    peers->by_rank[context->rank].state = PEER_UP;
    peers->counts[PEER_UNUSED] = context->size - 1;
    peers->first_dead = -1;
    STAILQ_INIT(&peers->to_close);
    timer_init(&peers->closing, context->loop, close_gone_links, peers);
    timer_init(&peers->loopback, context->loop, deliver_loopback, peers);
    timer_init(&peers->retry, context->loop, dial_again, peers);
    timer_init(&peers->heartbeat, context->loop, beat, peers);

    const struct links_config config = {.self = (host_id)context->rank,
                                        .host_count = (host_id)context->size,
                                        .key = context->key,
                                        .network = &context->network,
                                        .compare_paths = true,
                                        .linked = log_route,
                                        .duplex = &events,
                                        .context = peers};
    if (!(context->links = links_create(context->loop, &config, error))) {
        free(peers);
        return NULL;
    }
    timer_start(&peers->heartbeat, HEARTBEAT_INTERVAL);
    rendezvous_subscribe(context->rendezvous,
                         &(struct rendezvous_events){on_call_wanted, on_gone, peers});
    return peers;
}

void peers_destroy(struct peers *peers)
{
    if (!peers)
        return;
    links_destroy(peers->context->links);
    timer_stop(&peers->closing);
    timer_stop(&peers->loopback);
    timer_stop(&peers->retry);
    timer_stop(&peers->heartbeat);
    buffer_free(&peers->spare);
    for (int rank = 0; rank < peers->context->size; rank++) {
        buffer_free(&peers->by_rank[rank].unsent);
        buffer_free(&peers->by_rank[rank].fragments);
        free(peers->by_rank[rank].loss);
    }
    free(peers);
}
