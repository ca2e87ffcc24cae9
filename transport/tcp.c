/*
 * The TCP transport. Each pair is one connection, and one edge-triggered epoll watches all. Where
 * one direction has been offloaded, a mover waits for the socket and makes the system calls.
 */
#include <errno.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/io.h"
#include "transport/framing.h"
#include "transport/mover.h"
#include "transport/tcp_socket.h"

enum {
    EVENTS_PER_POLL = 64,
    /* What waits in the kernel can be neither reordered nor taken back, so keep it short. */
    UNSENT_BYTES_IN_KERNEL = 512 * 1024,
    /* In a bundle it would also be lost to a connection that is free, and others cover a gap. */
    UNSENT_BYTES_IN_BUNDLE = 128 * 1024,
    /* So little is sent at once, which is cheaper than a task, and works with all workers stuck. */
    SHORT_SEND_MAX = 4096,
};

enum tcp_state {
    TCP_PAIR_CONNECTING,
    TCP_PAIR_OPEN,
    TCP_PAIR_REPORTED_BROKEN,
};

struct tcp_pair {
    struct framing framing;
    int fd;
    enum tcp_state state;
    bool readable;
    bool writable;
    bool ending; /* The kernel has reported a hang-up or an error, whose cause a read will give. */
    const char *send_fault; /* Why sending has failed. It is reported when all input is read. */

    struct mover *mover; /* It is NULL unless a direction has been offloaded. */
    enum pair_direction offloaded;
    struct timer *poll;
    bool has_just_moved; /* The next batch follows straight on a send, or on a whole block. */
};

struct tcp {
    struct framed_transport framed;
    int listeners[INTERFACES_MAX];
    size_t listener_count;
    bool may_accept; /* A listener may have connections waiting. */
    /* The epoll has been read to its end since tcp_poll last returned false. */
    bool epoll_drained;
    struct movers movers;
    struct tcp_ports ports;
};

static struct tcp *tcp_of(struct transport *transport)
{
    return CONTAINER_OF(transport, struct tcp, framed.transport);
}

static struct tcp_pair *pair_of(const struct pair *pair)
{
    return CONTAINER_OF(pair, struct tcp_pair, framing.pair);
}

/* `pair` is NULL for a listener. */
static bool watch_edges(struct tcp *tcp, int fd, uint32_t events, struct tcp_pair *pair)
{
    struct epoll_event event = {.events = events | EPOLLET, .data.ptr = pair};

    return epoll_ctl(tcp->framed.transport.descriptor, EPOLL_CTL_ADD, fd, &event) == 0;
}

/* Takes `fd` over. Closing resets the connection, so that no stale block is still sent. */
static struct pair *add_pair(struct tcp *tcp, int fd, enum tcp_state state, struct error *error)
{
    struct tcp_pair *self = calloc(1, sizeof *self);

    if (!self || !tcp_socket_set_up(fd) ||
        !watch_edges(tcp, fd, EPOLLIN | EPOLLOUT | EPOLLRDHUP, self)) {
        error_set_errno(error, "cannot set up a connection");
        free(self);
        close(fd);
        return NULL;
    }
    tcp_socket_limit_unsent(fd, UNSENT_BYTES_IN_KERNEL);
    self->fd = fd;
    self->state = state;
    framing_init(&self->framing, &tcp->framed);
    return &self->framing.pair;
}

static struct pair *tcp_connect(struct transport *transport, const struct pair_address *address,
                                struct error *error)
{
    union ip_endpoint endpoint;

    if (!ip_endpoint_decode(address, &endpoint)) {
        error_set(error, "not a TCP address");
        return NULL;
    }
    int fd =
        tcp_socket_dial(&endpoint, address->is_one_of_several ? &tcp_of(transport)->ports : NULL);
    if (fd < 0) {
        error_set_errno(error, "cannot connect");
        return NULL;
    }
    return add_pair(tcp_of(transport), fd, TCP_PAIR_CONNECTING, error);
}

static void tcp_close(struct pair *pair)
{
    struct tcp_pair *self = pair_of(pair);

    /* A child between fork and exec could keep the descriptor, and its events, alive. */
    (void)epoll_ctl(pair->transport->descriptor, EPOLL_CTL_DEL, self->fd, NULL);
    if (self->mover)
        mover_close(self->mover);
    else
        tcp_socket_close(self->fd);
    framing_free(&self->framing);
    free(self);
}

static void tcp_bundle(struct pair *pair, struct pair *first)
{
    pair_of(pair)->framing.receiver = &pair_of(first ? first : pair)->framing;
    tcp_socket_limit_unsent(pair_of(pair)->fd,
                            first ? UNSENT_BYTES_IN_BUNDLE : UNSENT_BYTES_IN_KERNEL);
}

/*
 * Call this after a failed send or read. It clears `ready` unless the call was only interrupted.
 * Returns the cause of the failure, or NULL if the call can be tried again.
 */
static const char *judge_io_error(bool *ready)
{
    *ready = errno == EINTR;
    return errno == EAGAIN || errno == EINTR ? NULL : error_describe(errno);
}

static size_t total_length(const struct iovec *vectors, size_t count)
{
    size_t total = 0;

    for (size_t i = 0; i < count; i++)
        total += vectors[i].iov_len;
    return total;
}

static bool is_offloaded(const struct tcp_pair *self, enum pair_direction direction)
{
    return self->mover && self->offloaded == direction;
}

static void take_movement(void *context, struct movement movement)
{
    struct tcp_pair *self = context;
    struct framing *framing = framing_wake(&self->framing.pair);

    if (self->offloaded == PAIR_SENDING) {
        self->has_just_moved = true;
        self->writable = !movement.would_block;
        framing_output_done(framing, movement.bytes);
    } else {
        self->has_just_moved = framing->payload.missing > 0;
        self->readable = !movement.would_block;
        framing_input_done(framing, movement.bytes);
    }
    if (movement.fault)
        framing->fault = movement.fault;
    timer_soon(self->poll);
}

static void tcp_offload(struct pair *pair, enum pair_direction direction, struct workers *workers,
                        struct timer *poll)
{
    struct tcp_pair *self = pair_of(pair);
    struct epoll_event rest = {
        .events = EPOLLET | (direction == PAIR_SENDING ? EPOLLIN | EPOLLRDHUP : EPOLLOUT),
        .data.ptr = self};
    struct error error;

    self->offloaded = direction;
    self->poll = poll;
    self->mover = mover_create(&(struct mover_config){&tcp_of(pair->transport)->movers, workers,
                                                      self->fd, direction, take_movement, self},
                               &error);
    framing_wake(pair);
    if (!self->mover || epoll_ctl(pair->transport->descriptor, EPOLL_CTL_MOD, self->fd, &rest) < 0)
        self->framing.fault = error_describe(errno);
}

/*
 * The worker that has read a header goes on to the payload. One that has read a whole block is
 * about to check it, so the next read goes to whichever is idle when there are bytes.
 */
static bool start_receiving(struct tcp_pair *self)
{
    struct iovec vectors[FRAMING_INPUT_VECTORS];

    if (mover_is_busy(self->mover))
        return false;
    framing_input(&self->framing, vectors);
    mover_start(self->mover, vectors, FRAMING_INPUT_VECTORS, MAX(self->framing.payload.missing, 1),
                self->readable && !self->has_just_moved ? MOVE_HERE : MOVE_WHEN_READY);
    return false;
}

/* A block that finds the connection idle has just been made or checked, and is still in a cache. */
static void start_sending(struct tcp_pair *self, const struct iovec *vectors, size_t count)
{
    enum mover_start start = !self->writable        ? MOVE_WHEN_READY
                             : self->has_just_moved ? MOVE_NOW
                                                    : MOVE_HERE;
    size_t needed = framing_rest_of_first(&self->framing);
    struct splicers *splicers = &tcp_of(self->framing.pair.transport)->movers.splicers;

    if (framing_first_is_lent(&self->framing) && splicers_would_pay(splicers, needed, clock_now()))
        mover_start_splicing(self->mover, vectors, needed, start);
    else
        mover_start(self->mover, vectors, count, needed, start);
}

/* Returns true if it made a system call, whatever came of it. */
static bool try_sending(struct tcp_pair *self)
{
    struct iovec vectors[MOVER_VECTORS_MAX];
    struct msghdr message = {.msg_iov = vectors};
    bool has_mover = is_offloaded(self, PAIR_SENDING);

    if (has_mover ? mover_is_busy(self->mover) : !self->writable)
        return false;

    size_t count = framing_output(&self->framing, vectors, COUNT_OF(vectors), SIZE_MAX);
    if (count == 0) {
        self->has_just_moved &= !has_mover;
        return false;
    }
    if (has_mover && (!self->writable || total_length(vectors, count) > SHORT_SEND_MAX)) {
        start_sending(self, vectors, count);
        return false;
    }
    message.msg_iovlen = count;

    ssize_t sent = sendmsg(self->fd, &message, MSG_NOSIGNAL);
    if (sent < 0)
        self->send_fault = judge_io_error(&self->writable);
    else
        framing_output_done(&self->framing, (size_t)sent);
    return true;
}

/* Returns true if it made a system call, whatever came of it. */
static bool try_receiving(struct tcp_pair *self)
{
    struct iovec vectors[FRAMING_INPUT_VECTORS];

    if (is_offloaded(self, PAIR_RECEIVING))
        return start_receiving(self);
    if (!self->readable)
        return false;
    framing_input(&self->framing, vectors);

    ssize_t received = readv(self->fd, vectors, FRAMING_INPUT_VECTORS);
    if (received < 0) {
        self->framing.fault = judge_io_error(&self->readable);
    } else if (received == 0) {
        self->framing.fault = PAIR_CLOSED_TEXT;
    } else {
        framing_input_done(&self->framing, (size_t)received);
        /* A short read has emptied the socket, which saves the read that would say so. */
        self->readable =
            self->ending || (size_t)received == total_length(vectors, FRAMING_INPUT_VECTORS);
    }
    return true;
}

/*
 * A send fails as soon as the other end has closed, while its last messages, a farewell perhaps,
 * still wait in the socket. Reads some of them, and breaks the pair when none are left.
 */
static void read_last_messages(struct tcp_pair *self)
{
    struct iovec vectors[FRAMING_INPUT_VECTORS];
    ssize_t received = 0;

    if (!is_offloaded(self, PAIR_RECEIVING)) {
        framing_input(&self->framing, vectors);
        received = readv(self->fd, vectors, FRAMING_INPUT_VECTORS);
    }
    if (received > 0)
        framing_input_done(&self->framing, (size_t)received);
    else
        self->framing.fault = self->send_fault;
}

static bool finish_connecting(struct tcp_pair *self)
{
    int code = tcp_socket_dial_result(self->fd);

    self->state = TCP_PAIR_OPEN;
    if (code != 0)
        self->framing.fault = error_describe(code);
    return code == 0;
}

/* Moves bytes until there is an event, or nothing more can move. */
static bool step(struct framing *framing, struct pair_event *event)
{
    struct tcp_pair *self = pair_of(&framing->pair);

    if (self->state == TCP_PAIR_CONNECTING && self->writable && finish_connecting(self)) {
        *event = (struct pair_event){.kind = PAIR_CONNECTED};
        return true;
    }
    while (self->state == TCP_PAIR_OPEN) {
        if (framing_next(framing, event))
            return true;
        if (framing->fault) {
            self->state = TCP_PAIR_REPORTED_BROKEN;
            *event = (struct pair_event){.kind = PAIR_BROKEN, .cause = framing->fault};
            return true;
        }
        if (self->send_fault)
            read_last_messages(self);
        else if (!try_sending(self) && !try_receiving(self))
            break;
    }
    return false;
}

/* When descriptors run out, a connection stays in the backlog until the next one arrives. */
static struct pair *accept_one(struct tcp *tcp)
{
    struct error ignored;

    for (size_t i = 0; i < tcp->listener_count; i++) {
        int fd;

        while ((fd = accept4(tcp->listeners[i], NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC)) >= 0 ||
               errno == ECONNABORTED) {
            struct pair *pair = fd < 0 ? NULL : add_pair(tcp, fd, TCP_PAIR_OPEN, &ignored);

            if (pair)
                return pair;
        }
    }
    tcp->may_accept = false;
    return NULL;
}

/* Wakes the pairs whose sockets have become ready. Returns false if the epoll had no events. */
static bool read_epoll(struct tcp *tcp)
{
    struct epoll_event events[EVENTS_PER_POLL];
    int count = epoll_wait(tcp->framed.transport.descriptor, events, EVENTS_PER_POLL, 0);

    for (int i = 0; i < count; i++) {
        struct tcp_pair *self = events[i].data.ptr;

        if (!self) {
            tcp->may_accept = true;
            continue;
        }
        self->ending |= (events[i].events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR)) != 0;
        self->readable |= self->ending || (events[i].events & EPOLLIN);
        self->writable |= self->ending || (events[i].events & EPOLLOUT);
        framing_wake(&self->framing.pair);
    }
    tcp->epoll_drained = count < EVENTS_PER_POLL;
    return count > 0;
}

static bool tcp_poll(struct transport *transport, struct pair_event *event)
{
    struct tcp *tcp = tcp_of(transport);

    do {
        if (framing_poll(&tcp->framed, step, event))
            return true;
        /* Only one connection is accepted a round, so that a flood cannot starve the open pairs. */
        struct pair *accepted = tcp->may_accept ? accept_one(tcp) : NULL;
        if (accepted) {
            read_epoll(tcp);
            *event = (struct pair_event){.kind = PAIR_ACCEPTED, .pair = accepted};
            return true;
        }
    } while (!tcp->epoll_drained && read_epoll(tcp));
    tcp->epoll_drained = false;
    return false;
}

/* Bytes that wait for a busy worker count as activity for as long as they wait. */
static uint64_t tcp_activity(const struct pair *pair)
{
    const struct tcp_pair *self = pair_of(pair);
    int waiting;

    if (!is_offloaded(self, PAIR_RECEIVING))
        return self->framing.bytes_in;
    if (ioctl(self->fd, FIONREAD, &waiting) == 0 && waiting > 0)
        return (uint64_t)clock_now();
    return self->framing.bytes_in + mover_progress(self->mover);
}

static uint32_t tcp_round_trip(const struct pair *pair)
{
    return tcp_socket_round_trip(pair_of(pair)->fd);
}

static void tcp_destroy(struct transport *transport)
{
    struct tcp *tcp = tcp_of(transport);

    for (size_t i = 0; i < tcp->listener_count; i++)
        tcp_socket_close(tcp->listeners[i]);
    movers_free(&tcp->movers);
    io_close(&transport->descriptor);
    free(tcp);
}

static const struct transport_ops tcp_ops = {
    FRAMING_SHARED_OPS,
    .kind = TRANSPORT_TCP,
    .destroy = tcp_destroy,
    .poll = tcp_poll,
    .describe = ip_endpoint_describe,
    .connect = tcp_connect,
    .close = tcp_close,
    .offload = tcp_offload,
    .bundle = tcp_bundle,
    .round_trip = tcp_round_trip,
    .activity = tcp_activity,
};

static bool listen_at(struct tcp *tcp, const struct interface *interface, uint16_t port)
{
    union ip_endpoint endpoint = interface->address;
    struct pair_addresses *addresses = &tcp->framed.transport.addresses;

    ip_endpoint_set_port(&endpoint, port);

    int fd = tcp_socket_listen(&endpoint);
    if (fd < 0 || !watch_edges(tcp, fd, EPOLLIN, NULL)) {
        io_close(&fd);
        return false;
    }
    tcp->listeners[tcp->listener_count++] = fd;
    addresses->items[addresses->count] = ip_endpoint_encode(&endpoint);
    addresses->items[addresses->count].is_rail = interface->is_rail;
    addresses->items[addresses->count++].path = interface->path;
    return true;
}

/* Listens on the first free port of each address. It is enough if one address works. */
static bool listen_everywhere(struct tcp *tcp, const struct transport_options *options,
                              struct error *error)
{
    struct interfaces interfaces = {2,
                                    {{.name = "IPv4", .address.v4.sin_family = AF_INET},
                                     {.name = "IPv6", .address.v6.sin6_family = AF_INET6}}};

    if (!options->wildcard && !interfaces_list(options, &interfaces, error))
        return false;
    for (size_t i = 0; i < interfaces.count; i++)
        for (uint32_t port = options->lowest_port; port <= options->highest_port; port++)
            if (listen_at(tcp, &interfaces.items[i], (uint16_t)port) || errno != EADDRINUSE)
                break;
    if (tcp->listener_count > 0)
        return true;
    if (options->lowest_port == 0)
        return FAIL_ERRNO(error, "cannot listen on %s", interfaces.items[0].name);
    return FAIL_ERRNO(error, "cannot listen on any of --ports %u-%u", options->lowest_port,
                      options->highest_port);
}

struct transport *tcp_create(const struct transport_options *options, struct error *error)
{
    struct tcp *tcp = memory_allocate(1, sizeof *tcp, error);

    if (!tcp)
        return NULL;
    TAILQ_INIT(&tcp->framed.busy);
    tcp->framed.transport.ops = &tcp_ops;
    tcp->framed.transport.name = "tcp";
    tcp->framed.transport.descriptor = epoll_create1(EPOLL_CLOEXEC);
    if (tcp->framed.transport.descriptor < 0)
        error_set_errno(error, "cannot create an epoll descriptor");
    else if (listen_everywhere(tcp, options, error))
        return &tcp->framed.transport;
    tcp_destroy(&tcp->framed.transport);
    return NULL;
}
