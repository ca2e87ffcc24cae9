#include "api/join/settings.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "api/join/launchers.h"
#include "base/checksum.h"
#include "base/memory.h"
#include "base/parse.h"
#include "base/text.h"
#include "base/workers.h"
#include "hosts/rack.h"
#include "relay/params.h"
#include "transport/interfaces.h"

/* A rank that is alive may be loading a large model, which takes minutes. */
#define DEFAULT_TIMEOUT (30 * 60 * SECOND)
#define DEFAULT_SILENCE_LIMIT (60 * SECOND)

enum {
    SECRET_LENGTH_MIN = 16
};

/* Returns `given`, or else the value of `variable`. Returns NULL if both are missing or empty. */
static const char *given_or(const char *given, const char *variable)
{
    return text_is_given(given) ? given : launchers_read(variable);
}

/* Leaves `value` alone if the variable is not set. */
static bool read_number(const char *variable, int highest, int *value, struct error *error)
{
    const char *text = given_or(NULL, variable);
    uint64_t number;

    if (text && !parse_number(text, (uint64_t)highest, &number, error))
        return FAIL_WITHIN(error, "%s", variable);
    if (text)
        *value = (int)number;
    return true;
}

static bool read_rank(const struct launcher *launcher, struct settings *settings,
                      struct error *error)
{
    if (!launcher)
        return FAIL(error, "this process has no rank; start it with relaycp run, srun, mpirun or "
                           "torchrun, or set RELAYCP_RANK and RELAYCP_SIZE");
    return read_number(launcher->rank, RELAYCP_RANKS_MAX, &settings->rank, error) &&
           read_number(launcher->size, RELAYCP_RANKS_MAX, &settings->size, error) &&
           read_number(launcher->local_rank, RELAYCP_RANKS_MAX, &settings->local_rank, error);
}

/*
 * Makes a folder in the user's home the store, if the launcher names the job. Rank 0 then leaves a
 * random key there, which only this user can read.
 */
static bool meet_at_home(const struct launcher *launcher, struct settings *settings)
{
    const char *home = given_or(NULL, "HOME");
    STACK_BUFFER(name, PATH_MAX);

    if (!launcher || !home || !launcher_name_job(launcher, &name) || name.failed ||
        snprintf(settings->home_store, PATH_MAX, "%s/.cache/relaycp/meetings", home) >= PATH_MAX)
        return false;
    settings->store = folder_store(settings->home_store);
    snprintf(settings->store_key, sizeof settings->store_key, "%016" PRIx64,
             checksum_of(name.data, name.length).low);
    settings->network.transport.local = launcher_uses_one_host(launcher);
    /* Ranks that may never see each other's home should not wait as if for a slow one. */
    settings->doubts_store = !launcher_uses_one_host(launcher) && folder_is_local(home);
    if (settings->doubts_store)
        settings->join_timeout = settings->silence_limit;
    return true;
}

/* torchrun's own store listens on MASTER_PORT, so the ranks meet on the port after it. */
static bool read_torch_meeting_point(struct settings *settings, struct error *error)
{
    const char *host = given_or(NULL, "MASTER_ADDR");
    int port = 0;

    if (!read_number("MASTER_PORT", UINT16_MAX - 1, &port, error))
        return false;
    if (!host || port == 0)
        return FAIL(error, "there is no meeting point; set RELAYCP_MEET to rank 0's HOST:PORT, or "
                           "RELAYCP_FOLDER to a folder that all ranks see");
    snprintf(settings->meeting_point, sizeof settings->meeting_point, "%s:%d", host, port + 1);
    return true;
}

static bool choose_rendezvous(const relaycp_options *options, const struct launcher *launcher,
                              struct settings *settings, struct error *error)
{
    bool folder_given = text_is_given(options->folder);
    const char *point = folder_given ? NULL : given_or(options->meeting_point, "RELAYCP_MEET");
    const char *folder = point ? NULL : given_or(options->folder, "RELAYCP_FOLDER");

    settings->secret = given_or(options->secret, "RELAYCP_SECRET");
    if (settings->secret && strlen(settings->secret) < SECRET_LENGTH_MIN)
        return FAIL(error, "the job's secret has fewer than %d characters", SECRET_LENGTH_MIN);
    if (options->store || folder) {
        settings->store = options->store ? *options->store : folder_store(folder);
        return (settings->store.put && settings->store.get) ||
               FAIL(error, "a store needs both put and get");
    }
    if (!point && !(settings->secret && given_or(NULL, "MASTER_ADDR")) &&
        meet_at_home(launcher, settings))
        return true;
    if (point && snprintf(settings->meeting_point, sizeof settings->meeting_point, "%s", point) >=
                     (int)sizeof settings->meeting_point)
        return FAIL(error, "the meeting point is too long");
    return settings->size == 1 ||
           ((point || read_torch_meeting_point(settings, error)) &&
            (settings->secret || FAIL(error, "the job has no secret; give all ranks the same "
                                             "RELAYCP_SECRET, such as $(openssl rand -hex 16)")));
}

static bool choose_network(const relaycp_options *options, struct settings *settings,
                           struct error *error)
{
    struct network_options *network = &settings->network;
    const char *transport = given_or(options->transport, "RELAYCP_TRANSPORT");
    const char *ports = given_or(options->ports, "RELAYCP_PORTS"), *point = settings->meeting_point;
    const char *traffic_class = given_or(NULL, "RELAYCP_TRAFFIC_CLASS");
    const char *service_level = given_or(NULL, "RELAYCP_SERVICE_LEVEL");

    network->transport.in_library = !network_owns_process();
    network->transport.interface = given_or(options->interface, "RELAYCP_INTERFACE");
    network->transport.local |= text_has_prefix(point, "127.0.0.1:") ||
                                text_has_prefix(point, "localhost:") || settings->size == 1;
    if (transport && !network_parse_transport(transport, network, error))
        return FAIL_WITHIN(error, "transport");
    if (ports && !network_parse_ports(ports, &network->transport, error))
        return FAIL_WITHIN(error, "ports");
    if (traffic_class && !network_parse_traffic_class(traffic_class, &network->transport, error))
        return FAIL_WITHIN(error, "RELAYCP_TRAFFIC_CLASS");
    if (service_level && !network_parse_service_level(service_level, &network->transport, error))
        return FAIL_WITHIN(error, "RELAYCP_SERVICE_LEVEL");
    return !network->transport.interface ||
           interfaces_check_wanted(network->transport.interface, error);
}

static bool read_resources(struct settings *settings, struct error *error)
{
    const char *memory = given_or(NULL, "RELAYCP_MEMORY");

    if (memory && !params_parse_memory(memory, &settings->memory, error))
        return FAIL_WITHIN(error, "RELAYCP_MEMORY");
    return read_number("RELAYCP_THREADS", WORKERS_MAX, &settings->threads, error);
}

/* A timeout that the user has set holds for every wait, whether its rank is alive or not. */
static bool read_timeout(const relaycp_options *options, struct settings *settings,
                         struct error *error)
{
    const char *text = given_or(NULL, "RELAYCP_TIMEOUT");
    micros given = options->timeout_ms * MILLISECOND;

    if (given < 0)
        return FAIL(error, "the timeout is negative");
    if (given == 0 && text && !parse_timeout(text, &given, error))
        return FAIL_WITHIN(error, "RELAYCP_TIMEOUT");
    settings->timeout = settings->join_timeout = given > 0 ? given : DEFAULT_TIMEOUT;
    settings->silence_limit = given > 0 ? given : DEFAULT_SILENCE_LIMIT;
    return true;
}

bool settings_resolve(const relaycp_options *options, struct settings *settings,
                      struct error *error)
{
    const struct launcher *launcher = options->size == 0 ? launchers_find() : NULL;
    int busy_poll = 0, no_encrypt = 0;

    *settings = (struct settings){.rank = options->rank,
                                  .size = options->size,
                                  .local_rank = -1,
                                  .store_key = "relaycp-meeting",
                                  .machine = given_or(NULL, "RELAYCP_HOST"),
                                  .abort_fd = options->abort_fd};
    if (!read_timeout(options, settings, error) ||
        !read_number("RELAYCP_BUSY_POLL", 1, &busy_poll, error) ||
        !read_number("RELAYCP_NO_ENCRYPT", 1, &no_encrypt, error) ||
        !read_resources(settings, error) || !rack_read_environment(&settings->rack, error) ||
        (options->size == 0 && !read_rank(launcher, settings, error)))
        return false;
    settings->busy_poll = options->busy_poll || busy_poll;
    settings->encrypt = !options->no_encrypt && !no_encrypt;
    if (settings->size < 1 || settings->size > RELAYCP_RANKS_MAX)
        return FAIL(error, "a job has from 1 to %d ranks, not %d", RELAYCP_RANKS_MAX,
                    settings->size);
    if (settings->rank < 0 || settings->rank >= settings->size)
        return FAIL(error, "there is no rank %d among %d", settings->rank, settings->size);
    return choose_rendezvous(options, launcher, settings, error) &&
           choose_network(options, settings, error);
}
