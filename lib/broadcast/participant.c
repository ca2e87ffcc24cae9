#include "broadcast/participant.h"

#include "broadcast/message.h"

#define MALFORMED "the coordinator sent a malformed message"

enum {
    MESSAGE_SIZE_MAX = 2 * ERROR_TEXT_MAX /* The longest message holds the text of one error. */
};

static void send_message(const struct participant *participant,
                         const struct broadcast_message *message)
{
    STACK_BUFFER(bytes, MESSAGE_SIZE_MAX);

    broadcast_message_put(&bytes, message);
    participant->send(participant->config.context, buffer_span(&bytes));
}

static void send_link_event(struct link_observer *observer, const struct link_event *event)
{
    send_message(CONTAINER_OF(observer, struct participant, observer),
                 &(struct broadcast_message){BROADCAST_LINK, .link = *event});
}

void participant_report(struct participant *participant, uint64_t unread)
{
    struct broadcast_message message = {.kind = BROADCAST_REPORT};
    uint64_t written = transfer_totals(participant->transfer, SIDE_SINK).bytes;

    transfer_report(participant->transfer, &message.report);
    message.bytes = written - MIN(unread, written);
    send_message(participant, &message);
}

void participant_report_early(struct participant *participant)
{
    uint64_t written = transfer_totals(participant->transfer, SIDE_SINK).bytes;

    if (participant->has_reported_early || participant->config.params.lead > 0 ||
        written < (uint64_t)EARLY_REPORT_BLOCKS * participant->config.params.block_size)
        return;
    participant->has_reported_early = true;
    participant_report(participant, 0);
}

bool participant_start(struct participant *participant, struct transfer_config config,
                       struct error *error)
{
    participant->observer.tell = send_link_event;
    config.observer = &participant->observer;
    participant->config = config;
    participant->transfer = transfer_create(&config, error);
    return participant->transfer != NULL;
}

/* Makes sure that the links know the addresses of `host`. */
static bool introduce(const struct participant *participant, host_id host, struct span contacts,
                      struct error *error)
{
    struct pair_addresses addresses;

    if (participant->introduce)
        return participant->introduce(participant->config.context, host, error);
    for (struct reader reader = reader_over(contacts); reader.left > 0 && !reader.failed;) {
        bool matches = wire_get_u32(&reader) == host;

        pair_addresses_get(&reader, &addresses);
        if (matches && !reader.failed)
            return links_set_addresses(participant->config.links, host, &addresses, error);
    }
    return FAIL(error, MALFORMED);
}

static bool take_plan(struct participant *participant, const struct plan *plan,
                      struct span contacts, struct error *error)
{
    bool is_source = participant->config.self == participant->config.source;

    if (is_source != (plan->position == 0))
        return FAIL(error, MALFORMED);
    /* Any host may have to fall back on the source, whatever its suppliers are. */
    if (!is_source && !introduce(participant, participant->config.source, contacts, error))
        return false;
    for (uint32_t i = 0; i < plan->supplier_count; i++)
        if (!introduce(participant, plan->suppliers[i].host, contacts, error))
            return false;
    if (participant->first_plan_at == 0)
        participant->first_plan_at = clock_now();
    if (participant->planned)
        participant->planned(participant->config.context, plan);
    transfer_on_plan(participant->transfer, plan);
    return true;
}

bool participant_receive(struct participant *participant, struct span bytes, struct error *error)
{
    struct broadcast_message message;

    if (!broadcast_message_decode(bytes, participant->host_count, &message) ||
        message.kind == BROADCAST_REPORT || message.kind == BROADCAST_LINK)
        return FAIL(error, MALFORMED);
    if (message.kind == BROADCAST_LANES) {
        transfer_on_lanes(participant->transfer, message.lanes);
        return true;
    }
    if (message.kind == BROADCAST_PLAN)
        return take_plan(participant, &message.plan, message.contacts, error);
    if (!introduce(participant, message.host, message.contacts, error))
        return false;
    if (message.kind == BROADCAST_CONTACT)
        transfer_on_found(participant->transfer, message.host);
    else
        links_call_back(participant->config.links, message.host);
    return true;
}
