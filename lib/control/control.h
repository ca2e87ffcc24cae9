/* The messages of the control channel. relaycp-protocol(5) describes their order. */
#pragma once

#include "control/channel.h"
#include "control/stats.h"
#include "files/survey.h"
#include "links/network.h"
#include "payload/sink.h"
#include "relay/params.h"
#include "relay/planner.h"

/* The id of a job's transfer, of which it has only one. */
enum {
    JOB_TRANSFER = 1
};

enum {
    PREAMBLE_HASH_SIZE = 32,
    LOANS_MAX = 16, /* The launcher borrows for so many blocks at once. */
};

/* The values travel. */
enum control_kind {
    /* These go to an agent. */
    CONTROL_SETUP = 1,
    CONTROL_END,
    CONTROL_COMMIT,

    CONTROL_OUTPUT_TAKEN,
    CONTROL_LEAVE,
    CONTROL_TAKE_OVER,
    CONTROL_SURVEY,
    CONTROL_LIST,    /* Send the survey's listing. */
    CONTROL_CONFIRM, /* All has been read, so check that the origin's files are still the same. */

    CONTROL_HELD_BLOCKS, /* Its attachment is the blocks of a download that are nobody's turn. */
    CONTROL_BORROW,

    /* These go to the launcher. */
    CONTROL_HELLO = 32,
    CONTROL_STAGED, /* In a download, its attachment is the sink's `mismatches`. */
    CONTROL_OUTPUT,
    CONTROL_FINDINGS,
    CONTROL_OUTCOME,
    CONTROL_SHARING,
    CONTROL_SURVEYED,
    CONTROL_LISTED,    /* Its attachment is the listing. */
    CONTROL_CONFIRMED, /* Its attachment is the sums for --write-sums and --sums. */
    CONTROL_ORIGIN_FAILED,
    CONTROL_PREPARING, /* It is still finding out what it holds of a download. */
    CONTROL_HOLDINGS,  /* Its attachment is the sink's `held`. */
    CONTROL_LOAN,      /* Its attachment is the bytes that a BORROW asked for, or nothing. */

    /* These go either way. */
    CONTROL_TUNNEL = 64,
    CONTROL_BROADCAST, /* It carries one of the messages in broadcast/message.h. */
    CONTROL_PING,
    CONTROL_ATTACHMENT, /* A piece of a later message's data, which may be too long for one. */
};

/* Where hosts have the files, this comes before the setup. */
struct survey_order {
    micros timeout;
    micros report_interval;
    struct network_options network;
    uint32_t threads; /* As in the setup. */
    struct survey_request request;
};

/* The agent's answer to that. Struct survey describes the fields that it has too. */
struct survey_summary {
    uint64_t bytes;
    uint64_t link_rate; /* The result of network_link_rate. */
    uint32_t preamble_length;
    uint32_t manifest_length;
    uint32_t appendix_length;
    bool is_lone; /* The result of survey_is_lone. */
    uint64_t listing_length;
    struct checksum listing_sum;
    struct span warnings;
    struct span path_ids;
};

/* What an agent needs to take part in the transfer. Its attachment is `share.files`. */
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

    host_id source;
    enum origin_kind origins;
    uint32_t turn_length; /* With ORIGINS_IN_TURNS, the blocks that a host reads in one turn. */
    uint32_t connections; /* How many a host that takes turns at a download may open. */
    uint64_t memory;      /* The limit of --memory, or 0. */
    /* The preamble ends in the files' locations with ORIGINS_IN_TURNS, or else in the origins. */
    uint32_t appendix_length;
    /*
     * With ORIGINS_GATHERED, the preamble's SHA-256. Every host has the job key, so one could pass
     * for the launcher on a link, and send a manifest that has not been made harmless.
     */
    uint8_t preamble_hash[PREAMBLE_HASH_SIZE];
    bool is_origin; /* The agent is to offer what it has surveyed. */
    struct share share;
    struct span batch; /* A fixed origin's batch, as origins_put writes it. */
    struct sink_request request;
    bool cleans_cache; /* The commit also removes the cached agents, this one included. */
};

/*
 * An END gives the size of the payload, and a STAGED what the host has of it. A CONFIRMED has the
 * digest of what an origin has read, and the bytes of that which its first consumers lacked.
 */
struct totals {
    uint64_t blocks; /* The preamble's are not counted. */
    uint64_t bytes;
    struct checksum digest;
};

/* The agent's answer to the setup. */
struct hello {
    struct pair_addresses addresses;
    uint64_t machine;          /* The result of network_machine. */
    const char *remark;        /* What -v should say of the host's network, or "". */
    const char *rendezvous;    /* Where rank 0 could listen, or "". */
    const char *torch_address; /* Likewise for torch.distributed. */
    uint16_t torch_port;
    struct totals payload; /* The source gives the size of the payload. */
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
    bool still_serves; /* Only its copy has failed, and it goes on as an origin. */
    uint64_t new_bytes;
    uint32_t damaged;
    struct removals removals;
    struct host_stats stats; /* Only the times travel. */
};

/* An origin's word that its files are still what it has sent. Its attachment is any `sums`. */
struct confirmation {
    uint64_t sent_bytes;
    struct checksum digest; /* That of the blocks that it has read. */
    const char *warning;    /* It is "" if there is none. */
};

/* A BORROW asks for extents of one block that the host holds, and a LOAN answers it. */
struct loan_order {
    uint32_t number; /* It is below LOANS_MAX. */
    uint64_t first;
    uint32_t count;
};

/* In a decoded message, strings and spans point into the bytes that it came from. */
struct control {
    enum control_kind kind;
    union {
        struct survey_order survey;
        struct survey_summary summary;
        struct setup setup;
        struct hello hello;
        struct totals totals;
        struct confirmation confirmation;
        struct commit_order order;
        struct outcome outcome;
        struct loan_order loan;
        struct {
            host_id writer;
            struct span mounts;
        } sharing;
        const char *cause; /* In an ORIGIN_FAILED. */
        bool keep_partial; /* In a LEAVE. */
        host_id host;      /* In a TAKE_OVER: the writer that has failed. */
        struct {
            host_id end; /* Where it is to go or, on its way to an agent, where it comes from. */
            struct span packet;
        } tunnel;
        struct {
            uint32_t stream; /* In an OUTPUT: the number that the sink gave. */
            struct span bytes;
        } bulk; /* In an OUTPUT, a FINDINGS, a BROADCAST or an ATTACHMENT. */
    };
};

bool control_hash_preamble(struct span preamble, uint8_t hash[static PREAMBLE_HASH_SIZE],
                           struct error *error);

void control_put(struct buffer *buffer, const struct control *message);
void control_send(struct channel *channel, const struct control *message);

/* Sends the attachment of the message that is to follow. */
void control_attach(struct channel *channel, struct span bytes);

/* Does the same for a set of numbers. */
void control_attach_ranges(struct channel *channel, const struct ranges *set);

/* False unless the bytes are one well-formed message whose host ids are below `host_count`. */
bool control_decode(struct span bytes, host_id host_count, struct control *message);
