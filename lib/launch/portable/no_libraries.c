/*
 * Linked into the static programs, with the linker's --wrap, in place of the functions for which
 * glibc would load libraries. Agents and loaders are only ever given addresses, never names.
 */
#include <arpa/inet.h>
#include <dlfcn.h>
#include <netdb.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

#include "base/dynamic.h"

#define IN_PLACE_OF(name) __typeof__(name) no_##name __asm__("__wrap_" #name)

IN_PLACE_OF(dlopen);
IN_PLACE_OF(gethostbyname);
IN_PLACE_OF(getaddrinfo);
IN_PLACE_OF(freeaddrinfo);

void *no_dlopen(const char *library, int flags)
{
    return NULL;
}

bool dynamic_load(const char *library, const struct dynamic_symbol *symbols, size_t count,
                  struct error *error)
{
    return FAIL(error, "a static build of relaycp cannot load %s", library);
}

bool dynamic_find(const char *library, struct buffer *path)
{
    return false;
}

struct hostent *no_gethostbyname(const char *name)
{
    h_errno = NO_RECOVERY;
    return NULL;
}

/* The host and the port must be numeric. */
int no_getaddrinfo(const char *host, const char *port, const struct addrinfo *hints,
                   struct addrinfo **result)
{
    char *end = NULL;
    unsigned long number = port ? strtoul(port, &end, 10) : 0;
    struct sockaddr_in v4 = {.sin_family = AF_INET, .sin_port = htons((uint16_t)number)};
    struct sockaddr_in6 v6 = {.sin6_family = AF_INET6, .sin6_port = v4.sin_port};
    bool is_v4 = host && inet_pton(AF_INET, host, &v4.sin_addr) == 1;
    struct {
        struct addrinfo info;
        union {
            struct sockaddr any;
            struct sockaddr_in v4;
            struct sockaddr_in6 v6;
        };
    } * found;

    if (port && (end == port || *end || number > UINT16_MAX))
        return EAI_SERVICE;
    if (!is_v4 && (!host || inet_pton(AF_INET6, host, &v6.sin6_addr) != 1))
        return EAI_NONAME;
    found = calloc(1, sizeof *found);
    if (!found)
        return EAI_MEMORY;
    if (is_v4)
        found->v4 = v4;
    else
        found->v6 = v6;
    found->info = (struct addrinfo){
        .ai_family = found->any.sa_family,
        .ai_socktype = hints ? hints->ai_socktype : 0,
        .ai_addr = &found->any,
        .ai_addrlen = is_v4 ? sizeof v4 : sizeof v6,
    };
    *result = &found->info;
    return 0;
}

void no_freeaddrinfo(struct addrinfo *info)
{
    free(info);
}
