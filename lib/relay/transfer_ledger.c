#include "relay/transfer_ledger.h"

#include "relay/transfer_state.h"

const struct ledger *transfer_ledger(const struct transfer *transfer)
{
    return &transfer->pipeline.ledger;
}
