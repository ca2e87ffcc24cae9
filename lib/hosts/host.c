#include "hosts/host.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "base/parse.h"
#include "hosts/expression.h"
#include "hosts/rack.h"

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-+"

static bool check_name(const char *kind, const char *name, const char *allowed, struct error *error)
{
    unsigned char offender = (unsigned char)name[strspn(name, allowed)];

    if (!*name)
        return FAIL(error, "the %s name is empty", kind);
    if (*name == '-' || *name == '.')
        return FAIL(error, "a %s name cannot start with '%c'", kind, *name);
    if (offender >= 0x80)
        return FAIL(error, "a %s name must be ASCII, and this holds byte 0x%02x", kind, offender);
    return !offender || FAIL(error, "a %s name cannot hold '%c'", kind, offender);
}

bool host_check_user(const char *user, struct error *error)
{
    return check_name("user", user, NAME_CHARACTERS "@", error);
}

static bool check_machine(char *machine, struct error *error)
{
    if (!strchr(machine, ':'))
        return check_name("host", machine, NAME_CHARACTERS, error);

    char *zone = strchr(machine, '%');
    if (zone)
        *zone = '\0';
    bool valid = inet_pton(AF_INET6, machine, &(struct in6_addr){0}) == 1;
    if (zone)
        *zone = '%';
    if (!valid)
        return FAIL(error, "neither NAME:PORT nor an IPv6 address");
    return !zone || check_name("zone", zone + 1, NAME_CHARACTERS, error);
}

bool host_init(struct host *host, const char *user, const char *machine, uint16_t port,
               struct error *error)
{
    struct buffer strings = {0};
    bool bracketed = port && strchr(machine, ':');

    buffer_printf(&strings, bracketed ? "%s%s[%s]" : "%s%s%s", user, *user ? "@" : "", machine);
    if (port)
        buffer_printf(&strings, ":%u", port);
    wire_put_u8(&strings, 0);
    size_t user_at = strings.length;
    wire_put_string(&strings, user);
    size_t machine_at = strings.length;
    wire_put_string(&strings, machine);
    if (strings.failed) {
        buffer_free(&strings);
        return FAIL_MEMORY(error);
    }
    char *label = (char *)strings.data;
    *host = (struct host){label, label + user_at, label + machine_at, port, NULL};
    return true;
}

/* Cuts the brackets and the port off `*machine`. */
static bool split_port(char **machine, uint16_t *port, struct error *error)
{
    char *colon = strchr(*machine, ':');

    if (**machine == '[') {
        char *close = strchr(++*machine, ']');

        if (!close || (close[1] && close[1] != ':'))
            return FAIL(error, "expected [ADDRESS] or [ADDRESS]:PORT");
        *close = '\0';
        colon = close[1] ? close + 1 : NULL;
    } else if (colon != strrchr(*machine, ':')) {
        colon = NULL;
    }
    if (!colon)
        return true;
    *colon = '\0';
    return parse_port(colon + 1, port, error);
}

bool host_parse(const char *text, struct host *host, struct error *error)
{
    char copy[HOST_NAME_LENGTH_MAX + 1];
    uint16_t port = 0;

    if (snprintf(copy, sizeof copy, "%s", text) >= (int)sizeof copy)
        return FAIL(error, "'%s': the name is too long", text);

    char *at = strrchr(copy, '@'), *machine = at ? at + 1 : copy;
    if (at)
        *at = '\0';
    if ((at && !host_check_user(copy, error)) || !split_port(&machine, &port, error) ||
        !check_machine(machine, error))
        return FAIL_WITHIN(error, "'%s'", text);
    return host_init(host, at ? copy : "", machine, port, error);
}

bool host_set_rack(struct host *host, const char *rack, struct error *error)
{
    if (host->rack)
        return rack_id(host->rack) == rack_id(rack) ||
               FAIL(error, "'%s' cannot be in rack '%s' and in rack '%s'", host->label, host->rack,
                    rack);
    host->rack = memory_copy_string(rack, error);
    return host->rack != NULL;
}

void host_free(struct host *host)
{
    free(host->rack);
    free(host->label);
    *host = (struct host){0};
}

void host_put_line(struct buffer *buffer, const struct host *host)
{
    buffer_printf(buffer, "%s%s%s", host->user, *host->user ? "@" : "", host->machine);
    if (host->port)
        buffer_printf(buffer, " port=%u", host->port);
    if (host->rack)
        buffer_printf(buffer, strchr(host->rack, ' ') ? " rack=\"%s\"" : " rack=%s", host->rack);
    wire_put_u8(buffer, '\n');
}
