#include "transport/rdma.h"

#include <string.h>
#include <sys/epoll.h>

#include "base/io.h"
#include "base/seal.h"
#include "transport/devices.h"

/* In place of a hello's first tag, this says that the reason for a refusal follows. */
#define REFUSAL UINT64_MAX

enum {
    SIDE_ADDRESSES_MAX = 4
};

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

static bool open_end(struct rdma_pair *self, struct buffer *hello, struct error *error)
{
    if (!rdma_flow_make_packets(self, error))
        return false;
    wire_put_u64(hello, self->first_tag);
    return rdma_of(self->pair.transport)->backend->open(self, hello, error);
}

struct pair *rdma_connect_pair(struct transport *transport, const struct pair_address *address,
                               struct error *error)
{
    struct rdma *rdma = rdma_of(transport);
    struct pair *side = transport_connect(rdma->side, address, error);
    struct rdma_pair *self = side ? add_pair(rdma, side, error) : NULL;
    STACK_BUFFER(hello, HELLO_SIZE_MAX);

    if (!self)
        return NULL;
    self->dialled = true;
    if (!open_end(self, &hello, error)) {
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

static bool take_hello(struct rdma_pair *self, struct span theirs, struct error *error)
{
    struct reader reader = reader_over(theirs);
    STACK_BUFFER(hello, HELLO_SIZE_MAX);

    if (self->state != RDMA_AWAITING_HELLO)
        return FAIL(error, "the other end is not relaycp");
    self->their_first_tag = wire_get_u64(&reader);
    if (self->their_first_tag == REFUSAL)
        return FAIL(error, "refused: %.*s", (int)reader.left, (const char *)reader.at);
    if ((!self->dialled && !open_end(self, &hello, error)) ||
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

static void retry_stalled(struct rdma *rdma)
{
    struct rdma_pair *self;

    rdma->stalled = false;
    LIST_FOREACH (self, &rdma->pairs, link)
        rdma_wake(&self->pair);
}

bool rdma_poll(struct transport *transport, struct pair_event *event)
{
    struct rdma *rdma = rdma_of(transport);
    bool retried = false;

    while (!step_busy_pairs(rdma, event)) {
        if (rdma->backend->progress(rdma)) {
            retried = false;
        } else if (rdma->stalled && !retried) {
            retried = true;
            retry_stalled(rdma);
        } else if (transport_poll(rdma->side, event)) {
            struct rdma_pair *accepted = take_side_event(rdma, event);

            if (accepted) {
                event->pair = &accepted->pair;
                return true;
            }
        } else if (rdma->backend->prepare_sleep(rdma)) {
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
    return epoll_ctl(rdma->transport.descriptor, EPOLL_CTL_ADD, fd,
                     &(struct epoll_event){.events = EPOLLIN}) == 0 ||
           FAIL_ERRNO(error, "cannot watch for completions");
}

bool rdma_open(struct rdma *rdma, struct error *error)
{
    TAILQ_INIT(&rdma->busy);
    rdma->transport.descriptor = epoll_create1(EPOLL_CLOEXEC);
    if (rdma->transport.descriptor < 0)
        return FAIL_ERRNO(error, "cannot create an epoll descriptor");
    if (!seal_random(&rdma->next_tag, sizeof rdma->next_tag, error))
        return false;
    rdma->next_tag >>= 64 - 47; /* Tags start below 2^47, so that they stay within 48 bits. */
    return true;
}

/*
 * All addresses get path 0: whichever the side connection takes, the traffic takes the one device.
 */
bool rdma_listen(struct rdma *rdma, const struct transport_options *options, struct error *error)
{
    struct pair_addresses *addresses = &rdma->transport.addresses;
    struct transport_options on_ip = devices_set_aside(options);

    rdma->side = tcp_create(&on_ip, error);
    if (!rdma->side)
        return false;
    *addresses = rdma->side->addresses;
    addresses->count = MIN(addresses->count, SIDE_ADDRESSES_MAX);
    for (size_t i = 0; i < addresses->count; i++) {
        addresses->items[i].transport = rdma->transport.ops->kind;
        addresses->items[i].path = 0;
    }
    return rdma_wake_on(rdma, rdma->side->descriptor, error);
}

void rdma_close(struct rdma *rdma)
{
    FOR_EACH_SAFE (LIST, self, &rdma->pairs, link)
        free_pair(self);
    transport_destroy(rdma->side);
    io_close(&rdma->transport.descriptor);
}
