/* Any bytes, cut anywhere, write only into posted receives and, if trusted, exposed regions. */
#include "base/lookup.h"
#include "tests/fuzz/fuzz.h"
#include "transport/framing.h"

enum {
    RECEIVES = 4,
    RECEIVE_SIZE = 300,
    EXPOSED_KEY = 1,
};

/* A fuzzer cannot guess a checksum, so headers are mended, up to one marked to stay wrong. */
static void mend_headers(uint8_t *stream, size_t size)
{
    for (size_t at = 0;
         at + FRAME_HEADER_SIZE <= size && stream[at + FRAME_HEADER_SIZE - 1] != 0xff;) {
        struct buffer check = buffer_over(stream + at + FRAME_HEADER_SIZE - 4, 4);
        struct reader length = reader_over((struct span){stream + at + 1, 4});

        wire_put_u32(&check, lookup_hash((struct span){stream + at, FRAME_HEADER_SIZE - 4}, 0));
        at += (size_t)FRAME_HEADER_SIZE + wire_get_u32(&length);
    }
}

static void feed(struct framing *framing, struct reader stream, size_t step)
{
    struct pair_event event;
    struct iovec vectors[FRAMING_INPUT_VECTORS];

    while (stream.left > 0 && !framing->fault) {
        size_t given = 0;

        framing_input(framing, vectors);
        for (size_t i = 0; i < FRAMING_INPUT_VECTORS; i++) {
            size_t length = MIN(MIN(vectors[i].iov_len, stream.left), step - given);

            if (length > 0)
                wire_get_raw(&stream, vectors[i].iov_base, length);
            given += length;
        }
        require(given > 0);
        framing_input_done(framing, given);
        while (framing_next(framing, &event))
            require(event.kind == PAIR_MESSAGE
                        ? event.message.length <= PAIR_MESSAGE_MAX
                        : event.cookie < RECEIVES && event.length <= RECEIVE_SIZE);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct framed_transport framed = {0};
    struct transport *transport = &framed.transport;
    struct framing framing = {0};
    struct region *posted[RECEIVES];
    struct error error;
    uint8_t *stream = malloc(size + 1);

    TAILQ_INIT(&framed.busy);
    framing_init(&framing, &framed);
    if (size % 2)
        framing_trust(&framing.pair);
    /* Each buffer is allocated by itself, so that the sanitizer sees any overrun. */
    for (uint64_t tag = 0; tag < RECEIVES; tag++) {
        posted[tag] =
            framing_register(transport, malloc(RECEIVE_SIZE), RECEIVE_SIZE, REGION_LOCAL, &error);
        framing_receive(&framing.pair, tag,
                        (struct pair_buffer){posted[tag], .length = RECEIVE_SIZE});
    }
    struct region *exposed =
        framing_register(transport, calloc(1, RECEIVE_SIZE), RECEIVE_SIZE, REGION_LOCAL, &error);
    exposed->remote.key = EXPOSED_KEY;
    memcpy(stream, data, size);
    mend_headers(stream, size);
    feed(&framing, reader_over((struct span){stream, size}), 1 + size % 97 * (size % 5));
    require(framing.trusted ||
            memcmp(exposed->base, (uint8_t[RECEIVE_SIZE]){0}, RECEIVE_SIZE) == 0);
    free(exposed->base);
    framing_deregister(transport, exposed);
    for (size_t i = 0; i < RECEIVES; i++) {
        free(posted[i]->base);
        framing_deregister(transport, posted[i]);
    }
    framing_free(&framing);
    free(stream);
    return 0;
}
