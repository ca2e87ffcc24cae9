/*
 * Hosts that see one DEST. The first to lock it writes it, and the others find that from the lock.
 * They leave the transfer, and in the end only look whether they see the result. If the writer
 * fails, one of them takes its place.
 */
#include <string.h>

#include "job/job_state.h"

/* A fault of the file system itself would otherwise be met by every host in turn. */
enum {
    TAKEOVERS_MAX = 2
};

static void take_over(struct remote *remote, struct remote *writer)
{
    struct job *job = remote->job;

    job_detail(job, "%s: writes in place of %s", host_label(job, remote->id),
               host_label(job, writer->id));
    writer->heir = remote->id;
    remote->takeovers = writer->takeovers + 1;
    remote_set_phase(remote, REMOTE_WORKING);
    control_send(&remote->channel, &(struct control){CONTROL_TAKE_OVER, .host = writer->id});
    remote_send_end(remote);
    planner_on_join(job->planner, remote->id, job->now);
}

/* Most hosts have the same mounts, so a list that is there already is not added again. */
static void add_mounts(struct buffer *all, struct span mounts)
{
    if (mounts.length > 0 && all->length + mounts.length <= RECEIPT_SIZE_MAX &&
        !(all->length > 0 && memmem(all->data, all->length, mounts.data, mounts.length)))
        buffer_append(all, mounts.data, mounts.length);
}

struct span sharing_commit_bytes(const struct remote *remote)
{
    return buffer_span(remote->result->written_by ? &remote->job->remotes[remote->writer].receipt
                                                  : &remote->sharers_mounts);
}

static void follow_writer(struct remote *remote)
{
    struct job *job = remote->job;
    struct remote *writer = &job->remotes[remote->writer];
    struct error cause;

    while (writer->heir && writer->heir != remote->id)
        writer = &job->remotes[writer->heir];
    remote->writer = writer->id;
    writer->has_sharers = true;
    if (writer->result->status == HOST_OK) {
        remote->result->written_by = host_label(job, writer->id);
        remote_set_phase(remote, REMOTE_STAGED);
        remote_commit(remote);
    } else if (writer->result->status == HOST_PENDING) {
        add_mounts(&writer->sharers_mounts, buffer_span(&remote->mounts));
    } else if (!job->stopping && job->supply.fallback != FALLBACK_NONE && !writer->heir &&
               writer->takeovers < TAKEOVERS_MAX) {
        take_over(remote, writer);
    } else {
        error_set(&cause, "shares DEST with %s, which failed: %s", host_label(job, writer->id),
                  buffer_text(&writer->result->error));
        remote->result->switched = writer->result->switched;
        remote_fail(remote, cause.text);
    }
}

bool sharing_begin(struct remote *remote, host_id writer, struct span mounts, struct error *error)
{
    struct job *job = remote->job;

    if (writer == remote->id || job->remotes[writer].phase == REMOTE_SHARING)
        return FAIL(error, "DEST overlaps that of %s", host_label(job, writer));
    job_detail(job, "%s: shares DEST with %s", host_label(job, remote->id),
               host_label(job, writer));
    remote->writer = writer;
    remote->mounts.length = 0;
    buffer_append(&remote->mounts, mounts.data, mounts.length);
    remote_set_phase(remote, REMOTE_SHARING);
    remote_leave_plans(remote);
    follow_writer(remote);
    return true;
}

void sharing_follow(const struct remote *writer)
{
    if (!writer->has_sharers)
        return;
    FOR_EACH_REMOTE (writer->job, remote)
        if (remote->phase == REMOTE_SHARING && remote->writer == writer->id &&
            remote->result->status == HOST_PENDING)
            follow_writer(remote);
}
