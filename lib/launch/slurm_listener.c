#include "launch/slurm_listener.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <string.h>

#include "base/io.h"
#include "base/memory.h"
#include "base/seal.h"
#include "transport/interfaces.h"

enum {
    STRANGERS_MAX = 256,
    CHALLENGE_SIZE = 16,
};

static bool set_option(int fd, int level, int name, int value)
{
    return setsockopt(fd, level, name, &value, sizeof value) == 0;
}

/* A challenge begins with its caller's place in the ring, so that a claim needs no search. */
static bool send_challenge(struct slurm_caller *caller, size_t place, struct error *error)
{
    uint8_t random[CHALLENGE_SIZE];
    struct phrase line;

    if (!seal_random(random, sizeof random, error))
        return false;
    snprintf(caller->challenge.text, sizeof caller->challenge.text, "%zu.%s", place,
             format_hex(random, sizeof random).text);

    int length = snprintf(line.text, sizeof line.text, "%s\n", caller->challenge.text);
    if (!set_option(caller->socket, IPPROTO_TCP, TCP_NODELAY, 1) ||
        send(caller->socket, line.text, (size_t)length, MSG_NOSIGNAL) != length)
        io_close(&caller->socket); /* The caller has gone already. */
    return true;
}

/* One call takes one caller, so that a flood of them cannot keep the loop from srun's lines. */
static void accept_caller(void *context)
{
    struct slurm_listener *listener = context;
    size_t place = listener->next;
    struct slurm_caller *caller = &listener->callers[place];
    struct error error;

    /* This comes first, so that a launcher that is out of descriptors gets some back. */
    io_close(&caller->socket);
    listener->next = (place + 1) % listener->capacity;
    caller->socket = accept4(listener->watch.fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (caller->socket >= 0 && !send_challenge(caller, place, &error))
        loop_abort(listener->watch.loop, &error);
}

/* Returns a listening socket, or -1 with errno set. One for IPv6 takes IPv4 too. */
static int listen_at(sa_family_t family, uint16_t *port)
{
    union ip_endpoint endpoint = {.v6.sin6_family = family};
    int fd = socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    ip_endpoint_set_port(&endpoint, *port);
    /* With SO_REUSEADDR, an agent on this node can have the port while claimed sockets live on. */
    if (fd < 0 || !set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1) ||
        (family == AF_INET6 && !set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0)) ||
        bind(fd, &endpoint.any, ip_endpoint_size(&endpoint)) < 0 || listen(fd, SOMAXCONN) < 0 ||
        getsockname(fd, &endpoint.any, &(socklen_t){sizeof endpoint}) < 0)
        io_close(&fd);
    else
        *port = ip_endpoint_port(&endpoint);
    return fd;
}

static int listen_in_range(uint16_t lowest, uint16_t highest, uint16_t *port)
{
    int fd;

    for (*port = lowest;; ++*port) {
        if ((fd = listen_at(AF_INET6, port)) < 0 && errno == EAFNOSUPPORT)
            fd = listen_at(AF_INET, port);
        if (fd >= 0 || errno != EADDRINUSE || *port >= highest)
            return fd;
    }
}

bool slurm_listener_open(struct slurm_listener *listener, struct loop *loop, uint16_t lowest,
                         uint16_t highest, size_t tasks, struct error *error)
{
    size_t capacity = tasks + STRANGERS_MAX;
    int fd = listen_in_range(lowest, highest, &listener->port);

    if (fd < 0)
        return FAIL_ERRNO(error, "cannot listen for the tasks of the job step");
    listener->callers = memory_allocate(capacity, sizeof *listener->callers, error);
    if (!listener->callers ||
        !watch_start(&listener->watch, loop, fd, EPOLLIN, accept_caller, listener, error)) {
        io_close(&fd);
        slurm_listener_close(listener);
        return false;
    }
    for (; listener->capacity < capacity; listener->capacity++)
        listener->callers[listener->capacity].socket = -1;
    return true;
}

int slurm_listener_claim(struct slurm_listener *listener, const char *challenge)
{
    size_t place = strtoul(challenge, NULL, 10);

    if (place >= listener->capacity ||
        strcmp(challenge, listener->callers[place].challenge.text) != 0)
        return -1;

    int socket = listener->callers[place].socket;
    listener->callers[place].socket = -1;
    return socket;
}

void slurm_listener_close(struct slurm_listener *listener)
{
    watch_close(&listener->watch);
    for (size_t i = 0; i < listener->capacity; i++)
        io_close(&listener->callers[i].socket);
    free(listener->callers);
    *listener = (struct slurm_listener){0};
}
