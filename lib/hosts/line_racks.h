/*
 * Works out which hosts on one line of a host file a `rack=` stands for. It follows its hosts, as
 * in `a b rack=1 c rack=2`, unless the line begins with one, as in `rack=1 a b rack=2 c`. In a line
 * that has one, every host must get a rack, since a word that is left over may be part of a name.
 */
#pragma once

#include "hosts/hostlist.h"

/* Set `list`, and leave the rest as zeros. The names that it is given must outlive it. */
struct line_racks {
    struct hostlist *list;
    const char *latest;      /* The name in the latest setting, or NULL. */
    bool leads;              /* The line's first setting came before any host. */
    bool is_used;            /* Some host has been put in `latest`. */
    ARRAY(uint32_t) waiting; /* The hosts that wait for a setting, by their places in the list. */
};

/*
 * If the next word of `*text` is a `rack=`, cuts it off, advances `*text`, and gives the name
 * without any quotes. Otherwise `*name` is NULL.
 */
bool line_racks_cut_setting(char **text, const char **name, struct error *error);

/*
 * These take the line's hosts, which are entries of the list, and its settings, in their order. Two
 * settings must have a host between them.
 */
bool line_racks_add_host(struct line_racks *self, struct host *host, struct error *error);
bool line_racks_add_setting(struct line_racks *self, const char *name, struct error *error);

/* Call it at the end of the line. Fails if a host or a setting is left over. */
bool line_racks_check(const struct line_racks *self, struct error *error);
void line_racks_free(struct line_racks *self);
