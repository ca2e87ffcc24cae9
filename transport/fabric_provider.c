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

/* Version 1.5 brought the bits of `mr_mode`. Before 1.18, efa leaves RDMA off on older devices. */
#define API_VERSION_MIN FI_VERSION(1, 5)
#define API_VERSION_MAX FI_VERSION(1, 18)

/*
 * The offer with the lowest cost wins. One that has the address of an interface costs the index of
 * that interface.
 */
#define COST_UNMATCHED ((size_t)INTERFACES_MAX)
#define COST_UNUSABLE SIZE_MAX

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

/*
 * Lists the offers of the provider `name`, or of all if that is NULL. Returns NULL for none. Unless
 * they may be `only_local`, most providers leave out loopback.
 */
static struct fi_info *list_offers(const struct provider *provider, const char *name,
                                   bool only_local)
{
    /* A newer library's structures are larger than the header's, so it must make them. */
    struct fi_info *hints = provider->library.dupinfo(NULL), *offers = NULL;
    uint32_t version = MAX(MIN(provider->library.version(), API_VERSION_MAX), API_VERSION_MIN);

    if (!hints)
        return NULL;
    hints->caps = FI_TAGGED | FI_SEND | FI_RECV | FI_RMA | FI_WRITE | FI_REMOTE_WRITE |
                  FI_LOCAL_COMM | (only_local ? 0 : FI_REMOTE_COMM);
    hints->mode = FI_CONTEXT | FI_CONTEXT2;
    hints->tx_attr->op_flags = FI_DELIVERY_COMPLETE;
    hints->ep_attr->type = FI_EP_RDM;
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
    hints->domain_attr->mr_mode =
        FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT;
    hints->fabric_attr->prov_name = (char *)name;
    if (provider->library.getinfo(version, NULL, NULL, 0, hints, &offers) != 0)
        offers = NULL;
    hints->fabric_attr->prov_name = NULL;
    provider->library.freeinfo(hints);
    return offers;
}

static struct span core_name(const struct fi_info *offer)
{
    const char *name = offer->fabric_attr->prov_name;

    return (struct span){(const uint8_t *)name, strcspn(name, ";")};
}

static void advise_providers(const struct provider *provider, struct error *error)
{
    struct fi_info *offers = list_offers(provider, NULL, false);
    struct buffer names = {0};

    for (const struct fi_info *offer = offers; offer; offer = offer->next) {
        const struct fi_info *first = offers;
        struct span name = core_name(offer);

        while (!span_equal(core_name(first), name))
            first = first->next;
        if (first == offer)
            buffer_printf(&names, "%s%.*s", names.length > 0 ? ", " : "", (int)name.length,
                          (const char *)name.data);
    }
    if (offers) {
        error_advise(error, "those present are %s", buffer_text(&names));
        provider->library.freeinfo(offers);
    } else {
        error_advise(error, "none is present: see fi_info, and FI_PROVIDER");
    }
    buffer_free(&names);
}

static bool has_address(const struct fi_info *offer, const struct interface *interface)
{
    union ip_endpoint source = {0};

    if ((offer->addr_format != FI_SOCKADDR_IN && offer->addr_format != FI_SOCKADDR_IN6) ||
        !offer->src_addr || offer->src_addrlen > sizeof source)
        return false;
    memcpy(&source, offer->src_addr, offer->src_addrlen);
    return ip_endpoint_same_host(&source, &interface->address);
}

/* A domain is named after its device, as in "efa_0-rdm", or after its interface. */
static bool has_domain(const struct fi_info *offer, const char *wanted)
{
    const char *domain = offer->domain_attr->name;
    size_t length = strcspn(wanted, ":");

    return domain && strncmp(domain, wanted, length) == 0 &&
           (domain[length] == '\0' || domain[length] == '-');
}

static size_t cost_of(const struct fi_info *offer, const char *wanted,
                      const struct interfaces *interfaces)
{
    bool by_device = devices_include(wanted);

    if (by_device && !has_domain(offer, wanted))
        return COST_UNUSABLE;
    for (size_t i = 0; i < interfaces->count; i++) {
        if (has_address(offer, &interfaces->items[i]))
            return i;
        if (has_domain(offer, interfaces->items[i].name))
            return COST_UNMATCHED - 1;
    }
    return !text_is_given(wanted) || by_device ? COST_UNMATCHED : COST_UNUSABLE;
}

/*
 * libfabric lists its best provider first. From 1.18 on, that may be tcp with a protocol of its
 * own, which older hosts do not speak. All speak that of ofi_rxm over tcp.
 */
static bool is_preferred(const struct fi_info *offer, const struct fi_info *best)
{
    return strcmp(best->fabric_attr->prov_name, "tcp") == 0 &&
           strcmp(offer->fabric_attr->prov_name, "tcp;ofi_rxm") == 0;
}

/* Among the offers of the best provider, the best interface wins. */
static bool choose(struct provider *provider, const struct transport_options *options,
                   struct error *error)
{
    const char *name = text_is_given(options->provider) ? options->provider : NULL;
    struct transport_options on_ip = devices_set_aside(options);
    struct interfaces interfaces;
    size_t best_cost = COST_UNUSABLE;

    if (!interfaces_list(&on_ip, &interfaces, error))
        return false;

    /* With no name, shared memory would come before TCP. */
    struct fi_info *offers = list_offers(provider, name, name && options->local), *best = NULL;
    if (!offers) {
        error_set(error, "libfabric has no usable provider%s%s", name ? " named " : "",
                  name ? name : "");
        advise_providers(provider, error);
        return false;
    }
    for (struct fi_info *offer = offers; offer; offer = offer->next) {
        size_t cost = cost_of(offer, options->interface, &interfaces);

        if (best && cost != COST_UNUSABLE && is_preferred(offer, best)) {
            best = NULL;
            best_cost = COST_UNUSABLE;
        }
        if (cost < best_cost &&
            (!best || strcmp(best->fabric_attr->prov_name, offer->fabric_attr->prov_name) == 0)) {
            best = offer;
            best_cost = cost;
        }
    }
    if (best) {
        snprintf(provider->name, sizeof provider->name, "%.*s", (int)core_name(best).length,
                 best->fabric_attr->prov_name);
        provider->info = provider->library.dupinfo(best);
    }
    provider->library.freeinfo(offers);
    if (!best)
        return FAIL(error, "no libfabric provider%s%s serves --interface %s", name ? " named " : "",
                    name ? name : "", options->interface);
    return provider->info || FAIL_MEMORY(error);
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
    if (provider->info)
        provider->library.freeinfo(provider->info);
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

static bool start(struct provider *provider, struct fabric_process *process,
                  const struct transport_options *options, struct error *error)
{
    if (!load(provider, error) ||
        !fabric_set_variables(process, options, provider->library.version(), error) ||
        !choose(provider, options, error))
        return false;
    provider->sends_bare_messages = fabric_sends_bare_messages(
        provider->info->fabric_attr->prov_name, provider->library.version());
    /* Only writes wait for delivery, and each asks for that itself. */
    provider->info->tx_attr->op_flags = 0;
    /* efa then reaches its own host through the device, and leaves shared memory alone. */
    if (provider_is(provider, "efa"))
        provider->info->caps = (provider->info->caps & ~FI_LOCAL_COMM) | FI_REMOTE_COMM;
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

    bool ok = fabric_prepare_process(&process, options, error) &&
              start(provider, &process, options, error);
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
