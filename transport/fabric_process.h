/*
 * What libfabric shares with the whole process: the variables that it reads, the signals that its
 * providers take over, and what they do at a fork.
 */
#pragma once

#include <signal.h>

#include "base/memory.h"
#include "transport/pair.h"

#define FABRIC_LIBRARY "libfabric.so.1"
#define BARE_MESSAGES "FI_OFI_RXM_ENABLE_DYN_RBUF"

enum {
    FABRIC_SIGNALS = 6
};

/* What has to be put back once libfabric has started. */
struct fabric_process {
    struct sigaction actions[FABRIC_SIGNALS];
    ARRAY(const char *) variables; /* The names of those that were set. */
};

/* Call this before libfabric is loaded, and fabric_restore_process even if it fails. */
bool fabric_prepare_process(struct fabric_process *process, const struct transport_options *options,
                            struct error *error);

/*
 * In the command, sets the variables that suit the provider and this `version` of libfabric, unless
 * the user has. libfabric reads them once for all its users, so the library sets none.
 */
bool fabric_set_variables(struct fabric_process *process, const struct transport_options *options,
                          uint32_t version, struct error *error);

/* Unsets the variables, which the user's commands must not inherit, and takes the signals back. */
void fabric_restore_process(struct fabric_process *process);

/*
 * Says whether the provider, named with its layers, leaves out ofi_rxm's header, as some versions
 * do unless BARE_MESSAGES is 0. Such a message crashes an end that expects the header.
 */
bool fabric_sends_bare_messages(const char *provider, uint32_t version);

/* Fails if opening this provider would make a library's caller abort when it forks. */
bool fabric_check_fork(const char *provider, const struct transport_options *options,
                       struct error *error);
