#include "transport/fabric_provider.h"

#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <stdio.h>
#include <string.h>

#include "base/dynamic.h"
#include "base/memory.h"
#include "base/text.h"
#include "transport/devices.h"
#include "transport/fabric_process.h"
#include "transport/interfaces.h"

/*
 * efa locks a packet for each place in its two queues. ofi_rxm locks 1,024 buffers for each
 * direction, and offers the size of one as `inject_size`.
 */
#define EFA_PACKET_SIZE (9 * KIB + 256)
#define RXM_BUFFERS ((size_t)2048)
#define RXM_BUFFER_OVERHEAD ((size_t)512)
#define LOCKED_BY_OTHERS (2 * MIB)

static bool load(struct provider *provider, struct error *error)
{
    const struct dynamic_symbol symbols[] = {
        {"fi_getinfo", &provider->library.getinfo},   {"fi_version", &provider->library.version},
        {"fi_freeinfo", &provider->library.freeinfo}, {"fi_dupinfo", &provider->library.dupinfo},
        {"fi_fabric", &provider->library.fabric},     {"fi_strerror", &provider->library.strerror}};

    if (dynamic_load(FABRIC_LIBRARY, symbols, COUNT_OF(symbols), error))
        return true;
    error_advise(error, "install libfabric (Debian: libfabric1), or add it to LD_LIBRARY_PATH");
    return false;
}

bool provider_check(const struct provider *provider, ssize_t result, const char *what,
                    struct error *error)
{
    if (result == 0)
        return true;
    error_set(error, "cannot %s: %s", what, provider->library.strerror((int)-result));
    error->code = (int)-result; /* libfabric's codes are errno's, and some more. */
    if (result == -FI_ENOMEM)
        devices_advise_memlock(error);
    return false;
}

static bool open_completions(struct provider *provider, struct error *error)
{
    struct fi_cq_attr attributes = {.format = FI_CQ_FORMAT_MSG, .wait_obj = FI_WAIT_FD};

    /* The descriptor of `net` is always readable. Traffic does not wake those of psm2 and psm3. */
    if (!provider_is(provider, "net") && !text_has_prefix(provider->name, "psm") &&
        fi_cq_open(provider->domain, &attributes, &provider->completions, NULL) == 0) {
        if (fi_control(&provider->completions->fid, FI_GETWAIT, &provider->wait_fd) != 0)
            provider->wait_fd = -1;
        return true;
    }
    attributes.wait_obj = FI_WAIT_NONE;
    return provider_check(provider,
                          fi_cq_open(provider->domain, &attributes, &provider->completions, NULL),
                          "open a completion queue", error);
}

/*
 * Without this queue, efa aborts on an error that belongs to no work. opx has no such queues, and
 * other providers refuse to bind one, which does no harm.
 */
static bool offer_error_queue(struct provider *self, struct error *error)
{
    int result = fi_eq_open(self->fabric, &(struct fi_eq_attr){.wait_obj = FI_WAIT_NONE},
                            &self->errors, NULL);

    if (result == 0)
        (void)fi_ep_bind(self->endpoint, &self->errors->fid, 0);
    return result == -FI_ENOSYS || provider_check(self, result, "open an event queue", error);
}

/* efa reports some codes with a minus sign, and some without. */
bool provider_check_events(const struct provider *provider, struct error *error)
{
    struct fi_eq_err_entry event = {0};

    return !provider->errors || fi_eq_readerr(provider->errors, &event, 0) <= 0 ||
           provider_check(provider, event.err ? -abs(event.err) : -FI_EOTHER, "drive the endpoint",
                          error);
}

/* efa registers its packets when it is first driven, and tells of a failure only by an event. */
static bool drive_once(const struct provider *self, struct error *error)
{
    (void)fi_cq_read(self->completions, &(struct fi_cq_msg_entry){0}, 1); /* It has no work yet. */
    return provider_check_events(self, error);
}

static bool open_domain(struct provider *self, struct error *error)
{
    int result = fi_domain(self->fabric, self->info, &self->domain, NULL);

    if (provider_check(self, result, "open the domain", error))
        return true;
    if (result == -FI_ENOSYS && provider_is(self, "cxi"))
        error_advise(error,
                     "this process has no Slingshot VNI, which Slurm gives only to job steps; "
                     "--transport auto reaches such a process over TCP");
    return false;
}

/* When this fails, ofi_rxm has freed its buffers, and to close it would free them again. */
static bool enable_endpoint(struct provider *self, struct error *error)
{
    if (provider_check(self, fi_enable(self->endpoint), "enable the endpoint", error))
        return true;
    if (provider_uses_rxm(self))
        self->endpoint = NULL;
    return false;
}

static bool open_endpoint(struct provider *self, struct error *error)
{
    struct fi_info *info = self->info;

    self->name_length = sizeof self->own_name;
    return provider_check(self, self->library.fabric(info->fabric_attr, &self->fabric, NULL),
                          "open the fabric", error) &&
           open_domain(self, error) &&
           provider_check(self,
                          fi_av_open(self->domain,
                                     &(struct fi_av_attr){.type = info->domain_attr->av_type},
                                     &self->addresses, NULL),
                          "open an address vector", error) &&
           open_completions(self, error) &&
           provider_check(self, fi_endpoint(self->domain, info, &self->endpoint, NULL),
                          "open an endpoint", error) &&
           provider_check(self, fi_ep_bind(self->endpoint, &self->addresses->fid, 0),
                          "bind the address vector", error) &&
           provider_check(
               self, fi_ep_bind(self->endpoint, &self->completions->fid, FI_TRANSMIT | FI_RECV),
               "bind the completion queue", error) &&
           offer_error_queue(self, error) && enable_endpoint(self, error) &&
           provider_check(self,
                          fi_getname(&self->endpoint->fid, self->own_name, &self->name_length),
                          "learn the endpoint's name", error) &&
           drive_once(self, error);
}

/* Closing fails only while something else still uses the object, which the order rules out. */
#define CLOSE(object)                       \
    do {                                    \
        if (object)                         \
            (void)fi_close(&(object)->fid); \
        (object) = NULL;                    \
    } while (0)

void provider_close_endpoint(struct provider *provider)
{
    CLOSE(provider->endpoint);
}

static void close_objects(struct provider *provider)
{
    CLOSE(provider->endpoint);
    CLOSE(provider->errors);
    CLOSE(provider->completions);
    CLOSE(provider->addresses);
    CLOSE(provider->domain);
    CLOSE(provider->fabric);
    provider->wait_fd = -1;
}

void provider_close(struct provider *provider)
{
    close_objects(provider);
    fabric_offers_free(&provider->library, &provider->offers);
}

/* The ports of the verbs provider are RDMA's own, which no firewall sees. */
static bool listens_on_ip(const struct provider *provider)
{
    const struct fi_info *info = provider->info;

    return (info->addr_format == FI_SOCKADDR_IN || info->addr_format == FI_SOCKADDR_IN6) &&
           info->src_addr && !provider_is(provider, "verbs");
}

static bool open_within_ports(struct provider *provider, const struct transport_options *options,
                              struct error *error)
{
    if (options->lowest_port == 0 || !listens_on_ip(provider))
        return open_endpoint(provider, error);
    for (uint32_t port = options->lowest_port; port <= options->highest_port; port++) {
        ip_endpoint_set_port(provider->info->src_addr, (uint16_t)port);
        if (open_endpoint(provider, error))
            return true;
        if (error->code != FI_EADDRINUSE)
            return false;
        close_objects(provider);
    }
    return FAIL(error, "cannot listen on any of --ports %u-%u", options->lowest_port,
                options->highest_port);
}

static bool start(struct provider *provider, struct fi_info *offer,
                  const struct transport_options *options, struct error *error)
{
    struct span name = fabric_offer_provider(offer);

    provider->info = offer;
    snprintf(provider->name, sizeof provider->name, "%.*s", (int)name.length,
             (const char *)name.data);
    provider->sends_bare_messages = fabric_sends_bare_messages(
        provider->info->fabric_attr->prov_name, provider->library.version());
    /* Only writes wait for delivery, and each asks for that itself. */
    provider->info->tx_attr->op_flags = 0;
    /* efa then reaches its own host through the device, and leaves shared memory alone. */
    if (provider_is(provider, "efa"))
        provider->info->caps = (provider->info->caps & ~FI_LOCAL_COMM) | FI_REMOTE_COMM;
    /*
     * In libfabric 2.x, inserting an address makes ofi_rxm look up the sender of every message that
     * is waiting for a receive. It records senders only with FI_SOURCE, and crashes without them.
     */
    if (provider_uses_rxm(provider) && provider->library.version() >= FI_VERSION(2, 0))
        provider->info->caps |= FI_SOURCE;
    if (fabric_check_fork(provider->name, options, error) &&
        open_within_ports(provider, options, error))
        return true;
    if (provider_is(provider, "verbs") && options->in_library)
        error_advise(error, "see FI_UNIVERSE_SIZE and FI_OFI_RXM_BUFFER_SIZE in librelaycp(3)");
    return FAIL_WITHIN(error, "%s", provider->name);
}

bool provider_open(struct provider *provider, const struct transport_options *options,
                   struct error *error)
{
    struct fabric_process process;

    provider->wait_fd = -1;

    bool ok = fabric_prepare_process(&process, options, error) && load(provider, error) &&
              fabric_set_variables(&process, options, provider->library.version(), error) &&
              fabric_offers_choose(&provider->library, options, &provider->offers, error) &&
              start(provider, provider->offers.items[0], options, error);
    fabric_restore_process(&process);
    return ok;
}

/* A provider may read its variables, or take the signals, whenever it opens a domain. */
bool provider_open_rail(struct provider *provider, const struct provider *first, size_t offer,
                        const struct transport_options *options, struct error *error)
{
    struct fabric_process process;

    provider->wait_fd = -1;
    provider->library = first->library;

    bool ok = fabric_prepare_process(&process, options, error) &&
              fabric_set_variables(&process, options, provider->library.version(), error) &&
              start(provider, first->offers.items[offer], options, error);
    fabric_restore_process(&process);
    return ok;
}

size_t provider_locked_bytes(const struct provider *provider)
{
    const struct fi_info *info = provider->info;

    if (provider_is(provider, "efa"))
        return (info->tx_attr->size + info->rx_attr->size) * EFA_PACKET_SIZE;
    if (provider_uses_rxm(provider))
        return RXM_BUFFERS * (info->tx_attr->inject_size + RXM_BUFFER_OVERHEAD);
    return LOCKED_BY_OTHERS;
}

/* cxi takes the first in Slurm's list, which is the job step's own. */
uint32_t provider_virtual_network(const struct provider *provider)
{
    const char *list = getenv("SLINGSHOT_VNIS");

    return list && provider_is(provider, "cxi") ? (uint32_t)strtoul(list, NULL, 10) : 0;
}
