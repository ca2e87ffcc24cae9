#include "transport/fabric_process.h"

#include <pthread.h>
#include <rdma/fabric.h>
#include <string.h>

#include "base/dynamic.h"
#include "base/memory.h"
#include "base/text.h"
#include "transport/devices.h"

#define VERBS_LIBRARY "libibverbs.so.1"

/* A second thread must not take a provider's signal handlers for those of the process. */
static pthread_mutex_t starting = PTHREAD_MUTEX_INITIALIZER;

static bool names(const struct transport_options *options, const char *provider)
{
    return text_is_given(options->provider) && text_has_prefix(options->provider, provider);
}

/* A layer's name, such as ofi_rxm, leaves the choice to libfabric as no name does. */
static bool leads_to(const struct transport_options *options, const char *provider,
                     enum device_family family)
{
    return text_is_given(options->provider) && !names(options, "ofi_")
               ? names(options, provider)
               : devices_present() == family;
}

static bool leads_to_verbs(const struct transport_options *options)
{
    return leads_to(options, "verbs", DEVICES_VERBS);
}

/* Those for which libinfinipath, or the shared memory of a provider, installs handlers. */
static const int signals[FABRIC_SIGNALS] = {SIGINT, SIGILL, SIGABRT, SIGBUS, SIGSEGV, SIGTERM};

/*
 * See make_fork_safe in verbs.c. The call must come before libfabric makes its first queue. It
 * fails only in a process that another user of the device has made unsafe already.
 */
static void make_verbs_fork_safe(void)
{
    int (*fork_init)(void);
    struct error absent; /* Without the library there is no such provider. */

    if (dynamic_load(VERBS_LIBRARY, &(struct dynamic_symbol){"ibv_fork_init", &fork_init}, 1,
                     &absent))
        (void)fork_init();
}

/* The user's own setting wins. */
static bool set_variable(struct fabric_process *process, const char *name, const char *value,
                         struct error *error)
{
    return getenv(name) || (ARRAY_PUSH(&process->variables, name, error) &&
                            (setenv(name, value, 1) == 0 || FAIL_MEMORY(error)));
}

bool fabric_prepare_process(struct fabric_process *process, const struct transport_options *options,
                            struct error *error)
{
    pthread_mutex_lock(&starting);
    *process = (struct fabric_process){0};
    for (size_t i = 0; i < FABRIC_SIGNALS; i++)
        (void)sigaction(signals[i], NULL, &process->actions[i]); /* The arguments are valid. */
    if (options->in_library && leads_to_verbs(options))
        make_verbs_fork_safe();
    /* Without this, a signal that comes while libinfinipath has the handlers hangs the process. */
    return options->in_library || set_variable(process, "IPATH_NO_BACKTRACE", "1", error);
}

/*
 * ofi_rxm locks 2,048 buffers for verbs, and what is larger goes by RDMA with no copy. Two ends
 * must agree on the room in a buffer, and before 1.12 the size included a header of 64 bytes.
 */
static const char *rxm_buffer_size(bool on_verbs, uint32_t version)
{
    if (version < FI_VERSION(1, 12))
        return on_verbs ? "576" : "16448";
    return on_verbs ? "512" : "16384";
}

bool fabric_set_variables(struct fabric_process *process, const struct transport_options *options,
                          uint32_t version, struct error *error)
{
    bool on_verbs = leads_to_verbs(options), on_efa = leads_to(options, "efa", DEVICES_EFA);
    const struct {
        const char *name, *value;
        bool applies;
    } variables[] = {
        /* The cache of verbs opens all registered memory to remote writes. cxi needs its own. */
        {"FI_MR_CACHE_MAX_COUNT", "0", on_verbs},
        /* ofi_rxm sizes its queues by this, and its default exceeds what some devices hold. */
        {"FI_UNIVERSE_SIZE", "64", on_verbs},
        {"FI_OFI_RXM_BUFFER_SIZE", rxm_buffer_size(on_verbs, version), true},
        {"FI_OFI_RXM_SAR_LIMIT", "512", on_verbs},
        {BARE_MESSAGES, "0", true},
        /* efa copies smaller messages through its packets. Its default, 1 MiB, exceeds a block. */
        {"FI_EFA_INTER_MIN_READ_MESSAGE_SIZE", "65536", on_efa},
    };

    for (size_t i = 0; !options->in_library && i < COUNT_OF(variables); i++)
        if (variables[i].applies &&
            !set_variable(process, variables[i].name, variables[i].value, error))
            return false;
    return true;
}

void fabric_restore_process(struct fabric_process *process)
{
    struct sigaction now;

    for (size_t i = 0; i < process->variables.count; i++)
        (void)unsetenv(process->variables.items[i]); /* It fails only for a malformed name. */
    free(process->variables.items);
    /* To set an action that has not changed could discard a pending signal. */
    for (size_t i = 0; i < FABRIC_SIGNALS; i++)
        if (sigaction(signals[i], NULL, &now) == 0 &&
            now.sa_handler != process->actions[i].sa_handler)
            (void)sigaction(signals[i], &process->actions[i], NULL);
    pthread_mutex_unlock(&starting);
}

/* It reads the variable as libfabric does. */
static bool is_switched_on(const char *name)
{
    static const char *const words[] = {"1", "true", "yes", "on"};
    const char *value = getenv(name);

    for (size_t i = 0; value && i < COUNT_OF(words); i++)
        if (strcasecmp(value, words[i]) == 0)
            return true;
    return false;
}

bool fabric_sends_bare_messages(const char *provider, uint32_t version)
{
    if (strcmp(provider, "tcp;ofi_rxm") != 0 || version < FI_VERSION(1, 12) ||
        version >= FI_VERSION(1, 18))
        return false;
    return getenv(BARE_MESSAGES) ? is_switched_on(BARE_MESSAGES) : version >= FI_VERSION(1, 13);
}

/* The function came with rdma-core 35. It gives 0 unless forks are made safe, or need not be. */
static bool verbs_says_fork_is_safe(void)
{
    int (*status)(void);
    struct error absent;

    return dynamic_load(VERBS_LIBRARY, &(struct dynamic_symbol){"ibv_is_fork_initialized", &status},
                        1, &absent) &&
           status() != 0;
}

/*
 * ibv_fork_init would stop the abort too. But only the variables also stop efa from using huge
 * pages, which cannot be registered after that call, by the caller's MPI either.
 */
bool fabric_check_fork(const char *provider, const struct transport_options *options,
                       struct error *error)
{
    return !options->in_library || strcmp(provider, "efa") != 0 ||
           is_switched_on("FI_EFA_FORK_SAFE") || getenv("RDMAV_FORK_SAFE") ||
           getenv("IBV_FORK_SAFE") || verbs_says_fork_is_safe() ||
           FAIL(error,
                "it would abort this program at a fork; set FI_EFA_FORK_SAFE=1, or use Linux "
                "5.13 and rdma-core 35 or later");
}
