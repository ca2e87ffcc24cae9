#include "api/verdict.h"

#include <stdarg.h>
#include <stdio.h>

static _Thread_local struct verdict last = {.rank = -1};

bool verdict_set(struct verdict *verdict, relaycp_status status, int rank, const char *format, ...)
{
    va_list arguments;

    *verdict = (struct verdict){.status = status, .rank = rank};
    va_start(arguments, format);
    vsnprintf(verdict->error.text, sizeof verdict->error.text, format, arguments);
    va_end(arguments);
    return false;
}

bool verdict_mark(struct verdict *verdict, relaycp_status status)
{
    verdict->status = status;
    verdict->rank = -1;
    return false;
}

relaycp_status verdict_give(const struct verdict *verdict)
{
    if (verdict->status != RELAYCP_OK)
        last = *verdict;
    return verdict->status;
}

relaycp_status give_invalid(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(last.error.text, sizeof last.error.text, format, arguments);
    va_end(arguments);
    verdict_mark(&last, RELAYCP_INVALID);
    return last.status;
}

const char *relaycp_error(void)
{
    return last.error.text;
}

int relaycp_error_rank(void)
{
    return last.rank;
}
