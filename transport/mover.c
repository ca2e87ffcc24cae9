#include "transport/mover.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/memory.h"

struct mover {
    struct task task;
    struct mover_config config;
    bool is_busy;
    LIST_ENTRY(mover) link; /* Its place among the abandoned ones. */

    pthread_mutex_t lock; /* A worker holds it while it uses the batch's memory. */
    bool is_abandoned;
    struct iovec vectors[MOVER_VECTORS_MAX];
    struct msghdr rest; /* It names the vectors that are not done with. */
    size_t needed;
    struct splicer *splicer; /* It sends one of the vectors. It is NULL if all are copied. */
    const struct iovec *spliced;
    atomic_size_t bytes;
    int failure; /* An errno, or 0. */
    bool is_at_end;
};

static uint32_t readiness_of(const struct mover *mover)
{
    return mover->config.direction == PAIR_SENDING ? EPOLLOUT : EPOLLIN;
}

static void skip_bytes(struct msghdr *rest, size_t bytes)
{
    for (; rest->msg_iovlen > 0 && bytes >= rest->msg_iov->iov_len; rest->msg_iovlen--)
        bytes -= rest->msg_iov++->iov_len;
    if (bytes == 0)
        return;
    rest->msg_iov->iov_base = (char *)rest->msg_iov->iov_base + bytes;
    rest->msg_iov->iov_len -= bytes;
}

static ssize_t call_system(struct mover *mover)
{
    const struct iovec *next = mover->rest.msg_iov;
    int fd = mover->config.fd;

    if (mover->config.direction == PAIR_RECEIVING)
        return recvmsg(fd, &mover->rest, 0);
    if (!mover->splicer)
        return sendmsg(fd, &mover->rest, MSG_NOSIGNAL);
    bool has_more = mover->rest.msg_iovlen > 1;
    if (next != mover->spliced)
        return send(fd, next->iov_base, next->iov_len, MSG_NOSIGNAL | (has_more ? MSG_MORE : 0));
    return splicer_send(mover->splicer, fd, (struct span){next->iov_base, next->iov_len}, has_more);
}

enum batch_state {
    BATCH_GOES_ON,
    BATCH_WAITS, /* The socket has no more bytes, or no more room. */
    BATCH_ENDED,
};

static enum batch_state move_bytes(struct mover *mover)
{
    ssize_t count = call_system(mover);

    if (count < 0) {
        mover->failure = errno == EAGAIN || errno == EINTR ? 0 : errno;
        return mover->failure != 0 ? BATCH_ENDED : BATCH_WAITS;
    }
    skip_bytes(&mover->rest, (size_t)count);
    mover->bytes += (size_t)count;
    mover->is_at_end = count == 0;
    if (mover->is_at_end || mover->bytes >= mover->needed)
        return BATCH_ENDED;
    /* One call moves all that can move now, except in a batch that goes through a splicer. */
    return mover->splicer ? BATCH_GOES_ON : BATCH_WAITS;
}

static void run(struct task *task, unsigned worker)
{
    struct mover *mover = CONTAINER_OF(task, struct mover, task);
    enum batch_state state = BATCH_GOES_ON;

    pthread_mutex_lock(&mover->lock);
    while (!mover->is_abandoned && state == BATCH_GOES_ON)
        state = move_bytes(mover);
    if (state == BATCH_WAITS)
        task->awaited = readiness_of(mover);
    pthread_mutex_unlock(&mover->lock);
}

static void put_splicer_back(struct mover *mover)
{
    splicers_put_back(&mover->config.movers->splicers, mover->splicer);
    mover->splicer = NULL;
}

static void destroy(struct mover *mover)
{
    put_splicer_back(mover);
    if (mover->is_abandoned)
        LIST_REMOVE(mover, link);
    close(mover->config.fd);
    free(mover);
}

static void end_batch(struct task *task)
{
    struct mover *mover = CONTAINER_OF(task, struct mover, task);
    struct movement movement = {.bytes = mover->bytes, .would_block = mover->rest.msg_iovlen > 0};

    if (mover->is_abandoned) {
        destroy(mover);
        return;
    }
    if (mover->failure != 0 || mover->is_at_end)
        movement.fault = mover->is_at_end ? PAIR_CLOSED_TEXT : error_describe(mover->failure);
    put_splicer_back(mover);
    mover->is_busy = false;
    mover->bytes = 0;
    mover->config.moved(mover->config.context, movement);
}

struct mover *mover_create(const struct mover_config *config, struct error *error)
{
    struct mover *mover = workers_watch(config->workers, config->fd, error)
                              ? memory_allocate(1, sizeof *mover, error)
                              : NULL;

    if (!mover)
        return NULL;
    mover->task = (struct task){.run = run, .done = end_batch, .is_brief = true, .fd = config->fd};
    mover->config = *config;
    mover->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    return mover;
}

bool mover_is_busy(const struct mover *mover)
{
    return mover->is_busy;
}

size_t mover_progress(const struct mover *mover)
{
    return mover->bytes;
}

void mover_start(struct mover *mover, const struct iovec *vectors, size_t count, size_t needed,
                 enum mover_start start)
{
    memcpy(mover->vectors, vectors, count * sizeof *vectors);
    mover->rest = (struct msghdr){.msg_iov = mover->vectors};
    mover->rest.msg_iovlen = count;
    mover->needed = needed;
    mover->is_busy = true;
    mover->task.awaited = start == MOVE_WHEN_READY ? readiness_of(mover) : 0;
    if (start == MOVE_HERE)
        workers_submit_here(mover->config.workers, &mover->task);
    else
        workers_submit(mover->config.workers, &mover->task);
}

void mover_start_splicing(struct mover *mover, const struct iovec *vectors, size_t length,
                          enum mover_start start)
{
    size_t count = 0, longest = 0;

    for (size_t counted = 0; counted < length; counted += vectors[count++].iov_len)
        longest = vectors[count].iov_len > vectors[longest].iov_len ? count : longest;
    mover->spliced = &mover->vectors[longest];
    mover->splicer = splicers_take(&mover->config.movers->splicers);
    mover_start(mover, vectors, count, length, start);
}

void mover_close(struct mover *mover)
{
    if (!mover->is_busy) {
        destroy(mover);
        return;
    }
    pthread_mutex_lock(&mover->lock);
    mover->is_abandoned = true;
    pthread_mutex_unlock(&mover->lock);
    LIST_INSERT_HEAD(&mover->config.movers->abandoned, mover, link);
    /* This ends the task's wait. It fails only on a broken socket, which is ready anyway. */
    (void)shutdown(mover->config.fd, SHUT_RDWR);
}

void movers_free(struct movers *movers)
{
    FOR_EACH_SAFE (LIST, mover, &movers->abandoned, link)
        destroy(mover);
    splicers_free(&movers->splicers);
}
