#include "transport/splicer.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/memory.h"

/*
 * Up to this many bytes a second, copying takes only a few hundredths of a core. That is not worth
 * pipes, which count against a limit that all of a user's programs share.
 */
#define SLOW_RATE 125000000

/* Sending is fast once it is this far ahead of that rate, which is more than a socket holds. */
#define LEAD_OF_FAST_SENDER (20 * MILLISECOND)
#define LEAD_MAX (100 * MILLISECOND)

enum {
    /* Below this, copying costs less than the further system calls of a splice. */
    SPLICED_BYTES_MIN = 64 * KIB,
    /* This is the most that Linux allows by default, and takes a whole block in one call. */
    PIPE_SIZE = MIB,
    /* Once the pipes of a user hold 64 MiB, Linux makes that user's further ones tiny. */
    SPLICERS_MAX = 8,
};

struct splicer {
    int pipe[2];
    size_t queued; /* The bytes that are in the pipe. They are the next to be sent. */
    bool is_refused;
    SLIST_ENTRY(splicer) link;
};

static void destroy(struct splicers *splicers, struct splicer *splicer)
{
    close(splicer->pipe[0]);
    close(splicer->pipe[1]);
    free(splicer);
    splicers->count--;
}

static struct splicer *create(struct splicers *splicers)
{
    struct splicer *splicer = calloc(1, sizeof *splicer);

    if (!splicer || pipe2(splicer->pipe, O_CLOEXEC | O_NONBLOCK) < 0) {
        free(splicer);
        return NULL;
    }
    splicers->count++;
    if (fcntl(splicer->pipe[1], F_SETPIPE_SZ, PIPE_SIZE) >= 0)
        return splicer;
    splicers->is_refused = true;
    destroy(splicers, splicer);
    return NULL;
}

bool splicers_would_pay(struct splicers *splicers, size_t bytes, micros now)
{
    if (bytes < SPLICED_BYTES_MIN)
        return false;

    micros lead = MAX(splicers->slow_end - now, 0);

    splicers->slow_end = now + MIN(lead + (micros)bytes * SECOND / SLOW_RATE, LEAD_MAX);
    return lead >= LEAD_OF_FAST_SENDER;
}

struct splicer *splicers_take(struct splicers *splicers)
{
    struct splicer *splicer = SLIST_FIRST(&splicers->idle);

    if (splicers->is_refused)
        return NULL;
    if (!splicer)
        return splicers->count < SPLICERS_MAX ? create(splicers) : NULL;
    SLIST_REMOVE_HEAD(&splicers->idle, link);
    return splicer;
}

void splicers_put_back(struct splicers *splicers, struct splicer *splicer)
{
    if (!splicer)
        return;
    splicers->is_refused |= splicer->is_refused;
    if (splicer->queued > 0)
        destroy(splicers, splicer);
    else
        SLIST_INSERT_HEAD(&splicers->idle, splicer, link);
}

void splicers_free(struct splicers *splicers)
{
    FOR_EACH_SAFE (SLIST, splicer, &splicers->idle, link)
        destroy(splicers, splicer);
}

/* Sends at most what the pipe holds. Sets `is_refused` if it is not the socket that has failed. */
static ssize_t splice_some(struct splicer *splicer, int socket, struct span bytes, bool has_more)
{
    if (splicer->queued == 0) {
        struct iovec vector = {(void *)bytes.data, bytes.length};
        ssize_t queued = vmsplice(splicer->pipe[1], &vector, 1, SPLICE_F_NONBLOCK);

        splicer->is_refused = queued <= 0;
        if (splicer->is_refused)
            return -1;
        splicer->queued = (size_t)queued;
    }

    unsigned more = has_more || splicer->queued < bytes.length ? SPLICE_F_MORE : 0;
    ssize_t sent =
        splice(splicer->pipe[0], NULL, socket, NULL, splicer->queued, SPLICE_F_NONBLOCK | more);
    if (sent < 0)
        splicer->is_refused = errno == ENOSYS || errno == EPERM || errno == EINVAL;
    else
        splicer->queued -= (size_t)sent;
    return sent;
}

ssize_t splicer_send(struct splicer *splicer, int socket, struct span bytes, bool has_more)
{
    ssize_t sent = splicer->is_refused ? -1 : splice_some(splicer, socket, bytes, has_more);

    return splicer->is_refused ? send(socket, bytes.data, bytes.length, MSG_NOSIGNAL) : sent;
}
