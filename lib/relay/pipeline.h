/* The work on one block, between a store and its packed form. It runs on worker threads. */
#pragma once

#include "base/workers.h"
#include "relay/codec.h"
#include "relay/ledger.h"

/* Time that threads have spent on blocks. */
struct effort {
    micros reading;
    micros checking;
    micros writing;
};

struct pipeline {
    struct block_io *io;
    struct transfer_params params;
    bool is_source;
    bool slots_may_change; /* while they are read: see leaves_strays in pair.h */
    struct ledger ledger;  /* not open if the store keeps nothing */
    struct codec *codecs[WORKERS_MAX];
    _Atomic micros reading, writing, working; /* the last includes the others */
};

/* What a block adds to this host's totals. All zeros if it had been counted before. */
struct tally {
    struct checksum digest;
    uint64_t bytes;     /* of payload */
    uint64_t new_bytes; /* of those, how many were not there already */
};

enum write_result {
    WRITE_DONE,
    WRITE_DAMAGED, /* worth asking again */
    WRITE_FAILED,  /* with an error */
};

/* The fields above `ledger` must be set. Call pipeline_close even if this fails. */
bool pipeline_open(struct pipeline *pipeline, const struct key *job_key, uint32_t transfer,
                   uint64_t ledger_wrap, struct error *error);
void pipeline_close(struct pipeline *pipeline);

/* Appends the claims for a block's old content. */
void pipeline_hash_old(struct pipeline *pipeline, unsigned worker, uint64_t number,
                       struct buffer *old_sums);

/* Makes the answer to `claims`, reading only what differs or has no checksum yet. */
bool pipeline_load(struct pipeline *pipeline, unsigned worker, uint64_t number,
                   struct span old_sums, struct buffer *packed, struct tally *tally,
                   struct error *error);

/* Checks an answer to `claims`, and writes it. */
enum write_result pipeline_write(struct pipeline *pipeline, unsigned worker, uint64_t number,
                                 struct span old_sums, struct span packed, struct tally *tally,
                                 struct error *error);

struct effort pipeline_effort(const struct pipeline *pipeline);
