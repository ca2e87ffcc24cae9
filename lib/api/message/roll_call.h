/*
 * The roll call with which every broadcast begins. Each rank tells the root that it has come, and
 * with how large a buffer. The root then tells them all who takes part, and how the data travels. A
 * small broadcast's data comes with that answer, and so needs no plan, no further link and no pool.
 */
#pragma once

#include "api/core/context.h"

/* The values are part of the wire format. */
enum roll_call_next {
    ROLL_CALL_DONE, /* The data has arrived. */
    ROLL_CALL_NEW_GROUP,
    ROLL_CALL_KEPT_GROUP,
};

struct roll_call {
    uint32_t number; /* That of the collective call. */
    int root;
    const struct user_memory *memory; /* It is NULL if this rank refuses. */
    const char *refusal;
    /* The group that this rank has kept from an earlier broadcast, and could use again. */
    struct {
        uint64_t serial; /* It is 0 if there is none. */
        int count;       /* The number of its members. */
    } kept;

    /* The rest is the result. */
    enum roll_call_next next;
    int *ranks; /* The ranks that take part, from the root on. The caller frees it in any case. */
    int count;
    struct api_error dropout; /* RELAYCP_PARTIAL, if some rank takes no part. */
};

/* Fails if this rank takes no part, or if the broadcast does not take place. It takes the lock. */
bool roll_call_run(relaycp_context *context, struct roll_call *call, struct api_error *failure);
