/* `relaycp plan` prints a schedule's transfers, round by round. It contacts no host. */
#include "cmd/command.h"
#include "cmd/terminal.h"
#include "relay/params.h"

/* `--schedule auto` chooses by the number of bytes, so the blocks need a size. */
#define ASSUMED_BLOCK_SIZE (128 * KIB)

enum {
    HOPS_MAX = 10 * 1000 * 1000
};

static bool check_operands(const struct options *options, struct error *error)
{
    if (options->ranks == 0 || !options->blocks_given || options->operands.count > 0)
        return FAIL(error, "plan needs -n RANKS, of at least 1, and -k BLOCKS, and nothing else");
    return (options->ranks - 1) * options->blocks <= HOPS_MAX ||
           FAIL(error, "that is more than the limit of %d transfers to print", HOPS_MAX);
}

static bool print_rounds(const struct timetable *timetable, struct error *error)
{
    struct buffer text = {0};
    uint64_t round = 0;

    for (size_t i = 0; i < timetable->hop_count; i++) {
        const struct hop *hop = &timetable->hops[i];

        if (i > 0 && hop->round == round)
            wire_put_u8(&text, ' ');
        for (; round < hop->round; round++)
            wire_put_u8(&text, '\n');
        buffer_printf(&text, "%u>%u:%u", hop->sender, hop->receiver, hop->block);
    }
    if (timetable->hop_count > 0)
        wire_put_u8(&text, '\n');
    return terminal_print(&text, error);
}

static int run(struct options *options, struct error *error)
{
    if (!check_operands(options, error))
        return EXIT_USAGE;

    struct timetable timetable = {.members = (uint32_t)options->ranks,
                                  .blocks = (uint32_t)options->blocks,
                                  .open_ended = options->open_ended};
    struct workload workload = {.hosts = MAX(timetable.members - 1, 1),
                                .bytes = options->blocks * ASSUMED_BLOCK_SIZE};
    enum schedule_kind kind =
        options->job.schedule_forced ? options->job.schedule : params_choose_schedule(&workload, 0);
    bool ok = schedule_timetable(schedule_get(kind), &timetable, error) &&
              print_rounds(&timetable, error);

    free(timetable.hops);
    return exit_status_from(ok);
}

const struct command plan_command = {
    .name = "plan",
    .bit = FOR_PLAN,
    .operands = "-n RANKS -k BLOCKS",
    .summary = "print a schedule, round by round",
    .example = "relaycp plan -n 6 -k 3 --schedule binomial",
    .run = run,
};
