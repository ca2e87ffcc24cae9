/*
 * Follows hosts that see one DEST. The first to lock it is its *writer*, and the others learn that
 * from the lock. They leave the transfer, and in the end only check that they see the result. If
 * the writer fails, one of them takes its place.
 */
#include <string.h>

#include "job/job_state.h"

/* Without a limit, every host in turn would meet a fault of the file system itself. */
enum {
    TAKEOVERS_MAX = 2
};

struct remote *sharing_writer(struct remote *remote)
{
    struct remote *remotes = remote->job->remotes;
    struct remote *writer = remote->phase == REMOTE_SHARING ? &remotes[remote->writer] : remote;

    while (writer != remote && writer->successor && writer->successor != remote->id)
        writer = &remotes[writer->successor];
    return writer;
}

/* Most hosts have the same mounts, so a list that the writer has already is not added again. */
static void follow(struct remote *remote, struct remote *writer)
{
    struct buffer *all = &writer->sharer_mounts;
    struct span mounts = buffer_span(&remote->mounts);

    remote->writer = writer->id;
    if (mounts.length > 0 && all->length + mounts.length <= RECEIPT_SIZE_MAX &&
        !(all->length > 0 && memmem(all->data, all->length, mounts.data, mounts.length)))
        buffer_append(all, mounts.data, mounts.length);
}

bool sharing_begin(struct remote *remote, host_id writer_id, struct span mounts,
                   struct error *error)
{
    struct job *job = remote->job;
    struct remote *writer = &job->remotes[writer_id];

    if (writer == remote || writer->phase == REMOTE_SHARING)
        return FAIL(error, "DEST overlaps that of %s", remote_label(writer));
    remote_log(remote, "shares DEST with %s", remote_label(writer));
    remote->mounts.length = 0;
    buffer_append(&remote->mounts, mounts.data, mounts.length);
    follow(remote, writer);
    remote_set_phase(remote, REMOTE_SHARING);
    coordinator_remove(job->coordinator, remote->id);
    timer_soon(&job->review);
    return true;
}

static void take_over(struct remote *remote, struct remote *writer)
{
    remote_log(remote, "writes in place of %s", remote_label(writer));
    writer->successor = remote->id;
    remote->takeovers = writer->takeovers + 1;
    remote_set_phase(remote, REMOTE_WORKING);
    control_send(&remote->channel, &(struct control){CONTROL_TAKE_OVER, .host = writer->id});
    remote_send_end(remote);
    coordinator_join(remote->job->coordinator, remote->id);
}

static void review_sharer(struct remote *remote)
{
    struct job *job = remote->job;
    struct remote *writer = sharing_writer(remote);
    struct error cause;

    if (writer->id != remote->writer)
        follow(remote, writer);
    if (writer->result->status == HOST_PENDING)
        return;
    if (writer->result->status == HOST_OK) {
        remote->result->written_by = remote_label(writer);
        remote_commit(remote, (struct commit_order){0});
    } else if (job->phase < JOB_STOPPING && job->payload->fallback != FALLBACK_NONE &&
               !writer->successor && writer->takeovers < TAKEOVERS_MAX) {
        take_over(remote, writer);
    } else {
        error_set(&cause, "shares DEST with %s, which failed: %s", remote_label(writer),
                  buffer_text(&writer->result->error));
        remote->result->switched = writer->result->switched;
        remote_fail_copy(remote, cause.text);
    }
}

void sharing_review(struct job *job)
{
    if (job->pending[REMOTE_SHARING] == 0)
        return;
    FOR_EACH_REMOTE (job, remote)
        if (remote_is_pending(remote, REMOTE_SHARING))
            review_sharer(remote);
}
