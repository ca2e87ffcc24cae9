/* What the rest of the library needs of the calls that all ranks make together. */
#pragma once

#include "api/core/context.h"

/* Takes a packet of TOPIC_COLLECTIVE_LOST. Returns false if it is malformed. */
bool collectives_on_loss(relaycp_context *context, struct reader *packet);
