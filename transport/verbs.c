/*
 * The verbs transport, on rdma-core. Each pair is a reliable connected queue pair with its own
 * completion queue.
 */
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "base/io.h"
#include "base/seal.h"
#include "transport/devices.h"
#include "transport/rdma.h"
#include "transport/verbs_port.h"

enum {
    COMPLETIONS_PER_POLL = 32,
    SEQUENCE_MASK = 0xffffff, /* Queue pair numbers and packet sequence numbers have 24 bits. */
    RETRIES = 7,
    /*
     * A lost last packet is sent again after 4.096 µs times 2 to this power: 67 ms, or 0.54 s. The
     * pair breaks after eight such waits. The command then dials again, but the library would lose
     * a rank, so it waits longer.
     */
    ACK_TIMEOUT = 14,
    ACK_TIMEOUT_IN_LIBRARY = 17,
    HOP_LIMIT = 64,
};

struct verbs {
    struct rdma rdma;
    struct verbs_library library;
    struct verbs_port port;
    struct ibv_pd *domain;
    struct ibv_comp_channel *channel;
    uint8_t traffic_class;
    uint8_t service_level;
    uint8_t ack_timeout;
};

struct verbs_pair {
    struct rdma_pair rdma;
    struct ibv_cq *completions;
    struct ibv_qp *queues;
    uint32_t first_sequence;
    bool armed; /* The next completion will signal the completion channel. */
};

struct verbs_region {
    struct region region;
    struct ibv_mr *registration;
};

static struct verbs *verbs_of(const struct transport *transport)
{
    return CONTAINER_OF(transport, struct verbs, rdma.transport);
}

static struct verbs_pair *pair_of(struct rdma_pair *pair)
{
    return CONTAINER_OF(pair, struct verbs_pair, rdma);
}

static bool modify(struct verbs_pair *self, struct ibv_qp_attr attributes, int mask,
                   struct error *error)
{
    errno =
        verbs_of(self->rdma.pair.transport)->library.ibv_modify_qp(self->queues, &attributes, mask);
    return errno == 0 || FAIL_ERRNO(error, "cannot connect a queue pair");
}

static bool make_queues(struct verbs *verbs, struct verbs_pair *self, struct error *error)
{
    self->completions = verbs->library.ibv_create_cq(
        verbs->port.context, SENDS_STARTED_MAX + PACKETS_IN, self, verbs->channel, 0);
    if (self->completions)
        self->queues = verbs->library.ibv_create_qp(
            verbs->domain, &(struct ibv_qp_init_attr){.send_cq = self->completions,
                                                      .recv_cq = self->completions,
                                                      .cap = {.max_send_wr = SENDS_STARTED_MAX,
                                                              .max_recv_wr = PACKETS_IN,
                                                              .max_send_sge = 1,
                                                              .max_recv_sge = 1},
                                                      .qp_type = IBV_QPT_RC,
                                                      .sq_sig_all = 1});
    if (self->queues)
        return true;
    error_set_errno(error, "cannot create a queue pair");
    if (error->code == ENOMEM)
        devices_advise_memlock(error);
    return false;
}

/*
 * The queue pair asks for no remote access until it is trusted. Its partition is provisional until
 * the other end has listed its own.
 */
static bool verbs_open(struct rdma_pair *pair, struct buffer *hello, struct error *error)
{
    struct verbs *verbs = verbs_of(pair->pair.transport);
    struct verbs_pair *self = pair_of(pair);
    const struct verbs_port *port = &verbs->port;

    if (!verbs_refresh_port(&verbs->library, &verbs->port, error) ||
        !make_queues(verbs, self, error) ||
        !seal_random(&self->first_sequence, sizeof self->first_sequence, error) ||
        !modify(self,
                (struct ibv_qp_attr){.qp_state = IBV_QPS_INIT,
                                     .pkey_index = port->partitions[0].index,
                                     .port_num = port->number},
                IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS, error))
        return false;
    self->first_sequence &= SEQUENCE_MASK;
    wire_put_u8(hello, verbs_is_roce(port));
    buffer_append(hello, port->gid.raw, sizeof port->gid.raw);
    wire_put_u16(hello, port->attributes.lid);
    wire_put_u32(hello, port->attributes.active_mtu);
    wire_put_u32(hello, self->queues->qp_num);
    wire_put_u32(hello, self->first_sequence);
    verbs_put_partitions(hello, port);
    return true;
}

static bool verbs_connect(struct rdma_pair *pair, struct reader *hello, struct error *error)
{
    const struct verbs *verbs = verbs_of(pair->pair.transport);
    const struct verbs_port *port = &verbs->port;
    struct ibv_qp_attr receiving = {
        .qp_state = IBV_QPS_RTR,
        .ah_attr = {.is_global =
                        verbs_is_roce(port) || (port->attributes.flags & IBV_QPF_GRH_REQUIRED),
                    .grh = {.sgid_index = port->gid_index,
                            .hop_limit = HOP_LIMIT,
                            .traffic_class = verbs->traffic_class},
                    .sl = verbs->service_level,
                    .port_num = port->number}};
    /* A missing receive is not retried, so that a bug in the credits cannot hide. */
    const struct ibv_qp_attr sending = {.qp_state = IBV_QPS_RTS,
                                        .sq_psn = pair_of(pair)->first_sequence,
                                        .timeout = verbs->ack_timeout,
                                        .retry_cnt = RETRIES,
                                        .rnr_retry = 0};
    union ibv_gid *gid = &receiving.ah_attr.grh.dgid;

    bool is_roce = wire_get_u8(hello);
    wire_get_raw(hello, gid->raw, sizeof gid->raw);
    receiving.ah_attr.dlid = wire_get_u16(hello);
    receiving.path_mtu = wire_get_bounded(hello, IBV_MTU_256, IBV_MTU_4096);
    receiving.path_mtu = MIN(receiving.path_mtu, port->attributes.active_mtu);
    receiving.dest_qp_num = wire_get_bounded(hello, 0, SEQUENCE_MASK);
    receiving.rq_psn = wire_get_bounded(hello, 0, SEQUENCE_MASK);

    const struct partition *partition = verbs_agree_on_partition(hello, port);
    if (!reader_finished(hello))
        return FAIL(error, "the other end is not relaycp over verbs");
    if (is_roce != verbs_is_roce(port) ||
        IN6_IS_ADDR_V4MAPPED(gid->raw) != IN6_IS_ADDR_V4MAPPED(port->gid.raw))
        return FAIL(error, "the ends are on different kinds of RDMA network; see --interface");
    if (!partition)
        return FAIL(error, "the ends share no partition in which one of them is a full member");
    receiving.pkey_index = partition->index;
    return modify(pair_of(pair), receiving,
                  IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                      IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
                  error) &&
           modify(pair_of(pair), sending,
                  IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                      IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC,
                  error);
}

static void verbs_trust(struct pair *pair)
{
    struct rdma_pair *self = rdma_wake(pair);
    struct error error;

    if (!modify(pair_of(self),
                (struct ibv_qp_attr){.qp_state = IBV_QPS_RTS,
                                     .qp_access_flags = IBV_ACCESS_REMOTE_WRITE},
                IBV_QP_STATE | IBV_QP_ACCESS_FLAGS, &error))
        rdma_fault(self, error.text);
}

static enum start_result verbs_start(struct work *work, struct error *error)
{
    struct ibv_qp *queues = pair_of(work->pair)->queues;
    struct ibv_sge part = {
        (uintptr_t)work_data(work), (uint32_t)work->buffer.length,
        CONTAINER_OF(work->buffer.region, struct verbs_region, region)->registration->lkey};

    if (work->kind == WORK_PACKET_IN) {
        struct ibv_recv_wr request = {.wr_id = (uintptr_t)work, .sg_list = &part, .num_sge = 1};

        errno = ibv_post_recv(queues, &request, &(struct ibv_recv_wr *){NULL});
    } else {
        struct ibv_send_wr request = {.wr_id = (uintptr_t)work,
                                      .sg_list = &part,
                                      .num_sge = 1,
                                      .opcode = work->kind == WORK_WRITE ? IBV_WR_RDMA_WRITE
                                                                         : IBV_WR_SEND,
                                      .wr.rdma = {work->place.address, (uint32_t)work->place.key}};

        errno = ibv_post_send(queues, &request, &(struct ibv_send_wr *){NULL});
    }
    if (errno == 0)
        return START_DONE;
    error_set_errno(error, "cannot post to a queue pair");
    return START_FAILED;
}

/* Destroying fails only while something still uses the object, which this order rules out. */
static bool verbs_close(struct rdma_pair *pair)
{
    const struct verbs_library *library = &verbs_of(pair->pair.transport)->library;
    struct verbs_pair *self = pair_of(pair);

    if (self->queues)
        (void)library->ibv_destroy_qp(self->queues);
    if (self->completions)
        (void)library->ibv_destroy_cq(self->completions);
    return true;
}

static bool collect(const struct verbs *verbs, struct verbs_pair *self)
{
    struct ibv_wc completions[COMPLETIONS_PER_POLL];
    int count = ibv_poll_cq(self->completions, COMPLETIONS_PER_POLL, completions);

    if (count < 0)
        rdma_fault(&self->rdma, "cannot read the completion queue");
    for (int i = 0; i < count; i++) {
        const struct ibv_wc *completion = &completions[i];

        /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
        work_complete((struct work *)(uintptr_t)completion->wr_id, completion->byte_len,
                      completion->status == IBV_WC_SUCCESS
                          ? NULL
                          : verbs->library.ibv_wc_status_str(completion->status));
    }
    return count != 0;
}

static bool is_live(struct rdma_pair *pair)
{
    return pair_of(pair)->completions && pair->state != RDMA_REPORTED_BROKEN;
}

static bool verbs_progress(struct rdma *rdma)
{
    struct rdma_pair *pair;
    bool progressed = false;

    LIST_FOREACH (pair, &rdma->pairs, link)
        progressed |= is_live(pair) && collect(verbs_of(&rdma->transport), pair_of(pair));
    return progressed;
}

/* Arming signals only later completions, so a queue must be polled once more after it. */
static bool verbs_prepare_sleep(struct rdma *rdma)
{
    struct verbs *verbs = verbs_of(&rdma->transport);
    struct ibv_cq *signalled;
    struct rdma_pair *pair;
    void *owner;
    bool settled = true;

    while (verbs->library.ibv_get_cq_event(verbs->channel, &signalled, &owner) == 0) {
        verbs->library.ibv_ack_cq_events(signalled, 1);
        ((struct verbs_pair *)owner)->armed = false;
    }
    LIST_FOREACH (pair, &rdma->pairs, link) {
        if (!is_live(pair) || pair_of(pair)->armed)
            continue;
        if (ibv_req_notify_cq(pair_of(pair)->completions, 0) != 0)
            rdma_fault(pair, "cannot arm the completion queue");
        pair_of(pair)->armed = true;
        settled = false;
    }
    return settled;
}

/* A tagged receive is filled by a remote write, so nearly all memory must allow those. */
static struct region *verbs_register(struct transport *transport, void *base, size_t length,
                                     enum region_access access, struct error *error)
{
    struct verbs *verbs = verbs_of(transport);
    struct verbs_region *self = memory_allocate(1, sizeof *self, error);

    if (!self)
        return NULL;
    self->registration = verbs->library.ibv_reg_mr(
        verbs->domain, base, length,
        IBV_ACCESS_LOCAL_WRITE | (access == REGION_PRIVATE ? 0 : IBV_ACCESS_REMOTE_WRITE));
    if (!self->registration) {
        error_set_errno(error, "cannot register memory with %s", verbs->port.context->device->name);
        devices_advise_memlock(error);
        free(self);
        return NULL;
    }
    self->region = (struct region){base, length, {self->registration->rkey, (uintptr_t)base}};
    return &self->region;
}

static bool verbs_deregister(struct transport *transport, struct region *region)
{
    struct verbs_region *self = CONTAINER_OF(region, struct verbs_region, region);
    bool released = verbs_of(transport)->library.ibv_dereg_mr(self->registration) == 0;

    free(self);
    return released;
}

static void verbs_destroy(struct transport *transport)
{
    struct verbs *verbs = verbs_of(transport);

    rdma_close(&verbs->rdma);
    if (verbs->channel)
        (void)verbs->library.ibv_destroy_comp_channel(verbs->channel);
    if (verbs->domain)
        (void)verbs->library.ibv_dealloc_pd(verbs->domain);
    if (verbs->port.context)
        (void)verbs->library.ibv_close_device(verbs->port.context);
    free(verbs);
}

static const struct transport_ops verbs_ops = {
    RDMA_SHARED_OPS,
    .kind = TRANSPORT_VERBS,
    .destroy = verbs_destroy,
    .register_memory = verbs_register,
    .deregister_memory = verbs_deregister,
    .trust = verbs_trust,
};

static const struct rdma_backend verbs_backend = {
    .pair_size = sizeof(struct verbs_pair),
    .open = verbs_open,
    .connect = verbs_connect,
    .start = verbs_start,
    .close = verbs_close,
    .progress = verbs_progress,
    .prepare_sleep = verbs_prepare_sleep,
};

/*
 * Before Linux 5.12, a fork leaves the device with the child's copy of each page that the parent
 * then writes to. libibverbs can keep such pages from children, but not once some other user has
 * registered memory. Its call takes no lock of its own.
 */
static bool make_fork_safe(const struct verbs_library *library)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

    pthread_mutex_lock(&lock);
    int result = library->ibv_fork_init();
    pthread_mutex_unlock(&lock);
    return result == 0;
}

static bool set_up_port(struct verbs *verbs, struct error *error)
{
    const struct verbs_port *port = &verbs->port;

    if (!(verbs->domain = verbs->library.ibv_alloc_pd(port->context)) ||
        !(verbs->channel = verbs->library.ibv_create_comp_channel(port->context)))
        return FAIL_ERRNO(error, "cannot use %s", port->context->device->name);
    verbs->rdma.piece_max = port->attributes.max_msg_sz;
    if (verbs_is_roce(port))
        verbs->rdma.home = verbs_port_address(port);
    else
        rdma_set_network(&verbs->rdma,
                         (struct span){port->gid.raw, sizeof port->gid.global.subnet_prefix});
    snprintf(verbs->rdma.transport.device, sizeof verbs->rdma.transport.device,
             "%s port %u, GID %u, MTU %u", port->context->device->name, port->number,
             port->gid_index, 128U << port->attributes.active_mtu);
    return io_set_nonblocking(port->context->async_fd, error) &&
           io_set_nonblocking(verbs->channel->fd, error) &&
           rdma_wake_on(&verbs->rdma, verbs->channel->fd, error);
}

/* Takes the port's context over, also on failure. `first` is NULL for the first rail. */
static struct rdma *open_rail(const struct verbs_library *library, const struct verbs_port *port,
                              struct rdma *first, const struct transport_options *options,
                              struct error *error)
{
    struct verbs *verbs = memory_allocate(1, sizeof *verbs, error);

    if (!verbs) {
        (void)library->ibv_close_device(port->context);
        return NULL;
    }
    verbs->rdma.transport.ops = &verbs_ops;
    verbs->rdma.transport.name = "verbs";
    verbs->rdma.backend = &verbs_backend;
    verbs->library = *library;
    verbs->port = *port;
    verbs->traffic_class = options->traffic_class;
    verbs->service_level = options->service_level;
    verbs->ack_timeout = options->in_library ? ACK_TIMEOUT_IN_LIBRARY : ACK_TIMEOUT;
    if (rdma_open(&verbs->rdma, first, error) &&
        (!first ||
         devices_check_room(transport_count_rails(&first->transport) + 1, options, 0, error)) &&
        set_up_port(verbs, error))
        return &verbs->rdma;
    verbs_destroy(&verbs->rdma.transport);
    return NULL;
}

/* Only the first rail is needed. A later one that fails is done without. */
static struct rdma *open_rails(const struct verbs_library *library,
                               const struct transport_options *options, struct error *error)
{
    struct verbs_ports *ports = memory_allocate(1, sizeof *ports, error);

    if (!ports || !verbs_choose_ports(library, options, ports, error)) {
        free(ports);
        return NULL;
    }

    struct rdma *first = open_rail(library, &ports->items[0], NULL, options, error), *rail;
    for (size_t i = 1; i < ports->count; i++) {
        if (!first)
            (void)library->ibv_close_device(ports->items[i].context);
        else if ((rail = open_rail(library, &ports->items[i], first, options,
                                   &first->transport.shortfall)))
            rdma_add_rail(rail);
    }
    free(ports);
    return first;
}

struct transport *verbs_create(const struct transport_options *options, struct error *error)
{
    struct verbs_library library;

    if (!verbs_load(&library, error))
        return NULL;

    /* The command only vforks. */
    bool fork_safe = !options->in_library || make_fork_safe(&library);
    struct rdma *first = open_rails(&library, options, error);
    if (!first)
        return NULL;

    struct transport *transport = &first->transport;
    size_t described = strlen(transport->device);
    if (!fork_safe)
        snprintf(transport->device + described, sizeof transport->device - described,
                 "; to fork, set RDMAV_FORK_SAFE=1");
    if (devices_limit_pool(transport, options, 0, error) && rdma_listen(first, options, error))
        return transport;
    verbs_destroy(transport);
    return NULL;
}
