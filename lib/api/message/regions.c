/*
 * Memory that the caller has registered, and its bindings (`relaycp_slot`). A message on a binding
 * is an ordinary one in its own tag space, whose data may travel by remote writes.
 */
#include "api/message/messages.h"

/* A binding of a region to a rank and a number. */
struct relaycp_slot {
    relaycp_region *region;
    int rank;
    uint64_t number;
    SLIST_ENTRY(relaycp_slot) link;
};

struct relaycp_region {
    relaycp_context *context;
    struct memory memory;
    size_t size;
    SLIST_HEAD(, relaycp_slot) bindings;
    LIST_ENTRY(relaycp_region) link;
};

/* Frees the region and its bindings. Returns false if the memory must stay mapped. */
static bool region_destroy(relaycp_region *region)
{
    bool released = network_deregister(&region->context->network, &region->memory);

    FOR_EACH_SAFE (SLIST, binding, &region->bindings, link)
        free(binding);
    LIST_REMOVE(region, link);
    free(region);
    return released;
}

void regions_destroy(relaycp_context *context)
{
    FOR_EACH_SAFE (LIST, region, &context->regions, link)
        (void)region_destroy(region);
}

relaycp_status relaycp_register(relaycp_context *context, void *memory, size_t size,
                                relaycp_region **registered)
{
    struct api_error failure = API_ERROR_FAILED;

    if (registered)
        *registered = NULL;
    if (!context || !memory || size == 0 || !registered)
        return api_error_invalid(
            "registering takes a context, some memory and a place for the region");

    relaycp_region *region = *registered = memory_allocate(1, sizeof *region, &failure.error);
    if (!region)
        return api_error_report(&failure);
    *region = (relaycp_region){.context = context, .memory.base = memory, .size = size};
    progress_lock(&context->progress);
    LIST_INSERT_HEAD(&context->regions, region, link);
    /* Remote writes are used neither with encryption nor on a GPU, so those need no device. */
    if (!context->encrypt && !cuda_locate(memory, &(struct cuda_location){0}) &&
        !network_register(&context->network, &region->memory, memory, size, REGION_REMOTE_WRITE,
                          &failure.error)) {
        (void)region_destroy(region);
        *registered = NULL;
    }
    progress_unlock(&context->progress);
    return *registered ? RELAYCP_OK : api_error_report(&failure);
}

static bool is_in_use(const relaycp_region *region)
{
    const relaycp_request *request;

    LIST_FOREACH (request, &region->context->requests, in_context)
        if (request->memory == &region->memory && request->state != REQUEST_ENDED)
            return true;
    return false;
}

relaycp_status relaycp_deregister(relaycp_region *region)
{
    struct api_error failure = {0};

    if (!region)
        return RELAYCP_OK;

    struct progress *progress = &region->context->progress;
    progress_lock(progress);
    if (is_in_use(region))
        api_error_set(&failure, RELAYCP_INVALID, -1, "a request on the region has not ended");
    else if (!region_destroy(region))
        api_error_set(&failure, RELAYCP_FAILED, -1,
                      "a device may still use the memory, since a connection broke");
    progress_unlock(progress);
    return api_error_report(&failure);
}

relaycp_status relaycp_bind(relaycp_region *region, int rank, uint64_t number, relaycp_slot **slot)
{
    struct api_error failure = API_ERROR_FAILED;

    if (slot)
        *slot = NULL;
    if (!region || !slot)
        return api_error_invalid("there is no region, or no place for the slot");
    if (!context_check_rank(region->context, rank, &failure) ||
        !(*slot = memory_allocate(1, sizeof **slot, &failure.error)))
        return api_error_report(&failure);
    **slot = (relaycp_slot){.region = region, .rank = rank, .number = number};
    progress_lock(&region->context->progress);
    SLIST_INSERT_HEAD(&region->bindings, *slot, link);
    peers_connect(region->context->peers, rank);
    progress_unlock(&region->context->progress);
    return RELAYCP_OK;
}

static relaycp_status start(relaycp_slot *slot, bool sends, size_t offset, size_t length,
                            relaycp_request **request)
{
    if (request)
        *request = NULL;
    if (!slot)
        return api_error_invalid("there is no slot");

    const relaycp_region *region = slot->region;
    if (offset > region->size || length > region->size - offset)
        return api_error_invalid("%zu bytes at offset %zu do not fit a region of %zu", length,
                                 offset, region->size);
    return messages_start(region->context,
                          &(struct request_args){sends, TAG_SPACE_BINDING, &slot->rank, 1,
                                                 slot->number, region->memory.base, offset, length,
                                                 .memory = &region->memory},
                          request);
}

relaycp_status relaycp_slot_send(relaycp_slot *slot, size_t offset, size_t length,
                                 relaycp_request **request)
{
    return start(slot, true, offset, length, request);
}

relaycp_status relaycp_slot_receive(relaycp_slot *slot, size_t offset, size_t length,
                                    relaycp_request **request)
{
    return start(slot, false, offset, length, request);
}
