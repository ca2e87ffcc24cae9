#include "base/format.h"

#include "base/memory.h"

static struct phrase format_scaled(double value, double step, const char *const units[static 6])
{
    struct phrase phrase;
    size_t unit = 0;

    for (; value >= 999.5 && unit < 5; unit++)
        value /= step;
    int decimals = unit > 0 && value < 99.95;
    snprintf(phrase.text, sizeof phrase.text, "%.*f %s", decimals, value, units[unit]);
    return phrase;
}

struct phrase format_size(uint64_t bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB"};

    return format_scaled((double)bytes, 1024, units);
}

struct phrase format_rate(double bytes_per_second)
{
    static const char *const units[] = {"B/s", "kB/s", "MB/s", "GB/s", "TB/s", "PB/s"};

    return format_scaled(bytes_per_second, 1000, units);
}

struct phrase format_duration(double seconds)
{
    struct phrase phrase;
    long whole = (long)MIN(seconds + 0.5, 1e9);

    if (whole >= 3600)
        snprintf(phrase.text, sizeof phrase.text, "%ld h %02ld min", whole / 3600, whole / 60 % 60);
    else if (whole >= 100)
        snprintf(phrase.text, sizeof phrase.text, "%ld min %02ld s", whole / 60, whole % 60);
    else if (seconds < 0.01)
        snprintf(phrase.text, sizeof phrase.text, "%.2f s", seconds);
    else
        snprintf(phrase.text, sizeof phrase.text, "%.2g s", seconds);
    return phrase;
}

struct phrase format_date(time_t time)
{
    struct phrase phrase;
    struct tm parts;

    if (!gmtime_r(&time, &parts) || !strftime(phrase.text, sizeof phrase.text, "%F %T UTC", &parts))
        snprintf(phrase.text, sizeof phrase.text, "@%lld", (long long)time);
    return phrase;
}

struct phrase format_hex(const uint8_t *bytes, size_t length)
{
    struct phrase phrase = {""};

    for (size_t i = 0; i < MIN(length, 32); i++)
        snprintf(phrase.text + 2 * i, 3, "%02x", bytes[i]);
    return phrase;
}
