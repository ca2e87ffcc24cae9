/* Blocks go from one host's disk, through their packed form, to another's. */

#include "tests/unit/support.h"

#include "relay/pipeline.h"

enum {
    EXTENTS = 4,
    EXTENT_SIZE = 1024,
};

struct host {
    struct block_io io;
    struct pipeline pipeline;
    uint8_t disk[EXTENTS][EXTENT_SIZE];
    uint8_t older[EXTENTS][EXTENT_SIZE]; /* It is the old version 1, if `has_older`. */
    bool has_older;
    const uint8_t *read_into;
    unsigned extents_read;
    unsigned extents_written;
};

static struct host *host_of(struct block_io *io)
{
    return CONTAINER_OF(io, struct host, io);
}

static void shape(struct block_io *io, struct block *block)
{
    *block = (struct block){.number = block->number, .count = EXTENTS};
    for (size_t i = 0; i < EXTENTS; i++)
        block->extents[i].length = EXTENT_SIZE;
}

static bool read_block(struct block_io *io, unsigned worker, struct block *block, uint8_t *scratch,
                       struct error *error)
{
    host_of(io)->read_into = scratch;
    for (size_t i = 0; i < EXTENTS; i++) {
        if (block->extents[i].state != EXTENT_PRESENT)
            continue;
        block->extents[i].data = memcpy(scratch, host_of(io)->disk[i], EXTENT_SIZE);
        scratch += EXTENT_SIZE;
        host_of(io)->extents_read++;
    }
    return true;
}

static void hash_old(struct block_io *io, unsigned worker, struct block *block,
                     struct old_extent *old, uint8_t *scratch)
{
    const struct host *host = host_of(io);

    for (size_t i = 0; i < EXTENTS; i++)
        old[i] = (struct old_extent){host->has_older ? 3 : 1,
                                     .sums = {checksum_of(host->disk[i], EXTENT_SIZE),
                                              checksum_of(host->older[i], EXTENT_SIZE)}};
}

static void read_bases(struct block_io *io, unsigned worker, struct block *block)
{
    for (size_t i = 0; i < EXTENTS && host_of(io)->has_older; i++) {
        if (block->extents[i].state == EXTENT_DIFFERENCE) {
            memcpy((uint8_t *)block->extents[i].data, host_of(io)->older[i], EXTENT_SIZE);
            (void)extent_take_base(&block->extents[i], EXTENT_SIZE);
        }
    }
}

static bool write_block(struct block_io *io, unsigned worker, struct block *block,
                        struct error *error)
{
    for (size_t i = 0; i < EXTENTS; i++) {
        if (block->extents[i].state == EXTENT_PRESENT) {
            memcpy(host_of(io)->disk[i], block->extents[i].data, EXTENT_SIZE);
            host_of(io)->extents_written++;
        }
    }
    return true;
}

static struct host source, relay;
static struct buffer packed, old_sums;
static struct block_totals sent, received;

static void open_host(struct host *host, struct transfer_params params, uint32_t transfer)
{
    static const struct block_io_ops ops = {shape, read_block, hash_old, read_bases,
                                            .write = write_block};

    params.block_size = EXTENTS * EXTENT_SIZE;
    *host =
        (struct host){.io = {&ops}, .pipeline = {&host->io, params, .is_origin = host == &source}};
    assert_ok(pipeline_open(&host->pipeline, &(struct key){{1}}, transfer, 0, &failure));
}

static void open_both(struct transfer_params params)
{
    open_host(&source, params, 1);
    open_host(&relay, params, 1);
    for (size_t at = 0; at < sizeof source.disk; at += 8)
        memcpy((uint8_t *)source.disk + at, at % 16 ? "secrets " : (const void *)&at, 8);
}

static void close_both(void)
{
    pipeline_close(&source.pipeline);
    pipeline_close(&relay.pipeline);
    buffer_free(&packed);
    buffer_free(&old_sums);
}

static bool load(struct host *host)
{
    packed.length = 0;
    buffer_reserve(&packed, codec_packed_size_max(&host->pipeline.params));
    return pipeline_load(&host->pipeline, 0,
                         (struct load_request){9, buffer_span(&old_sums), .wants_difference = true},
                         &packed, &sent, &failure);
}

static enum check_result write_at_relay(uint64_t number, struct span bytes)
{
    struct block block;
    enum check_result result =
        pipeline_check(&relay.pipeline, 0, number, buffer_span(&old_sums),
                       (struct packed_block){.bytes = bytes}, &block, &failure);

    if (result == CHECK_PASSED)
        assert_ok(pipeline_write(&relay.pipeline, 0, &block, &received, &failure));
    return result;
}

static void any_damage_or_cut_is_caught_in_every_mode(void **state)
{
    for (int mode = 0; mode < 4; mode++) {
        open_both((struct transfer_params){.encrypt = mode & 1, .compress = mode & 2});
        assert_ok(load(&source));
        assert_int_equal(packed.length < sizeof source.disk, (mode & 2) != 0);
        assert_int_equal(memmem(packed.data, packed.length, "secrets", 7) != NULL && mode != 2,
                         mode == 0);
        for (size_t at = 0; at < packed.length; at++) {
            packed.data[at] ^= 0x10;
            /* zstd's frame has bits that change nothing. */
            if (write_at_relay(9, buffer_span(&packed)) != CHECK_DAMAGED)
                assert_true(mode == 2 && memcmp(relay.disk, source.disk, sizeof source.disk) == 0);
            packed.data[at] ^= 0x10;
            assert_int_equal(write_at_relay(9, (struct span){packed.data, at}), CHECK_DAMAGED);
        }
        assert_int_equal(write_at_relay(9, buffer_span(&packed)), CHECK_PASSED);
        assert_memory_equal(relay.disk, source.disk, sizeof source.disk);
        assert_true(checksum_equal(sent.digest, received.digest));
        close_both();
    }
}

/* A slot that was lent to a link that has since closed may still reach the network. */
static void only_data_that_is_no_secret_is_read_into_its_slot(void **state)
{
    for (int encrypt = 0; encrypt < 2; encrypt++) {
        open_both((struct transfer_params){.encrypt = encrypt});
        assert_ok(load(&source));
        assert_int_equal(source.read_into == packed.data, !encrypt);
        close_both();
    }
}

static void a_block_is_bound_to_its_number_and_its_transfer(void **state)
{
    open_both((struct transfer_params){.encrypt = true});
    assert_ok(load(&source));
    assert_int_equal(write_at_relay(8, buffer_span(&packed)), CHECK_DAMAGED);
    pipeline_close(&relay.pipeline);
    open_host(&relay, source.pipeline.params, 2);
    assert_int_equal(write_at_relay(9, buffer_span(&packed)), CHECK_DAMAGED);
    close_both();
}

static void only_the_extents_that_differ_travel(void **state)
{
    open_both((struct transfer_params){.encrypt = true});
    memcpy(relay.disk, source.disk, sizeof source.disk);
    relay.disk[2][5] ^= 1;
    assert_ok(pipeline_hash_old(&relay.pipeline, 0, 9, &old_sums, &failure));
    assert_ok(load(&source));
    assert_in_range(packed.length, EXTENT_SIZE, EXTENT_SIZE + 200);
    assert_int_equal(write_at_relay(9, buffer_span(&packed)), CHECK_PASSED);
    assert_int_equal(relay.extents_written, 1);
    assert_int_equal(received.new_bytes, EXTENT_SIZE);
    assert_memory_equal(relay.disk, source.disk, sizeof source.disk);

    /* The relay has the checksums now, and reads only what it must send. */
    assert_ok(load(&relay));
    assert_int_equal(relay.extents_read, 1);

    /* To a host with no old content, the same answer is of no use. */
    old_sums.length = 0;
    assert_int_equal(write_at_relay(9, buffer_span(&packed)), CHECK_DAMAGED);
    close_both();
}

static void what_is_read_back_must_match_the_first_reading(void **state)
{
    open_both((struct transfer_params){.encrypt = true});
    assert_fails_with(load(&relay), "no checksum");
    assert_ok(load(&source));
    assert_int_equal(write_at_relay(9, buffer_span(&packed)), CHECK_PASSED);
    sent = (struct block_totals){0};
    assert_ok(load(&source));
    assert_int_equal(sent.bytes, 0);

    source.disk[0][0] ^= 1;
    relay.disk[3][0] ^= 1;
    assert_fails_with(load(&source), "changed");
    assert_fails_with(load(&relay), "changed");
    close_both();
}

static void fill_at_random(void *bytes, size_t length)
{
    for (size_t at = 0; at < length; at += sizeof(uint64_t)) {
        static uint64_t seed;
        uint64_t value = checksum_of(&seed, sizeof seed).low;

        seed++;
        memcpy((uint8_t *)bytes + at, &value, sizeof value);
    }
}

/*
 * Of the four extents, the first is unchanged, the last all new, and the others differ in a byte.
 */
static void open_with_older_version(struct transfer_params params)
{
    params.has_differences = true;
    open_both(params);
    fill_at_random(source.older, sizeof source.older);
    memcpy(relay.older, source.older, sizeof source.older);
    memcpy(source.disk, source.older, sizeof source.older);
    source.disk[1][7] ^= 1;
    source.disk[2][EXTENT_SIZE - 1] ^= 1;
    fill_at_random(source.disk[3], EXTENT_SIZE);
    source.has_older = relay.has_older = true;
    assert_ok(pipeline_hash_old(&relay.pipeline, 0, 9, &old_sums, &failure));
}

static void a_difference_is_sent_where_it_pays_and_any_damage_to_it_is_caught(void **state)
{
    for (int mode = 0; mode < 4; mode++) {
        open_with_older_version(
            (struct transfer_params){.encrypt = mode & 1, .compress = mode & 2});
        memcpy(relay.disk[0], source.disk[0], EXTENT_SIZE);
        assert_ok(load(&source));
        assert_in_range(packed.length, EXTENT_SIZE, EXTENT_SIZE + 300);
        for (size_t at = 0; at < packed.length; at++) {
            packed.data[at] ^= 0x10;
            if (write_at_relay(9, buffer_span(&packed)) != CHECK_DAMAGED)
                assert_memory_equal(relay.disk, source.disk, sizeof source.disk);
            packed.data[at] ^= 0x10;
        }
        assert_int_equal(write_at_relay(9, buffer_span(&packed)), CHECK_PASSED);
        assert_memory_equal(relay.disk, source.disk, sizeof source.disk);
        assert_true(checksum_equal(sent.digest, received.digest));
        assert_in_range(received.new_bytes, EXTENT_SIZE + 2, EXTENT_SIZE + 100);

        assert_ok(load(&relay));
        assert_in_range(packed.length, EXTENT_SIZE, EXTENT_SIZE + 300);
        close_both();
    }
}

static void a_difference_is_of_no_use_without_its_base(void **state)
{
    open_with_older_version((struct transfer_params){.encrypt = true});
    assert_ok(load(&source));
    relay.older[1][0] ^= 1;
    assert_int_equal(write_at_relay(9, buffer_span(&packed)), CHECK_STALE);
    old_sums.length = 0;
    assert_int_equal(write_at_relay(9, buffer_span(&packed)), CHECK_DAMAGED);
    close_both();
}

static void a_relay_without_the_base_leaves_the_difference_to_the_origin(void **state)
{
    open_with_older_version((struct transfer_params){.encrypt = true});

    size_t consumers_sums = old_sums.length;
    relay.has_older = false;
    old_sums.length = 0;
    assert_ok(load(&source));
    assert_true(packed.length > sizeof source.disk);
    assert_int_equal(write_at_relay(9, buffer_span(&packed)), CHECK_PASSED);
    assert_ok(load(&relay));
    old_sums.length = consumers_sums;
    assert_fails_with(load(&relay), "only the origin");
    close_both();
}

static void old_sums_of_many_extents_keep_to_their_limit(void **state)
{
    struct old_extent old[BLOCK_EXTENTS_MAX], read[BLOCK_EXTENTS_MAX];

    for (uint32_t count = 1; count <= BLOCK_EXTENTS_MAX; count++) {
        STACK_BUFFER(bytes, OLD_SUMS_SIZE_MAX);

        old[count - 1] = (struct old_extent){.versions = 15, .likeliest = 4};
        fill_at_random(old[count - 1].sums, sizeof old->sums);
        old_sums_put(&bytes, old, count);
        assert_false(bytes.failed);
        old_sums_get(buffer_span(&bytes), read, count);
        assert_int_equal(old_sums_match(&read[count - 1], old[count - 1].sums[2]), 4);
        assert_int_equal(old_sums_match(&read[0], old[0].sums[3]),
                         count <= OLD_SUMS_MAX / 4 ? 8 : 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_damage_or_cut_is_caught_in_every_mode),
        cmocka_unit_test(only_data_that_is_no_secret_is_read_into_its_slot),
        cmocka_unit_test(a_block_is_bound_to_its_number_and_its_transfer),
        cmocka_unit_test(only_the_extents_that_differ_travel),
        cmocka_unit_test(what_is_read_back_must_match_the_first_reading),
        cmocka_unit_test(a_difference_is_sent_where_it_pays_and_any_damage_to_it_is_caught),
        cmocka_unit_test(a_difference_is_of_no_use_without_its_base),
        cmocka_unit_test(a_relay_without_the_base_leaves_the_difference_to_the_origin),
        cmocka_unit_test(old_sums_of_many_extents_keep_to_their_limit),
    };

    return cmocka_run_group_tests_name("pipeline", tests, NULL, NULL);
}
