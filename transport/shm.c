/*
 * The transport between processes of one user on one machine. A pair is two rings in shared memory,
 * which carry frames. Its Unix socket carries no data: the dialer hands the memory over on it, a
 * byte on it wakes an end that waits, and it tells when the other process is gone.
 */
#include <errno.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/io.h"
#include "base/kernel.h"
#include "base/seal.h"
#include "transport/framing.h"
#include "transport/shm_ring.h"
#include "transport/shm_socket.h"

/* Every two ranks of a host may exchange messages, but few of them blocks. */
#define RING_FOR_MESSAGES (128 * KIB)
#define RING_FOR_BLOCKS (2 * MIB)

enum {
    NAME_SIZE = 16,
    EVENTS_PER_POLL = 64,
    VECTORS_MAX = 64,
    BELLS_PER_READ = 64,
};

/* The shared memory. Each array has first the ring that the dialer writes, and then the other. */
struct shared_rings {
    struct shm_ring_cursor writers[2];
    struct shm_ring_cursor readers[2];
    uint8_t bytes[];
};

enum shm_state {
    SHM_PAIR_DIALLED,  /* PAIR_CONNECTED is due. */
    SHM_PAIR_ACCEPTED, /* The memory has yet to come. */
    SHM_PAIR_OPEN,
    SHM_PAIR_REPORTED_BROKEN,
};

struct shm_pair {
    struct framing framing;
    enum shm_state state;
    int socket;
    bool is_readable; /* The socket has had an event since it was last read to its end. */
    bool has_ended;   /* The other end has closed, but the ring may hold its last bytes. */
    struct shared_rings *shared;
    size_t shared_size;
    struct shm_ring outgoing;
    struct shm_ring incoming;
};

struct shm {
    struct framed_transport framed;
    int listener;
    bool may_accept;
};

static struct shm *shm_of(struct transport *transport)
{
    return CONTAINER_OF(transport, struct shm, framed.transport);
}

static struct shm_pair *pair_of(const struct pair *pair)
{
    return CONTAINER_OF(pair, struct shm_pair, framing.pair);
}

/* `pair` is NULL for the listener. */
static bool watch_edges(const struct shm *shm, int fd, struct shm_pair *pair)
{
    struct epoll_event event = {.events = EPOLLIN | EPOLLRDHUP | EPOLLET, .data.ptr = pair};

    return epoll_ctl(shm->framed.transport.descriptor, EPOLL_CTL_ADD, fd, &event) == 0;
}

/* Takes `socket` over. A failure is reported in errno. */
static struct shm_pair *add_pair(struct shm *shm, int socket, enum shm_state state)
{
    struct shm_pair *self = calloc(1, sizeof *self);

    if (!self || !watch_edges(shm, socket, self)) {
        io_close(&socket);
        free(self);
        return NULL;
    }
    self->socket = socket;
    self->state = state;
    framing_init(&self->framing, &shm->framed);
    framing_wake(&self->framing.pair);
    return self;
}

/* A child that the program has forked holds the socket too, so closing it would not be enough. */
static void shm_close(struct pair *pair)
{
    struct shm_pair *self = pair_of(pair);

    (void)epoll_ctl(pair->transport->descriptor, EPOLL_CTL_DEL, self->socket, NULL);
    (void)shutdown(self->socket, SHUT_RDWR);
    close(self->socket);
    if (self->shared)
        munmap(self->shared, self->shared_size);
    framing_free(&self->framing);
    free(self);
}

/* A failure is reported in errno. */
static bool map_rings(struct shm_pair *self, int file, bool is_dialer)
{
    off_t size = lseek(file, 0, SEEK_END);

    /* A file with no room for rings gets the length 0, which mmap refuses with EINVAL. */
    size_t length = size > (off_t)sizeof *self->shared + 1 ? (size_t)size : 0;
    struct shared_rings *shared = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (shared == MAP_FAILED)
        return false;

    size_t capacity = (length - sizeof *shared) / 2, out = !is_dialer, in = is_dialer;
    self->shared = shared;
    self->shared_size = length;
    self->outgoing = (struct shm_ring){&shared->writers[out], &shared->readers[out],
                                       shared->bytes + out * capacity, capacity, .writes = true};
    self->incoming = (struct shm_ring){&shared->readers[in], &shared->writers[in],
                                       shared->bytes + in * capacity, capacity, .writes = false};
    return madvise(shared, length, MADV_DONTFORK) == 0;
}

static bool hand_over_rings(struct shm_pair *self, size_t capacity)
{
    int file = kernel_memory_file("relaycp-rings");
    bool ok = file >= 0 && ftruncate(file, (off_t)(sizeof *self->shared + 2 * capacity)) == 0 &&
              map_rings(self, file, true) && shm_socket_send_file(self->socket, file);

    io_close(&file);
    return ok;
}

static struct pair *shm_connect(struct transport *transport, const struct pair_address *address,
                                struct error *error)
{
    int socket = shm_socket_dial(address);
    struct shm_pair *self =
        socket < 0 ? NULL : add_pair(shm_of(transport), socket, SHM_PAIR_DIALLED);

    if (self && hand_over_rings(self, address->is_for_blocks ? RING_FOR_BLOCKS : RING_FOR_MESSAGES))
        return &self->framing.pair;
    error_set_errno(error, "cannot share memory");
    if (self)
        shm_close(&self->framing.pair);
    return NULL;
}

static void take_rings(struct shm_pair *self)
{
    int file = shm_socket_receive_file(self->socket);

    if (file < 0 && errno == EAGAIN)
        return;
    self->state = SHM_PAIR_OPEN;
    self->is_readable = true;
    if (file < 0 || !map_rings(self, file, false))
        self->framing.fault = error_describe(errno);
    io_close(&file);
}

static void read_bells(struct shm_pair *self)
{
    uint8_t bells[BELLS_PER_READ];
    ssize_t count = recv(self->socket, bells, sizeof bells, 0);

    self->is_readable = count == sizeof bells;
    self->has_ended |= count == 0 || (count < 0 && errno != EAGAIN);
}

/* Returns whether any bytes have moved. */
static bool move_bytes(struct shm_pair *self)
{
    struct iovec vectors[VECTORS_MAX];
    size_t count = framing_output(&self->framing, vectors, COUNT_OF(vectors), SIZE_MAX);
    bool must_wake = false;
    size_t moved = count > 0 ? shm_ring_move(&self->outgoing, vectors, count, &must_wake) : 0;

    if (moved > 0) {
        framing_output_done(&self->framing, moved);
    } else {
        framing_input(&self->framing, vectors);
        moved = shm_ring_move(&self->incoming, vectors, FRAMING_INPUT_VECTORS, &must_wake);
        framing_input_done(&self->framing, moved);
    }
    /* This fails only if the other end has bells to read already, or is gone. */
    if (must_wake)
        (void)send(self->socket, "", 1, MSG_NOSIGNAL);
    return moved > 0;
}

/* Moves bytes until there is an event, or nothing more can move. */
static bool step(struct framing *framing, struct pair_event *event)
{
    struct shm_pair *self = pair_of(&framing->pair);

    if (self->state == SHM_PAIR_DIALLED) {
        self->state = SHM_PAIR_OPEN;
        *event = (struct pair_event){.kind = PAIR_CONNECTED};
        return true;
    }
    if (self->state == SHM_PAIR_ACCEPTED)
        take_rings(self);
    while (self->state == SHM_PAIR_OPEN) {
        if (framing_next(framing, event))
            return true;
        if (framing->fault) {
            self->state = SHM_PAIR_REPORTED_BROKEN;
            *event = (struct pair_event){.kind = PAIR_BROKEN, .cause = framing->fault};
            return true;
        }
        if (self->is_readable)
            read_bells(self);
        else if (move_bytes(self))
            continue;
        else if (self->has_ended)
            framing->fault = PAIR_CLOSED_TEXT;
        else
            break;
    }
    return false;
}

/* Wakes the pairs whose sockets have had events. Returns false if there were none. */
static bool read_epoll(struct shm *shm)
{
    struct epoll_event events[EVENTS_PER_POLL];
    int count = epoll_wait(shm->framed.transport.descriptor, events, EVENTS_PER_POLL, 0);

    for (int i = 0; i < count; i++) {
        struct shm_pair *self = events[i].data.ptr;

        if (!self) {
            shm->may_accept = true;
            continue;
        }
        self->is_readable = true;
        self->has_ended |= (events[i].events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR)) != 0;
        framing_wake(&self->framing.pair);
    }
    return count > 0;
}

/* When descriptors run out, a caller stays in the backlog until the next one arrives. */
static struct shm_pair *accept_one(struct shm *shm)
{
    while (shm->may_accept) {
        int socket = shm_socket_accept(shm->listener);
        struct shm_pair *accepted = socket < 0 ? NULL : add_pair(shm, socket, SHM_PAIR_ACCEPTED);

        if (accepted)
            return accepted;
        shm->may_accept = socket >= 0;
    }
    return NULL;
}

static bool shm_poll(struct transport *transport, struct pair_event *event)
{
    struct shm *shm = shm_of(transport);

    do {
        if (framing_poll(&shm->framed, step, event))
            return true;

        struct shm_pair *accepted = accept_one(shm);
        if (accepted) {
            *event = (struct pair_event){.kind = PAIR_ACCEPTED, .pair = &accepted->framing.pair};
            return true;
        }
    } while (read_epoll(shm));
    return false;
}

static void shm_describe(const struct pair_address *address, struct buffer *text)
{
    buffer_printf(text, "(shared memory)");
}

static uint64_t shm_activity(const struct pair *pair)
{
    return pair_of(pair)->framing.bytes_in;
}

static void shm_destroy(struct transport *transport)
{
    io_close(&shm_of(transport)->listener);
    io_close(&transport->descriptor);
    free(shm_of(transport));
}

struct transport *shm_create(const struct transport_options *options, struct error *error)
{
    static const struct transport_ops ops = {FRAMING_SHARED_OPS,       .kind = TRANSPORT_SHM,
                                             .destroy = shm_destroy,   .poll = shm_poll,
                                             .describe = shm_describe, .connect = shm_connect,
                                             .close = shm_close,       .activity = shm_activity};
    struct pair_address address = {.transport = TRANSPORT_SHM, .length = NAME_SIZE};
    struct shm *shm = seal_random(address.bytes, NAME_SIZE, error)
                          ? memory_allocate(1, sizeof *shm, error)
                          : NULL;

    if (!shm)
        return NULL;

    struct transport *transport = &shm->framed.transport;
    *transport = (struct transport){&ops, "shm", .addresses = {1, {address}}};
    TAILQ_INIT(&shm->framed.busy);
    transport->descriptor = epoll_create1(EPOLL_CLOEXEC);
    shm->listener = transport->descriptor < 0 ? -1 : shm_socket_listen(&address);
    if (shm->listener >= 0 && watch_edges(shm, shm->listener, NULL))
        return transport;
    error_set_errno(error, "cannot listen on a Unix socket");
    shm_destroy(transport);
    return NULL;
}
