/* `relaycp plan` prints a schedule's transfers, round by round. It contacts no host. */
#include "cmd/command.h"
#include "cmd/prepare.h"
#include "cmd/racks.h"
#include "cmd/terminal.h"
#include "relay/params.h"

/* `--schedule auto` chooses by the number of bytes, so the blocks need a size. */
#define ASSUMED_BLOCK_SIZE (128 * KIB)

enum {
    HOPS_MAX = 10 * 1000 * 1000
};

/* Unless -n gives their number, the ranks are the launcher and the hosts that a job would have. */
static bool find_ranks(struct options *options, struct racks *racks, struct error *error)
{
    bool names_hosts = options_name_hosts(options) || options->exclusions.count > 0;

    if (options->operands.count > 0 || (options->ranks > 0 && names_hosts))
        return FAIL(error, "plan needs either hosts or -n RANKS, and takes no operands");
    if (options->ranks == 0) {
        if (!prepare_hosts(options, error))
            return FAIL_WITHIN(error, "plan needs hosts, or -n RANKS of at least 1");
        if (!racks_ask_slurm(options, error) || !racks_arrange(racks, options, error))
            return false;
        options->ranks = options->hosts.hosts.count + 1;
    }
    return (options->ranks - 1) * options->blocks <= HOPS_MAX ||
           FAIL(error, "that is more than the limit of %d transfers to print", HOPS_MAX);
}

static void put_racks(struct buffer *text, const struct options *options, const struct racks *racks)
{
    struct buffer lines = {0};

    racks_describe(&lines, racks, options);
    text->failed |= lines.failed;
    for (struct reader reader = reader_over(buffer_span(&lines)); !lines.failed && reader.left > 0;)
        buffer_printf(text, "# %s\n", wire_get_string(&reader));
    buffer_free(&lines);
}

static const char *name_at(const struct options *options, const struct racks *racks,
                           uint32_t position)
{
    return position == 0 ? "launcher"
                         : options->hosts.hosts.items[racks->order[position] - 1].label;
}

static bool print_rounds(const struct timetable *timetable, const struct options *options,
                         const struct racks *racks, struct error *error)
{
    struct buffer text = {0};
    uint64_t round = 0;

    if (racks->order)
        put_racks(&text, options, racks);
    for (size_t i = 0; i < timetable->hop_count; i++) {
        const struct hop *hop = &timetable->hops[i];

        if (i > 0 && hop->round == round)
            wire_put_u8(&text, ' ');
        for (; round < hop->round; round++)
            wire_put_u8(&text, '\n');
        if (racks->order)
            buffer_printf(&text, "%s>%s:%u", name_at(options, racks, hop->sender),
                          name_at(options, racks, hop->receiver), hop->block);
        else
            buffer_printf(&text, "%u>%u:%u", hop->sender, hop->receiver, hop->block);
    }
    if (timetable->hop_count > 0)
        wire_put_u8(&text, '\n');
    return terminal_print(&text, error);
}

static bool print_plan(const struct options *options, const struct racks *racks,
                       struct error *error)
{
    struct timetable timetable = {.members = (uint32_t)options->ranks,
                                  .blocks = (uint32_t)options->blocks,
                                  .open_ended = options->open_ended,
                                  .racks = racks->order ? &racks->layout : NULL};
    struct workload workload = {.hosts = MAX(timetable.members - 1, 1),
                                .racks = racks->receiving,
                                .bytes = options->blocks * ASSUMED_BLOCK_SIZE};
    enum schedule_kind kind =
        options->job.schedule_forced ? options->job.schedule : params_choose_schedule(&workload, 0);
    bool ok = schedule_timetable(schedule_get(kind), &timetable, error) &&
              print_rounds(&timetable, options, racks, error);

    free(timetable.hops);
    return ok;
}

static int run(struct options *options, struct error *error)
{
    struct racks racks = {0};
    int status = find_ranks(options, &racks, error)
                     ? exit_status_from(print_plan(options, &racks, error))
                     : EXIT_USAGE;

    racks_free(&racks);
    return status;
}

const struct command plan_command = {
    .name = "plan",
    .bit = FOR_PLAN,
    .operands = "HOSTS | -n RANKS",
    .summary = "print who would send to whom",
    .example = "relaycp plan -n 6 -k 3 --schedule binomial",
    .run = run,
};
