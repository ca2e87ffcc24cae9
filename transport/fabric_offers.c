#include "transport/fabric_offers.h"

#include <string.h>

#include "base/memory.h"
#include "base/text.h"
#include "transport/devices.h"

/* Version 1.5 brought the bits of `mr_mode`. Before 1.18, efa leaves RDMA off on older devices. */
#define API_VERSION_MIN FI_VERSION(1, 5)
#define API_VERSION_MAX FI_VERSION(1, 18)

/*
 * The offer with the lowest cost wins. One that has the address of an interface costs the index of
 * that interface.
 */
#define COST_UNMATCHED ((size_t)INTERFACES_MAX)
#define COST_UNUSABLE SIZE_MAX

struct search {
    const struct fabric_library *library;
    const char *wanted;           /* The values of --interface, or NULL. */
    bool names_interfaces;        /* Some of those are this host's IP interfaces or networks. */
    struct interfaces interfaces; /* Those that are named, or else all. */
    struct fi_info *offers;
};

/*
 * Lists the offers of the provider `name`, or of all if that is NULL. Returns NULL for none. Unless
 * they may be `only_local`, most providers leave out loopback.
 */
static struct fi_info *list_offers(const struct fabric_library *library, const char *name,
                                   bool only_local)
{
    /* A newer library's structures are larger than the header's, so it must make them. */
    struct fi_info *hints = library->dupinfo(NULL), *offers = NULL;
    uint32_t version = MAX(MIN(library->version(), API_VERSION_MAX), API_VERSION_MIN);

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
    if (library->getinfo(version, NULL, NULL, 0, hints, &offers) != 0)
        offers = NULL;
    hints->fabric_attr->prov_name = NULL;
    library->freeinfo(hints);
    return offers;
}

struct span fabric_offer_provider(const struct fi_info *offer)
{
    const char *name = offer->fabric_attr->prov_name;

    return (struct span){(const uint8_t *)name, strcspn(name, ";")};
}

static void advise_providers(const struct fabric_library *library, struct error *error)
{
    struct fi_info *offers = list_offers(library, NULL, false);
    struct buffer names = {0};

    for (const struct fi_info *offer = offers; offer; offer = offer->next) {
        const struct fi_info *first = offers;
        struct span name = fabric_offer_provider(offer);

        while (!span_equal(fabric_offer_provider(first), name))
            first = first->next;
        if (first == offer)
            buffer_printf(&names, "%s%.*s", names.length > 0 ? ", " : "", (int)name.length,
                          (const char *)name.data);
    }
    if (offers) {
        error_advise(error, "those present are %s", buffer_text(&names));
        library->freeinfo(offers);
    } else {
        error_advise(error, "none is present: see fi_info, and FI_PROVIDER");
    }
    buffer_free(&names);
}

union ip_endpoint fabric_offer_address(const struct fi_info *offer)
{
    union ip_endpoint source = {0};

    if ((offer->addr_format == FI_SOCKADDR_IN || offer->addr_format == FI_SOCKADDR_IN6) &&
        offer->src_addr && offer->src_addrlen <= sizeof source)
        memcpy(&source, offer->src_addr, offer->src_addrlen);
    return source;
}

/* Returns the interface that has the offer's address, or NULL. */
static const struct interface *interface_of(const struct search *search,
                                            const struct fi_info *offer)
{
    union ip_endpoint source = fabric_offer_address(offer);

    for (size_t i = 0; source.any.sa_family != AF_UNSPEC && i < search->interfaces.count; i++)
        if (ip_endpoint_same_host(&source, &search->interfaces.items[i].address))
            return &search->interfaces.items[i];
    return NULL;
}

static const char *domain_of(const struct fi_info *offer)
{
    return offer->domain_attr->name ? offer->domain_attr->name : "";
}

/* A domain is named after its device, as in "efa_0-rdm", or after its interface. */
static struct span device_of(const struct fi_info *offer)
{
    const char *domain = domain_of(offer), *dash = strrchr(domain, '-');

    return (struct span){(const uint8_t *)domain, dash ? (size_t)(dash - domain) : strlen(domain)};
}

static size_t cost_of(const struct search *search, const struct fi_info *offer)
{
    const struct interface *interface = interface_of(search, offer);
    struct span domain = span_of(domain_of(offer)), device = device_of(offer);
    bool is_allowed = !search->wanted || devices_is_named(search->wanted, domain, 0) ||
                      devices_is_named(search->wanted, device, 0);

    if (!is_allowed && !search->names_interfaces)
        return COST_UNUSABLE;
    if (interface)
        return (size_t)(interface - search->interfaces.items);
    for (size_t i = 0; i < search->interfaces.count; i++) {
        const char *name = search->interfaces.items[i].name;
        /* An alias, such as eth0:1, is in the domain of its interface. */
        struct span plain = {(const uint8_t *)name, strcspn(name, ":")};

        if (span_equal(plain, domain) || span_equal(plain, device))
            return COST_UNMATCHED - 1;
    }
    return is_allowed ? COST_UNMATCHED : COST_UNUSABLE;
}

static bool is_same_provider(const struct fi_info *left, const struct fi_info *right)
{
    return strcmp(left->fabric_attr->prov_name, right->fabric_attr->prov_name) == 0;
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

/*
 * Among the offers of the best provider, the best interface wins. Returns NULL if none is usable.
 */
static const struct fi_info *find_best(const struct search *search)
{
    const struct fi_info *best = NULL;
    size_t best_cost = COST_UNUSABLE;

    for (const struct fi_info *offer = search->offers; offer; offer = offer->next) {
        size_t cost = cost_of(search, offer);

        if (best && cost != COST_UNUSABLE && is_preferred(offer, best)) {
            best = NULL;
            best_cost = COST_UNUSABLE;
        }
        if (cost < best_cost && (!best || is_same_provider(best, offer))) {
            best = offer;
            best_cost = cost;
        }
    }
    return best;
}

/*
 * Returns the bits a second of the offer's device, or 0. Offers have said that since version 1.7.
 */
static uint64_t speed_of(const struct search *search, const struct fi_info *offer)
{
#if FI_MAJOR_VERSION > 1 || FI_MINOR_VERSION >= 7
    if (search->library->version() >= FI_VERSION(1, 7) && offer->nic && offer->nic->link_attr)
        return offer->nic->link_attr->speed;
#endif
    return 0;
}

static bool is_nearly_as_good(const struct search *search, const struct fi_info *offer,
                              const struct fi_info *best)
{
    const struct interface *ours = interface_of(search, offer), *bests = interface_of(search, best);

    if (ours || bests)
        return ours && bests && interface_is_nearly_as_good(ours, bests);
    return RAIL_SLOWNESS_MAX * speed_of(search, offer) >= speed_of(search, best);
}

/* A device has many offers: one for each address, and for each variant of the provider. */
static bool is_same_device(const struct search *search, const struct fi_info *left,
                           const struct fi_info *right)
{
    const struct interface *lefts = interface_of(search, left),
                           *rights = interface_of(search, right);

    if (lefts && rights)
        return lefts->path == rights->path;
    return span_equal(device_of(left), device_of(right));
}

static bool is_further_rail(const struct search *search, const struct fi_info *offer,
                            const struct fabric_offers *chosen)
{
    const struct fi_info *best = chosen->items[0];

    /* psm2 and psm3 have settings of their own with which one endpoint uses several devices. */
    if (!is_same_provider(offer, best) || offer->addr_format != best->addr_format ||
        text_has_prefix(best->fabric_attr->prov_name, "psm"))
        return false;
    for (size_t i = 0; i < chosen->count; i++)
        if (is_same_device(search, offer, chosen->items[i]))
            return false;
    return search->wanted || is_nearly_as_good(search, offer, best);
}

/* Returns the best offer for another rail, or NULL. */
static const struct fi_info *find_next(const struct search *search,
                                       const struct fabric_offers *chosen)
{
    const struct fi_info *next = NULL;
    size_t next_cost = COST_UNUSABLE;

    for (const struct fi_info *offer = search->offers; offer; offer = offer->next) {
        size_t cost =
            is_further_rail(search, offer, chosen) ? cost_of(search, offer) : COST_UNUSABLE;

        if (cost < next_cost) {
            next = offer;
            next_cost = cost;
        }
    }
    return next;
}

static bool copy_offers(const struct search *search, const struct fi_info *best, size_t limit,
                        struct fabric_offers *chosen, struct error *error)
{
    for (const struct fi_info *offer = best; offer;
         offer = chosen->count < limit ? find_next(search, chosen) : NULL) {
        if (!(chosen->items[chosen->count] = search->library->dupinfo(offer)))
            return FAIL_MEMORY(error);
        chosen->count++;
    }
    return true;
}

bool fabric_offers_choose(const struct fabric_library *library,
                          const struct transport_options *options, struct fabric_offers *chosen,
                          struct error *error)
{
    const char *name = text_is_given(options->provider) ? options->provider : NULL;
    struct transport_options on_ip = devices_set_aside(options);
    struct search search = {.library = library,
                            .wanted = text_is_given(options->interface) ? options->interface : NULL,
                            .names_interfaces = text_is_given(on_ip.interface)};

    chosen->count = 0;
    if (!interfaces_list(&on_ip, &search.interfaces, error))
        return false;
    /* With no name, shared memory would come before TCP. */
    search.offers = list_offers(library, name, name && options->local);
    if (!search.offers) {
        error_set(error, "libfabric has no usable provider%s%s", name ? " named " : "",
                  name ? name : "");
        advise_providers(library, error);
        return false;
    }

    const struct fi_info *best = find_best(&search);
    bool ok = best ? copy_offers(&search, best, options->all_rails ? RAILS_MAX : 1, chosen, error)
                   : FAIL(error, "no libfabric provider%s%s serves --interface %s",
                          name ? " named " : "", name ? name : "", options->interface);
    library->freeinfo(search.offers);
    return ok;
}

void fabric_offers_free(const struct fabric_library *library, struct fabric_offers *chosen)
{
    while (chosen->count > 0)
        library->freeinfo(chosen->items[--chosen->count]);
}
