/* The work on one block, between the block I/O and its packed form. It runs on worker threads. */
#pragma once

#include "base/workers.h"
#include "relay/codec.h"
#include "relay/difference.h"
#include "relay/ledger.h"
#include "relay/old_sums.h"

/* The time that the workers have spent on blocks, summed over all of them. */
struct work_times {
    micros reading;
    micros checking;
    micros writing;
};

struct pipeline {
    struct block_io *io;
    struct transfer_params params;
    bool is_origin;        /* It reads from outside the job, so a first reading sets the sums. */
    bool slots_may_change; /* A stray write may hit a slot in use. See leaves_strays in pair.h. */
    struct ledger ledger;  /* It is not open if the block I/O cannot read blocks back. */
    struct key job_key;
    uint32_t transfer;
    struct codec *codecs[WORKERS_MAX]; /* Each worker makes its own when it first needs it. */
    struct differ *differs[WORKERS_MAX];
    _Atomic micros reading, checking, writing;
};

/* The totals of some blocks of the payload. A block counts only the first time that it passes. */
struct block_totals {
    struct checksum digest;
    uint64_t bytes;     /* The bytes of payload. */
    uint64_t new_bytes; /* Those that this host, or its first consumer, lacked. A difference counts
                           as its length. */
};

enum check_result {
    CHECK_PASSED,
    CHECK_DAMAGED, /* The answer is worth asking for again. */
    CHECK_STALE,   /* Old content that it relies on has changed, so the whole block is needed. */
    CHECK_FAILED,  /* It could not be checked, and the error says why. */
};

/* The fields above `ledger` must be set. Call pipeline_close even if this fails. */
bool pipeline_open(struct pipeline *pipeline, const struct key *job_key, uint32_t transfer,
                   uint64_t ledger_wrap, struct error *error);
void pipeline_close(struct pipeline *pipeline);

/* Hashes a block's old content, and appends the result to `old_sums`. */
bool pipeline_hash_old(struct pipeline *pipeline, unsigned worker, uint64_t number,
                       struct buffer *old_sums, struct error *error);

struct load_request {
    uint64_t number;
    struct span old_sums;
    bool wants_difference; /* The load is to fail if only the origin could make a difference. */
    bool *is_apart;        /* See codec_pack. */
};

/*
 * Packs the answer to an ask, reading only what differs or has no checksum yet. Sets `totals` only
 * if this gave the ledger new checksums.
 */
bool pipeline_load(struct pipeline *pipeline, unsigned worker, struct load_request request,
                   struct buffer *packed, struct block_totals *totals, struct error *error);

/*
 * Checks the answer to an ask with `old_sums`, and unpacks it into `block`, with differences
 * applied. That lasts as long as `packed`, and until the worker's next call other than
 * pipeline_write.
 */
enum check_result pipeline_check(struct pipeline *pipeline, unsigned worker, uint64_t number,
                                 struct span old_sums, struct packed_block packed,
                                 struct block *block, struct error *error);

/* Writes a block that has passed its check, and sets `totals` if it is payload. */
bool pipeline_write(struct pipeline *pipeline, unsigned worker, struct block *block,
                    struct block_totals *totals, struct error *error);

/*
 * These do the work of a load, and that of a check and a write, for a bare answer. That is only the
 * block's bytes, so the block I/O must have `find_bytes`.
 */
bool pipeline_load_bare(struct pipeline *pipeline, unsigned worker, uint64_t number, uint8_t *bytes,
                        struct error *error);
bool pipeline_write_bare(struct pipeline *pipeline, unsigned worker, uint64_t number,
                         struct span bytes, struct error *error);

struct work_times pipeline_work_times(const struct pipeline *pipeline);
