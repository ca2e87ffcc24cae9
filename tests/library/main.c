/* scenarios [--no-encrypt] [--own-store] [--empty-texts] NAME... */
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/xattr.h>

#include "tests/library/scenario.h"

relaycp_context *job;
int rank, size;

void fail_at(const char *file, int line, const char *condition)
{
    fprintf(stderr, "%s:%d: %s is false; the last error: %s\n", file, line, condition,
            relaycp_error());
    _Exit(EXIT_FAILURE);
}

static uint64_t mix(uint64_t seed, uint64_t step)
{
    uint64_t value = (seed * 1000003 + step + 1) * UINT64_C(0x9e3779b97f4a7c15);

    return (value ^ value >> 29) * UINT64_C(0xbf58476d1ce4e5b9) >> 8;
}

unsigned char *zeros(size_t length)
{
    unsigned char *data = calloc(1, length + sizeof(uint64_t));

    CHECK(data);
    return data;
}

unsigned char *pattern(uint64_t seed, size_t length)
{
    unsigned char *data = zeros(length);

    for (size_t at = 0; at < length; at += sizeof(uint64_t))
        memcpy(data + at, &(uint64_t){mix(seed, at)}, sizeof(uint64_t));
    return data;
}

bool is_pattern(const void *data, uint64_t seed, size_t length)
{
    unsigned char *wanted = pattern(seed, length);
    bool same = length == 0 || memcmp(data, wanted, length) == 0;

    free(wanted);
    return same;
}

size_t awkward_length(uint64_t seed)
{
    static const size_t edges[] = {1, 1, 100, 4 * KIB, 8000, 32 * KIB, 128 * KIB, 384 * KIB};

    return edges[mix(seed, 1) % COUNT_OF(edges)] + mix(seed, 2) % 3 - 1;
}

relaycp_status send_now(int to, uint64_t tag, const void *data, size_t length)
{
    relaycp_request *request;

    OK(relaycp_send(job, to, tag, data, 0, length, &request));
    return relaycp_wait(&request, 0, NULL);
}

relaycp_status receive_now(int from, uint64_t tag, void *data, size_t length,
                           relaycp_message *message)
{
    relaycp_request *request;

    OK(relaycp_receive(job, from, tag, data, 0, length, &request));
    return relaycp_wait(&request, 0, message);
}

bool blames(int culprit, const char *text)
{
    return relaycp_error_rank() == culprit && strstr(relaycp_error(), text);
}

/* A store of the caller's own: an extended attribute of the working folder. */
static int put_attribute(void *name, const char *key, const void *value, size_t length)
{
    return setxattr(".", name, value, length, 0) == 0 ? 0 : errno;
}

static int get_attribute(void *name, const char *key, void *value, size_t *length)
{
    ssize_t got = getxattr(".", name, value, *length);

    *length = (size_t)got;
    return got >= 0 ? 0 : errno == ENODATA ? ENOENT : errno;
}

static void play(const char *name)
{
    const struct scenario *const lists[] = {
        message_scenarios, group_scenarios,     failure_scenarios, process_scenarios,
        memory_scenarios,  broadcast_scenarios, gpu_scenarios,     NULL};

    for (size_t i = 0; lists[i]; i++) {
        for (const struct scenario *scenario = lists[i]; scenario->name; scenario++) {
            if (strcmp(scenario->name, name) == 0) {
                scenario->play();
                return;
            }
        }
    }
    fail_at(__FILE__, __LINE__, name);
}

int main(int count, char **arguments)
{
    const relaycp_store store = {put_attribute, get_attribute, "user.meeting"};
    relaycp_options options = {0};
    int next = 1;

    for (; next < count && *arguments[next] == '-'; next++) {
        if (strcmp(arguments[next], "--no-encrypt") == 0)
            options.no_encrypt = 1;
        if (strcmp(arguments[next], "--own-store") == 0)
            options.store = &store;
        if (strcmp(arguments[next], "--empty-texts") == 0)
            options.meeting_point = options.secret = options.folder = options.transport =
                options.interface = options.ports = "";
    }
    note_process();
    if (relaycp_join(&options, &job) != RELAYCP_OK) {
        fprintf(stderr, "%s\n", relaycp_error());
        return EXIT_FAILURE;
    }
    rank = relaycp_rank(job);
    size = relaycp_size(job);
    for (; next < count; next++)
        play(arguments[next]);
    relaycp_leave(job);
    return EXIT_SUCCESS;
}
