/*
 * The fabric transport, on libfabric. All pairs of a rail share one reliable datagram endpoint, and
 * tags keep them apart. Work that has begun to move cannot be cancelled, so bytes may still land in
 * the buffers of a closed pair. Such work is called a stray.
 */
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <stdio.h>
#include <string.h>
#include <sys/timerfd.h>

#include "base/clock.h"
#include "base/io.h"
#include "base/seal.h"
#include "transport/devices.h"
#include "transport/fabric_process.h"
#include "transport/fabric_provider.h"
#include "transport/rdma.h"

/*
 * With no descriptor to sleep on, it polls again after an eighth of the time that it has been idle,
 * within these bounds.
 */
#define NAP_MIN ((micros)20)
#define NAP_MAX (5 * MILLISECOND)

enum {
    COMPLETIONS_PER_POLL = 32,
    KNOWN_NAMES_MAX = 65536,
};

_Static_assert(offsetof(struct work, scratch) == 0 &&
                   sizeof((struct work){0}.scratch) >= sizeof(struct fi_context2),
               "a work is its own context");

struct fabric_region {
    struct region region;
    struct fid_mr *registration;
    SLIST_ENTRY(fabric_region) link;
};

/* An endpoint that has been inserted into the provider's address vector. */
struct known_name {
    uint8_t name[FABRIC_NAME_MAX];
    fi_addr_t address;
};

struct fabric {
    struct rdma rdma;
    struct provider provider;
    char name[sizeof "fabric:" + PROVIDER_NAME_MAX];
    uint32_t virtual_network;
    ARRAY(struct known_name) known;
    /* Regions that were deregistered while strays still used them. */
    SLIST_HEAD(, fabric_region) abandoned;
    int nap_timer;
    bool nap_timer_set;
    /* The provider refused to sleep last time, and nothing has completed since. */
    bool refused_sleep;
    micros active_at; /* When work was last started or completed. */
};

struct fabric_pair {
    struct rdma_pair rdma;
    fi_addr_t address;
};

static struct fabric *fabric_of(const struct transport *transport)
{
    return CONTAINER_OF(transport, struct fabric, rdma.transport);
}

static bool fabric_open(struct rdma_pair *pair, struct buffer *hello, struct error *error)
{
    const struct provider *provider = &fabric_of(pair->pair.transport)->provider;

    wire_put_string(hello, provider->info->fabric_attr->prov_name);
    wire_put_u32(hello, fabric_of(pair->pair.transport)->virtual_network);
    wire_put_u8(hello, provider->sends_bare_messages);
    wire_put_u64(hello, provider->info->tx_attr->inject_size);
    wire_put_u32(hello, provider->info->addr_format);
    wire_put_blob(hello, (struct span){provider->own_name, provider->name_length});
    return true;
}

/* An address is never removed, since a stray may still refer to it. */
static bool find_address(struct fabric *fabric, struct span name, fi_addr_t *address,
                         struct error *error)
{
    struct known_name added = {0};

    memcpy(added.name, name.data, name.length);
    for (size_t i = 0; i < fabric->known.count; i++) {
        *address = fabric->known.items[i].address;
        if (memcmp(fabric->known.items[i].name, added.name, sizeof added.name) == 0)
            return true;
    }
    if (fabric->known.count == KNOWN_NAMES_MAX ||
        fi_av_insert(fabric->provider.addresses, added.name, 1, &added.address, 0, NULL) != 1)
        return FAIL(error, "the provider does not accept the other end's address");
    *address = added.address;
    return ARRAY_PUSH(&fabric->known, added, error);
}

static bool fabric_connect(struct rdma_pair *pair, struct reader *hello, struct error *error)
{
    struct fabric *fabric = fabric_of(pair->pair.transport);
    const struct fi_info *info = fabric->provider.info;
    const char *provider = wire_get_string(hello);
    uint32_t virtual_network = wire_get_u32(hello);
    bool sends_bare_messages = wire_get_u8(hello);
    uint64_t inject_size = wire_get_u64(hello);
    uint32_t format = wire_get_u32(hello);
    struct span name = wire_get_blob(hello);

    if (!reader_finished(hello) || name.length == 0 || name.length >= FABRIC_NAME_MAX)
        return FAIL(error, "the other end is not relaycp over libfabric");
    if (strcmp(provider, info->fabric_attr->prov_name) != 0)
        return FAIL(error, "the ends' providers are %s and %s; name one with --transport", provider,
                    info->fabric_attr->prov_name);
    if (format != info->addr_format)
        return FAIL(error, "the ends differ in their kind of address; see --interface");
    if (virtual_network != fabric->virtual_network)
        return FAIL(error, "the ends have different Slingshot VNIs; --transport auto joins them "
                           "over TCP");
    if (sends_bare_messages != fabric->provider.sends_bare_messages)
        return FAIL(error, "the ends' libfabric differ; set " BARE_MESSAGES "=0 at both");
    /* ofi_rxm judges this for itself, but does not say why it refuses. */
    if (provider_uses_rxm(&fabric->provider) && inject_size != info->tx_attr->inject_size)
        error_set(&fabric->rdma.transport.trouble,
                  "ofi_rxm has room for %zu bytes in a buffer here, and for %ju at another end; "
                  "see FI_OFI_RXM_BUFFER_SIZE",
                  info->tx_attr->inject_size, (uintmax_t)inject_size);
    return find_address(fabric, name, &CONTAINER_OF(pair, struct fabric_pair, rdma)->address,
                        error);
}

static ssize_t submit(struct fid_ep *endpoint, struct work *work)
{
    struct fabric_region *region = CONTAINER_OF(work->buffer.region, struct fabric_region, region);
    fi_addr_t address = CONTAINER_OF(work->pair, struct fabric_pair, rdma)->address;
    void *data = work_data(work), *descriptor = fi_mr_desc(region->registration);
    size_t length = work->buffer.length;

    if (work_is_receive(work))
        return fi_trecv(endpoint, data, length, descriptor, FI_ADDR_UNSPEC, work->place.key, 0,
                        work);
    if (work->kind != WORK_WRITE)
        return fi_tsend(endpoint, data, length, descriptor, address, work->place.key, work);
    return fi_writemsg(
        endpoint,
        &(struct fi_msg_rma){.msg_iov = &(struct iovec){data, length},
                             .desc = &descriptor,
                             .iov_count = 1,
                             .addr = address,
                             .rma_iov =
                                 &(struct fi_rma_iov){work->place.address, length, work->place.key},
                             .rma_iov_count = 1,
                             .context = work},
        FI_COMPLETION | FI_DELIVERY_COMPLETE);
}

static enum start_result fabric_start(struct work *work, struct error *error)
{
    struct fabric *fabric = fabric_of(work->pair->pair.transport);
    ssize_t result = submit(fabric->provider.endpoint, work);

    if (result == -FI_EAGAIN)
        return START_LATER;
    fabric->active_at = clock_now();
    return provider_check(&fabric->provider, result, "post to the endpoint", error) ? START_DONE
                                                                                    : START_FAILED;
}

/* A cancellation that comes too late fails, and the work then completes as usual. */
static bool fabric_close(struct rdma_pair *pair)
{
    struct fid_ep *endpoint = fabric_of(pair->pair.transport)->provider.endpoint;
    struct work *work;

    TAILQ_FOREACH (work, &pair->started, link)
        if (work_is_receive(work))
            (void)fi_cancel(&endpoint->fid, work);
    return false;
}

/* Returns true if some pair was not broken already. */
static bool break_all_pairs(struct fabric *fabric, const char *cause)
{
    struct rdma_pair *pair;
    bool any = false;

    LIST_FOREACH (pair, &fabric->rdma.pairs, link) {
        any |= !*pair->fault.text;
        rdma_fault(pair, cause);
    }
    return any;
}

static bool fail_completions(struct fabric *fabric, ssize_t result)
{
    struct error error;

    provider_check(&fabric->provider, result, "read the completion queue", &error);
    return break_all_pairs(fabric, error.text);
}

/*
 * An event may be about one dead peer, without saying which, so it is only kept to explain a
 * silence. But no pair can go on without memory. Returns true if that has broken some.
 */
static bool collect_events(struct fabric *fabric)
{
    struct error *trouble = &fabric->rdma.transport.trouble;
    bool any = false;

    while (!provider_check_events(&fabric->provider, trouble))
        any |= trouble->code == FI_ENOMEM && break_all_pairs(fabric, trouble->text);
    return any;
}

/* A failure without a context is the provider's own, and may explain the silence of some pair. */
static bool collect_failure(struct fabric *fabric)
{
    struct fi_cq_err_entry failure = {0};
    ssize_t count = fi_cq_readerr(fabric->provider.completions, &failure, 0);

    if (count == 1 && failure.op_context)
        work_complete(failure.op_context, 0, fabric->provider.library.strerror(failure.err));
    else if (count == 1)
        provider_check(&fabric->provider, -failure.err, "drive the endpoint",
                       &fabric->rdma.transport.trouble);
    return count == 1 || (count != -FI_EAGAIN && count < 0 && fail_completions(fabric, count));
}

/* Reading the queue is also what drives a provider with manual progress. */
static bool fabric_progress(struct rdma *rdma)
{
    struct fabric *fabric = fabric_of(&rdma->transport);
    struct fi_cq_msg_entry entries[COMPLETIONS_PER_POLL];
    ssize_t count = fi_cq_read(fabric->provider.completions, entries, COMPLETIONS_PER_POLL);

    if (count == -FI_EAGAIN || count == -FI_EINTR || count == 0)
        return false;
    if (count == -FI_EAVAIL)
        return collect_failure(fabric);
    if (count < 0)
        return fail_completions(fabric, count);
    for (ssize_t i = 0; i < count; i++) {
        struct work *work = entries[i].op_context;

        work_complete(work, MIN(entries[i].len, work->buffer.length), NULL);
    }
    fabric->active_at = clock_now();
    fabric->refused_sleep = false;
    return true;
}

/* A delay of 0 stops the timer. Any setting also makes its descriptor unreadable again. */
static void set_nap_timer(struct fabric *fabric, micros delay)
{
    /* The call fails only for bad arguments. */
    if (delay > 0 || fabric->nap_timer_set)
        (void)timerfd_settime(fabric->nap_timer, 0,
                              &(struct itimerspec){.it_value.tv_nsec = delay * 1000}, NULL);
    fabric->nap_timer_set = delay > 0;
}

static bool fabric_prepare_sleep(struct rdma *rdma)
{
    struct fabric *fabric = fabric_of(&rdma->transport);
    struct provider *provider = &fabric->provider;
    struct fid *completions = &provider->completions->fid;

    if (collect_events(fabric))
        return false;

    bool may_sleep = provider->wait_fd >= 0 && fi_trywait(provider->fabric, &completions, 1) == 0;

    /* A provider that keeps refusing, with nothing to show, must not keep the caller here. */
    fabric->refused_sleep = provider->wait_fd >= 0 && !may_sleep && !fabric->refused_sleep;
    if (fabric->refused_sleep)
        return false;
    set_nap_timer(fabric, may_sleep && !rdma->stalled
                              ? 0
                              : MIN(NAP_MIN + (clock_now() - fabric->active_at) / 8, NAP_MAX));
    return true;
}

static void free_region(struct fabric_region *self)
{
    if (self->registration)
        (void)fi_close(&self->registration->fid);
    free(self);
}

static bool register_region(struct provider *provider, struct fabric_region *self,
                            enum region_access access, struct error *error)
{
    size_t key_size = MAX(MIN(provider->info->domain_attr->mr_key_size, sizeof(uint64_t)), 1);
    /*
     * The key is used unless the provider chooses its own. It is cut to one bit less than the key
     * size.
     */
    uint64_t key;

    if (!seal_random(&key, sizeof key, error) ||
        !provider_check(provider,
                        fi_mr_reg(provider->domain, self->region.base, self->region.length,
                                  FI_SEND | FI_RECV | FI_WRITE |
                                      (access == REGION_REMOTE_WRITE ? FI_REMOTE_WRITE : 0),
                                  0, key >> (65 - 8 * key_size), 0, &self->registration, NULL),
                        "register memory", error))
        return false;
    if (provider_needs(provider, FI_MR_ENDPOINT) &&
        !(provider_check(provider, fi_mr_bind(self->registration, &provider->endpoint->fid, 0),
                         "bind memory to the endpoint", error) &&
          provider_check(provider, fi_mr_enable(self->registration), "enable memory", error)))
        return false;
    self->region.remote = (struct remote_place){
        fi_mr_key(self->registration),
        provider_needs(provider, FI_MR_VIRT_ADDR) ? (uintptr_t)self->region.base : 0};
    return true;
}

static struct region *fabric_register(struct transport *transport, void *base, size_t length,
                                      enum region_access access, struct error *error)
{
    struct fabric_region *self = memory_allocate(1, sizeof *self, error);

    if (!self)
        return NULL;
    self->region = (struct region){.base = base, .length = length};
    if (register_region(&fabric_of(transport)->provider, self, access, error))
        return &self->region;
    free_region(self);
    return NULL;
}

static bool fabric_deregister(struct transport *transport, struct region *region)
{
    struct fabric *fabric = fabric_of(transport);
    struct fabric_region *self = CONTAINER_OF(region, struct fabric_region, region);
    bool in_use;

    while ((in_use = fabric->provider.endpoint && rdma_region_in_use(&fabric->rdma, region)) &&
           fabric_progress(&fabric->rdma))
        continue;
    if (in_use)
        SLIST_INSERT_HEAD(&fabric->abandoned, self, link);
    else
        free_region(self);
    return !in_use;
}

static void fabric_destroy(struct transport *transport)
{
    struct fabric *fabric = fabric_of(transport);

    /* An endpoint does not close while memory is bound to it, nor memory while work uses it. */
    if (fabric->provider.endpoint && provider_needs(&fabric->provider, FI_MR_ENDPOINT) &&
        (!LIST_EMPTY(&fabric->rdma.pairs) || !SLIST_EMPTY(&fabric->abandoned)))
        return;
    provider_close_endpoint(&fabric->provider);
    rdma_close(&fabric->rdma);
    FOR_EACH_SAFE (SLIST, region, &fabric->abandoned, link)
        free_region(region);
    provider_close(&fabric->provider);
    io_close(&fabric->nap_timer);
    free(fabric->known.items);
    free(fabric);
}

static const struct transport_ops fabric_ops = {
    RDMA_SHARED_OPS,
    .kind = TRANSPORT_FABRIC,
    .leaves_strays = true,
    .destroy = fabric_destroy,
    .register_memory = fabric_register,
    .deregister_memory = fabric_deregister,
};

static const struct rdma_backend fabric_backend = {
    .pair_size = sizeof(struct fabric_pair),
    .matches_tags = true,
    .open = fabric_open,
    .connect = fabric_connect,
    .start = fabric_start,
    .close = fabric_close,
    .progress = fabric_progress,
    .prepare_sleep = fabric_prepare_sleep,
};

static bool open_provider(struct fabric *fabric, size_t offer,
                          const struct transport_options *options, struct error *error)
{
    const struct provider *first = &fabric_of(&fabric->rdma.first->transport)->provider;
    struct provider *provider = &fabric->provider;
    struct transport *transport = &fabric->rdma.transport;
    micros began_at = clock_now();

    fabric->nap_timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
    if (fabric->nap_timer < 0)
        return FAIL_ERRNO(error, "cannot create a timer");
    if (provider == first ? !provider_open(provider, options, error)
                          : !provider_open_rail(provider, first, offer, options, error))
        return false;
    fabric->rdma.piece_max = provider->info->ep_attr->max_msg_size;
    fabric->rdma.home = fabric_offer_address(provider->info);
    fabric->virtual_network = provider_virtual_network(provider);
    fabric->active_at = clock_now();
    snprintf(fabric->name, sizeof fabric->name, "fabric:%s", provider->name);
    if (provider == first)
        snprintf(transport->device, sizeof transport->device, "%s on %s, loaded in %.2f s",
                 provider->info->fabric_attr->prov_name, provider->info->domain_attr->name,
                 clock_seconds(fabric->active_at - began_at));
    else
        snprintf(transport->device, sizeof transport->device, "%s",
                 provider->info->domain_attr->name);
    return rdma_wake_on(&fabric->rdma, fabric->nap_timer, error) &&
           (provider->wait_fd < 0 || rdma_wake_on(&fabric->rdma, provider->wait_fd, error));
}

/* `first` is NULL for the first rail, which takes offer 0. */
static struct fabric *open_rail(struct rdma *first, size_t offer,
                                const struct transport_options *options, struct error *error)
{
    struct fabric *fabric = memory_allocate(1, sizeof *fabric, error);

    if (!fabric)
        return NULL;
    fabric->rdma.transport.ops = &fabric_ops;
    fabric->rdma.transport.name = fabric->name;
    fabric->rdma.backend = &fabric_backend;
    fabric->nap_timer = -1;
    if (rdma_open(&fabric->rdma, first, error) && open_provider(fabric, offer, options, error))
        return fabric;
    fabric_destroy(&fabric->rdma.transport);
    return NULL;
}

/* Only the first rail is needed. A later one that fails is done without. */
struct transport *fabric_create(const struct transport_options *options, struct error *error)
{
    struct fabric *first = open_rail(NULL, 0, options, error), *rail;

    if (!first)
        return NULL;

    struct transport *transport = &first->rdma.transport;
    bool locks = provider_needs(&first->provider, FI_MR_ALLOCATED);
    size_t reserve = provider_locked_bytes(&first->provider);

    for (size_t offer = 1; offer < first->provider.offers.count; offer++)
        if ((!locks || devices_check_room(transport_count_rails(transport) + 1, options, reserve,
                                          &transport->shortfall)) &&
            (rail = open_rail(&first->rdma, offer, options, &transport->shortfall)))
            rdma_add_rail(&rail->rdma);
    if ((!locks || devices_limit_pool(transport, options, reserve, error)) &&
        rdma_listen(&first->rdma, options, error))
        return transport;
    fabric_destroy(transport);
    return NULL;
}
