#include "transport/tcp_socket.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/io.h"
#include "base/memory.h"

#ifndef TCP_NOTSENT_LOWAT
#define TCP_NOTSENT_LOWAT 25
#endif

enum {
    PORTS_IN_A_RUN = 32,
    /* It is odd, and also varies the second bit, since some hashes skip the first. */
    PORT_STEP = 3,
};

static bool set_option(int fd, int level, int name, int value)
{
    return setsockopt(fd, level, name, &value, sizeof value) == 0;
}

static int open_socket(const union ip_endpoint *endpoint)
{
    return socket(endpoint->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

int tcp_socket_listen(union ip_endpoint *endpoint)
{
    int fd = open_socket(endpoint);

    if (fd < 0 || !set_option(fd, SOL_SOCKET, SO_REUSEADDR, ip_endpoint_port(endpoint) != 0) ||
        (endpoint->any.sa_family == AF_INET6 && !set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 1)) ||
        bind(fd, &endpoint->any, ip_endpoint_size(endpoint)) < 0 || listen(fd, SOMAXCONN) < 0 ||
        getsockname(fd, &endpoint->any, &(socklen_t){sizeof *endpoint}) < 0)
        io_close(&fd);
    return fd;
}

static bool begin_connecting(int fd, const union ip_endpoint *to)
{
    return connect(fd, &to->any, ip_endpoint_size(to)) == 0 || errno == EINPROGRESS;
}

/*
 * Bonds and switches spread flows by a hash of their ports. That spreads ports in a row evenly,
 * while random ones leave some members unused. If a port is taken, the kernel picks a new start.
 */
static bool connect_from_next_port(struct tcp_ports *ports, int fd, const union ip_endpoint *to)
{
    union ip_endpoint from = {.v6.sin6_family = to->any.sa_family};

    ip_endpoint_set_port(&from, ports->next);
    if (ports->left_in_run == 0 || bind(fd, &from.any, ip_endpoint_size(&from)) < 0)
        ports->left_in_run = PORTS_IN_A_RUN;
    if (!begin_connecting(fd, to) || getsockname(fd, &from.any, &(socklen_t){sizeof from}) < 0)
        return false;
    ports->next = (uint16_t)(ip_endpoint_port(&from) + PORT_STEP);
    ports->left_in_run--;
    return true;
}

int tcp_socket_dial(const union ip_endpoint *to, struct tcp_ports *ports)
{
    int fd = open_socket(to);

    if (fd >= 0 && !(ports ? connect_from_next_port(ports, fd, to) : begin_connecting(fd, to)))
        io_close(&fd);
    return fd;
}

int tcp_socket_dial_result(int fd)
{
    int code;

    return getsockopt(fd, SOL_SOCKET, SO_ERROR, &code, &(socklen_t){sizeof code}) < 0 ? errno
                                                                                      : code;
}

bool tcp_socket_set_up(int fd)
{
    const struct linger reset = {.l_onoff = 1};

    return set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1) &&
           setsockopt(fd, SOL_SOCKET, SO_LINGER, &reset, sizeof reset) == 0;
}

/* Before Linux 3.12 there is no such limit, and a change of route only takes effect later. */
void tcp_socket_limit_unsent(int fd, int bytes)
{
    (void)set_option(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, bytes);
}

/*
 * Before Linux 4.6 the kernel tells only the smoothed round trip. Before 3.15 it rounds that up to
 * ticks of its clock, which would make every network look slow, so one tick is taken off.
 */
static uint32_t estimate_round_trip(micros smoothed)
{
    struct timespec tick;

    if (clock_getres(CLOCK_MONOTONIC_COARSE, &tick) < 0)
        return 0;
    return (uint32_t)MAX(smoothed - (tick.tv_nsec + 999) / 1000, 0);
}

uint32_t tcp_socket_round_trip(int fd)
{
    /* The kernel's struct tcp_info only grows, and the C library's ends too early. */
    enum {
        SMOOTHED = offsetof(struct tcp_info, tcpi_rtt) / sizeof(uint32_t),
        LEAST = 37,
    };
    uint32_t info[LEAST + 1] = {0};
    socklen_t length = sizeof info;

    if (getsockopt(fd, IPPROTO_TCP, TCP_INFO, info, &length) < 0)
        return 0;
    if (length < sizeof info)
        return estimate_round_trip(info[SMOOTHED]);
    return info[LEAST] < UINT32_MAX ? info[LEAST] : 0;
}

/* A connect to no address dissolves the socket's association. If that fails, there was none. */
void tcp_socket_close(int fd)
{
    (void)connect(fd, &(struct sockaddr){.sa_family = AF_UNSPEC}, sizeof(struct sockaddr));
    close(fd);
}
