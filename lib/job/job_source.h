/* Turns a request into what is sent: the source, its preamble, the terms, and the hosts' task. */
#pragma once

#include "job/job.h"
#include "payload/preamble.h"
#include "payload/sink.h"
#include "payload/source.h"
#include "relay/params.h"
#include "relay/planner.h"

/* All zeros to begin with. */
struct supply {
    const struct job_request *request;
    struct tree tree;
    struct ignore ignore;
    struct buffer sums;  /* to check, or those computed */
    struct buffer words; /* of the sink's request */
    struct buffer holder;
    struct span preamble;
    struct hasher *stream_hasher;
    atomic_bool stopping;
    bool is_stream;

    struct source *source;
    struct preamble_io io;
    struct sink_request sink;
    struct workload workload;
    struct transfer_params params;
    enum schedule_kind schedule;
    enum fallback fallback;
};

/* Reads all that can be read before a host is contacted. `news` is rung as a stream arrives. */
bool supply_survey(struct supply *supply, const struct job_request *request,
                   const struct job_observer *observer, struct error *error);
bool supply_open(struct supply *supply, struct wakeup *news, struct error *error);
void supply_close(struct supply *supply);

/* On a worker, while the blocks are being sent: hashes the files for --write-sums. */
bool supply_compute_sums(struct supply *supply, struct error *error);

/* On the same worker, once all has been sent: checks that the source is still what was sent. */
bool supply_confirm(struct supply *supply, const struct ledger *ledger, struct error *error);

/* Once the source is complete. `landed_as` is what a host called a lone file, or "". */
bool supply_write_sums(struct supply *supply, const char *landed_as, struct error *error);

/* Tunnels lead only to the launcher, so no host can relay. */
static inline bool is_tunnelled(const struct job_request *request)
{
    return request->network.forced && request->network.kind == TRANSPORT_TUNNEL;
}
