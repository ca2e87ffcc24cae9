#include "base/parse.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/text.h"

bool parse_number(const char *text, uint64_t highest, uint64_t *value, struct error *error)
{
    char *end;

    errno = 0;
    *value = strtoull(text, &end, 10);
    if (!isdigit((unsigned char)*text) || *end)
        return FAIL(error, "'%s' is not a whole number", text);
    if (errno == ERANGE || *value > highest)
        return FAIL(error, "%s is more than %" PRIu64, text, highest);
    return true;
}

bool parse_port(const char *text, uint16_t *port, struct error *error)
{
    uint64_t number;

    if (!parse_number(text, UINT16_MAX, &number, error) || number == 0)
        return FAIL(error, "'%s' is not a port from 1 to 65535", text);
    *port = (uint16_t)number;
    return true;
}

bool parse_timeout(const char *text, micros *timeout, struct error *error)
{
    const int seconds_max = 24 * 3600;
    char *end;
    double seconds = strtod(text, &end);

    if (end == text || (*end && strcmp(end, "s") != 0) || !(seconds >= 1 && seconds <= seconds_max))
        return FAIL(error, "'%s' is not a number of seconds from 1 to %d", text, seconds_max);
    *timeout = (micros)(seconds * (double)SECOND);
    return true;
}

bool parse_size(const char *text, uint64_t *bytes, struct error *error)
{
    static const char prefixes[] = "kmgt";
    char *unit;
    double value = strtod(text, &unit);
    bool decimal = unit > text && unit == text + strspn(text, "0123456789.");

    unit += *unit == ' ';
    const char *prefix = *unit ? strchr(prefixes, tolower((unsigned char)*unit)) : NULL;
    if (prefix) {
        value *= (double)(1ULL << (10 * (prefix - prefixes + 1)));
        unit += 1 + (tolower((unsigned char)unit[1]) == 'i');
    }
    if (!decimal || (*unit && strcasecmp(unit, "b") != 0) || value >= 0x1p63)
        return FAIL(error, "'%s' is not a size such as 65536, 256K or 4M", text);
    *bytes = (uint64_t)value;
    return true;
}

bool parse_rate(const char *text, uint64_t *bytes, struct error *error)
{
    static const char prefixes[] = "kmg";
    char size[32], *unit;
    double value = strtod(text, &unit);

    snprintf(size, sizeof size, "%.*s", (int)strlen(text) - (text_has_suffix(text, "/s") ? 2 : 0),
             text);
    unit = size + strspn(size, "0123456789. ");

    const char *prefix = *unit ? strchr(prefixes, tolower((unsigned char)*unit)) : NULL;
    if (prefix && value > 0 && value < 1e9 &&
        (strcasecmp(unit + 1, "bit") == 0 || strcmp(unit + 1, "bps") == 0 ||
         (strcmp(unit + 1, "b") == 0 && text_has_suffix(text, "/s")))) {
        for (ptrdiff_t i = 0; i <= prefix - prefixes; i++)
            value *= 1000;
        *bytes = (uint64_t)(value / 8);
        return true;
    }
    if (!parse_size(size, bytes, error))
        return FAIL(error, "'%s' is not a rate such as 50M (bytes a second) or 400mbit", text);
    /* A small bare number is refused, because rsync would mean KiB by it, and scp kbit. */
    return *unit || *bytes == 0 || *bytes >= 1000000 ||
           FAIL(error, "'%s' needs a unit, such as %sK or %smbit", text, size, size);
}
