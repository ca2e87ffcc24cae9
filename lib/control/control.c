#include "control/control.h"

#include <string.h>

#define DURATION_MAX_MS (7 * 24 * 3600 * 1000U)

static void put_setup(struct buffer *buffer, const struct setup *setup)
{
    wire_put_u32(buffer, setup->host_count);
    wire_put_u32(buffer, setup->self);
    buffer_append(buffer, setup->key.bytes, KEY_SIZE);
    wire_put_u32(buffer, (uint32_t)(setup->timeout / MILLISECOND));
    wire_put_u32(buffer, (uint32_t)(setup->report_interval / MILLISECOND));
    network_options_put(buffer, &setup->network);
    params_put(buffer, &setup->params);
    wire_put_u32(buffer, setup->threads);
    wire_put_u32(buffer, (uint32_t)setup->preamble_length);
    sink_request_put(buffer, &setup->request);
    wire_put_u8(buffer, setup->cleans_cache);
}

static void get_setup(struct reader *reader, struct setup *setup)
{
    setup->host_count = wire_get_bounded(reader, 2, SCHEDULE_MEMBERS_MAX);
    setup->self = wire_get_bounded(reader, 1, setup->host_count - 1);
    wire_get_raw(reader, setup->key.bytes, KEY_SIZE);
    setup->timeout = wire_get_bounded(reader, 1, DURATION_MAX_MS) * MILLISECOND;
    setup->report_interval = wire_get_bounded(reader, 1, DURATION_MAX_MS) * MILLISECOND;
    network_options_get(reader, &setup->network);
    params_get(reader, &setup->params);
    setup->threads = wire_get_bounded(reader, 0, WORKERS_MAX);
    setup->preamble_length = wire_get_u32(reader);
    sink_request_get(reader, &setup->request);
    setup->cleans_cache = wire_get_u8(reader);
}

static void put_outcome(struct buffer *buffer, const struct outcome *outcome)
{
    wire_put_string(buffer, outcome->error);
    wire_put_blob(buffer, outcome->warnings);
    wire_put_string(buffer, outcome->landed_as);
    wire_put_blob(buffer, outcome->receipt);
    wire_put_u32(buffer, (uint32_t)(outcome->exit_status + 1));
    wire_put_blob(buffer, outcome->rank_statuses);
    wire_put_u8(buffer, outcome->switched);
    wire_put_u64(buffer, outcome->new_bytes);
    wire_put_u32(buffer, outcome->damaged);
    for (enum activity activity = 0; activity < ACTIVITIES; activity++)
        wire_put_u64(buffer, (uint64_t)outcome->stats.spent[activity]);
}

static void get_outcome(struct reader *reader, struct outcome *outcome)
{
    outcome->error = wire_get_string(reader);
    outcome->warnings = wire_get_blob(reader);
    outcome->landed_as = wire_get_string(reader);
    outcome->receipt = wire_get_blob(reader);
    outcome->exit_status = (int32_t)wire_get_bounded(reader, 0, 256) - 1;
    outcome->rank_statuses = wire_get_blob(reader);
    outcome->switched = wire_get_u8(reader);
    outcome->new_bytes = wire_get_u64(reader);
    outcome->damaged = wire_get_u32(reader);
    for (enum activity activity = 0; activity < ACTIVITIES; activity++)
        outcome->stats.spent[activity] = (micros)(wire_get_u64(reader) % (INT64_MAX / ACTIVITIES));
}

void control_put(struct buffer *buffer, const struct control *message)
{
    wire_put_u8(buffer, (uint8_t)message->kind);
    switch (message->kind) {
    case CONTROL_SETUP:
        put_setup(buffer, &message->setup);
        break;
    case CONTROL_END:
    case CONTROL_STAGED:
        wire_put_u64(buffer, message->totals.blocks);
        wire_put_u64(buffer, message->totals.bytes);
        checksum_put(buffer, message->totals.digest);
        break;
    case CONTROL_HELLO:
        pair_addresses_put(buffer, &message->hello.addresses);
        wire_put_u64(buffer, message->hello.machine);
        wire_put_string(buffer, message->hello.remark);
        wire_put_string(buffer, message->hello.rendezvous);
        break;
    case CONTROL_SHARING:
        wire_put_u32(buffer, message->sharing.writer);
        wire_put_blob(buffer, message->sharing.mounts);
        break;
    case CONTROL_TAKE_OVER:
        wire_put_u32(buffer, message->host);
        break;
    case CONTROL_LEAVE:
        wire_put_u8(buffer, message->keep_partial);
        break;
    case CONTROL_OUTPUT:
    case CONTROL_FINDINGS:
    case CONTROL_TUNNEL:
    case CONTROL_BROADCAST:
        wire_put_u32(buffer, message->bulk.stream);
        wire_put_blob(buffer, message->bulk.bytes);
        break;
    case CONTROL_OUTCOME:
        put_outcome(buffer, &message->outcome);
        break;
    case CONTROL_COMMIT:
        wire_put_u32(buffer, message->order.first_rank);
        wire_put_blob(buffer, message->order.variables);
        wire_put_blob(buffer, message->order.shared);
        break;
    case CONTROL_PING:
    case CONTROL_OUTPUT_TAKEN:
        break;
    }
}

void control_send(struct channel *channel, const struct control *message)
{
    struct buffer bytes = {0};

    control_put(&bytes, message);
    channel_send(channel, bytes.failed ? (struct span){0} : buffer_span(&bytes));
    buffer_free(&bytes);
}

bool control_decode(struct span bytes, host_id host_count, struct control *message)
{
    struct reader reader = reader_over(bytes);

    memset(message, 0, sizeof *message); /* Some fields do not travel. */
    message->kind = wire_get_u8(&reader);
    switch (message->kind) {
    case CONTROL_SETUP:
        get_setup(&reader, &message->setup);
        break;
    case CONTROL_END:
    case CONTROL_STAGED:
        message->totals.blocks = wire_get_u64(&reader);
        message->totals.bytes = wire_get_u64(&reader);
        message->totals.digest = checksum_get(&reader);
        reader.failed |= message->totals.blocks > INT64_MAX || message->totals.bytes > INT64_MAX;
        break;
    case CONTROL_HELLO:
        pair_addresses_get(&reader, &message->hello.addresses);
        message->hello.machine = wire_get_u64(&reader);
        message->hello.remark = wire_get_string(&reader);
        message->hello.rendezvous = wire_get_string(&reader);
        break;
    case CONTROL_SHARING:
        message->sharing.writer = wire_get_bounded(&reader, 1, host_count - 1);
        message->sharing.mounts = wire_get_blob(&reader);
        break;
    case CONTROL_TAKE_OVER:
        message->host = wire_get_bounded(&reader, 1, host_count - 1);
        break;
    case CONTROL_LEAVE:
        message->keep_partial = wire_get_u8(&reader);
        break;
    case CONTROL_OUTPUT:
    case CONTROL_FINDINGS:
    case CONTROL_TUNNEL:
    case CONTROL_BROADCAST:
        message->bulk.stream =
            wire_get_bounded(&reader, message->kind == CONTROL_OUTPUT, 2 * RANKS_PER_HOST_MAX);
        message->bulk.bytes = wire_get_blob(&reader);
        break;
    case CONTROL_OUTCOME:
        get_outcome(&reader, &message->outcome);
        break;
    case CONTROL_COMMIT:
        message->order.first_rank = wire_get_u32(&reader);
        message->order.variables = wire_get_blob(&reader);
        message->order.shared = wire_get_blob(&reader);
        break;
    case CONTROL_PING:
    case CONTROL_OUTPUT_TAKEN:
        break;
    default:
        return false;
    }
    return reader_finished(&reader);
}
