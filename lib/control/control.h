/* The messages of the control channel. relaycp-protocol(5) describes their order. */
#pragma once

#include "control/channel.h"
#include "control/stats.h"
#include "links/network.h"
#include "payload/sink.h"
#include "relay/params.h"

/* A job moves one payload. */
enum {
    JOB_TRANSFER = 1
};

/* The values are fixed. */
enum control_kind {
    /* To an agent */
    CONTROL_SETUP = 1,
    CONTROL_PLAN,
    CONTROL_END,
    CONTROL_COMMIT,
    CONTROL_CALL,
    CONTROL_PING,
    CONTROL_OUTPUT_TAKEN,
    CONTROL_LEAVE,
    CONTROL_TAKE_OVER,

    /* To the launcher */
    CONTROL_HELLO = 32,
    CONTROL_REPORT,
    CONTROL_TROUBLE,
    CONTROL_CALL_REQUEST,
    CONTROL_ROUTE,
    CONTROL_STAGED,
    CONTROL_OUTPUT,
    CONTROL_FINDINGS,
    CONTROL_OUTCOME,
    CONTROL_WALL,
    CONTROL_SHARING,

    /* Either way */
    CONTROL_TUNNEL = 64,
};

struct setup {
    host_id self;
    host_id host_count;
    struct key key;
    micros timeout;
    micros report_interval;
    struct network_options network;
    struct transfer_params params;
    uint64_t preamble_length;
    struct sink_request request;
};

/* The size of the payload, in an END; and what a host has of it, in a STAGED. */
struct totals {
    uint64_t blocks; /* without the preamble's */
    uint64_t bytes;
    struct checksum digest;
};

struct outcome {
    const char *error;    /* "" for success */
    struct span warnings; /* strings */
    const char *landed_as;
    struct span receipt;       /* as in shared_copy.h */
    int32_t exit_status;       /* of a command, or -1 */
    struct span rank_statuses; /* as in struct sink */
    bool switched;
    uint64_t new_bytes;
    uint32_t damaged;
    struct host_stats stats; /* only the times travel */
};

/* A decoded message. Strings and spans point into the bytes that it came from. */
struct control {
    enum control_kind kind;
    union {
        struct setup setup;
        struct {
            struct plan plan;
            struct span addresses; /* for each supplier in turn, and then for the source */
        } plan;
        struct totals totals;
        struct {
            host_id host; /* in a HELLO, unused */
            struct pair_addresses addresses;
            const char *remark;        /* for -v; NULL is sent as "" */
            const char *meeting_point; /* in a HELLO: where rank 0 could listen; likewise */
        } contact;                     /* HELLO, CALL */
        struct {
            uint32_t first_rank;   /* only for a job that starts ranks */
            struct span variables; /* strings, for those ranks */
            struct span
                shared; /* The writer of a DEST gets the others' mounts, and they its receipt. */
        } start;        /* COMMIT */
        struct {
            host_id writer;
            struct span mounts; /* strings */
        } sharing;
        bool keep_partial; /* LEAVE */
        host_id host;      /* WALL: a consumer out of reach; TAKE_OVER: the writer */
        struct {
            struct report report;
            uint64_t bytes;
        } progress; /* REPORT */
        struct {
            host_id supplier;
            uint32_t plan;
            enum transport_kind transport;
            const char *text;
            micros round_trip;
        } link; /* TROUBLE, CALL_REQUEST, ROUTE */
        struct {
            uint32_t stream; /* of an OUTPUT: as in struct sink_setting */
            struct span bytes;
        } bulk; /* OUTPUT, FINDINGS, TUNNEL */
        struct outcome outcome;
    };
};

void control_put(struct buffer *buffer, const struct control *message);
void control_send(struct channel *channel, const struct control *message);

/* False unless the bytes are one well-formed message whose host ids are below `host_count`. */
bool control_decode(struct span bytes, host_id host_count, struct control *message);
