/* A host's part of a probe. It prints what it finds for the launcher, one JSON object a line. */
#include <arpa/inet.h>
#include <glob.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/io.h"
#include "base/text.h"
#include "cmd/command.h"
#include "cmd/json.h"
#include "transport/interfaces.h"

/* A failure is ignored: either the launcher has gone, or it will find the line missing. */
static void print_line(json_t *object)
{
    struct buffer line = {0};

    json_put_line(&line, object);
    if (!line.failed)
        (void)io_write_all(STDOUT_FILENO, line.data, line.length);
    buffer_free(&line);
}

static json_t *list_interfaces(void)
{
    json_t *list = json_array();
    struct interfaces found;
    struct error error;

    if (!interfaces_list(&(struct transport_options){0}, &found, &error))
        return list;
    for (size_t i = 0; i < found.count; i++) {
        const struct interface *interface = &found.items[i];
        const union ip_endpoint *at = &interface->address;
        const void *bytes =
            at->any.sa_family == AF_INET ? (const void *)&at->v4.sin_addr : &at->v6.sin6_addr;
        json_t *speed = interface->megabits > 0 ? json_integer(interface->megabits) : json_null();
        char address[INET6_ADDRSTRLEN];

        list = json_with_item(
            list, json_pack("{so ss so}", "name", json_text(span_of(interface->name)), "address",
                            inet_ntop(at->any.sa_family, bytes, address, sizeof address),
                            "megabits", speed));
    }
    return list;
}

/* Reads files such as /sys/class/infiniband/mlx5_0/ports/1/state, which hold "4: ACTIVE". */
static json_t *list_rdma_ports(void)
{
    const size_t prefix = strlen("/sys/class/infiniband/");
    json_t *list = json_array();
    glob_t found;

    if (glob("/sys/class/infiniband/*/ports/*/state", 0, NULL, &found) != 0)
        return list;
    for (size_t i = 0; i < found.gl_pathc; i++) {
        const char *path = found.gl_pathv[i], *device = path + prefix;
        size_t length = strcspn(device, "/");
        struct buffer state = {0};
        struct error error;
        bool active =
            io_read_file(path, MIB, &state, &error) && text_has_prefix(buffer_text(&state), "4:");

        list = json_with_item(
            list, json_pack("{so sI sb}", "device",
                            json_text((struct span){(const uint8_t *)device, length}), "port",
                            (json_int_t)strtol(device + length + strlen("/ports/"), NULL, 10),
                            "active", active));
        buffer_free(&state);
    }
    globfree(&found);
    return list;
}

/* Returns the hard limit, since relaycp raises the soft one up to that. */
static json_t *find_memlock(void)
{
    struct rlimit limit;

    if (getrlimit(RLIMIT_MEMLOCK, &limit) < 0 || limit.rlim_max == RLIM_INFINITY)
        return json_null();
    return json_integer((json_int_t)limit.rlim_max);
}

static void print_measurement(const struct measurement *measurement)
{
    print_line(json_pack("{si sf sf}", "from", measurement->from, "bytes_per_second",
                         measurement->bytes_per_second, "latency", measurement->latency));
}

static bool run_rank(const struct options *options, struct error *error)
{
    const relaycp_options settings = {.no_encrypt =
                                          options->job.no_encrypt || options->traffic.rma};
    relaycp_context *context;

    print_line(json_pack("{s{so so so}}", "facts", "interfaces", list_interfaces(), "rdma_ports",
                         list_rdma_ports(), "memlock", find_memlock()));
    network_own_process();
    if (relaycp_join(&settings, &context) != RELAYCP_OK)
        return FAIL(error, "%s", relaycp_error());
    print_line(json_pack("{si}", "rank", relaycp_rank(context)));

    size_t size = traffic_memory(&options->traffic, relaycp_rank(context), relaycp_size(context));
    uint8_t *memory = memory_allocate(size, 1, error);
    /* The memory is touched now, so that page faults are not measured. */
    bool ok = memory && traffic_run(context, &options->traffic, memset(memory, 1, size),
                                    print_measurement, error);
    relaycp_leave(context);
    free(memory);
    return ok;
}

int probe_host(int count, char **arguments, struct error *error)
{
    struct options options = {0};
    bool ok =
        options_parse(&options, FOR_PROBE, count, arguments, error) && run_rank(&options, error);

    if (!ok)
        print_line(json_pack("{so}", "error", json_text(span_of(error->text))));
    options_free(&options);
    return ok ? EXIT_SUCCESS : EXIT_HOST_FAILED;
}
