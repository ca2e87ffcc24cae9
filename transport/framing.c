#include "transport/framing.h"

#include <string.h>

#include "base/lookup.h"
#include "base/seal.h"

enum {
    HEADER_CHECKED_SIZE = FRAME_HEADER_SIZE - sizeof(uint32_t),
    /* Both ends ask before they send, so a queue this long means a peer that does not read. */
    UNSENT_FRAMES_MAX = 65536,
};

enum frame_kind {
    FRAME_MESSAGE = 1,
    FRAME_TAGGED,
    FRAME_WRITE,
};

struct frame_header {
    enum frame_kind kind;
    size_t length;
    uint64_t tag; /* The receive's tag, or in a write the region's key. */
    uint64_t offset;
};

struct outgoing_frame {
    STAILQ_ENTRY(outgoing_frame) link;
    struct iovec
        parts[1 + PAYLOAD_PARTS]; /* The frame's own `bytes`, and then any of the caller's. */
    uint64_t cookie;
    bool has_event; /* It is a send or a write, which ends in PAIR_SENT. */
    bool is_lent;
    uint8_t bytes[];
};

struct framed_region {
    struct region region;
    LIST_ENTRY(framed_region) link;
};

static struct framed_transport *transport_of(const struct transport *transport)
{
    return CONTAINER_OF(transport, struct framed_transport, transport);
}

struct region *framing_register(struct transport *transport, void *base, size_t length,
                                enum region_access access, struct error *error)
{
    uint64_t key = 0;

    if (access == REGION_REMOTE_WRITE && !seal_random(&key, sizeof key, error))
        return NULL;
    struct framed_region *added = memory_allocate(1, sizeof *added, error);
    if (!added)
        return NULL;
    /* A key of 0 marks a region that takes no remote writes, so a random one is made odd. */
    added->region = (struct region){base, length, {key | (access == REGION_REMOTE_WRITE), 0}};
    LIST_INSERT_HEAD(&transport_of(transport)->regions, added, link);
    return &added->region;
}

bool framing_deregister(struct transport *transport, struct region *region)
{
    struct framed_region *removed = CONTAINER_OF(region, struct framed_region, region);

    LIST_REMOVE(removed, link);
    free(removed);
    return true;
}

void framing_init(struct framing *framing, struct framed_transport *transport)
{
    framing->pair.transport = &transport->transport;
    framing->receiver = framing;
    STAILQ_INIT(&framing->unsent);
    STAILQ_INIT(&framing->sent);
}

void framing_free(struct framing *framing)
{
    busy_remove(&transport_of(framing->pair.transport)->busy, &framing->busy);
    STAILQ_CONCAT(&framing->sent, &framing->unsent);
    FOR_EACH_SAFE (STAILQ, frame, &framing->sent, link)
        free(frame);
    free(framing->receives.items);
}

struct framing *framing_wake(struct pair *pair)
{
    struct framing *framing = CONTAINER_OF(pair, struct framing, pair);

    busy_add(&transport_of(pair->transport)->busy, &framing->busy);
    return framing;
}

bool framing_poll(struct framed_transport *transport,
                  bool (*step)(struct framing *framing, struct pair_event *event),
                  struct pair_event *event)
{
    for (struct busy_mark *mark; (mark = TAILQ_FIRST(&transport->busy));) {
        struct framing *framing = CONTAINER_OF(mark, struct framing, busy);

        busy_remove(&transport->busy, mark);
        if (step(framing, event)) {
            /* The pair may have more events, but the others get their turn first. */
            busy_add(&transport->busy, mark);
            event->pair = &framing->pair;
            return true;
        }
    }
    return false;
}

/* Lists where the first `length` bytes of the buffer are. */
static void list_parts(const struct pair_buffer *buffer, size_t length,
                       struct iovec parts[static PAYLOAD_PARTS])
{
    size_t apart = MIN(buffer->apart.iov_len, length);

    parts[0] = (struct iovec){buffer->apart.iov_base, apart};
    parts[1] = (struct iovec){length > apart ? buffer->region->base + buffer->offset + apart : NULL,
                              length - apart};
}

/* A `message` is copied into its frame. Any other payload stays in the caller's `buffer`. */
static void enqueue(struct pair *pair, struct frame_header header, struct span message,
                    const struct pair_buffer *buffer, uint64_t cookie)
{
    struct framing *framing = framing_wake(pair);
    size_t copied = message.length;
    struct outgoing_frame *frame = NULL;

    if (copied > PAIR_MESSAGE_MAX || header.length > UINT32_MAX)
        framing->fault = "a frame is too long to send";
    else if (framing->unsent_count == UNSENT_FRAMES_MAX)
        framing->fault = "the other end does not read";
    else if (!(frame = malloc(sizeof *frame + FRAME_HEADER_SIZE + copied)))
        framing->fault = "out of memory";
    if (!frame)
        return;

    struct buffer writer = buffer_over(frame->bytes, FRAME_HEADER_SIZE + copied);
    wire_put_u8(&writer, (uint8_t)header.kind);
    wire_put_u32(&writer, (uint32_t)header.length);
    wire_put_u64(&writer, header.tag);
    wire_put_u64(&writer, header.offset);
    wire_put_u32(&writer, lookup_hash(buffer_span(&writer), 0));
    buffer_append(&writer, message.data, copied);
    frame->parts[0] = (struct iovec){frame->bytes, writer.length};
    list_parts(buffer, buffer->length, frame->parts + 1);
    frame->cookie = cookie;
    frame->is_lent = buffer->is_lent;
    frame->has_event = header.kind != FRAME_MESSAGE;
    STAILQ_INSERT_TAIL(&framing->unsent, frame, link);
    framing->unsent_count++;
}

void framing_trust(struct pair *pair)
{
    framing_wake(pair)->trusted = true;
}

void framing_post(struct pair *pair, struct span message)
{
    enqueue(pair, (struct frame_header){FRAME_MESSAGE, message.length, 0, 0}, message,
            &(struct pair_buffer){0}, 0);
}

void framing_send(struct pair *pair, uint64_t tag, struct pair_buffer buffer, uint64_t cookie)
{
    enqueue(pair, (struct frame_header){FRAME_TAGGED, buffer.length, tag, 0}, (struct span){0},
            &buffer, cookie);
}

void framing_write(struct pair *pair, struct pair_buffer buffer, struct remote_place place,
                   uint64_t cookie)
{
    enqueue(pair, (struct frame_header){FRAME_WRITE, buffer.length, place.key, place.address},
            (struct span){0}, &buffer, cookie);
}

void framing_receive(struct pair *pair, uint64_t tag, struct pair_buffer buffer)
{
    struct framing *framing = framing_wake(pair);
    struct posted_receive receive = {tag, buffer};
    struct error error;

    if (framing->receives.count == PAIR_RECEIVES_MAX)
        framing->fault = "no room for another receive";
    else if (!ARRAY_PUSH(&framing->receives, receive, &error))
        framing->fault = "out of memory";
}

size_t framing_output(const struct framing *framing, struct iovec *vectors, size_t capacity,
                      size_t limit)
{
    size_t count = 0, skip = framing->sent_of_first;

    for (const struct outgoing_frame *frame = STAILQ_FIRST(&framing->unsent);
         frame && count + COUNT_OF(frame->parts) <= capacity && limit > 0;
         frame = STAILQ_NEXT(frame, link)) {
        for (size_t i = 0; i < COUNT_OF(frame->parts); i++) {
            size_t skipped = MIN(skip, frame->parts[i].iov_len);
            size_t length = MIN(frame->parts[i].iov_len - skipped, limit);

            if (length > 0)
                vectors[count++] =
                    (struct iovec){(char *)frame->parts[i].iov_base + skipped, length};
            skip -= skipped;
            limit -= length;
        }
    }
    return count;
}

static size_t frame_length(const struct outgoing_frame *frame)
{
    return frame->parts[0].iov_len + frame->parts[1].iov_len + frame->parts[2].iov_len;
}

size_t framing_rest_of_first(const struct framing *framing)
{
    return frame_length(STAILQ_FIRST(&framing->unsent)) - framing->sent_of_first;
}

bool framing_first_is_lent(const struct framing *framing)
{
    return STAILQ_FIRST(&framing->unsent)->is_lent;
}

void framing_output_done(struct framing *framing, size_t bytes)
{
    framing->sent_of_first += bytes;
    for (struct outgoing_frame *frame; (frame = STAILQ_FIRST(&framing->unsent));) {
        size_t length = frame_length(frame);

        if (framing->sent_of_first < length)
            break;
        framing->sent_of_first -= length;
        STAILQ_REMOVE_HEAD(&framing->unsent, link);
        framing->unsent_count--;
        if (frame->has_event)
            STAILQ_INSERT_TAIL(&framing->sent, frame, link);
        else
            free(frame);
    }
}

void framing_input(struct framing *framing, struct iovec vectors[static FRAMING_INPUT_VECTORS])
{
    size_t kept = framing->input_end - framing->input_start;

    memmove(framing->input, framing->input + framing->input_start, kept);
    framing->input_start = 0;
    framing->input_end = kept;
    memcpy(vectors, framing->payload.parts, sizeof framing->payload.parts);
    /*
     * One payload is mostly followed by another. Reading only the next header keeps that one from
     * being copied through `input`.
     */
    vectors[PAYLOAD_PARTS] =
        (struct iovec){framing->input + kept,
                       framing->payload.missing ? FRAME_HEADER_SIZE : FRAMING_INPUT_SIZE - kept};
}

/* Counts up to `available` bytes as arrived, and copies them from `input` unless that is NULL. */
static size_t advance_payload(struct framing *framing, size_t available, struct reader *input)
{
    size_t taken = 0;

    for (struct iovec *part = framing->payload.parts; part < framing->payload.parts + PAYLOAD_PARTS;
         part++) {
        size_t step = MIN(available - taken, part->iov_len);

        if (step == 0)
            continue;
        if (input)
            wire_get_raw(input, part->iov_base, step);
        *part = (struct iovec){(uint8_t *)part->iov_base + step, part->iov_len - step};
        taken += step;
    }
    framing->payload.missing -= taken;
    return taken;
}

void framing_input_done(struct framing *framing, size_t bytes)
{
    framing->bytes_in += bytes;
    framing->input_end += bytes - advance_payload(framing, bytes, NULL);
}

/* Uses up the receive that the frame names. Returns false if there is none, or it is too small. */
static bool take_receive(struct framing *framing, const struct frame_header *header,
                         struct pair_buffer *buffer)
{
    for (size_t i = 0; i < framing->receives.count; i++) {
        if (framing->receives.items[i].tag != header->tag)
            continue;
        *buffer = framing->receives.items[i].buffer;
        framing->receives.items[i] = framing->receives.items[--framing->receives.count];
        return header->length <= buffer->length;
    }
    return false;
}

static bool find_written_place(const struct framing *framing, const struct frame_header *header,
                               struct pair_buffer *buffer)
{
    struct framed_region *entry;

    /* A region's key travels in clear in every write, so knowing it proves nothing. */
    if (!framing->trusted)
        return false;
    LIST_FOREACH (entry, &transport_of(framing->pair.transport)->regions, link) {
        struct region *region = &entry->region;

        *buffer = (struct pair_buffer){region, header->offset, .length = header->length};
        if (region->remote.key && region->remote.key == header->tag &&
            header->offset <= region->length && header->length <= region->length - header->offset)
            return true;
    }
    return false;
}

static void begin_payload(struct framing *framing, const struct frame_header *header,
                          struct reader *input)
{
    bool tagged = header->kind == FRAME_TAGGED;
    struct pair_buffer buffer;

    if (!(tagged ? take_receive(framing->receiver, header, &buffer)
                 : find_written_place(framing, header, &buffer))) {
        framing->fault = "data arrived that was not asked for";
        return;
    }
    list_parts(&buffer, header->length, framing->payload.parts);
    framing->payload.missing = framing->payload.length = header->length;
    framing->payload.has_event = tagged;
    framing->payload.tag = header->tag;
    advance_payload(framing, input->left, input);
}

static bool read_header(struct reader *input, struct frame_header *header)
{
    uint32_t expected = lookup_hash((struct span){input->at, HEADER_CHECKED_SIZE}, 0);

    header->kind = wire_get_u8(input);
    header->length = wire_get_u32(input);
    header->tag = wire_get_u64(input);
    header->offset = wire_get_u64(input);
    return wire_get_u32(input) == expected && header->kind >= FRAME_MESSAGE &&
           header->kind <= FRAME_WRITE &&
           (header->kind != FRAME_MESSAGE || header->length <= PAIR_MESSAGE_MAX);
}

static bool next_arrival(struct framing *framing, struct pair_event *event)
{
    while (!framing->fault && framing->payload.missing == 0) {
        struct reader input = reader_over((struct span){framing->input + framing->input_start,
                                                        framing->input_end - framing->input_start});
        struct frame_header header;

        if (framing->payload.has_event) {
            framing->payload.has_event = false;
            *event = (struct pair_event){.kind = PAIR_RECEIVED,
                                         .cookie = framing->payload.tag,
                                         .length = framing->payload.length};
            return true;
        }
        if (input.left < FRAME_HEADER_SIZE)
            return false;
        if (!read_header(&input, &header)) {
            framing->fault = "a frame's header was damaged";
        } else if (header.kind != FRAME_MESSAGE) {
            begin_payload(framing, &header, &input);
            framing->input_start = framing->input_end - input.left;
        } else if (header.length <= input.left) {
            *event = (struct pair_event){.kind = PAIR_MESSAGE,
                                         .message = wire_get_span(&input, header.length)};
            framing->input_start = framing->input_end - input.left;
            return true;
        } else {
            return false;
        }
    }
    return false;
}

bool framing_next(struct framing *framing, struct pair_event *event)
{
    struct outgoing_frame *frame = STAILQ_FIRST(&framing->sent);

    if (!frame)
        return next_arrival(framing, event);
    *event = (struct pair_event){.kind = PAIR_SENT, .cookie = frame->cookie};
    STAILQ_REMOVE_HEAD(&framing->sent, link);
    free(frame);
    return true;
}
