/* Starts the ranks of a program, and tells them about the job in their environment. */
#include <string.h>

#include "base/format.h"
#include "job/job_state.h"

/* A NULL value gives the name alone, which unsets the variable. */
static void put_variable(struct buffer *variables, const char *name, const char *value)
{
    buffer_printf(variables, value ? "%s=%s" : "%s", name, value);
    wire_put_u8(variables, 0);
}

static void put_network(struct buffer *variables, const struct network_options *network)
{
    const struct transport_options *transport = &network->transport;

    buffer_printf(variables, "RELAYCP_TRANSPORT=%s",
                  network->forced ? network_transport_name(network->kind) : "auto");
    if (transport->provider)
        buffer_printf(variables, ":%s", transport->provider);
    wire_put_u8(variables, 0);
    put_variable(variables, "RELAYCP_INTERFACE", transport->interface);
    buffer_printf(variables, "RELAYCP_PORTS");
    if (transport->lowest_port > 0)
        buffer_printf(variables, "=%d-%d", transport->lowest_port, transport->highest_port - 1);
    wire_put_u8(variables, 0);
    /* Without these options, the ranks keep what their hosts' own variables say. */
    if (transport->traffic_class > 0)
        buffer_printf(variables, "RELAYCP_TRAFFIC_CLASS=%d%c", transport->traffic_class, 0);
    if (transport->service_level > 0)
        buffer_printf(variables, "RELAYCP_SERVICE_LEVEL=%d%c", transport->service_level, 0);
}

/* The first setting of a name counts, so those of --env come first, and the last of them leads. */
static void put_user_variables(struct buffer *variables, struct strings given)
{
    for (size_t i = given.count; i-- > 0;)
        put_variable(variables, given.items[i],
                     strchr(given.items[i], '=') ? NULL : getenv(given.items[i]));
}

static size_t count_ranks(const struct job *job)
{
    return job->pending[REMOTE_STAGED] * job->request->ranks_per_host;
}

static void put_shared(struct buffer *variables, const struct job *job, const struct key *secret)
{
    static const char *const passed_on[] = {
        "RELAYCP_LOG",    "RELAYCP_TIMEOUT", "RELAYCP_BUSY_POLL", "RELAYCP_THREADS",
        "RELAYCP_MEMORY", "MASTER_ADDR",     "MASTER_PORT"};

    put_user_variables(variables, job->request->variables);
    buffer_printf(variables, "RELAYCP_SIZE=%zu%c", count_ranks(job), 0);
    if (job->request->no_encrypt)
        put_variable(variables, "RELAYCP_NO_ENCRYPT", "1");
    put_variable(variables, "RELAYCP_SECRET", format_hex(secret->bytes, KEY_SIZE).text);
    put_network(variables, &job->request->network);
    for (size_t i = 0; i < COUNT_OF(passed_on); i++)
        if (getenv(passed_on[i]))
            put_variable(variables, passed_on[i], getenv(passed_on[i]));
}

bool ranks_start(struct job *job, struct error *error)
{
    struct buffer variables = {0}, defaults = {0};
    uint32_t rank = 0;
    struct key secret;

    if (!seal_random(secret.bytes, KEY_SIZE, error))
        return false;
    put_shared(&variables, job, &secret);
    buffer_printf(&defaults, "WORLD_SIZE=%zu%cLOCAL_WORLD_SIZE=%u%c", count_ranks(job), 0,
                  job->request->ranks_per_host, 0);
    FOR_EACH_REMOTE (job, remote) {
        if (!remote_is_pending(remote, REMOTE_STAGED))
            continue;
        if (rank == 0) {
            put_variable(&variables, "RELAYCP_MEET", buffer_text(&remote->rendezvous));
            buffer_append(&defaults, remote->torch_meeting.data, remote->torch_meeting.length);
            defaults.failed |= remote->torch_meeting.failed;
        }

        size_t shared_length = variables.length;
        remote->result->first_rank = rank;
        put_variable(&variables, "RELAYCP_HOST", remote_label(remote));
        /* A host may name its own rack, but under srun it would inherit the launcher's. */
        if (remote_rack(remote) || getenv(RACK_VARIABLE))
            put_variable(&variables, RACK_VARIABLE, remote_rack(remote));
        if (!variables.failed && !defaults.failed)
            remote_commit(remote, (struct commit_order){.first_rank = rank,
                                                        buffer_span(&variables),
                                                        buffer_span(&defaults)});
        variables.length = shared_length;
        rank += job->request->ranks_per_host;
    }

    bool ok = !(variables.failed || defaults.failed) || FAIL_MEMORY(error);
    buffer_free(&defaults);
    buffer_free(&variables);
    return ok;
}
