#include "exec/rendezvous_port.h"

#include <arpa/inet.h>

#include "base/io.h"
#include "transport/devices.h"
#include "transport/interfaces.h"

/*
 * Binds a free port on all addresses. SO_REUSEADDR, set only afterwards, lets rank 0 bind it too.
 */
static bool hold_port(int *holder, union ip_endpoint endpoint, uint16_t *port, struct error *error)
{
    *holder = socket(endpoint.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    endpoint = (union ip_endpoint){.v6.sin6_family = endpoint.any.sa_family};
    if (*holder < 0 || bind(*holder, &endpoint.any, ip_endpoint_size(&endpoint)) < 0 ||
        setsockopt(*holder, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) < 0 ||
        getsockname(*holder, &endpoint.any, &(socklen_t){sizeof endpoint}) < 0)
        return FAIL_ERRNO(error, "cannot find a free port");
    *port = ip_endpoint_port(&endpoint);
    return true;
}

static bool reserve_for_torch(struct rendezvous_port *self, union ip_endpoint best,
                              struct error *error)
{
    const void *address =
        best.any.sa_family == AF_INET ? (const void *)&best.v4.sin_addr : &best.v6.sin6_addr;

    return (inet_ntop(best.any.sa_family, address, self->torch_address,
                      sizeof self->torch_address) ||
            FAIL_ERRNO(error, "cannot name this host's address")) &&
           hold_port(&self->torch_holder, best, &self->torch_port, error);
}

void rendezvous_port_release(struct rendezvous_port *self)
{
    io_close(&self->holder);
    io_close(&self->torch_holder);
}

bool rendezvous_port_reserve(struct rendezvous_port *self, const struct transport_options *options,
                             struct error *error)
{
    struct transport_options on_ip = devices_set_aside(options);
    struct buffer point = buffer_over(self->point, sizeof self->point);
    uint16_t port = options->highest_port;
    struct interfaces interfaces;

    if (!interfaces_list(&on_ip, &interfaces, error) ||
        (port == 0 && !hold_port(&self->holder, interfaces.items[0].address, &port, error)) ||
        !reserve_for_torch(self, interfaces.items[0].address, error))
        return false;
    for (size_t i = 0; i < interfaces.count; i++) {
        ip_endpoint_set_port(&interfaces.items[i].address, port);

        struct pair_address address = ip_endpoint_encode(&interfaces.items[i].address);
        if (i > 0)
            wire_put_u8(&point, ',');
        ip_endpoint_describe(&address, &point);
    }
    return true;
}
