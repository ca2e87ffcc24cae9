#include "transport/rdma.h"

#include <string.h>
#include <sys/epoll.h>

#include "base/checksum.h"
#include "base/io.h"
#include "base/seal.h"
#include "transport/devices.h"

/* In place of a hello's first tag, this says that the reason for a refusal follows. */
#define REFUSAL UINT64_MAX

enum {
    ADDRESSES_MAX = PAIR_ADDRESSES_MAX - INTERFACES_MAX,
    ADDRESSES_OF_FIRST_RAIL = 4,
    ADDRESSES_OF_LATER_RAIL = 2,
};

static struct rdma *next_rail(const struct rdma *rdma)
{
    return rdma->transport.next_rail ? rdma_of(rdma->transport.next_rail) : NULL;
}

#define FOR_EACH_RAIL(rail, first) \
    for (struct rdma * (rail) = (first); (rail); (rail) = next_rail(rail))

/* An address is that of a side listener, followed by the rail's network. Returns the first part. */
static struct pair_address split_address(const struct pair_address *address, uint32_t *network)
{
    struct pair_address side = *address;

    side.length -= MIN(side.length, sizeof *network);

    struct reader rest =
        reader_over((struct span){address->bytes + side.length, address->length - side.length});
    *network = wire_get_u32(&rest);
    return side;
}

void rdma_describe(const struct pair_address *address, struct buffer *text)
{
    struct pair_address side = split_address(address, &(uint32_t){0});

    ip_endpoint_describe(&side, text);
    if (address->path > 0)
        buffer_printf(text, ", rail %u", address->path + 1U);
}

bool rdma_shares_network(const struct transport *transport, const struct pair_address *address)
{
    uint32_t network;

    split_address(address, &network);
    return network != 0 && network == rdma_of(transport)->network;
}

/* Takes `side` over. An accepted pair gets nothing on the device until its hello has come. */
static struct rdma_pair *add_pair(struct rdma *rdma, struct pair *side, struct error *error)
{
    struct rdma_pair *self = memory_allocate(1, rdma->backend->pair_size, error);

    if (!self) {
        pair_close(side);
        return NULL;
    }
    self->pair.transport = &rdma->transport;
    self->side = side;
    side->owner = self;
    rdma_flow_init(self);
    LIST_INSERT_HEAD(&rdma->pairs, self, link);
    return self;
}

static bool open_end(struct rdma_pair *self, uint8_t acceptors_rail, struct buffer *hello,
                     struct error *error)
{
    if (!rdma_flow_make_packets(self, error))
        return false;
    wire_put_u64(hello, self->first_tag);
    wire_put_u8(hello, acceptors_rail);
    return rdma_of(self->pair.transport)->backend->open(self, hello, error);
}

struct pair *rdma_connect_pair(struct transport *transport, const struct pair_address *address,
                               struct error *error)
{
    struct rdma *rdma = rdma_of(transport);
    struct pair_address listener = split_address(address, &(uint32_t){0});
    struct pair *side = transport_connect(rdma->first->side, &listener, error);
    struct rdma_pair *self = side ? add_pair(rdma, side, error) : NULL;
    STACK_BUFFER(hello, HELLO_SIZE_MAX);

    if (!self)
        return NULL;
    self->dialled = true;
    if (!open_end(self, address->path, &hello, error)) {
        rdma_close_pair(&self->pair);
        return NULL;
    }
    pair_post(side, buffer_span(&hello));
    return &rdma_wake(&self->pair)->pair;
}

/* To close the side connection now would drop the reason, so that is left to the dialer. */
static void refuse(struct rdma_pair *self, const struct error *reason)
{
    STACK_BUFFER(refusal, HELLO_SIZE_MAX);

    wire_put_u64(&refusal, REFUSAL);
    buffer_append(&refusal, reason->text,
                  MIN(strlen(reason->text), HELLO_SIZE_MAX - refusal.length));
    pair_post(self->side, buffer_span(&refusal));
    self->state = RDMA_REFUSED;
}

/* The pair is on the first rail, and has nothing on its device yet. */
static bool move_to_rail(struct rdma_pair *self, uint8_t number, struct error *error)
{
    struct rdma *first = rdma_of(self->pair.transport), *rail = first;

    while (rail && rail->transport.rail != number)
        rail = next_rail(rail);
    if (!rail)
        return FAIL(error, "there is no rail %u", number + 1U);
    busy_remove(&first->busy, &self->busy);
    LIST_REMOVE(self, link);
    LIST_INSERT_HEAD(&rail->pairs, self, link);
    self->pair.transport = &rail->transport;
    return true;
}

static bool take_hello(struct rdma_pair *self, struct span theirs, struct error *error)
{
    struct reader reader = reader_over(theirs);
    STACK_BUFFER(hello, HELLO_SIZE_MAX);

    if (self->state != RDMA_AWAITING_HELLO)
        return FAIL(error, "the other end is not relaycp");
    self->their_first_tag = wire_get_u64(&reader);
    if (self->their_first_tag == REFUSAL)
        return FAIL(error, "refused: %.*s", (int)reader.left, (const char *)reader.at);

    uint8_t rail = wire_get_u8(&reader);
    if ((!self->dialled &&
         !(move_to_rail(self, rail, error) && open_end(self, rail, &hello, error))) ||
        !rdma_of(self->pair.transport)->backend->connect(self, &reader, error)) {
        if (!self->dialled)
            refuse(self, error);
        return !self->dialled;
    }
    self->state = self->dialled ? RDMA_OPEN : RDMA_AWAITING_PACKET;
    self->connected_due = self->dialled;
    if (!self->dialled) {
        /* A backend may put a receive off only if it keeps early packets for later. */
        (void)rdma_flow_post_receives(self);
        pair_post(self->side, buffer_span(&hello));
    }
    return true;
}

/* Returns the new pair if the event was PAIR_ACCEPTED, and otherwise NULL. */
static struct rdma_pair *take_side_event(struct rdma *rdma, const struct pair_event *event)
{
    struct rdma_pair *self = event->pair->owner;
    struct error error;

    if (event->kind == PAIR_ACCEPTED)
        return add_pair(rdma, event->pair, &error);
    if (event->kind == PAIR_BROKEN)
        rdma_fault(self, event->cause);
    else if (event->kind == PAIR_MESSAGE && !take_hello(self, event->message, &error))
        rdma_fault(self, error.text);
    rdma_wake(&self->pair);
    return NULL;
}

static void free_pair(struct rdma_pair *self)
{
    busy_remove(&rdma_of(self->pair.transport)->busy, &self->busy);
    LIST_REMOVE(self, link);
    rdma_flow_free(self);
    free(self);
}

void rdma_close_pair(struct pair *pair)
{
    struct rdma_pair *self = rdma_wake(pair);

    pair_close(self->side);
    self->state = RDMA_CLOSED;
    if (rdma_of(pair->transport)->backend->close(self) || TAILQ_EMPTY(&self->started))
        free_pair(self);
}

static bool step(struct rdma_pair *self, struct pair_event *event)
{
    if (self->state == RDMA_REPORTED_BROKEN)
        return false;
    if (self->connected_due) {
        self->connected_due = false;
        *event = (struct pair_event){.kind = PAIR_CONNECTED};
        return true;
    }
    if (self->state != RDMA_REFUSED && rdma_flow_next(self, event))
        return true;
    if (!*self->fault.text)
        return false;
    self->state = RDMA_REPORTED_BROKEN;
    *event = (struct pair_event){.kind = PAIR_BROKEN, .cause = self->fault.text};
    return true;
}

static bool step_busy_pairs(struct rdma *rdma, struct pair_event *event)
{
    for (struct busy_mark *mark; (mark = TAILQ_FIRST(&rdma->busy));) {
        struct rdma_pair *self = CONTAINER_OF(mark, struct rdma_pair, busy);
        /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): a pair is off the list before it is freed */
        bool closed = self->state == RDMA_CLOSED;
        bool happened = !closed && step(self, event);

        busy_remove(&rdma->busy, mark);
        if (happened) {
            event->pair = &rdma_wake(&self->pair)->pair;
            return true;
        }
        if (closed && TAILQ_EMPTY(&self->started))
            free_pair(self);
    }
    return false;
}

static bool step_rails(struct rdma *first, struct pair_event *event)
{
    FOR_EACH_RAIL (rail, first)
        if (step_busy_pairs(rail, event))
            return true;
    return false;
}

/* Every rail has its turn, so that a busy one cannot starve the others. */
static bool progress_rails(struct rdma *first)
{
    bool progressed = false;

    FOR_EACH_RAIL (rail, first)
        progressed |= rail->backend->progress(rail);
    return progressed;
}

/* Returns false if no work was stalled. */
static bool retry_stalled(struct rdma *first)
{
    struct rdma_pair *self;
    bool any = false;

    FOR_EACH_RAIL (rail, first) {
        if (!rail->stalled)
            continue;
        any = true;
        rail->stalled = false;
        LIST_FOREACH (self, &rail->pairs, link)
            rdma_wake(&self->pair);
    }
    return any;
}

static bool prepare_sleep(struct rdma *first)
{
    bool settled = true;

    FOR_EACH_RAIL (rail, first)
        settled &= rail->backend->prepare_sleep(rail);
    return settled;
}

bool rdma_poll(struct transport *transport, struct pair_event *event)
{
    struct rdma *first = rdma_of(transport);
    bool retried = false;

    while (!step_rails(first, event)) {
        if (progress_rails(first)) {
            retried = false;
        } else if (!retried && retry_stalled(first)) {
            retried = true;
        } else if (transport_poll(first->side, event)) {
            struct rdma_pair *accepted = take_side_event(first, event);

            if (accepted) {
                event->pair = &accepted->pair;
                return true;
            }
        } else if (prepare_sleep(first)) {
            return false;
        }
    }
    return true;
}

uint64_t rdma_activity(const struct pair *pair)
{
    return CONTAINER_OF(pair, struct rdma_pair, pair)->activity;
}

bool rdma_region_in_use(const struct rdma *rdma, const struct region *region)
{
    const struct rdma_pair *self;
    const struct work *work;

    LIST_FOREACH (self, &rdma->pairs, link)
        TAILQ_FOREACH (work, &self->started, link)
            if (work->buffer.region == region)
                return true;
    return false;
}

bool rdma_wake_on(struct rdma *rdma, int fd, struct error *error)
{
    return epoll_ctl(rdma->first->transport.descriptor, EPOLL_CTL_ADD, fd,
                     &(struct epoll_event){.events = EPOLLIN}) == 0 ||
           FAIL_ERRNO(error, "cannot watch for completions");
}

bool rdma_open(struct rdma *rdma, struct rdma *first, struct error *error)
{
    TAILQ_INIT(&rdma->busy);
    rdma->first = first ? first : rdma;
    rdma->transport.descriptor = first ? -1 : epoll_create1(EPOLL_CLOEXEC);
    if (rdma->first->transport.descriptor < 0)
        return FAIL_ERRNO(error, "cannot create an epoll descriptor");
    if (!seal_random(&rdma->next_tag, sizeof rdma->next_tag, error))
        return false;
    rdma->next_tag >>= 64 - 47; /* Tags start below 2^47, so that they stay within 48 bits. */
    return true;
}

void rdma_set_network(struct rdma *rdma, struct span name)
{
    rdma->network = (uint32_t)checksum_of(name.data, name.length).low | 1;
}

void rdma_add_rail(struct rdma *rail)
{
    struct transport *last = &rail->first->transport;

    while (last->next_rail)
        last = last->next_rail;
    last->next_rail = &rail->transport;
    rail->transport.rail = last->rail + 1;
}

static bool is_home(const struct rdma *rail, const union ip_endpoint *address)
{
    return rail->home.any.sa_family == address->any.sa_family &&
           ip_endpoint_same_host(&rail->home, address);
}

/* A rail whose network stays unknown is paired by its number. */
static void find_networks(struct rdma *first)
{
    struct interfaces all;
    struct error unknown;

    if (!interfaces_list(&(struct transport_options){0}, &all, &unknown))
        return;
    FOR_EACH_RAIL (rail, first) {
        for (size_t i = 0; i < all.count; i++) {
            STACK_BUFFER(network, sizeof(struct in6_addr));

            if (!is_home(rail, &all.items[i].address))
                continue;
            interface_put_network(&network, &all.items[i]);
            rdma_set_network(rail, buffer_span(&network));
        }
    }
}

static void add_address(const struct rdma *rail, const struct pair_address *listener)
{
    struct pair_addresses *addresses = &rail->first->transport.addresses;
    struct pair_address *address = &addresses->items[addresses->count++];
    struct buffer writer = buffer_over(address->bytes, sizeof address->bytes);

    buffer_append(&writer, listener->bytes, listener->length);
    wire_put_u32(&writer, rail->network);
    address->length = (uint8_t)writer.length;
    address->transport = rail->transport.ops->kind;
    address->path = rail->transport.rail;
    address->is_rail = true;
}

/*
 * Whichever listener the side connection takes, the traffic takes the rail. The one on the rail's
 * own interface comes first, since it can be reached when the other rails have failed.
 */
static void add_addresses(const struct rdma *rail, size_t count)
{
    const struct pair_addresses *listeners = &rail->first->side->addresses;
    size_t home = SIZE_MAX;

    for (size_t i = 0; i < listeners->count; i++) {
        union ip_endpoint endpoint;

        if (ip_endpoint_decode(&listeners->items[i], &endpoint) && is_home(rail, &endpoint))
            home = i;
    }
    if (home != SIZE_MAX) {
        add_address(rail, &listeners->items[home]);
        count--;
    }
    for (size_t i = 0; i < listeners->count && count > 0; i++) {
        if (i != home) {
            add_address(rail, &listeners->items[i]);
            count--;
        }
    }
}

bool rdma_listen(struct rdma *first, const struct transport_options *options, struct error *error)
{
    struct transport_options on_ip = devices_set_aside(options);
    size_t later_rails = transport_count_rails(&first->transport) - 1;
    bool has_room =
        ADDRESSES_OF_FIRST_RAIL + later_rails * ADDRESSES_OF_LATER_RAIL <= ADDRESSES_MAX;

    _Static_assert(ADDRESSES_OF_FIRST_RAIL + RAILS_MAX - 1 <= ADDRESSES_MAX,
                   "every rail has an address");
    first->side = tcp_create(&on_ip, error);
    if (!first->side)
        return false;
    find_networks(first);
    add_addresses(first, ADDRESSES_OF_FIRST_RAIL);
    FOR_EACH_RAIL (rail, next_rail(first))
        add_addresses(rail, has_room ? ADDRESSES_OF_LATER_RAIL : 1);
    return rdma_wake_on(first, first->side->descriptor, error);
}

void rdma_close(struct rdma *rdma)
{
    transport_destroy(rdma->transport.next_rail);
    FOR_EACH_SAFE (LIST, self, &rdma->pairs, link)
        free_pair(self);
    transport_destroy(rdma->side);
    io_close(&rdma->transport.descriptor);
}
