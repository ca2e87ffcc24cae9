/*
 * Memory that the caller has registered, and its bindings (`relaycp_slot`). A message on a binding
 * is an ordinary one in its own tag space, whose data may travel by remote writes.
 */
#pragma once

#include "relaycp.h"

/* Frees the regions that the caller has not deregistered. The context's pairs must be closed. */
void regions_destroy(relaycp_context *context);
