/*
 * What a broadcast's coordinator and its participants tell each other. The command carries these
 * messages in its control channel, and the library over its duplex links.
 */
#pragma once

#include "relay/transfer.h"

enum {
    EARLY_REPORT_BLOCKS = 8 /* See participant_report_early. */
};

/* The values travel. */
enum broadcast_message_kind {
    BROADCAST_PLAN = 1, /* To a participant: its part of a new plan. */
    BROADCAST_CALL,     /* To a supplier: dial the consumer `host`, which cannot get through. */
    BROADCAST_REPORT,   /* To the coordinator, at every interval. */
    BROADCAST_LINK,     /* To the coordinator: something has happened to a link. */
    BROADCAST_LANES,    /* To a participant: use this many `lanes`. See struct tuning. */
    BROADCAST_CONTACT,  /* To a participant: how to reach `host`, which it has sought. */
};

/* In a decoded message, strings and spans point into the bytes that it came from. */
struct broadcast_message {
    enum broadcast_message_kind kind;
    union {
        struct plan plan;
        host_id host;
        uint32_t lanes;
        struct report report;
        struct link_event link;
    };

    /* In a report: the bytes of payload that the participant's sink has taken so far. */
    uint64_t bytes;

    /* In a plan, a call or a contact: the id and addresses of each host that may be dialled. */
    struct span contacts;
};

void broadcast_message_put(struct buffer *buffer, const struct broadcast_message *message);

/* False unless the bytes are one well-formed message whose host ids are below `host_count`. */
bool broadcast_message_decode(struct span bytes, host_id host_count,
                              struct broadcast_message *message);
