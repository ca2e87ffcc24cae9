/* The system calls with which the TCP transport makes its sockets, and asks about them. */
#pragma once

#include "transport/interfaces.h"

/* The source ports of connections that are to take different routes. All zeros is the start. */
struct tcp_ports {
    uint16_t next;
    unsigned left_in_run; /* How many more connections may follow on from `next`. */
};

/* The calls that make a socket return one that does not block, or -1 with errno set. */

/* Listens at `endpoint`. If that has port 0, it gets the port that the kernel has picked. */
int tcp_socket_listen(union ip_endpoint *endpoint);

/* Begins to connect. With `ports` NULL, the kernel picks the source port. */
int tcp_socket_dial(const union ip_endpoint *to, struct tcp_ports *ports);

/* Returns 0 if a dial that has ended was answered, and otherwise an errno. */
int tcp_socket_dial_result(int fd);

/* Makes small writes leave at once, and a close drop all that is unsent. False sets errno. */
bool tcp_socket_set_up(int fd);

/* Limits the bytes that wait in the kernel, where it is able to. */
void tcp_socket_limit_unsent(int fd, int bytes);

/* Returns the shortest round trip so far in microseconds, or 0 if it is unknown. */
uint32_t tcp_socket_round_trip(int fd);

/* Resets the connection, or stops listening, even if a forked child still holds the socket. */
void tcp_socket_close(int fd);
