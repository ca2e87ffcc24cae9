/* One host: `[USER@]NAME[:PORT]`, where NAME is a name, an ssh alias or an address. */
#pragma once

#include <stdint.h>

#include "base/wire.h"

/* The strings share one allocation, which `label` heads. */
struct host {
    char *label;         /* the whole, for people */
    const char *user;    /* "" if not given */
    const char *machine; /* without brackets; never an option or shell syntax */
    uint16_t port;       /* 0 if not given */
};

bool host_parse(const char *text, struct host *host, struct error *error);
void host_free(struct host *host);

/* Gives the host another user or port. */
bool host_amend(struct host *host, const char *user, uint16_t port, struct error *error);

bool host_check_user(const char *user, struct error *error);

/* Appends the line that stands for this host in a host file. */
void host_put_line(struct buffer *buffer, const struct host *host);
