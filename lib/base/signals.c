/* A thread of its own takes the signals, so that it can end a process whose loop is stuck. */
#include "base/signals.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

#include "base/workers.h"

static struct {
    sigset_t set;
    micros patience;
    atomic_uint pending; /* Bit N is set while signal N awaits delivery. */
    pthread_mutex_t lock;
    struct wakeup *wakeup; /* NULL after signals_stop. `lock` guards it. */
} catcher = {.lock = PTHREAD_MUTEX_INITIALIZER};

void signals_exit(int number)
{
    sigset_t interrupt;

    sigemptyset(&interrupt);
    sigaddset(&interrupt, SIGINT);
    if (number == SIGINT && signal(SIGINT, SIG_DFL) != SIG_ERR &&
        pthread_sigmask(SIG_UNBLOCK, &interrupt, NULL) == 0)
        (void)raise(SIGINT); /* It returns only in process 1, which default actions do not end. */
    _exit(128 + number);
}

static void *catch_signals(void *unused)
{
    for (int number; sigwait(&catcher.set, &number) == 0;) {
        catcher.pending |= 1U << number;
        pthread_mutex_lock(&catcher.lock);
        if (catcher.wakeup)
            wakeup_signal(catcher.wakeup);
        pthread_mutex_unlock(&catcher.lock);
        if (number != SIGCHLD && catcher.patience > 0) {
            (void)usleep((useconds_t)catcher.patience); /* No signal can cut this short. */
            signals_exit(number);
        }
    }
    return NULL;
}

static void deliver(void *context)
{
    struct signals *signals = context;

    for (unsigned bits = atomic_exchange(&catcher.pending, 0); bits != 0; bits &= bits - 1)
        signals->caught(signals->context, __builtin_ctz(bits));
}

static bool block_signals(void)
{
    struct sigaction hangup;

    sigemptyset(&catcher.set);
    sigaddset(&catcher.set, SIGINT);
    sigaddset(&catcher.set, SIGTERM);
    sigaddset(&catcher.set, SIGCHLD);
    /* Under nohup a hang-up must stay ignored. */
    if (sigaction(SIGHUP, NULL, &hangup) == 0 && hangup.sa_handler != SIG_IGN)
        sigaddset(&catcher.set, SIGHUP);
    /* An inherited SIG_IGN for SIGCHLD would discard the children's exit statuses. */
    return signal(SIGCHLD, SIG_DFL) != SIG_ERR && sigprocmask(SIG_BLOCK, &catcher.set, NULL) == 0;
}

bool signals_start(struct signals *signals, struct loop *loop, micros patience,
                   void (*caught)(void *context, int number), void *context, struct error *error)
{
    pthread_t thread;

    signals->caught = caught;
    signals->context = context;
    catcher.wakeup = &signals->wakeup;
    catcher.patience = patience;
    if (!block_signals())
        return FAIL_ERRNO(error, "cannot catch signals");
    if (!wakeup_start(&signals->wakeup, loop, deliver, signals, error) ||
        !workers_start_thread(&thread, catch_signals, NULL, error))
        return false;
    errno = pthread_detach(thread);
    return errno == 0 || FAIL_ERRNO(error, "cannot catch signals");
}

void signals_stop(struct signals *signals)
{
    pthread_mutex_lock(&catcher.lock);
    catcher.wakeup = NULL;
    pthread_mutex_unlock(&catcher.lock);
    wakeup_stop(&signals->wakeup);
}
