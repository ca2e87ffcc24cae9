/*
 * The public calls that start, test and wait for messages between two ranks. The work is done in
 * outbox.c and inbox.c. The calls on registered memory are in regions.c.
 */
#pragma once

#include "api/message/request.h"

/* Checks `args` and starts the request, with the result of a public call. It takes the lock. */
relaycp_status messages_start(relaycp_context *context, const struct request_args *args,
                              relaycp_request **request);

/* Frees the regions that the caller has not deregistered. The context's pairs must be closed. */
void regions_destroy(relaycp_context *context);
