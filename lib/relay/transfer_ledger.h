#pragma once

#include "relay/transfer.h"

/* The checksums of what has passed through this host. Any thread may read them. */
const struct ledger *transfer_ledger(const struct transfer *transfer);
