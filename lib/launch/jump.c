#include "launch/jump.h"

#include <ctype.h>
#include <string.h>

#include "base/text.h"

/* `ssh -G` reads only files, unless the user's settings run commands or look up names. */
#define SETTINGS_PATIENCE (2 * SECOND)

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
 * Returns whether all hosts with this route pass one server. That is not sure if the host's name
 * serves for more than the end of the way, as in `ssh gate-%h`, or if a shell works out a word.
 */
static bool is_shared(const char *route)
{
    for (const char *at = route; (at = strchr(at, '%')) && at[1]; at += 2)
        if ((at[1] == 'h' || at[1] == 'n') &&
            (at == route || !strchr(" ['\"W", at[-1]) ||
             !text_has_prefix(at + 2 + strspn(at + 2, "]: "), "%p")))
            return false;
    return !strpbrk(route, "$`");
}

/* Returns what follows the first word of the command that is ssh, or NULL. */
static const char *after_ssh(const char *command)
{
    for (const char *at = command; (at = strstr(at, "ssh ")); at++)
        if (at == command || at[-1] == ' ' || at[-1] == '/')
            return at + strlen("ssh");
    return NULL;
}

/* The -v of the outer ssh does not reach one in a ProxyCommand, and a later -q would undo it. */
static char *make_verbose(const char *command, struct error *error)
{
    size_t start = (size_t)(after_ssh(command) - command);
    struct buffer text = {0};

    buffer_printf(&text, "%.*s -v%s", (int)start, command, command + start);
    if (text.failed) {
        buffer_free(&text);
        error_set(error, "out of memory");
        return NULL;
    }
    for (char *at = (char *)text.data + start; (at = strstr(at, " -"));) {
        at += strlen(" -");
        at += strspn(at, "46AaCTXx"); /* These options take no value, so more may follow. */
        if (*at == 'q')
            *at = 'v';
    }
    return (char *)text.data;
}

static void free_jump(struct jump *jump)
{
    free(jump->route);
    free(jump->verbose_proxy);
    free(jump);
}

/* `way` is the ProxyJump or the ProxyCommand. */
static struct jump *find_or_add(struct jumps *jumps, const char *route, const char *way,
                                bool is_command, struct error *error)
{
    for (size_t i = 0; i < jumps->known.count; i++)
        if (strcmp(jumps->known.items[i]->route, route) == 0)
            return jumps->known.items[i];

    struct jump *jump = memory_allocate(1, sizeof *jump, error);
    if (!jump)
        return NULL;
    snprintf(jump->name.text, sizeof jump->name.text, "%s", is_command ? "of ProxyCommand" : way);
    if ((jump->route = memory_copy_string(route, error)) &&
        (!is_command || (jump->verbose_proxy = make_verbose(way, error))) &&
        ARRAY_PUSH(&jumps->known, jump, error))
        return jump;
    free_jump(jump);
    return NULL;
}

static bool read_jump(struct jumps *jumps, const char *settings, struct jump **jump,
                      struct error *error)
{
    struct buffer way = {0}, route = {0};
    bool is_command =
        !put_setting(&way, settings, "proxyjump ") && put_setting(&way, settings, "proxycommand ");
    const char *text = buffer_text(&way);

    /* A jump host that gets the host's user may refuse one user, and take another. */
    buffer_printf(&route, "%s\n", text);
    if (strstr(text, "%r"))
        (void)put_setting(&route, settings, "user ");

    bool ok = (!way.failed && !route.failed) || FAIL_MEMORY(error);
    if (ok && *text && is_shared(text) && (!is_command || after_ssh(text)))
        ok = (*jump = find_or_add(jumps, buffer_text(&route), text, is_command, error));
    buffer_free(&way);
    buffer_free(&route);
    return ok;
}

bool jumps_look_up(struct jumps *jumps, const struct ssh_client *client, const struct host *host,
                   struct jump **jump, struct error *error)
{
    micros deadline = clock_now() + SETTINGS_PATIENCE;
    struct buffer settings = {0};
    struct error ignored;
    bool ok = true;

    *jump = NULL;
    if (jumps->is_blind || !client->is_ssh)
        return true;
    /* A wrapper may not know -G. If ssh's settings are at fault, the login itself will say so. */
    if (ssh_read_settings(client, host, SETTINGS_PATIENCE, &settings, &ignored))
        ok = read_jump(jumps, buffer_text(&settings), jump, error);
    else
        jumps->is_blind = clock_now() >= deadline;
    buffer_free(&settings);
    return ok;
}

bool jumps_guess(struct jumps *jumps, const struct ssh_client *client, const struct host *host,
                 struct jump **jump, struct error *error)
{
    struct phrase kind = {0};
    size_t length = 0, i = 0;

    for (const char *at = host->label; *at && length + 1 < sizeof kind.text; at++)
        if (!isdigit((unsigned char)*at))
            kind.text[length++] = *at;
    /* Where the kinds are too many, the last stands for the rest. */
    while (i < jumps->sample_count && i + 1 < JUMPS_SAMPLES_MAX &&
           strcmp(jumps->samples[i].kind.text, kind.text) != 0)
        i++;
    if (i == jumps->sample_count) {
        jumps->samples[jumps->sample_count++].kind = kind;
        if (!jumps_look_up(jumps, client, host, &jumps->samples[i].jump, error))
            return false;
    }
    *jump = jumps->samples[i].jump;
    return true;
}

void jumps_free(struct jumps *jumps)
{
    for (size_t i = 0; i < jumps->known.count; i++)
        free_jump(jumps->known.items[i]);
    free(jumps->known.items);
}

bool jump_holds_back(struct jump *jump, const struct host *host)
{
    if (jump && jump->state == JUMP_UNTRIED) {
        jump->state = JUMP_ON_TRIAL;
        jump->pilot = host;
    }
    return jump && jump->state == JUMP_ON_TRIAL && jump->pilot != host;
}

bool jump_has_pilot(const struct jump *jump, const struct host *host)
{
    return jump && jump->pilot == host;
}

const struct error *jump_refusal(const struct jump *jump)
{
    return jump && jump->state == JUMP_REFUSED ? &jump->refusal : NULL;
}

void jump_open(struct jump *jump, const struct host *host)
{
    if (jump_has_pilot(jump, host) && jump->state == JUMP_ON_TRIAL)
        jump->state = JUMP_OPEN;
}

void jump_close(struct jump *jump, const struct host *host, const struct error *refusal)
{
    if (!jump_has_pilot(jump, host))
        return;
    jump->state = JUMP_REFUSED;
    jump->refusal = *refusal;
}
