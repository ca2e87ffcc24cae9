#include "hosts/line_racks.h"

#include <string.h>

#include "hosts/expression.h"
#include "hosts/rack.h"

#define SETTING "rack="

bool line_racks_cut_setting(char **text, const char **name, struct error *error)
{
    char *at = *text + strspn(*text, WORD_SEPARATORS), *end;

    *name = NULL;
    if (strncasecmp(at, SETTING, strlen(SETTING)) != 0)
        return true;
    at += strlen(SETTING);
    if (*at == '"' || *at == '\'') {
        end = strchr(at + 1, *at);
        if (!end || (end[1] && !strchr(WORD_SEPARATORS, end[1])))
            return FAIL(error, "the quotes after 'rack=' must enclose the whole name");
        at++;
    } else {
        end = at + strcspn(at, WORD_SEPARATORS);
    }
    *text = *end ? end + 1 : end;
    *end = '\0';
    *name = at;
    return rack_check_name(at, error);
}

bool line_racks_add_host(struct line_racks *self, struct host *host, struct error *error)
{
    if (!self->leads)
        return ARRAY_PUSH(&self->waiting, (uint32_t)(host - self->list->hosts.items), error);
    self->is_used = true;
    return host_set_rack(host, self->latest, error);
}

bool line_racks_add_setting(struct line_racks *self, const char *name, struct error *error)
{
    self->latest = name;
    self->leads = self->waiting.count == 0;
    self->is_used = !self->leads;
    for (size_t i = 0; i < self->waiting.count; i++)
        if (!host_set_rack(&self->list->hosts.items[self->waiting.items[i]], name, error))
            return false;
    self->waiting.count = 0;
    return true;
}

bool line_racks_check(const struct line_racks *self, struct error *error)
{
    if (!self->latest)
        return true;
    if (!self->is_used)
        return FAIL(error,
                    "rack '%s' has no hosts; write them on its line, as in 'node[1-8] rack=NAME'",
                    self->latest);
    return self->waiting.count == 0 ||
           FAIL(error,
                "'%s' follows rack '%s', and has no rack itself; put a host on another line, "
                "and a name with spaces in quotes",
                self->list->hosts.items[self->waiting.items[0]].label, self->latest);
}

void line_racks_free(struct line_racks *self)
{
    free(self->waiting.items);
}
