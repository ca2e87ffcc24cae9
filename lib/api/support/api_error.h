/*
 * An error as the library's caller gets it: a `struct error` with a public status and the rank to
 * blame. Each thread's last one is kept for relaycp_error and relaycp_error_rank.
 */
#pragma once

#include "base/error.h"
#include "relaycp.h"

/* All zeros means success. */
struct api_error {
    relaycp_status status;
    int rank; /* The rank that caused the error, or -1. */
    struct error error;
};

/* An initial value that is complete once a call has filled in `error`. */
#define API_ERROR_FAILED ((struct api_error){.status = RELAYCP_FAILED, .rank = -1})

/* Fills in all of `failure`, and returns false. */
PRINTF_LIKE(4)
bool api_error_set(struct api_error *failure, relaycp_status status, int rank, const char *format,
                   ...);

/* Gives `status`, and no rank, to the error that is in `failure->error`. Returns false. */
bool api_error_mark(struct api_error *failure, relaycp_status status);

/* Makes `failure` the thread's last error, unless it is a success, and returns its status. */
relaycp_status api_error_report(const struct api_error *failure);

/* Makes the text the thread's last error, and returns RELAYCP_INVALID. */
PRINTF_LIKE(1) relaycp_status api_error_invalid(const char *format, ...);
