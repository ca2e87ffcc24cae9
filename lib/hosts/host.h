/* One host: `[USER@]NAME[:PORT]`, where NAME is a name, an ssh alias or an address. */
#pragma once

#include "base/wire.h"

/* The first three strings share one allocation, which begins with `label`. */
struct host {
    char *label;         /* The whole text, as it is shown to people. */
    const char *user;    /* The user, or "" if none was given. */
    const char *machine; /* Has no brackets, and cannot be taken for an option or shell syntax. */
    uint16_t port;       /* The port, or 0 if none was given. */
    char *rack;          /* Its rack's name, or NULL. It is no part of the host's identity. */
};

/* Each fills `host` for host_free, or leaves it alone if it fails. host_init checks no name. */
bool host_parse(const char *text, struct host *host, struct error *error);
bool host_init(struct host *host, const char *user, const char *machine, uint16_t port,
               struct error *error);
void host_free(struct host *host);

/* Puts the host in a rack, whose name has been checked. Fails if the host is in another already. */
bool host_set_rack(struct host *host, const char *rack, struct error *error);

/* Fails if the name could be taken for an option or shell syntax. */
bool host_check_user(const char *user, struct error *error);

/* Appends the line that stands for this host in a host file. */
void host_put_line(struct buffer *buffer, const struct host *host);
