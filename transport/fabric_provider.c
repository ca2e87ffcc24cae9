#include "transport/fabric_provider.h"

#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <stdio.h>
#include <string.h>

#include "base/dynamic.h"
#include "base/memory.h"
#include "base/text.h"
#include "transport/devices.h"
#include "transport/interfaces.h"

#define LIBRARY "libfabric.so.1"

/* Before 1.18, efa leaves RDMA off on its older devices. */
#define API_VERSION_MIN FI_VERSION(1, 9)
#define API_VERSION_MAX FI_VERSION(1, 18)

/*
 * The offer with the lowest cost wins. One that has the address of an interface costs the index of
 * that interface.
 */
#define COST_UNMATCHED ((size_t)INTERFACES_MAX)
#define COST_UNUSABLE SIZE_MAX

/*
 * A variable that libfabric reads while it starts, and takes in no other way. The user's own
 * settings win. The environment may be that of a library's caller, with other threads and other
 * users of libfabric, so each variable is set only where it is needed.
 */
struct setting {
    const char *name;
    const char *value; /* NULL leaves the variable alone. */
    bool was_set;
};

static bool apply_settings(struct setting *settings, size_t count, struct error *error)
{
    for (size_t i = 0; i < count; i++) {
        settings[i].was_set = settings[i].value && !getenv(settings[i].name);
        if (settings[i].was_set && setenv(settings[i].name, settings[i].value, 1) < 0)
            return FAIL_MEMORY(error);
    }
    return true;
}

/* The user's commands must not inherit the variables. */
static void undo_settings(const struct setting *settings, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (settings[i].was_set)
            (void)unsetenv(settings[i].name); /* It fails only for a malformed name. */
}

static bool load(struct provider *provider, struct error *error)
{
    const struct dynamic_symbol symbols[] = {
        {"fi_getinfo", &provider->library.getinfo},   {"fi_version", &provider->library.version},
        {"fi_freeinfo", &provider->library.freeinfo}, {"fi_dupinfo", &provider->library.dupinfo},
        {"fi_fabric", &provider->library.fabric},     {"fi_strerror", &provider->library.strerror}};

    if (dynamic_load(LIBRARY, symbols, COUNT_OF(symbols), error))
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
    if (result == -FI_ENOMEM)
        devices_advise_memlock(error);
    return false;
}

/* Lists the offers of the provider `name`, or of all if that is NULL. Returns NULL for none. */
static struct fi_info *list_offers(const struct provider *provider, const char *name)
{
    /* A newer library's structures are larger than the header's, so it must make them. */
    struct fi_info *hints = provider->library.dupinfo(NULL), *offers = NULL;
    uint32_t version = MAX(MIN(provider->library.version(), API_VERSION_MAX), API_VERSION_MIN);

    if (!hints)
        return NULL;
    hints->caps =
        FI_TAGGED | FI_SEND | FI_RECV | FI_RMA | FI_WRITE | FI_REMOTE_WRITE | FI_REMOTE_COMM;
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
    struct fi_info *offers = list_offers(provider, NULL);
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

/* libfabric lists its best provider first. Among that one's offers, the best interface wins. */
static bool choose(struct provider *provider, const struct transport_options *options,
                   struct error *error)
{
    const char *name = text_is_given(options->provider) ? options->provider : NULL;
    struct transport_options on_ip = devices_set_aside(options);
    struct interfaces interfaces;
    size_t best_cost = COST_UNUSABLE;

    if (!interfaces_list(&on_ip, &interfaces, error))
        return false;

    struct fi_info *offers = list_offers(provider, name), *best = NULL;
    if (!offers) {
        error_set(error, "libfabric has no usable provider%s%s", name ? " named " : "",
                  name ? name : "");
        advise_providers(provider, error);
        return false;
    }
    for (struct fi_info *offer = offers; offer; offer = offer->next) {
        size_t cost = cost_of(offer, options->interface, &interfaces);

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
    if (strcmp(provider->name, "net") != 0 && !text_has_prefix(provider->name, "psm") &&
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
 * Without this queue, efa aborts on an error that belongs to no work. Other providers refuse to
 * bind one, which does no harm.
 */
static bool offer_error_queue(struct provider *self, struct error *error)
{
    if (!provider_check(self,
                        fi_eq_open(self->fabric, &(struct fi_eq_attr){.wait_obj = FI_WAIT_NONE},
                                   &self->errors, NULL),
                        "open an event queue", error))
        return false;
    (void)fi_ep_bind(self->endpoint, &self->errors->fid, 0);
    return true;
}

void provider_discard_errors(const struct provider *provider)
{
    while (fi_eq_readerr(provider->errors, &(struct fi_eq_err_entry){0}, 0) > 0)
        continue;
}

static bool open_endpoint(struct provider *self, struct error *error)
{
    struct fi_info *info = self->info;

    /* Only writes wait for delivery, and each asks for that itself. */
    info->tx_attr->op_flags = 0;
    self->name_length = sizeof self->own_name;
    return provider_check(self, self->library.fabric(info->fabric_attr, &self->fabric, NULL),
                          "open the fabric", error) &&
           provider_check(self, fi_domain(self->fabric, info, &self->domain, NULL),
                          "open the domain", error) &&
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
           offer_error_queue(self, error) &&
           provider_check(self, fi_enable(self->endpoint), "enable the endpoint", error) &&
           provider_check(self,
                          fi_getname(&self->endpoint->fid, self->own_name, &self->name_length),
                          "learn the endpoint's name", error);
}

static bool names_provider(const struct transport_options *options, const char *name)
{
    return text_is_given(options->provider) && text_has_prefix(options->provider, name);
}

/* A name such as ofi_rxm, or none, leaves the choice to libfabric. */
static bool may_choose_verbs(const struct transport_options *options)
{
    static const char *const others[] = {"efa", "cxi", "psm", "tcp", "net"};

    for (size_t i = 0; i < COUNT_OF(others); i++)
        if (names_provider(options, others[i]))
            return false;
    return devices_present() != DEVICES_NONE;
}

bool provider_open(struct provider *provider, const struct transport_options *options,
                   struct error *error)
{
    char lowest[8], highest[8];
    bool on_verbs = text_is_given(options->provider) ? names_provider(options, "verbs")
                                                     : devices_present() == DEVICES_VERBS;
    bool perhaps_verbs = may_choose_verbs(options);
    bool needs_ports = options->lowest_port && !names_provider(options, "verbs") &&
                       !names_provider(options, "efa") && !names_provider(options, "cxi");
    struct setting settings[] = {
        /* As it loads, libinfinipath would take over the signals, and hang on them. */
        {.name = "IPATH_NO_BACKTRACE", .value = dynamic_is_loaded(LIBRARY) ? NULL : "1"},
        /*
         * The verbs provider's cache would open all registered memory to remote writes. The cxi
         * provider needs its cache.
         */
        {.name = "FI_MR_CACHE_MAX_COUNT", .value = perhaps_verbs ? "0" : NULL},
        /* ofi_rxm sizes its queues by this, and its default exceeds what some devices hold. */
        {.name = "FI_UNIVERSE_SIZE", .value = perhaps_verbs ? "64" : NULL},
        /* ofi_rxm locks 2,048 buffers of this size. What is larger goes by RDMA, with no copy. */
        {.name = "FI_OFI_RXM_BUFFER_SIZE", .value = on_verbs ? "512" : NULL},
        {.name = "FI_OFI_RXM_SAR_LIMIT", .value = on_verbs ? "512" : NULL},
        {.name = "FI_TCP_PORT_LOW_RANGE", .value = needs_ports ? lowest : NULL},
        {.name = "FI_TCP_PORT_HIGH_RANGE", .value = needs_ports ? highest : NULL},
    };

    snprintf(lowest, sizeof lowest, "%u", options->lowest_port);
    snprintf(highest, sizeof highest, "%u", options->highest_port);
    provider->wait_fd = -1;

    bool ok = apply_settings(settings, COUNT_OF(settings), error) && load(provider, error) &&
              choose(provider, options, error) &&
              (open_endpoint(provider, error) || FAIL_WITHIN(error, "%s", provider->name));
    undo_settings(settings, COUNT_OF(settings));
    return ok;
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

void provider_close(struct provider *provider)
{
    CLOSE(provider->errors);
    CLOSE(provider->completions);
    CLOSE(provider->addresses);
    CLOSE(provider->domain);
    CLOSE(provider->fabric);
    if (provider->info)
        provider->library.freeinfo(provider->info);
}
