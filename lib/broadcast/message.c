#include "broadcast/message.h"

#include "relay/tuner.h"

static void put_link_event(struct buffer *buffer, const struct link_event *event)
{
    wire_put_u32(buffer, event->kind);
    wire_put_u32(buffer, event->host);
    if (event->kind == LINK_EVENT_TROUBLE) {
        wire_put_u32(buffer, event->plan);
        wire_put_u8(buffer, event->at_origin);
        wire_put_string(buffer, event->cause);
    } else if (event->kind == LINK_EVENT_ROUTE) {
        wire_put_u32(buffer, event->route.kind);
        wire_put_string(buffer, event->route.transport);
        wire_put_string(buffer, event->route.details);
        plan_put_duration(buffer, event->route.round_trip);
    }
}

static void get_link_event(struct reader *reader, host_id host_count, struct link_event *event)
{
    event->kind = wire_get_bounded(reader, 0, LINK_EVENT_KINDS - 1);
    event->host = wire_get_bounded(reader, 0, host_count - 1);
    if (event->kind == LINK_EVENT_TROUBLE) {
        event->plan = wire_get_u32(reader);
        event->at_origin = wire_get_u8(reader);
        event->cause = wire_get_string(reader);
    } else if (event->kind == LINK_EVENT_ROUTE) {
        event->route.kind = wire_get_bounded(reader, 0, TRANSPORT_KINDS - 1);
        event->route.transport = wire_get_string(reader);
        event->route.details = wire_get_string(reader);
        event->route.round_trip = wire_get_u32(reader);
    }
}

void broadcast_message_put(struct buffer *buffer, const struct broadcast_message *message)
{
    wire_put_u8(buffer, (uint8_t)message->kind);
    switch (message->kind) {
    case BROADCAST_PLAN:
        plan_put(buffer, &message->plan);
        wire_put_blob(buffer, message->contacts);
        break;
    case BROADCAST_CALL:
    case BROADCAST_CONTACT:
        wire_put_u32(buffer, message->host);
        wire_put_blob(buffer, message->contacts);
        break;
    case BROADCAST_REPORT:
        report_put(buffer, &message->report);
        wire_put_u64(buffer, message->bytes);
        break;
    case BROADCAST_LINK:
        put_link_event(buffer, &message->link);
        break;
    case BROADCAST_LANES:
        wire_put_u32(buffer, message->lanes);
        break;
    }
}

bool broadcast_message_decode(struct span bytes, host_id host_count,
                              struct broadcast_message *message)
{
    struct reader reader = reader_over(bytes);

    *message = (struct broadcast_message){.kind = wire_get_u8(&reader)};
    switch (message->kind) {
    case BROADCAST_PLAN:
        plan_get(&reader, host_count, &message->plan);
        message->contacts = wire_get_blob(&reader);
        break;
    case BROADCAST_CALL:
    case BROADCAST_CONTACT:
        message->host = wire_get_bounded(&reader, 0, host_count - 1);
        message->contacts = wire_get_blob(&reader);
        break;
    case BROADCAST_REPORT:
        report_get(&reader, host_count, &message->report);
        message->bytes = wire_get_u64(&reader);
        break;
    case BROADCAST_LINK:
        get_link_event(&reader, host_count, &message->link);
        break;
    case BROADCAST_LANES:
        message->lanes = wire_get_bounded(&reader, 1, LANES_WIDE);
        break;
    default:
        return false;
    }
    return reader_finished(&reader);
}
