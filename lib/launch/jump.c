#include "launch/jump.h"

#include <ctype.h>
#include <string.h>

#include "base/text.h"

/* Returns whether the host is the first of its kind, and there is room to remember that. */
static bool take_sample(struct jumps *jumps, const struct host *host)
{
    struct phrase kind = {0};
    size_t length = 0;

    for (const char *at = host->label; *at && length + 1 < sizeof kind.text; at++)
        if (!isdigit((unsigned char)*at))
            kind.text[length++] = *at;
    for (size_t i = 0; i < jumps->sample_count; i++)
        if (strcmp(jumps->samples[i].text, kind.text) == 0)
            return false;
    if (jumps->sample_count == JUMPS_SAMPLES_MAX)
        return false;
    jumps->samples[jumps->sample_count++] = kind;
    return true;
}

/* Appends the value of a setting, whose `name` ends in a space. Returns false if it is absent. */
static bool put_setting(struct buffer *value, const char *settings, const char *name)
{
    const char *line = settings;

    while (!text_has_prefix(line, name)) {
        if (!(line = strchr(line, '\n')))
            return false;
        line++;
    }
    line += strlen(name);
    buffer_printf(value, "%.*s", (int)strcspn(line, "\n"), line);
    return true;
}

/*
 * Sets `route` and `name`, and returns true, if the settings lead through a server that other hosts
 * with the same route must pass too. That is not sure if the server's name is made from the host's.
 */
static bool read_route(const char *settings, struct buffer *route, struct phrase *name)
{
    if (put_setting(route, settings, "proxyjump ")) {
        snprintf(name->text, sizeof name->text, "%s", buffer_text(route));
        if (strstr(buffer_text(route), "%h") || strstr(buffer_text(route), "%n"))
            return false;
    } else if (put_setting(route, settings, "proxycommand ")) {
        snprintf(name->text, sizeof name->text, "of ProxyCommand");
        if (!strstr(buffer_text(route), "ssh ") || strpbrk(buffer_text(route), "$`"))
            return false;
    } else {
        return false;
    }
    if (strstr(buffer_text(route), "%r"))
        (void)put_setting(route, settings, "user ");
    return true;
}

static struct jump *find_or_add(struct jumps *jumps, const char *route, struct phrase name,
                                struct error *error)
{
    for (size_t i = 0; i < jumps->known.count; i++)
        if (strcmp(jumps->known.items[i]->route, route) == 0)
            return jumps->known.items[i];

    struct jump *jump = memory_allocate(1, sizeof *jump, error);
    if (!jump)
        return NULL;
    jump->name = name;
    if ((jump->route = memory_copy_string(route, error)) && ARRAY_PUSH(&jumps->known, jump, error))
        return jump;
    free(jump->route);
    free(jump);
    return NULL;
}

bool jumps_find(struct jumps *jumps, struct ssh_client *client, const struct host *host,
                struct jump **jump, struct error *error)
{
    struct buffer settings = {0}, route = {0};
    struct phrase name;
    struct error ignored;
    bool ok = true;

    *jump = NULL;
    if (jumps->is_blind || (jumps->known.count == 0 && !take_sample(jumps, host)))
        return true;
    /* A wrapper may not know -G. If ssh's settings are at fault, the login itself will say so. */
    jumps->is_blind = !ssh_read_settings(client, host, &settings, &ignored);
    if (!jumps->is_blind && read_route(buffer_text(&settings), &route, &name))
        ok = (!route.failed || FAIL_MEMORY(error)) &&
             (*jump = find_or_add(jumps, buffer_text(&route), name, error));
    buffer_free(&settings);
    buffer_free(&route);
    return ok;
}

void jumps_free(struct jumps *jumps)
{
    for (size_t i = 0; i < jumps->known.count; i++) {
        free(jumps->known.items[i]->route);
        free(jumps->known.items[i]);
    }
    free(jumps->known.items);
}
