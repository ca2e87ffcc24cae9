#include "payload/omissions.h"

#include <inttypes.h>

void omissions_add(struct omissions *omissions, const char *path, const char *what)
{
    if (omissions->count++ == 0)
        error_set(&omissions->first, "%s: %s", path, what);
}

bool omissions_describe(const struct omissions *omissions, struct buffer *text)
{
    uint64_t count = omissions->count;

    if (count > 0)
        buffer_printf(text, "skipped %s", omissions->first.text);
    if (count > 1)
        buffer_printf(text, " (and %" PRIu64 " more)", count - 1);
    return count > 0;
}
