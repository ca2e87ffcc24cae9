#include "tests/unit/support.h"

struct error failure;

void check_ok(bool ok, const char *call, const char *file, int line)
{
    if (ok)
        return;
    print_error("%s failed: %s\n", call, failure.text);
    _fail(file, line);
}

void check_fails_with(bool ok, const char *part, const char *file, int line)
{
    if (!ok && strstr(failure.text, part))
        return;
    print_error("expected a failure with \"%s\", got: %s\n", part, ok ? "success" : failure.text);
    _fail(file, line);
}

void fill_randomly(struct dice *dice, void *data, size_t length)
{
    for (size_t i = 0; i < length; i++)
        ((uint8_t *)data)[i] = (uint8_t)roll(dice, 256);
}
