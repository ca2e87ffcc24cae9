#include "api/message/bulk_transfer.h"

#include "api/support/log.h"

/* A group's transfer has an id without this bit. */
#define BULK_ID_BIT (UINT32_C(1) << 31)

static struct transfer_params params_for(uint32_t slots, bool encrypt)
{
    return (struct transfer_params){.block_size = BULK_BLOCK_SIZE,
                                    .window = slots / 2,
                                    .slots = slots,
                                    .slots_max = slots,
                                    .encrypt = encrypt};
}

size_t bulk_transfer_pool_size(uint32_t slots)
{
    const struct transfer_params params = params_for(slots, true);

    return slots * codec_packed_size_max(&params);
}

static struct buffer *begin_packet(struct packet *packet, enum bulk_packet kind)
{
    wire_put_u8(packet_begin(packet, TOPIC_BULK), (uint8_t)kind);
    return &packet->head;
}

static void send_word(const struct bulk_transfer *self, enum bulk_packet kind)
{
    struct packet packet;

    begin_packet(&packet, kind);
    peers_send(self->context->peers, self->rank, &packet);
}

/* The engine tries again and again, and there is no other supplier to turn to. */
static void take_trouble(struct bulk_transfer *self, const char *cause)
{
    micros now = clock_now();
    struct error loss;

    error_set(&loss, "rank %d is lost: cannot get blocks from it: %s", self->rank, cause);
    if (self->troubled_at == 0) {
        log_line(RELAYCP_LOG_WARN, self->context->rank, "cannot get blocks from rank %d: %s",
                 self->rank, cause);
        self->troubled_at = now;
    }
    if (now - self->troubled_at >= self->context->silence_limit)
        peers_declare_dead(self->context->peers, self->rank, loss.text);
}

static void on_link_event(struct link_observer *observer, const struct link_event *event)
{
    struct bulk_transfer *self = CONTAINER_OF(observer, struct bulk_transfer, observer);

    if (self->sends || event->host != (host_id)self->rank || bulk_transfer_is_idle(self))
        return;
    if (event->kind == LINK_EVENT_NEEDS_CALL)
        send_word(self, BULK_CALL);
    else if (event->kind == LINK_EVENT_TROUBLE)
        take_trouble(self, event->cause);
}

static void on_failed(void *argument, const struct error *cause)
{
    const struct bulk_transfer *self = argument;

    loop_abort(self->context->loop, cause);
}

static void on_advanced(void *argument)
{
    const struct bulk_transfer *self = argument;
    const struct listed_message *first = STAILQ_FIRST(&self->messages.list);

    if (first && first->end_block <= transfer_low(self->transfer))
        timer_soon(self->review);
}

static void on_released(void *argument, uint64_t floor)
{
    struct bulk_transfer *self = argument;

    self->released = floor;
    timer_soon(self->review);
}

/* Two ranks need no coordinator: their plan is a chain of two, and never changes. */
static void follow_plan(const struct bulk_transfer *self)
{
    transfer_on_plan(self->transfer, &(struct plan){.number = 1,
                                                    .schedule = SCHEDULE_CHAIN,
                                                    .members = 2,
                                                    .position = self->sends ? 0 : 1,
                                                    .window = self->slots / 2,
                                                    .supplier_count = self->sends ? 0 : 1,
                                                    .suppliers = {{0, (host_id)self->rank}}});
}

bool bulk_transfer_open(struct bulk_transfer *self, const relaycp_request *request, uint64_t serial,
                        uint64_t first_block, struct error *error)
{
    relaycp_context *context = self->context;
    int rank = request->message.rank;
    host_id sender = (host_id)(self->sends ? context->rank : rank);
    host_id receiver = (host_id)(self->sends ? rank : context->rank);
    STACK_BUFFER(salt, sizeof(uint32_t) + sizeof serial);

    if (!context_start_workers(context, error))
        return false;

    struct transfer_config config = {.id = BULK_ID_BIT | (sender * RELAYCP_RANKS_MAX + receiver),
                                     .self = (host_id)context->rank,
                                     .source = sender,
                                     .params =
                                         params_for(self->slots, request->mode == SEND_SEALED),
                                     .ledger_wrap = MESSAGE_LIST_CHECKSUMS_KEPT,
                                     .loop = context->loop,
                                     .links = context->links,
                                     .workers = context->workers,
                                     .pool = &self->pool,
                                     .origin_io = self->sends ? &self->messages.io : NULL,
                                     .sink_io = self->sends ? NULL : &self->messages.io,
                                     .observer = &self->observer,
                                     .origin_failed = on_failed,
                                     .sink_failed = on_failed,
                                     .advanced = on_advanced,
                                     .released = on_released,
                                     .context = self};
    self->rank = rank;
    self->serial = serial;
    self->observer.tell = on_link_event;
    self->acknowledged = self->released = self->bytes = 0;
    self->troubled_at = 0;
    message_list_init(&self->messages, &context->staging);
    self->messages.block_size = BULK_BLOCK_SIZE;
    self->messages.blocks = first_block;
    wire_put_u32(&salt, config.id);
    wire_put_u64(&salt, serial);
    if (!(peers_introduce(context->peers, rank) ||
          FAIL(error, "cannot take the addresses of rank %d", rank)) ||
        !key_derive(&context->key, buffer_span(&salt), "relaycp bulk", &config.key, error) ||
        !(self->transfer = transfer_create(&config, error)))
        return false;
    transfer_on_settled(self->transfer, first_block);
    follow_plan(self);
    return true;
}

static void end_first(struct bulk_transfer *self, const struct api_error *failure)
{
    relaycp_request *request = STAILQ_FIRST(&self->messages.list)->subject;

    message_list_drop_first(&self->messages);
    request->is_in_transfer = false;
    request_end(request, failure);
    self->used_at = clock_now();
}

/* A send whose message has been received is a success, even if its receiver has left since. */
static void on_retired(void *argument)
{
    struct bulk_transfer *self = argument;

    transfer_destroy(self->transfer);
    self->transfer = NULL;
    self->is_closing = false;
    for (const struct listed_message *first; (first = STAILQ_FIRST(&self->messages.list));)
        end_first(self, self->sends && first->number < self->acknowledged
                            ? NULL
                            : peers_loss(self->context->peers, self->rank));
    timer_soon(self->review);
    progress_notify(&self->context->progress);
}

void bulk_transfer_close(struct bulk_transfer *self)
{
    self->is_closing = true;
    transfer_retire(self->transfer, on_retired);
}

void bulk_transfer_free(struct bulk_transfer *self)
{
    pool_free(&self->pool);
}

bool bulk_transfer_add(struct bulk_transfer *self, relaycp_request *request, struct error *error)
{
    struct listed_message *message =
        message_list_add(&self->messages, request->message.length, error);
    struct packet packet;

    if (!message)
        return false;
    message->memory = request->buffer;
    message->subject = request;
    request->is_in_transfer = true;
    self->used_at = clock_now();
    if (self->sends) {
        transfer_on_offer(self->transfer, 0, message->end_block);
        send_word(self, BULK_START);
        return true;
    }
    request_move(request, NULL);
    wire_put_u64(begin_packet(&packet, BULK_FETCH), request->serial);
    wire_put_u64(&packet.head, self->serial);
    wire_put_u64(&packet.head, message->first_block);
    peers_send(self->context->peers, self->rank, &packet);
    return true;
}

bool bulk_transfer_acknowledge(struct bulk_transfer *self)
{
    const struct listed_message *message = message_list_find(&self->messages, self->acknowledged);

    if (!message)
        return false;
    self->acknowledged++;
    if (self->sends)
        transfer_on_settled(self->transfer, message->end_block);
    else
        transfer_on_room(self->transfer, message->end_block, false);
    return true;
}

void bulk_transfer_review(struct bulk_transfer *self)
{
    if (!self->transfer || self->is_closing)
        return;

    uint64_t done = self->sends ? self->released : transfer_low(self->transfer);
    for (const struct listed_message *first;
         (first = STAILQ_FIRST(&self->messages.list)) && first->end_block <= done;) {
        if (!self->sends)
            send_word(self, BULK_RECEIVED);
        peers_record_progress(self->context->peers, self->rank);
        self->troubled_at = 0;
        end_first(self, NULL);
    }
    if (peers_loss(self->context->peers, self->rank))
        bulk_transfer_close(self);
}

bool bulk_transfer_has_moved(struct bulk_transfer *self)
{
    uint64_t before = self->bytes;

    if (self->transfer)
        self->bytes = transfer_totals(self->transfer, self->sends ? SIDE_ORIGIN : SIDE_SINK).bytes;
    if (self->bytes == before)
        return false;
    self->troubled_at = 0;
    self->used_at = clock_now();
    return true;
}
