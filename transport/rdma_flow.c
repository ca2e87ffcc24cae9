/* A packet is one byte, which counts the credits that it gives back, and then whole records. */
#include "transport/rdma_flow.h"

#include <sys/mman.h>

#define PACKET_MEMORY_SIZE ((size_t)(PACKETS_IN + PACKETS_OUT) * PACKET_SIZE)

enum {
    RECORDS_SIZE_MAX = PACKET_SIZE - 1,
    /* Both ends ask before they send, so a queue this long means a peer that does not read. */
    QUEUED_MAX = 16384,
};

enum record_kind {
    RECORD_MESSAGE = 1,
    RECORD_ADVERT,
    RECORD_NOTICE, /* The write before this record has filled a receive. */
};

struct rdma_pair *rdma_wake(struct pair *pair)
{
    struct rdma_pair *self = CONTAINER_OF(pair, struct rdma_pair, pair);

    busy_add(&rdma_of(pair->transport)->busy, &self->busy);
    return self;
}

void rdma_fault(struct rdma_pair *self, const char *cause)
{
    if (!*self->fault.text)
        error_set(&self->fault, "%s", cause);
    rdma_wake(&self->pair);
}

static bool is_packet(const struct work *work)
{
    return work->kind == WORK_PACKET_IN || work->kind == WORK_PACKET_OUT;
}

static void free_work(struct work *work)
{
    if (is_packet(work))
        return;
    buffer_free(&work->records);
    free(work);
}

void rdma_flow_init(struct rdma_pair *self)
{
    TAILQ_INIT(&self->unposted);
    TAILQ_INIT(&self->queued);
    TAILQ_INIT(&self->started);
    TAILQ_INIT(&self->advertised);
    TAILQ_INIT(&self->done);
    self->credits = PACKETS_IN;
}

static void await_packet(struct rdma_pair *self, struct work *packet)
{
    packet->pending = true;
    TAILQ_INSERT_TAIL(&self->unposted, packet, link);
}

bool rdma_flow_make_packets(struct rdma_pair *self, struct error *error)
{
    struct rdma *rdma = rdma_of(self->pair.transport);

    if (!(self->packet_memory = memory_map_buffers(PACKET_MEMORY_SIZE, error)) ||
        !(self->packet_region = rdma->transport.ops->register_memory(
              &rdma->transport, self->packet_memory, PACKET_MEMORY_SIZE, REGION_PRIVATE, error)))
        return false;
    self->first_tag = rdma->next_tag;
    rdma->next_tag += PACKETS_IN;
    for (size_t i = 0; i < PACKETS_IN + PACKETS_OUT; i++) {
        struct work packet = {
            .kind = i < PACKETS_IN ? WORK_PACKET_IN : WORK_PACKET_OUT,
            .pair = self,
            .buffer = {self->packet_region, i * PACKET_SIZE, .length = PACKET_SIZE},
            .place.key = self->first_tag + i};

        if (i < PACKETS_IN) {
            self->incoming[i] = packet;
            await_packet(self, &self->incoming[i]);
        } else {
            self->outgoing[i - PACKETS_IN] = packet;
        }
    }
    return true;
}

void rdma_flow_free(struct rdma_pair *self)
{
    struct transport *transport = self->pair.transport;

    TAILQ_CONCAT(&self->done, &self->unposted, link);
    TAILQ_CONCAT(&self->done, &self->queued, link);
    TAILQ_CONCAT(&self->done, &self->started, link);
    TAILQ_CONCAT(&self->done, &self->advertised, link);
    FOR_EACH_SAFE (TAILQ, work, &self->done, link)
        free_work(work);
    free(self->adverts.items);
    if (self->packet_memory &&
        (!self->packet_region || transport->ops->deregister_memory(transport, self->packet_region)))
        munmap(self->packet_memory, PACKET_MEMORY_SIZE);
}

/* Appends a copy of `model` to `list`. If it cannot, it breaks the pair and returns NULL. */
static struct work *add_work(struct rdma_pair *self, struct works *list, struct work model)
{
    bool full = list == &self->queued && self->queued_count == QUEUED_MAX;
    struct work *work = full ? NULL : malloc(sizeof *work);

    if (!work) {
        rdma_fault(self, full ? "the other end does not read" : "out of memory");
        return NULL;
    }
    *work = model;
    work->pair = self;
    TAILQ_INSERT_TAIL(list, work, link);
    self->queued_count += list == &self->queued;
    return work;
}

static void add_record(struct rdma_pair *self, const struct buffer *record)
{
    struct work *last = TAILQ_LAST(&self->queued, works);

    if (!last || last->kind != WORK_RECORDS ||
        last->records.length + record->length > RECORDS_SIZE_MAX)
        last = add_work(self, &self->queued, (struct work){.kind = WORK_RECORDS});
    if (!last)
        return;
    buffer_append(&last->records, record->data, record->length);
    if (last->records.failed)
        rdma_fault(self, "out of memory");
}

static void add_advert_or_notice(struct rdma_pair *self, enum record_kind kind,
                                 struct advert advert)
{
    STACK_BUFFER(record, 1 + sizeof advert);

    wire_put_u8(&record, (uint8_t)kind);
    wire_put_u64(&record, advert.tag);
    wire_put_u64(&record, advert.capacity);
    if (kind == RECORD_ADVERT) {
        wire_put_u64(&record, advert.place.key);
        wire_put_u64(&record, advert.place.address);
    }
    add_record(self, &record);
}

void rdma_post(struct pair *pair, struct span message)
{
    struct rdma_pair *self = rdma_wake(pair);
    STACK_BUFFER(record, RECORDS_SIZE_MAX);

    wire_put_u8(&record, RECORD_MESSAGE);
    wire_put_blob(&record, message);
    if (message.length > PAIR_MESSAGE_MAX)
        rdma_fault(self, "a message is too long to send");
    else
        add_record(self, &record);
}

void rdma_receive(struct pair *pair, uint64_t tag, struct pair_buffer buffer)
{
    struct rdma_pair *self = rdma_wake(pair);
    struct rdma *rdma = rdma_of(self->pair.transport);
    struct work receive = {
        .kind = WORK_RECEIVE, .buffer = buffer, .cookie = tag, .has_event = true};

    if (rdma->backend->matches_tags) {
        receive.place.key = rdma->next_tag++;
        receive.buffer.length = MIN(buffer.length, rdma->piece_max);
    } else {
        receive.place = buffer.region->remote;
        receive.place.address += buffer.offset;
    }
    if (self->receive_count++ == PAIR_RECEIVES_MAX)
        rdma_fault(self, "no room for another receive");
    else if (add_work(self, rdma->backend->matches_tags ? &self->unposted : &self->advertised,
                      receive))
        add_advert_or_notice(self, RECORD_ADVERT,
                             (struct advert){tag, receive.place, receive.buffer.length});
}

void rdma_write(struct pair *pair, struct pair_buffer buffer, struct remote_place place,
                uint64_t cookie)
{
    struct rdma_pair *self = rdma_wake(pair);
    struct work piece = {.kind = WORK_WRITE, .buffer = buffer, .place = place, .cookie = cookie};
    size_t left = buffer.length;

    do {
        piece.buffer.length = MIN(left, rdma_of(self->pair.transport)->piece_max);
        left -= piece.buffer.length;
        piece.has_event = left == 0;
        add_work(self, buffer.length > 0 ? &self->queued : &self->done, piece);
        piece.buffer.offset += piece.buffer.length;
        piece.place.address += piece.buffer.length;
    } while (left > 0);
}

static bool take_advert(struct rdma_pair *self, uint64_t tag, struct advert *advert)
{
    for (size_t i = 0; i < self->adverts.count; i++) {
        *advert = self->adverts.items[i];
        if (advert->tag == tag) {
            self->adverts.items[i] = self->adverts.items[--self->adverts.count];
            return true;
        }
    }
    return false;
}

void rdma_send(struct pair *pair, uint64_t tag, struct pair_buffer buffer, uint64_t cookie)
{
    struct rdma_pair *self = rdma_wake(pair);
    struct rdma *rdma = rdma_of(self->pair.transport);
    struct advert advert;

    if (rdma->backend->matches_tags && buffer.length > rdma->piece_max) {
        rdma_fault(self, "the provider cannot send a block this large; lower --block-size");
    } else if (!take_advert(self, tag, &advert) || buffer.length > advert.capacity) {
        rdma_fault(self, "the other end has not asked for this data");
    } else if (rdma->backend->matches_tags) {
        add_work(self, &self->queued,
                 (struct work){.kind = WORK_SEND,
                               .buffer = buffer,
                               .place = advert.place,
                               .cookie = cookie,
                               .has_event = true});
    } else {
        rdma_write(pair, buffer, advert.place, cookie);
        add_advert_or_notice(self, RECORD_NOTICE,
                             (struct advert){.tag = tag, .capacity = buffer.length});
    }
}

/* Moves the work from `list`, which may be NULL, to the device. Returns false if it stays. */
static bool start(struct rdma_pair *self, struct works *list, struct work *work)
{
    struct rdma *rdma = rdma_of(self->pair.transport);
    struct error error;

    if (!work_is_receive(work) && self->sends_started == SENDS_STARTED_MAX)
        return false;

    enum start_result result = rdma->backend->start(work, &error);
    rdma->stalled |= result == START_LATER;
    if (result == START_FAILED)
        rdma_fault(self, error.text);
    if (result != START_DONE)
        return false;
    if (list)
        TAILQ_REMOVE(list, work, link);
    TAILQ_INSERT_TAIL(&self->started, work, link);
    self->queued_count -= list == &self->queued;
    self->sends_started += !work_is_receive(work);
    self->writes_started += work->kind == WORK_WRITE;
    work->pending = true;
    return true;
}

void work_complete(struct work *work, size_t arrived, const char *failure)
{
    struct rdma_pair *self = rdma_wake(&work->pair->pair);

    TAILQ_REMOVE(&self->started, work, link);
    self->sends_started -= !work_is_receive(work);
    self->writes_started -= work->kind == WORK_WRITE;
    self->activity += work_is_receive(work);
    work->arrived = arrived;
    work->pending = failure != NULL;
    if (failure)
        rdma_fault(self, failure);
    if (work->has_event && !failure)
        TAILQ_INSERT_TAIL(&self->done, work, link);
    else
        free_work(work);
}

bool rdma_flow_post_receives(struct rdma_pair *self)
{
    for (struct work *work; (work = TAILQ_FIRST(&self->unposted));)
        if (!start(self, &self->unposted, work))
            return false;
    return true;
}

/*
 * Sends `records`, or only credits if that is NULL. The last credit is kept for a packet that gives
 * some back, so that the two ends never both run out.
 */
static bool send_packet(struct rdma_pair *self, struct work *records)
{
    struct work *packet = &self->outgoing[self->packets_sent % PACKETS_OUT];

    if (packet->pending || self->credits < (self->credits_owed > 0 ? 1 : 2))
        return false;

    struct buffer contents = buffer_over(work_data(packet), PACKET_SIZE);
    wire_put_u8(&contents, (uint8_t)self->credits_owed);
    if (records)
        buffer_append(&contents, records->records.data, records->records.length);
    packet->buffer.length = contents.length;
    packet->place.key = self->their_first_tag + self->packets_sent % PACKETS_IN;
    if (!start(self, NULL, packet))
        return false;
    self->packets_sent++;
    self->credits--;
    self->credits_owed = 0;
    if (records) {
        TAILQ_REMOVE(&self->queued, records, link);
        self->queued_count--;
        free_work(records);
    }
    return true;
}

/*
 * On a device that keeps no order, whatever follows a write waits until that has landed. So does
 * the last piece of a write, whose completion stands for the whole.
 */
static bool start_next(struct rdma_pair *self)
{
    struct work *work = TAILQ_FIRST(&self->queued);

    if (!work || (rdma_of(self->pair.transport)->backend->matches_tags &&
                  self->writes_started > 0 && (work->kind != WORK_WRITE || work->has_event)))
        return false;
    return work->kind == WORK_RECORDS ? send_packet(self, work) : start(self, &self->queued, work);
}

static void start_all(struct rdma_pair *self)
{
    if (!self->packet_region || !rdma_flow_post_receives(self) || self->state != RDMA_OPEN)
        return;
    while (start_next(self))
        continue;
    /* A dialer sends its first packet even if that is empty, because the acceptor waits for it. */
    if (self->credits_owed >= PACKETS_IN / 2 || (self->dialled && self->packets_sent == 0))
        send_packet(self, NULL);
}

static bool take_notice(struct rdma_pair *self, struct advert notice)
{
    struct work *receive;

    TAILQ_FOREACH (receive, &self->advertised, link) {
        if (receive->cookie == notice.tag && notice.capacity <= receive->buffer.length) {
            receive->arrived = notice.capacity;
            TAILQ_REMOVE(&self->advertised, receive, link);
            TAILQ_INSERT_TAIL(&self->done, receive, link);
            return true;
        }
    }
    return false;
}

/* Reads one record. Returns true if it is a message, which it puts in `event`. */
static bool take_record(struct rdma_pair *self, struct pair_event *event)
{
    struct reader *packet = &self->reading;
    enum record_kind kind = wire_get_u8(packet);
    struct advert advert = {0};
    struct error error;
    bool taken = false;

    if (kind == RECORD_MESSAGE) {
        *event = (struct pair_event){.kind = PAIR_MESSAGE, .message = wire_get_blob(packet)};
        if (!packet->failed && event->message.length <= PAIR_MESSAGE_MAX)
            return true;
    }
    advert.tag = wire_get_u64(packet);
    advert.capacity = wire_get_u64(packet);
    if (kind == RECORD_ADVERT) {
        advert.place.key = wire_get_u64(packet);
        advert.place.address = wire_get_u64(packet);
        taken = !packet->failed && self->adverts.count < PAIR_RECEIVES_MAX &&
                ARRAY_PUSH(&self->adverts, advert, &error);
    } else if (kind == RECORD_NOTICE) {
        taken = !packet->failed && take_notice(self, advert);
    }
    if (!taken)
        rdma_fault(self, "a packet was damaged");
    return false;
}

/* Gives the finished packet back to the device, and opens the next if it has come. */
static bool next_packet(struct rdma_pair *self)
{
    if (self->reading.at) {
        await_packet(self, &self->incoming[self->packets_read++ % PACKETS_IN]);
        self->reading = (struct reader){0};
        self->credits_owed++;
    }

    struct work *packet = &self->incoming[self->packets_read % PACKETS_IN];
    if (self->state == RDMA_AWAITING_HELLO || packet->pending)
        return false;
    self->state = RDMA_OPEN;
    self->reading = reader_over((struct span){work_data(packet), packet->arrived});
    self->credits += wire_get_u8(&self->reading);
    if (self->reading.failed || self->credits > PACKETS_IN)
        rdma_fault(self, "a packet was damaged");
    return true;
}

static bool next_completion(struct rdma_pair *self, struct pair_event *event)
{
    struct work *work = TAILQ_FIRST(&self->done);

    if (!work)
        return false;
    *event = (struct pair_event){.kind = work->kind == WORK_RECEIVE ? PAIR_RECEIVED : PAIR_SENT,
                                 .cookie = work->cookie,
                                 .length = work->arrived};
    self->receive_count -= work->kind == WORK_RECEIVE;
    TAILQ_REMOVE(&self->done, work, link);
    free_work(work);
    return true;
}

bool rdma_flow_next(struct rdma_pair *self, struct pair_event *event)
{
    while (!*self->fault.text) {
        if (next_completion(self, event))
            return true;
        if (self->reading.left > 0) {
            if (take_record(self, event))
                return true;
        } else if (!next_packet(self)) {
            start_all(self);
            break;
        }
    }
    return false;
}
