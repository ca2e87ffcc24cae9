#include "control/control.h"

#include <string.h>

#define DURATION_MAX_MS (7 * 24 * 3600 * 1000U)

#define ATTACHMENT_PIECE (256 * KIB)

static void put_duration(struct buffer *buffer, micros duration)
{
    wire_put_u32(buffer, (uint32_t)(duration / MILLISECOND));
}

static micros get_duration(struct reader *reader)
{
    return wire_get_bounded(reader, 1, DURATION_MAX_MS) * MILLISECOND;
}

static uint64_t get_size(struct reader *reader)
{
    uint64_t size = wire_get_u64(reader);

    reader->failed |= size > INT64_MAX;
    return size;
}

static void put_totals(struct buffer *buffer, const struct totals *totals)
{
    wire_put_u64(buffer, totals->blocks);
    wire_put_u64(buffer, totals->bytes);
    checksum_put(buffer, totals->digest);
}

static void get_totals(struct reader *reader, struct totals *totals)
{
    totals->blocks = get_size(reader);
    totals->bytes = get_size(reader);
    totals->digest = checksum_get(reader);
}

static void put_survey(struct buffer *buffer, const struct survey_order *order)
{
    put_duration(buffer, order->timeout);
    put_duration(buffer, order->report_interval);
    network_options_put(buffer, &order->network);
    wire_put_u32(buffer, order->threads);
    survey_request_put(buffer, &order->request);
}

static void get_survey(struct reader *reader, struct survey_order *order)
{
    order->timeout = get_duration(reader);
    order->report_interval = get_duration(reader);
    network_options_get(reader, &order->network);
    order->threads = wire_get_bounded(reader, 0, WORKERS_MAX);
    survey_request_get(reader, &order->request);
}

static void put_summary(struct buffer *buffer, const struct survey_summary *summary)
{
    wire_put_u64(buffer, summary->bytes);
    wire_put_u64(buffer, summary->link_rate);
    wire_put_u32(buffer, summary->preamble_length);
    wire_put_u32(buffer, summary->manifest_length);
    wire_put_u32(buffer, summary->appendix_length);
    wire_put_u8(buffer, summary->is_lone);
    wire_put_u64(buffer, summary->listing_length);
    checksum_put(buffer, summary->listing_sum);
    wire_put_blob(buffer, summary->warnings);
    wire_put_blob(buffer, summary->path_ids);
}

static void get_summary(struct reader *reader, struct survey_summary *summary)
{
    summary->bytes = get_size(reader);
    summary->link_rate = get_size(reader);
    summary->preamble_length = wire_get_u32(reader);
    summary->manifest_length = wire_get_bounded(reader, 0, summary->preamble_length);
    summary->appendix_length =
        wire_get_bounded(reader, 0, summary->preamble_length - summary->manifest_length);
    summary->is_lone = wire_get_u8(reader);
    summary->listing_length = get_size(reader);
    summary->listing_sum = checksum_get(reader);
    summary->warnings = wire_get_blob(reader);
    summary->path_ids = wire_get_blob(reader);
}

static void put_setup(struct buffer *buffer, const struct setup *setup)
{
    wire_put_u32(buffer, setup->host_count);
    wire_put_u32(buffer, setup->self);
    buffer_append(buffer, setup->key.bytes, KEY_SIZE);
    put_duration(buffer, setup->timeout);
    put_duration(buffer, setup->report_interval);
    network_options_put(buffer, &setup->network);
    params_put(buffer, &setup->params);
    wire_put_u32(buffer, setup->threads);
    wire_put_u32(buffer, (uint32_t)setup->preamble_length);
    wire_put_u32(buffer, setup->source);
    wire_put_u32(buffer, setup->origins);
    wire_put_u32(buffer, setup->turn_length);
    wire_put_u32(buffer, setup->connections);
    wire_put_u64(buffer, setup->memory);
    wire_put_u32(buffer, setup->appendix_length);
    buffer_append(buffer, setup->preamble_hash, PREAMBLE_HASH_SIZE);
    wire_put_u8(buffer, setup->is_origin);
    wire_put_u64(buffer, setup->share.first_block);
    wire_put_u64(buffer, setup->share.first_extent);
    wire_put_blob(buffer, setup->batch);
    sink_request_put(buffer, &setup->request);
    wire_put_u8(buffer, setup->cleans_cache);
}

static void get_setup(struct reader *reader, struct setup *setup)
{
    setup->host_count = wire_get_bounded(reader, 2, SCHEDULE_MEMBERS_MAX);
    setup->self = wire_get_bounded(reader, 1, setup->host_count - 1);
    wire_get_raw(reader, setup->key.bytes, KEY_SIZE);
    setup->timeout = get_duration(reader);
    setup->report_interval = get_duration(reader);
    network_options_get(reader, &setup->network);
    params_get(reader, &setup->params);
    setup->threads = wire_get_bounded(reader, 0, WORKERS_MAX);
    setup->preamble_length = wire_get_u32(reader);
    setup->source = wire_get_bounded(reader, 0, setup->host_count - 1);
    setup->origins = wire_get_bounded(reader, 0, ORIGINS_GATHERED);
    setup->turn_length = wire_get_bounded(reader, setup->origins == ORIGINS_IN_TURNS, UINT32_MAX);
    setup->connections = wire_get_u32(reader);
    setup->memory = get_size(reader);
    setup->appendix_length = wire_get_bounded(reader, 0, (uint32_t)setup->preamble_length);
    wire_get_raw(reader, setup->preamble_hash, PREAMBLE_HASH_SIZE);
    setup->is_origin = wire_get_u8(reader);
    setup->share.first_block = get_size(reader);
    setup->share.first_extent = get_size(reader);
    setup->batch = wire_get_blob(reader);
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
    wire_put_u8(buffer, outcome->still_serves);
    wire_put_u64(buffer, outcome->new_bytes);
    wire_put_u32(buffer, outcome->damaged);
    wire_put_u64(buffer, outcome->removals.paths);
    wire_put_u64(buffer, outcome->removals.partial_bytes);
    wire_put_u64(buffer, outcome->removals.agent_bytes);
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
    outcome->still_serves = wire_get_u8(reader);
    outcome->new_bytes = wire_get_u64(reader);
    outcome->damaged = wire_get_u32(reader);
    outcome->removals.paths = wire_get_u64(reader);
    outcome->removals.partial_bytes = wire_get_u64(reader);
    outcome->removals.agent_bytes = wire_get_u64(reader);
    for (enum activity activity = 0; activity < ACTIVITIES; activity++)
        outcome->stats.spent[activity] = (micros)(wire_get_u64(reader) % (INT64_MAX / ACTIVITIES));
}

bool control_hash_preamble(struct span preamble, uint8_t hash[static PREAMBLE_HASH_SIZE],
                           struct error *error)
{
    struct hasher *hasher = hasher_create(HASH_SHA256, error);
    struct hash result;

    if (!hasher)
        return false;
    hasher_add(hasher, preamble.data, preamble.length);

    bool ok = hasher_finish(hasher, &result, error);
    if (ok)
        memcpy(hash, result.bytes, PREAMBLE_HASH_SIZE);
    hasher_destroy(hasher);
    return ok;
}

void control_put(struct buffer *buffer, const struct control *message)
{
    wire_put_u8(buffer, (uint8_t)message->kind);
    switch (message->kind) {
    case CONTROL_SETUP:
        put_setup(buffer, &message->setup);
        break;
    case CONTROL_SURVEY:
        put_survey(buffer, &message->survey);
        break;
    case CONTROL_SURVEYED:
        put_summary(buffer, &message->summary);
        break;
    case CONTROL_ORIGIN_FAILED:
        wire_put_string(buffer, message->cause);
        break;
    case CONTROL_TUNNEL:
        wire_put_u32(buffer, message->tunnel.end);
        wire_put_blob(buffer, message->tunnel.packet);
        break;
    case CONTROL_END:
    case CONTROL_STAGED:
        put_totals(buffer, &message->totals);
        break;
    case CONTROL_CONFIRMED:
        wire_put_u64(buffer, message->confirmation.sent_bytes);
        checksum_put(buffer, message->confirmation.digest);
        wire_put_string(buffer, message->confirmation.warning);
        break;
    case CONTROL_HELLO:
        pair_addresses_put(buffer, &message->hello.addresses);
        wire_put_u64(buffer, message->hello.machine);
        wire_put_string(buffer, message->hello.remark);
        wire_put_string(buffer, message->hello.rendezvous);
        wire_put_string(buffer, message->hello.torch_address);
        wire_put_u16(buffer, message->hello.torch_port);
        put_totals(buffer, &message->hello.payload);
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
    case CONTROL_ATTACHMENT:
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
        wire_put_blob(buffer, message->order.defaults);
        wire_put_blob(buffer, message->order.shared);
        break;
    case CONTROL_BORROW:
    case CONTROL_LOAN:
        wire_put_u32(buffer, message->loan.number);
        wire_put_u64(buffer, message->loan.first);
        wire_put_u32(buffer, message->loan.count);
        break;
    case CONTROL_HELD_BLOCKS:
    case CONTROL_PREPARING:
    case CONTROL_HOLDINGS:
    case CONTROL_PING:
    case CONTROL_LIST:
    case CONTROL_LISTED:
    case CONTROL_CONFIRM:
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

void control_attach(struct channel *channel, struct span bytes)
{
    for (struct reader rest = reader_over(bytes); rest.left > 0;) {
        struct span piece = wire_get_span(&rest, MIN(rest.left, ATTACHMENT_PIECE));

        control_send(channel, &(struct control){CONTROL_ATTACHMENT, .bulk = {0, piece}});
    }
}

/* As in control_send, a message that cannot be made breaks the channel. */
void control_attach_ranges(struct channel *channel, const struct ranges *set)
{
    struct buffer bytes = {0};

    ranges_put(&bytes, set);
    if (bytes.failed)
        channel_send(channel, (struct span){0});
    else
        control_attach(channel, buffer_span(&bytes));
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
    case CONTROL_SURVEY:
        get_survey(&reader, &message->survey);
        break;
    case CONTROL_SURVEYED:
        get_summary(&reader, &message->summary);
        break;
    case CONTROL_ORIGIN_FAILED:
        message->cause = wire_get_string(&reader);
        break;
    case CONTROL_TUNNEL:
        message->tunnel.end = wire_get_bounded(&reader, 0, host_count - 1);
        message->tunnel.packet = wire_get_blob(&reader);
        break;
    case CONTROL_END:
    case CONTROL_STAGED:
        get_totals(&reader, &message->totals);
        break;
    case CONTROL_CONFIRMED:
        message->confirmation.sent_bytes = get_size(&reader);
        message->confirmation.digest = checksum_get(&reader);
        message->confirmation.warning = wire_get_string(&reader);
        break;
    case CONTROL_HELLO:
        pair_addresses_get(&reader, &message->hello.addresses);
        message->hello.machine = wire_get_u64(&reader);
        message->hello.remark = wire_get_string(&reader);
        message->hello.rendezvous = wire_get_string(&reader);
        message->hello.torch_address = wire_get_string(&reader);
        message->hello.torch_port = wire_get_u16(&reader);
        get_totals(&reader, &message->hello.payload);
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
    case CONTROL_ATTACHMENT:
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
        message->order.defaults = wire_get_blob(&reader);
        message->order.shared = wire_get_blob(&reader);
        break;
    case CONTROL_BORROW:
    case CONTROL_LOAN:
        message->loan.number = wire_get_bounded(&reader, 0, LOANS_MAX - 1);
        message->loan.first = get_size(&reader);
        message->loan.count = wire_get_bounded(&reader, 1, BLOCK_EXTENTS_MAX);
        break;
    case CONTROL_HELD_BLOCKS:
    case CONTROL_PREPARING:
    case CONTROL_HOLDINGS:
    case CONTROL_PING:
    case CONTROL_LIST:
    case CONTROL_LISTED:
    case CONTROL_CONFIRM:
    case CONTROL_OUTPUT_TAKEN:
        break;
    default:
        return false;
    }
    return reader_finished(&reader);
}
