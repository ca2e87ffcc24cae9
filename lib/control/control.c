#include "control/control.h"

#include <string.h>

#define DURATION_MAX_MS (7 * 24 * 3600 * 1000U)

static void put_setup(struct buffer *buffer, const struct setup *setup)
{
    put_u32(buffer, setup->host_count);
    put_u32(buffer, setup->self);
    put_raw(buffer, setup->key.bytes, KEY_SIZE);
    put_u32(buffer, (uint32_t)(setup->timeout / MILLISECOND));
    put_u32(buffer, (uint32_t)(setup->report_interval / MILLISECOND));
    put_network_options(buffer, &setup->network);
    params_put(buffer, &setup->params);
    put_u32(buffer, (uint32_t)setup->preamble_length);
    put_sink_request(buffer, &setup->request);
}

static void get_setup(struct reader *reader, struct setup *setup)
{
    setup->host_count = get_bounded(reader, 2, SCHEDULE_MEMBERS_MAX);
    setup->self = get_bounded(reader, 1, setup->host_count - 1);
    get_raw(reader, setup->key.bytes, KEY_SIZE);
    setup->timeout = get_bounded(reader, 1, DURATION_MAX_MS) * MILLISECOND;
    setup->report_interval = get_bounded(reader, 1, DURATION_MAX_MS) * MILLISECOND;
    get_network_options(reader, &setup->network);
    params_get(reader, &setup->params);
    setup->preamble_length = get_u32(reader);
    get_sink_request(reader, &setup->request);
}

static void put_outcome(struct buffer *buffer, const struct outcome *outcome)
{
    put_string(buffer, outcome->error);
    put_blob(buffer, outcome->warnings);
    put_string(buffer, outcome->landed_as);
    put_blob(buffer, outcome->receipt);
    put_u32(buffer, (uint32_t)(outcome->exit_status + 1));
    put_blob(buffer, outcome->rank_statuses);
    put_u8(buffer, outcome->switched);
    put_u64(buffer, outcome->new_bytes);
    put_u32(buffer, outcome->damaged);
    for (enum activity activity = 0; activity < ACTIVITIES; activity++)
        put_u64(buffer, (uint64_t)outcome->stats.spent[activity]);
}

static void get_outcome(struct reader *reader, struct outcome *outcome)
{
    outcome->error = get_string(reader);
    outcome->warnings = get_blob(reader);
    outcome->landed_as = get_string(reader);
    outcome->receipt = get_blob(reader);
    outcome->exit_status = (int32_t)get_bounded(reader, 0, 256) - 1;
    outcome->rank_statuses = get_blob(reader);
    outcome->switched = get_u8(reader);
    outcome->new_bytes = get_u64(reader);
    outcome->damaged = get_u32(reader);
    for (enum activity activity = 0; activity < ACTIVITIES; activity++)
        outcome->stats.spent[activity] = (micros)(get_u64(reader) % (INT64_MAX / ACTIVITIES));
}

void put_control(struct buffer *buffer, const struct control *message)
{
    put_u8(buffer, (uint8_t)message->kind);
    switch (message->kind) {
    case CONTROL_SETUP:
        put_setup(buffer, &message->setup);
        break;
    case CONTROL_PLAN:
        plan_put(buffer, &message->plan.plan);
        put_blob(buffer, message->plan.addresses);
        break;
    case CONTROL_END:
    case CONTROL_STAGED:
        put_u64(buffer, message->totals.blocks);
        put_u64(buffer, message->totals.bytes);
        put_checksum(buffer, message->totals.digest);
        break;
    case CONTROL_HELLO:
    case CONTROL_CALL:
        put_u32(buffer, message->contact.host);
        put_addresses(buffer, &message->contact.addresses);
        put_string(buffer, message->contact.remark ? message->contact.remark : "");
        put_string(buffer, message->contact.meeting_point ? message->contact.meeting_point : "");
        break;
    case CONTROL_SHARING:
        put_u32(buffer, message->sharing.writer);
        put_blob(buffer, message->sharing.mounts);
        break;
    case CONTROL_WALL:
    case CONTROL_TAKE_OVER:
        put_u32(buffer, message->host);
        break;
    case CONTROL_LEAVE:
        put_u8(buffer, message->keep_partial);
        break;
    case CONTROL_REPORT:
        report_put(buffer, &message->progress.report);
        put_u64(buffer, message->progress.bytes);
        break;
    case CONTROL_TROUBLE:
    case CONTROL_CALL_REQUEST:
    case CONTROL_ROUTE:
        put_u32(buffer, message->link.supplier);
        put_u32(buffer, message->link.plan);
        put_u32(buffer, message->link.transport);
        put_string(buffer, message->link.text);
        put_u32(buffer, (uint32_t)message->link.round_trip);
        break;
    case CONTROL_OUTPUT:
    case CONTROL_FINDINGS:
    case CONTROL_TUNNEL:
        put_u32(buffer, message->bulk.stream);
        put_blob(buffer, message->bulk.bytes);
        break;
    case CONTROL_OUTCOME:
        put_outcome(buffer, &message->outcome);
        break;
    case CONTROL_COMMIT:
        put_u32(buffer, message->start.first_rank);
        put_blob(buffer, message->start.variables);
        put_blob(buffer, message->start.shared);
        break;
    case CONTROL_PING:
    case CONTROL_OUTPUT_TAKEN:
        break;
    }
}

void control_send(struct channel *channel, const struct control *message)
{
    struct buffer bytes = {0};

    put_control(&bytes, message);
    channel_send(channel, bytes.failed ? (struct span){0} : buffer_span(&bytes));
    buffer_free(&bytes);
}

bool control_decode(struct span bytes, host_id host_count, struct control *message)
{
    struct reader reader = reader_over(bytes);

    memset(message, 0, sizeof *message); /* for the fields that do not travel */
    message->kind = get_u8(&reader);
    switch (message->kind) {
    case CONTROL_SETUP:
        get_setup(&reader, &message->setup);
        break;
    case CONTROL_PLAN:
        plan_get(&reader, host_count, &message->plan.plan);
        message->plan.addresses = get_blob(&reader);
        break;
    case CONTROL_END:
    case CONTROL_STAGED:
        message->totals.blocks = get_u64(&reader);
        message->totals.bytes = get_u64(&reader);
        message->totals.digest = get_checksum(&reader);
        reader.failed |= message->totals.blocks > INT64_MAX || message->totals.bytes > INT64_MAX;
        break;
    case CONTROL_HELLO:
    case CONTROL_CALL:
        message->contact.host = get_bounded(&reader, 0, host_count - 1);
        get_addresses(&reader, &message->contact.addresses);
        message->contact.remark = get_string(&reader);
        message->contact.meeting_point = get_string(&reader);
        break;
    case CONTROL_SHARING:
        message->sharing.writer = get_bounded(&reader, 1, host_count - 1);
        message->sharing.mounts = get_blob(&reader);
        break;
    case CONTROL_WALL:
    case CONTROL_TAKE_OVER:
        message->host = get_bounded(&reader, 1, host_count - 1);
        break;
    case CONTROL_LEAVE:
        message->keep_partial = get_u8(&reader);
        break;
    case CONTROL_REPORT:
        report_get(&reader, host_count, &message->progress.report);
        message->progress.bytes = get_u64(&reader);
        break;
    case CONTROL_TROUBLE:
    case CONTROL_CALL_REQUEST:
    case CONTROL_ROUTE:
        message->link.supplier = get_bounded(&reader, 0, host_count - 1);
        message->link.plan = get_u32(&reader);
        message->link.transport = get_bounded(&reader, 0, TRANSPORT_KINDS - 1);
        message->link.text = get_string(&reader);
        message->link.round_trip = get_u32(&reader);
        break;
    case CONTROL_OUTPUT:
    case CONTROL_FINDINGS:
    case CONTROL_TUNNEL:
        message->bulk.stream =
            get_bounded(&reader, message->kind == CONTROL_OUTPUT, 2 * RANKS_PER_HOST_MAX);
        message->bulk.bytes = get_blob(&reader);
        break;
    case CONTROL_OUTCOME:
        get_outcome(&reader, &message->outcome);
        break;
    case CONTROL_COMMIT:
        message->start.first_rank = get_u32(&reader);
        message->start.variables = get_blob(&reader);
        message->start.shared = get_blob(&reader);
        break;
    case CONTROL_PING:
    case CONTROL_OUTPUT_TAKEN:
        break;
    default:
        return false;
    }
    return reader_finished(&reader);
}
