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

/* Takes `host` over, also when it is a repeat or the call fails. Refuses to pass HOSTS_MAX. */
bool hostlist_add(struct hostlist *list, struct host host, struct error *error);
bool hostlist_add_expression(struct hostlist *list, const char *expression, struct error *error);

/* Removes the hosts in `unwanted`, where a name without a user or port stands for any. */
bool hostlist_exclude(struct hostlist *list, const struct hostlist *unwanted, struct error *error);
