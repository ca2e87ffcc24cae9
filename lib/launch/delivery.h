/*
 * The launcher's side of the dialogue with a host's bootstrap (bootstrap.h) and loader (loader.h).
 * It offers the host one agent after another until one runs, and answers requests for their bytes.
 * It does no I/O: lines go in, and bytes to send come out.
 */
#pragma once

#include "launch/agents.h"
#include "launch/loader.h"
#include "transport/pair.h"

/* The loaders that fetch one of the agents. */
struct delivery_chain {
    size_t undecided;                       /* The number of hosts that may yet join. */
    char last_contact[LOADER_LINE_MAX - 8]; /* How to reach the loader that joined last. */
};

/* The deliveries of a job share this. */
struct delivery_context {
    struct agents agents;
    struct delivery_chain *chains;             /* One for each agent. */
    const struct transport_options *listening; /* NULL if no loaders are used. */
};

enum delivery_stage {
    DELIVERY_UNHEARD,  /* The bootstrap has not begun, so the login may not have succeeded. */
    DELIVERY_FETCHING, /* It is looking for an agent. */
    DELIVERY_STARTING, /* It has said BOOT_RUN. */
    DELIVERY_DONE,     /* The agent has said BOOT_READY. */
};

/* Set `context`, and leave the rest zero. */
struct delivery {
    struct delivery_context *context;
    enum delivery_stage stage;
    char control_socket[64]; /* The host's end of --control forward, or "". The caller sets it. */
    struct span output;      /* What is left to send. The caller advances it. */
    struct buffer answer;    /* The storage of `output`, when that is a line. */
    struct phrase machine;   /* The host's architecture. */
    size_t offered;          /* The index of the agent that was offered last. */
    size_t chains_passed;    /* The host will join no chain below this index. */
};

/*
 * `agent_path` is as for agents_load. Loaders listen as `listening` says, which may be NULL.
 * `context` must be all zeros, and must be freed even after a failure.
 */
bool delivery_context_init(struct delivery_context *context, const char *agent_path, size_t hosts,
                           const struct transport_options *listening, struct error *error);
void delivery_context_free(struct delivery_context *context);

/* Acts on a line from the host, which may set `output`. Fails if the host cannot get an agent. */
bool delivery_take_line(struct delivery *delivery, const char *line, struct error *error);

/* Records that the host will fetch nothing more, so that no loader waits for it. */
void delivery_end(struct delivery *delivery);

void delivery_free(struct delivery *delivery);
