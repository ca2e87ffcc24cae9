#include "api/join/meeting_point.h"

#include <errno.h>
#include <netdb.h>
#include <string.h>

#include "base/memory.h"
#include "base/parse.h"
#include "base/text.h"
#include "transport/interfaces.h"

enum {
    ENTRY_SIZE_MAX = 2048
};

/* The key comes from the store and the secret together, so a rank needs each that the job has. */
static bool mix_in_secret(const struct settings *settings, struct key *key, struct error *error)
{
    struct key before = *key;

    return !settings->secret ||
           key_derive(&before, span_of(settings->secret), "relaycp meeting", key, error);
}

/* Splits "HOST:PORT" or "[HOST]:PORT" in place. */
static bool split_address(char *point, const char **host, uint16_t *port, struct error *error)
{
    char *colon = strrchr(point, ':');

    if (!colon || colon == point || text_has_suffix(point, "]"))
        return FAIL(error, "the meeting point '%s' is not HOST:PORT", point);
    *colon = '\0';
    *host = point;
    if (*point == '[' && colon[-1] == ']') {
        colon[-1] = '\0';
        ++*host;
    }
    return parse_port(colon + 1, port, error) || FAIL_WITHIN(error, "the meeting point");
}

static bool add_addresses(const char *host, uint16_t port, struct meeting_point *point,
                          struct error *error)
{
    struct pair_addresses *addresses = &point->addresses;
    struct addrinfo *found;
    int code = getaddrinfo(host, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);

    /* A name that is made for the job may appear only after the ranks have started. */
    point->try_again = code != 0;
    if (code != 0)
        return FAIL(error, "cannot resolve %s: %s", host, gai_strerror(code));
    for (const struct addrinfo *one = found; one && addresses->count < PAIR_ADDRESSES_MAX;
         one = one->ai_next) {
        union ip_endpoint endpoint = {0};

        memcpy(&endpoint, one->ai_addr, MIN(one->ai_addrlen, sizeof endpoint));
        ip_endpoint_set_port(&endpoint, port);
        addresses->items[addresses->count] = ip_endpoint_encode(&endpoint);
        addresses->items[addresses->count].path = (uint8_t)addresses->count;
        addresses->count++;
    }
    freeaddrinfo(found);
    return true;
}

/* Gives the port of the last HOST:PORT. Unless `point` is NULL, it also resolves them all. */
static bool parse_addresses(const struct settings *settings, uint16_t *port,
                            struct meeting_point *point, struct error *error)
{
    char list[sizeof settings->meeting_point], *rest = list;
    const char *host;

    memcpy(list, settings->meeting_point, sizeof list);
    for (char *address; (address = strsep(&rest, ","));)
        if (!split_address(address, &host, port, error) ||
            (point && !add_addresses(host, *port, point, error)))
            return false;
    return true;
}

static const char *name_store(const struct settings *settings)
{
    return *settings->home_store ? settings->home_store : "the store";
}

static bool fail_store(const struct settings *settings, const char *what, int code,
                       struct error *error)
{
    errno = code;
    return FAIL_ERRNO(error, "cannot %s %s in %s", what, settings->store_key, name_store(settings));
}

static bool open_in_store(const struct settings *settings, struct network *network,
                          struct meeting_point *point, struct error *error)
{
    struct network_options options = {
        .forced = true, .kind = TRANSPORT_TCP, .transport = settings->network.transport};
    STACK_BUFFER(entry, ENTRY_SIZE_MAX);

    if (!network_open(network, &options, NULL, error) ||
        !seal_random(point->key.bytes, KEY_SIZE, error))
        return false;
    buffer_append(&entry, point->key.bytes, KEY_SIZE);
    pair_addresses_put(&entry, &network->addresses);

    int code =
        settings->store.put(settings->store.user, settings->store_key, entry.data, entry.length);
    return code == 0 || fail_store(settings, "put", code, error);
}

/*
 * Unless the job is local, rank 0 listens on all its addresses: the others may know it by an
 * address that it does not have itself, or by a name that resolves to loopback here.
 */
static bool open_at_address(const struct settings *settings, struct network *network,
                            struct error *error)
{
    bool local = settings->network.transport.local;
    struct network_options options = {
        .forced = true, .kind = TRANSPORT_TCP, .transport = {.local = local, .wildcard = !local}};

    if (!parse_addresses(settings, &options.transport.lowest_port, NULL, error))
        return false;
    options.transport.highest_port = options.transport.lowest_port;
    if (network_open(network, &options, NULL, error))
        return true;
    if (error->code == 0)
        return FAIL_WITHIN(error, "cannot listen at the meeting point %s", settings->meeting_point);
    errno = error->code;
    return FAIL_ERRNO(error, "cannot listen at the meeting point %s", settings->meeting_point);
}

bool meeting_point_open(const struct settings *settings, struct network *network,
                        struct meeting_point *point, struct error *error)
{
    *point = (struct meeting_point){0};
    return (settings->store.put ? open_in_store(settings, network, point, error)
                                : open_at_address(settings, network, error)) &&
           mix_in_secret(settings, &point->key, error);
}

/* A failure is harmless: a later job's ranks retry until their rank 0 has replaced the entry. */
void meeting_point_withdraw(const struct settings *settings)
{
    if (settings->store.put)
        (void)settings->store.put(settings->store.user, settings->store_key, "", 0);
}

static bool find_in_store(const struct settings *settings, struct meeting_point *point,
                          struct error *error)
{
    uint8_t entry[ENTRY_SIZE_MAX];
    size_t length = sizeof entry;
    int code = settings->store.get(settings->store.user, settings->store_key, entry, &length);

    if (code != 0 && code != ENOENT) {
        point->try_again = code == EAGAIN;
        return fail_store(settings, "get", code, error);
    }

    struct reader reader =
        reader_over((struct span){entry, code == 0 ? MIN(length, sizeof entry) : 0});
    wire_get_raw(&reader, point->key.bytes, KEY_SIZE);
    pair_addresses_get(&reader, &point->addresses);
    point->try_again = !reader_finished(&reader);
    return !point->try_again ||
           FAIL(error, "it has not put %s in %s", settings->store_key, name_store(settings));
}

bool meeting_point_find(const struct settings *settings, struct meeting_point *point,
                        struct error *error)
{
    uint16_t port;

    *point = (struct meeting_point){0};
    return (settings->store.get ? find_in_store(settings, point, error)
                                : parse_addresses(settings, &port, point, error)) &&
           mix_in_secret(settings, &point->key, error);
}
