/* One end of the transfer that carries one rank's large messages to another. See bulk.h. */
#pragma once

#include "api/message/request.h"
#include "relay/transfer.h"

#define BULK_BLOCK_SIZE (256 * KIB)

/* A packet's second byte. The values are part of the wire format. */
enum bulk_packet {
    BULK_FETCH = 1, /* The offer's serial, the transfer's serial, and the message's first block. */
    BULK_START,     /* The sender is ready for the next message. */
    BULK_RECEIVED,  /* The receiver holds the next message. */
    BULK_CALL,      /* The receiver cannot dial the sender, which is to dial it instead. */
};

/* The owner sets the fields above `rank`, leaves the rest zero, and can open it again and again. */
struct bulk_transfer {
    relaycp_context *context;
    bool sends;
    uint32_t slots;
    struct timer *review; /* It is started whenever bulk_transfer_review may have work to do. */

    int rank;                  /* The other end. */
    uint64_t serial;           /* The receiver's number for this opening. The key depends on it. */
    struct transfer *transfer; /* It is NULL while the transfer is closed. */
    bool is_closing;
    micros used_at; /* When it last took a message, moved a block or ended a message. */

    /* The rest is private. */
    struct pool pool;
    struct message_list messages;
    struct link_observer observer;
    uint64_t acknowledged; /* The messages for which BULK_START or BULK_RECEIVED has come. */
    uint64_t released;     /* In a sender, the blocks below this are not read any more. */
    uint64_t bytes;        /* The bytes that had moved at the last look. */
    micros troubled_at;    /* Since when a receiver has had trouble and no blocks, or 0. */
};

/* Returns the memory that a transfer with so many slots registers. */
size_t bulk_transfer_pool_size(uint32_t slots);

/*
 * Opens it for the rank of `request`. A sender may begin in the middle, if it has had to close an
 * earlier transfer with the same serial.
 */
bool bulk_transfer_open(struct bulk_transfer *self, const relaycp_request *request, uint64_t serial,
                        uint64_t first_block, struct error *error);

/* It is closed a little later. Its requests must have ended, or else be hopeless. */
void bulk_transfer_close(struct bulk_transfer *self);

/* It must be closed. */
void bulk_transfer_free(struct bulk_transfer *self);

/* Appends a message, and tells the other end. */
bool bulk_transfer_add(struct bulk_transfer *self, relaycp_request *request, struct error *error);

/* Takes a BULK_START in a receiver, or a BULK_RECEIVED in a sender. False if none is due. */
bool bulk_transfer_acknowledge(struct bulk_transfer *self);

/* Ends the requests that are complete, and closes the transfer if its other end is gone. */
void bulk_transfer_review(struct bulk_transfer *self);

/* Returns whether any block has moved since the last call. */
bool bulk_transfer_has_moved(struct bulk_transfer *self);

static inline bool bulk_transfer_is_idle(const struct bulk_transfer *self)
{
    return STAILQ_EMPTY(&self->messages.list);
}
