#include "base/error.h"

#include <errno.h>
#include <limits.h>
#include <string.h>

#include "base/format.h"

enum {
    /* A message may name two paths. It is formatted whole, so that only its middle is lost. */
    PART_MAX = 2 * PATH_MAX + ERROR_TEXT_MAX
};

/* Either string may be `error->text` itself. */
static void join(struct error *error, const char *first, const char *separator, const char *second)
{
    char whole[PART_MAX + ERROR_TEXT_MAX + 2];
    size_t length = (size_t)snprintf(whole, sizeof whole, "%s%s%s", first, separator, second);
    int kept = ERROR_TEXT_MAX / 2 - 2;

    if (length < ERROR_TEXT_MAX)
        memcpy(error->text, whole, length + 1);
    else
        snprintf(error->text, ERROR_TEXT_MAX, "%.*s...%.*s", kept, whole, kept,
                 whole + length - kept);
}

/* The C library uses the buffer only for a code that it does not know. */
const char *error_describe(int code)
{
    char buffer[1];
    const char *description = strerror_r(code, buffer, sizeof buffer);

    return description == buffer ? "Unknown error" : description;
}

void error_set(struct error *error, const char *format, ...)
{
    char part[PART_MAX];

    FORMAT_INTO(part, format);
    error->code = 0;
    join(error, part, "", "");
}

void error_set_errno(struct error *error, const char *format, ...)
{
    char part[PART_MAX], description[128];
    int code = errno;

    FORMAT_INTO(part, format);
    error->code = code;
    join(error, part, ": ", strerror_r(code, description, sizeof description));
}

void error_prefix(struct error *error, const char *format, ...)
{
    char part[PART_MAX];

    FORMAT_INTO(part, format);
    join(error, part, ": ", error->text);
}

void error_advise(struct error *error, const char *format, ...)
{
    char part[PART_MAX];

    FORMAT_INTO(part, format);
    join(error, error->text, "; ", part);
}
