/*
 * A libfabric.so.1 that offers the real library's tcp provider under the name of one that needs
 * hardware, with those habits of that provider which relaycp must allow for:
 *
 *   opx   has no event queues.
 *   cxi   opens no domain without SLINGSHOT_VNIS.
 *   efa   has no descriptor to sleep on, and reports STAND_IN_EVENT, an error's number, as an
 * event.
 *
 * REAL_LIBFABRIC is the path of the real library. A process may use only one of the names.
 */
#include <dlfcn.h>
#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_errno.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#define REAL(function) ((__typeof__(function) *)find_real(#function))

static char real_name[] = "tcp;ofi_rxm", played[8];
static struct fi_ops_fabric real_fabric, fabric_ops;
static struct fi_ops_domain real_domain, domain_ops;
static struct fi_ops_eq event_ops;

static void *find_real(const char *function)
{
    void *library = dlopen(getenv("REAL_LIBFABRIC"), RTLD_NOW);

    if (!library)
        abort();
    return dlsym(library, function);
}

static bool plays(const char *provider)
{
    return strcmp(played, provider) == 0;
}

/* A header's structures may be smaller than the library's, so they are changed in place. */
static char *rename_provider(struct fi_fabric_attr *attributes, char *name)
{
    char *before = attributes->prov_name;

    attributes->prov_name = name;
    return before;
}

int fi_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
               const struct fi_info *hints, struct fi_info **info)
{
    char *wanted = rename_provider(hints->fabric_attr, real_name);
    int result = REAL(fi_getinfo)(version, node, service, flags, hints, info);

    rename_provider(hints->fabric_attr, wanted);
    if (result != 0 || !wanted)
        return result;
    strncpy(played, wanted, sizeof played - 1);
    for (struct fi_info *offer = *info; offer; offer = offer->next) {
        free(rename_provider(offer->fabric_attr, strdup(played)));
        if (plays("efa")) {
            offer->domain_attr->mr_mode |= FI_MR_ALLOCATED;
            offer->tx_attr->size = offer->rx_attr->size = 2048;
        }
    }
    return 0;
}

static int open_endpoint(struct fid_domain *domain, struct fi_info *info, struct fid_ep **endpoint,
                         void *context)
{
    char *name = rename_provider(info->fabric_attr, real_name);
    int result = real_domain.endpoint(domain, info, endpoint, context);

    rename_provider(info->fabric_attr, name);
    return result;
}

static int open_completions(struct fid_domain *domain, struct fi_cq_attr *attributes,
                            struct fid_cq **queue, void *context)
{
    return plays("efa") && attributes->wait_obj != FI_WAIT_NONE
               ? -FI_ENOSYS
               : real_domain.cq_open(domain, attributes, queue, context);
}

static int open_domain(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **domain,
                       void *context)
{
    if (plays("cxi") && !getenv("SLINGSHOT_VNIS"))
        return -FI_ENOSYS;

    char *name = rename_provider(info->fabric_attr, real_name);
    int result = real_fabric.domain(fabric, info, domain, context);
    rename_provider(info->fabric_attr, name);
    if (result != 0)
        return result;
    domain_ops = real_domain = *(*domain)->ops;
    domain_ops.endpoint = open_endpoint;
    domain_ops.cq_open = open_completions;
    (*domain)->ops = &domain_ops;
    return 0;
}

/* The event comes once, after the queue has been read STAND_IN_DELAY times. */
static ssize_t read_event(struct fid_eq *queue, struct fi_eq_err_entry *event, uint64_t flags)
{
    static long reads;
    const char *code = getenv("STAND_IN_EVENT"), *delay = getenv("STAND_IN_DELAY");

    if (!code || reads++ != (delay ? strtol(delay, NULL, 10) : 0))
        return -FI_EAGAIN;
    event->err = (int)strtol(code, NULL, 10);
    return sizeof *event;
}

static int open_events(struct fid_fabric *fabric, struct fi_eq_attr *attributes,
                       struct fid_eq **queue, void *context)
{
    int result =
        plays("opx") ? -FI_ENOSYS : real_fabric.eq_open(fabric, attributes, queue, context);

    if (result == 0 && plays("efa")) {
        event_ops = *(*queue)->ops;
        event_ops.readerr = read_event;
        (*queue)->ops = &event_ops;
    }
    return result;
}

int fi_fabric(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context)
{
    char *name = rename_provider(attr, real_name);
    int result = REAL(fi_fabric)(attr, fabric, context);

    rename_provider(attr, name);
    if (result != 0)
        return result;
    fabric_ops = real_fabric = *(*fabric)->ops;
    fabric_ops.domain = open_domain;
    fabric_ops.eq_open = open_events;
    (*fabric)->ops = &fabric_ops;
    return 0;
}

uint32_t fi_version(void)
{
    return REAL(fi_version)();
}

struct fi_info *fi_dupinfo(const struct fi_info *info)
{
    return REAL(fi_dupinfo)(info);
}

void fi_freeinfo(struct fi_info *info)
{
    REAL(fi_freeinfo)(info);
}

const char *fi_strerror(int errnum)
{
    return REAL(fi_strerror)(errnum);
}
