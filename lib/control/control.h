/* The messages of the control channel. relaycp-protocol(5) describes their order. */
#pragma once

#include "control/channel.h"
#include "control/stats.h"
#include "links/network.h"
#include "payload/sink.h"
#include "relay/params.h"

/* The id of a job's transfer, of which it has only one. */
enum {
    JOB_TRANSFER = 1
};

/* The values travel. */
enum control_kind {
    /* These go to an agent. */
    CONTROL_SETUP = 1,
    CONTROL_END,
    CONTROL_COMMIT,
    CONTROL_PING,
    CONTROL_OUTPUT_TAKEN,
    CONTROL_LEAVE,
    CONTROL_TAKE_OVER,

    /* These go to the launcher. */
    CONTROL_HELLO = 32,
    CONTROL_STAGED,
    CONTROL_OUTPUT,
    CONTROL_FINDINGS,
    CONTROL_OUTCOME,
    CONTROL_SHARING,

    /* These go either way. */
    CONTROL_TUNNEL = 64,
    CONTROL_BROADCAST, /* It carries one of the messages in broadcast/message.h. */
};

/* The first message to an agent. */
struct setup {
    host_id self;
    host_id host_count; /* It counts the launcher too. */
    struct key key;
    micros timeout;
    micros report_interval;
    struct network_options network;
    struct transfer_params params;
    uint32_t threads; /* The number of workers, or 0 if each host is to choose. */
    uint64_t preamble_length;
    struct sink_request request;
    bool cleans_cache; /* The commit also removes the cached agents, this one included. */
};

/* The agent's answer to the setup. */
struct hello {
    struct pair_addresses addresses;
    uint64_t machine;       /* The result of network_machine. */
    const char *remark;     /* What -v should say of the host's network, or "". */
    const char *rendezvous; /* Where rank 0 could listen, or "". */
};

/* An END gives the size of the payload, and a STAGED what the host has of it. */
struct totals {
    uint64_t blocks; /* The preamble's are not counted. */
    uint64_t bytes;
    struct checksum digest;
};

/* How the job ended on a host. Struct sink describes the fields that it has too. */
struct outcome {
    const char *error; /* It is "" for success. */
    struct span warnings;
    const char *landed_as;
    struct span receipt;
    int32_t exit_status;
    struct span rank_statuses;
    bool switched;
    uint64_t new_bytes;
    uint32_t damaged;
    struct host_stats stats; /* Only the times travel. */
};

/* In a decoded message, strings and spans point into the bytes that it came from. */
struct control {
    enum control_kind kind;
    union {
        struct setup setup;
        struct hello hello;
        struct totals totals;
        struct commit_order order;
        struct outcome outcome;
        struct {
            host_id writer;
            struct span mounts;
        } sharing;
        bool keep_partial; /* In a LEAVE. */
        host_id host;      /* In a TAKE_OVER: the writer that has failed. */
        struct {
            uint32_t stream; /* In an OUTPUT: the number that the sink gave. */
            struct span bytes;
        } bulk; /* In an OUTPUT, a FINDINGS, a TUNNEL or a BROADCAST. */
    };
};

void control_put(struct buffer *buffer, const struct control *message);
void control_send(struct channel *channel, const struct control *message);

/* False unless the bytes are one well-formed message whose host ids are below `host_count`. */
bool control_decode(struct span bytes, host_id host_count, struct control *message);
