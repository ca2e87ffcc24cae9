#include "api/support/api_error.h"

#include "base/format.h"

static _Thread_local struct api_error last = {.rank = -1};

bool api_error_set(struct api_error *failure, relaycp_status status, int rank, const char *format,
                   ...)
{
    *failure = (struct api_error){.status = status, .rank = rank};
    FORMAT_INTO(failure->error.text, format);
    return false;
}

bool api_error_mark(struct api_error *failure, relaycp_status status)
{
    failure->status = status;
    failure->rank = -1;
    return false;
}

relaycp_status api_error_report(const struct api_error *failure)
{
    if (failure->status != RELAYCP_OK)
        last = *failure;
    return failure->status;
}

relaycp_status api_error_invalid(const char *format, ...)
{
    FORMAT_INTO(last.error.text, format);
    api_error_mark(&last, RELAYCP_INVALID);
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
