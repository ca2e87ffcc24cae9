/* Scenarios that every rank of a job plays, through the public calls alone. See library.bats. */
#pragma once

#include <stdbool.h>
#include <stdlib.h>

#include "relaycp.h"

#define KIB ((size_t)1024)
#define MIB (1024 * KIB)
#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

#define CHECK(condition) ((condition) ? (void)0 : fail_at(__FILE__, __LINE__, #condition))
#define OK(call) CHECK((call) == RELAYCP_OK)

struct scenario {
    const char *name; /* NULL after the last */
    void (*play)(void);
};

extern const struct scenario message_scenarios[], group_scenarios[], failure_scenarios[],
    process_scenarios[], memory_scenarios[], broadcast_scenarios[], gpu_scenarios[];

extern relaycp_context *job;
extern int rank, size;

/* Before the rank joins: notes what process_scenarios compare with. */
void note_process(void);

_Noreturn void fail_at(const char *file, int line, const char *condition);

/* Memory for free(): zeros, or bytes that follow from `seed`. */
unsigned char *zeros(size_t length);
unsigned char *pattern(uint64_t seed, size_t length);
bool is_pattern(const void *data, uint64_t seed, size_t length);

/* A length around one of the places where the library changes its ways, below 400 KiB. */
size_t awkward_length(uint64_t seed);

/* These wait. */
relaycp_status send_now(int to, uint64_t tag, const void *data, size_t length);
relaycp_status receive_now(int from, uint64_t tag, void *data, size_t length,
                           relaycp_message *message);

/* Whether the last error blames `culprit`, and holds `text`. */
bool blames(int culprit, const char *text);
