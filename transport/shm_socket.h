/*
 * The Unix sockets of the transport in shm.c. They have abstract names, which leave no file behind.
 * Any user can dial such a name, or take one that is free, so both ends check who the other is.
 * None of the sockets blocks. A failure is reported as -1 or false, with errno.
 */
#pragma once

#include "transport/pair.h"

/* Listens under the name that the address stands for. */
int shm_socket_listen(const struct pair_address *address);

/* Fails with EACCES if the listener is another user's. */
int shm_socket_dial(const struct pair_address *address);

/* Returns the next caller that is this user, and hangs up on any others. */
int shm_socket_accept(int listener);

bool shm_socket_send_file(int socket, int file);
int shm_socket_receive_file(int socket);
