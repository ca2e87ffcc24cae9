#include "hosts/hostlist.h"

#include <ctype.h>
#include <string.h>

#include "hosts/expression.h"

static uint32_t hash_host(const struct host *host)
{
    uint8_t lowered[HOST_NAME_LENGTH_MAX];
    size_t length = strnlen(host->machine, sizeof lowered);

    for (size_t i = 0; i < length; i++)
        lowered[i] = (uint8_t)tolower((unsigned char)host->machine[i]);
    return lookup_hash((struct span){lowered, length},
                       lookup_hash(span_of(host->user), host->port));
}

struct host *hostlist_find(const struct hostlist *list, const struct host *host)
{
    uint32_t position;

    if (list->hosts.count == 0)
        return NULL;
    for (struct lookup_cursor cursor = lookup_start(&list->index, hash_host(host));
         lookup_next(&cursor, &position);) {
        struct host *other = &list->hosts.items[position];

        if (other->port == host->port && strcmp(other->user, host->user) == 0 &&
            strcasecmp(other->machine, host->machine) == 0)
            return other;
    }
    return NULL;
}

bool hostlist_has(const struct hostlist *list, const struct host *host)
{
    return hostlist_find(list, host) != NULL;
}

void hostlist_free(struct hostlist *list)
{
    for (size_t i = 0; i < list->hosts.count; i++)
        host_free(&list->hosts.items[i]);
    free(list->hosts.items);
    lookup_free(&list->index);
    *list = (struct hostlist){0};
}

bool hostlist_add(struct hostlist *list, struct host host, struct error *error)
{
    bool repeated = hostlist_has(list, &host);

    if (!repeated && list->hosts.count == HOSTS_MAX)
        error_set(error, "more than the limit of %d hosts", HOSTS_MAX);
    else if (!repeated && ARRAY_PUSH(&list->hosts, host, error))
        return lookup_add(&list->index, hash_host(&host), (uint32_t)list->hosts.count - 1, error);
    host_free(&host);
    return repeated;
}

static bool add_name(void *list, const char *name, struct error *error)
{
    struct host host;

    return host_parse(name, &host, error) && hostlist_add(list, host, error);
}

bool hostlist_add_expression(struct hostlist *list, const char *expression, struct error *error)
{
    return expression_expand(expression, add_name, list, error);
}

static bool is_unwanted(const struct hostlist *unwanted, const struct host *host)
{
    struct host any_port = {.user = host->user, .machine = host->machine};
    struct host any_user = {.user = "", .machine = host->machine, .port = host->port};
    struct host bare = {.user = "", .machine = host->machine};

    return hostlist_has(unwanted, host) || hostlist_has(unwanted, &any_port) ||
           hostlist_has(unwanted, &any_user) || hostlist_has(unwanted, &bare);
}

bool hostlist_exclude(struct hostlist *list, const struct hostlist *unwanted, struct error *error)
{
    struct hostlist kept = {0};
    bool ok = true;

    for (size_t i = 0; ok && i < list->hosts.count; i++) {
        struct host *host = &list->hosts.items[i];

        if (is_unwanted(unwanted, host))
            continue;
        ok = hostlist_add(&kept, *host, error);
        *host = (struct host){0};
    }
    hostlist_free(list);
    *list = kept;
    return ok;
}
