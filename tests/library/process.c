/* What the library must leave alone in its caller's process. */
#include <pthread.h>
#include <signal.h>
#include <sys/resource.h>
#include <unistd.h>

#include "tests/library/scenario.h"

/*
 * To add a variable, setenv copies this list, so the address shows one that has been unset again.
 */
static char **first_environment;
static struct rlimit first_memlock;

void note_process(void)
{
    first_environment = environ;
    CHECK(getrlimit(RLIMIT_MEMLOCK, &first_memlock) == 0);
}

static void leave_signals_alone(void)
{
    static const int numbers[] = {SIGHUP, SIGINT, SIGPIPE, SIGTERM, SIGCHLD, SIGUSR1, SIGALRM};
    struct sigaction action;
    sigset_t blocked;

    CHECK(pthread_sigmask(SIG_BLOCK, NULL, &blocked) == 0);
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        CHECK(sigaction(numbers[i], NULL, &action) == 0 &&
              (action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN) &&
              !sigismember(&blocked, numbers[i]));
}

static void leave_the_environment_alone(void)
{
    CHECK(environ == first_environment);
}

/* By now the first context's threads are running. */
static void leave_it_alone_in_a_later_join(void)
{
    relaycp_context *second;

    environ = first_environment;
    OK(relaycp_join(&(relaycp_options){.size = 1}, &second));
    relaycp_leave(second);
    leave_the_environment_alone();
}

static void check_memlock(rlim_t soft)
{
    struct rlimit now;

    CHECK(getrlimit(RLIMIT_MEMLOCK, &now) == 0);
    CHECK(now.rlim_cur == soft && now.rlim_max == first_memlock.rlim_max);
}

static void leave_memlock_alone(void)
{
    check_memlock(first_memlock.rlim_cur);
}

static void raise_memlock(void)
{
    check_memlock(first_memlock.rlim_max);
}

const struct scenario process_scenarios[] = {
    {"signals", leave_signals_alone},
    {"environment", leave_the_environment_alone},
    {"later-environment", leave_it_alone_in_a_later_join},
    {"memlock", leave_memlock_alone},
    {"raised-memlock", raise_memlock},
    {NULL, NULL},
};
