/* How an operation has ended, on its way to the caller's relaycp_error. */
#pragma once

#include "base/error.h"
#include "relaycp.h"

/* All zeros is success. */
struct verdict {
    relaycp_status status;
    int rank; /* behind it, or -1 */
    struct error error;
};

/* A first value, so that a call which fills only `error` leaves a whole verdict. */
#define FAILED_VERDICT ((struct verdict){.status = RELAYCP_FAILED, .rank = -1})

/* Records as error_set does, and is false. */
PRINTF_LIKE(4)
bool verdict_set(struct verdict *verdict, relaycp_status status, int rank, const char *format, ...);

/* Marks the error that is already in the verdict, and is false. */
bool verdict_mark(struct verdict *verdict, relaycp_status status);

/* These make it the calling thread's last result, and return its status. */
relaycp_status verdict_give(const struct verdict *verdict);
PRINTF_LIKE(1) relaycp_status give_invalid(const char *format, ...);
