/*
 * Messages between two registered regions, without encryption. The receiver names the place of each
 * piece, the sender has its device write it there over the duplex link, and the receiver checks it
 * where it has landed. No processor copies the data, so there are no blocks and no buffers.
 *
 * TOPIC_REMOTE_WRITE has the offer's serial, an offset and whether it is an answer. A request then
 * has the place, and an answer the piece's checksum.
 */
#pragma once

#include "api/message/request.h"

/*
 * Starts to fetch the offer that a receive has matched, and ends the receive when all is there.
 * Returns false if either end or the transport rules out remote writes.
 */
bool remote_write_fetch(relaycp_request *request);

/* Handles a packet of TOPIC_REMOTE_WRITE. Returns false if the link to `rank` must be dropped. */
bool remote_write_on_packet(relaycp_context *context, int rank, struct reader *packet);

/* Handles the end of a write on the duplex link. Returns false if the link must be dropped. */
bool remote_write_on_pair_event(relaycp_context *context, int rank, const struct pair_event *event);
