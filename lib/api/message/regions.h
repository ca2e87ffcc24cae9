/* Memory that the caller has registered, and the slots that are bound to it. */
#pragma once

#include "relaycp.h"

/* The context's pairs must be closed. */
void regions_destroy(relaycp_context *context);
