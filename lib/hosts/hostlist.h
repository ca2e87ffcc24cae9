/* A list of distinct hosts, in the order of first mention. Letter case in a name does not count. */
#pragma once

#include "base/lookup.h"
#include "base/memory.h"
#include "hosts/host.h"

/* All zeros is an empty list. */
struct hostlist {
    ARRAY(struct host) hosts;
    struct lookup index;
};

void hostlist_free(struct hostlist *list);
bool hostlist_has(const struct hostlist *list, const struct host *host);

/* Returns the list's entry for the host, or NULL. Adding to the list may move it. */
struct host *hostlist_find(const struct hostlist *list, const struct host *host);

/* Takes `host` over, even if it is a repeat or the call fails. Fails beyond HOSTS_MAX hosts. */
bool hostlist_add(struct hostlist *list, struct host host, struct error *error);

/* Adds the hosts of an expression (expression.h). After a failure, some may have been added. */
bool hostlist_add_expression(struct hostlist *list, const char *expression, struct error *error);

/* Removes the hosts in `unwanted`. An entry there that has no user or no port matches any. */
bool hostlist_exclude(struct hostlist *list, const struct hostlist *unwanted, struct error *error);
