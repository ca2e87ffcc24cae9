/* Takes the agent's sink through its steps, and tells the launcher how they went. */
#include <string.h>
#include <unistd.h>

#include "agent/agent_state.h"
#include "base/cpu.h"
#include "launch/bootstrap.h"

#define FINDINGS_PER_MESSAGE (256 * KIB)

void agent_leave(struct agent *agent, bool keep_partial)
{
    if (!agent->leaving)
        agent->keep_partial = keep_partial && !agent->has_lost_sink;
    agent->leaving = true;
    if (agent->phase != AGENT_COMMITTING)
        loop_quit(agent->loop);
}

static void send_findings(struct agent *agent)
{
    struct reader rest = reader_over(buffer_span(&agent->sink->findings));

    while (rest.left > 0) {
        struct span part = {rest.at, rest.left};

        while (rest.left > 0 && part.length - rest.left < FINDINGS_PER_MESSAGE)
            finding_get(&rest);
        part.length -= rest.left;
        control_send(&agent->channel, &(struct control){CONTROL_FINDINGS, .bulk = {0, part}});
    }
}

static void warn_of_lost_turns(struct agent *agent)
{
    const struct origin *origin = &agent->origin;

    if (!*origin->failure.text || agent->setup.is_origin)
        return;
    buffer_printf(&agent->sink->warnings, "%s, so its share was read elsewhere",
                  origin->failure.text);
    wire_put_u8(&agent->sink->warnings, 0);
}

/* A failure may come while a step runs, so the sink's buffers are then left alone. */
void agent_send_outcome(struct agent *agent, const struct error *failure)
{
    struct outcome outcome = {.error = failure ? failure->text : "",
                              .landed_as = "",
                              .exit_status = -1,
                              .still_serves = agent->has_lost_sink};
    const struct transfer *transfer = agent->participant.transfer;
    struct sink *sink = agent->sink;

    if (agent->outcome_sent)
        return;
    agent->outcome_sent = true;
    if (transfer) {
        micros began_at = agent->participant.first_plan_at;
        micros ended_at = agent->finished_at ? agent->finished_at : clock_now();
        struct report report;

        transfer_report(transfer, &report);
        outcome.damaged = report.damaged;
        outcome.new_bytes = transfer_totals(transfer, SIDE_SINK).new_bytes;
        outcome.exit_status = sink->exit_status;
        outcome.rank_statuses = buffer_span(&sink->rank_statuses);
        outcome.switched = sink->switched;
        outcome.stats = agent->stats;
        stats_add_transfer(&outcome.stats, transfer_work_times(transfer),
                           began_at ? ended_at - began_at : 0);
    }
    if (!failure) {
        if (omissions_describe(&sink->omissions, &sink->warnings))
            wire_put_u8(&sink->warnings, 0);
        warn_of_lost_turns(agent);
        if (sink->findings.failed)
            outcome.error = "out of memory";
        outcome.warnings = buffer_span(&sink->warnings);
        outcome.landed_as = sink->landed_as;
        outcome.removals = sink->removals;
        outcome.receipt = buffer_span(&sink->receipt);
        send_findings(agent);
    }
    control_send(&agent->channel, &(struct control){CONTROL_OUTCOME, .outcome = outcome});
}

/* A partial copy is not left to fill a disk that has just failed. */
void agent_fail(void *context, const struct error *cause)
{
    struct agent *agent = context;

    agent_send_outcome(agent, cause);
    agent_leave(agent, false);
}

void agent_fail_sink(void *context, const struct error *cause)
{
    struct agent *agent = context;

    if (!agent->setup.is_origin || agent->leaving) {
        agent_fail(agent, cause);
        return;
    }
    agent->has_lost_sink = true;
    transfer_on_sink_lost(agent->participant.transfer);
    agent_send_outcome(agent, cause);
}

static bool prepare(struct agent *agent, struct error *error)
{
    const struct setup *setup = &agent->setup;
    struct span preamble = {agent->preamble, setup->preamble_length};
    uint8_t hash[PREAMBLE_HASH_SIZE];
    struct sink *sink = agent->sink;

    if (setup->origins == ORIGINS_GATHERED) {
        if (!control_hash_preamble(preamble, hash, error))
            return false;
        if (memcmp(hash, setup->preamble_hash, sizeof hash) != 0)
            return FAIL(error, "the list of files is not the one that the launcher has made");
    }
    return (!sink->ops->prepare || sink->ops->prepare(sink, error)) &&
           origin_read_appendix(&agent->origin, preamble, error);
}

static void run_step(struct task *task, unsigned worker)
{
    struct agent *agent = CONTAINER_OF(task, struct agent, step);
    struct sink *sink = agent->sink;
    const struct sink_ops *ops = sink->ops;
    struct error *error = &agent->step_error;

    if (agent->phase == AGENT_PREPARING)
        agent->step_succeeded = prepare(agent, error);
    else if (agent->phase == AGENT_FINISHING)
        agent->step_succeeded =
            !ops->finish || ops->finish(sink, agent->end.blocks, agent->end.bytes, error);
    else
        agent->step_succeeded = (!ops->commit || ops->commit(sink, error)) &&
                                (!agent->setup.cleans_cache ||
                                 bootstrap_clean_cache(&sink->removals.agent_bytes, error));
}

/* Replacing the sink lets go of whatever locks it had got. */
static void begin_sharing(struct agent *agent)
{
    const struct sink *sink = agent->sink;
    struct error error;

    control_send(
        &agent->channel,
        &(struct control){CONTROL_SHARING, .sharing = {sink->writer, buffer_span(&sink->mounts)}});
    agent->is_sharing = true;
    agent->phase = AGENT_STAGED;
    if (!agent_open_sink(agent, SINK_SHARED, 0, &error))
        agent_fail(agent, &error);
}

/* A stream's reader works on while the sink finishes, which counts as writing, not as flushing. */
static void time_step(struct agent *agent)
{
    micros counted_from = agent->step_began_at;
    struct sink_status status;
    struct error error; /* The step, or a later status, reports it. */

    if (agent->phase == AGENT_FINISHING &&
        sink_get_status(agent->sink, &status, &error) != SINK_FAILED) {
        agent->stats.spent[ACTIVITY_WRITE] = status.reader_time;
        counted_from = agent->finished_at = MAX(counted_from, status.reader_ended_at);
    }
    agent->stats.spent[agent->phase == AGENT_PREPARING ? ACTIVITY_PREPARE : ACTIVITY_FLUSH] +=
        clock_now() - counted_from;
    if (agent->phase == AGENT_PREPARING) {
        agent->blocks_began_at = clock_now();
        agent->cpu_before = cpu_demand();
    }
}

static void begin_blocks(struct agent *agent)
{
    agent->io.origins = &agent->origin.origins;
    if (!origin_awaits_held_blocks(&agent->origin))
        origin_take_appendix(&agent->origin);
    if (!agent->setup.request.is_download)
        return;
    control_attach_ranges(&agent->channel, &agent->sink->held);
    control_send(&agent->channel, &(struct control){.kind = CONTROL_HOLDINGS});
}

static void end_step(struct task *task)
{
    struct agent *agent = CONTAINER_OF(task, struct agent, step);
    struct block_totals written = transfer_totals(agent->participant.transfer, SIDE_SINK);

    time_step(agent);
    if (!agent->step_succeeded && agent->phase == AGENT_PREPARING && agent->sink->writer) {
        begin_sharing(agent);
        return;
    }
    agent->phase++;
    if (!agent->step_succeeded) {
        agent_fail_sink(agent, &agent->step_error);
        return;
    }
    if (agent->phase == AGENT_BLOCKS)
        begin_blocks(agent);
    if (agent->phase == AGENT_STAGED) {
        control_attach_ranges(&agent->channel, &agent->sink->mismatches);
        control_send(&agent->channel,
                     &(struct control){CONTROL_STAGED, .totals = {agent->end.blocks, written.bytes,
                                                                  written.digest}});
    }
    if (agent->phase == AGENT_COMMITTED && !agent->sink->ends_by_itself)
        agent_send_outcome(agent, NULL);
    if (agent->leaving)
        loop_quit(agent->loop);
    else
        agent_advance(agent);
}

void agent_begin_step(struct agent *agent)
{
    agent->phase++;
    agent->sink->ledger = transfer_ledger(agent->participant.transfer, SIDE_SINK);
    agent->step_began_at = clock_now();
    if (agent->phase == AGENT_FINISHING) {
        agent->finished_at = agent->step_began_at;
        stats_add_cpu(&agent->stats, cpu_demand() - agent->cpu_before, agent->setup.threads,
                      agent->finished_at - agent->blocks_began_at);
    }
    agent->step = (struct task){.run = run_step, .done = end_step};
    workers_submit(agent->stepper, &agent->step);
}

void agent_advance(void *context)
{
    struct agent *agent = context;
    struct transfer *transfer = agent->participant.transfer;
    struct sink_status status;
    struct error error;

    if (agent->phase == AGENT_PREAMBLE && transfer_low(transfer) == agent->io.blocks)
        agent_begin_step(agent);
    if (agent->phase < AGENT_BLOCKS || agent->leaving || agent->has_lost_sink ||
        (agent->phase > AGENT_BLOCKS && !agent->sink->ends_by_itself))
        return;

    enum sink_state state = sink_get_status(agent->sink, &status, &error);
    if (state == SINK_FAILED) {
        agent_fail_sink(agent, &error);
        return;
    }
    participant_report_early(&agent->participant);
    agent->unread = status.unread;
    transfer_on_reader_time(transfer, status.reader_time);
    agent->stats.spent[ACTIVITY_WRITE] = status.reader_time;
    if (state == SINK_SUCCEEDED)
        agent_send_outcome(agent, NULL);
    if (agent->phase > AGENT_BLOCKS || origin_awaits_held_blocks(&agent->origin))
        return;
    if (agent->sink->ops->advance)
        agent->sink->ops->advance(agent->sink, transfer_low(transfer) - agent->io.blocks);
    if (agent->end_known)
        status.room = MIN(status.room, agent->end.blocks);
    transfer_on_room(transfer, agent->io.blocks + status.room, status.has_old_content);
    if (agent->end_known && transfer_low(transfer) == agent->io.blocks + agent->end.blocks)
        agent_begin_step(agent);
}

/* Waiting for a command to read its input is no disk operation. */
void agent_watch_disk(struct agent *agent)
{
    struct sink *sink = agent->sink;
    uint64_t count = workers_completed(agent->workers) + workers_completed(agent->stepper) +
                     sink->progress_count;
    bool busy = workers_pending(agent->workers) > 0 || sink->disk_busy ||
                (workers_pending(agent->stepper) > 0 && !sink->ends_by_itself);
    struct error error;

    if (!stall_check(&agent->disk, busy, count, agent->setup.report_interval, agent->setup.timeout))
        return;
    error_set(&error, "%s: the disk has made no progress for %s", agent->setup.request.destination,
              format_duration(clock_seconds(agent->disk.idle_for)).text);
    agent_fail(agent, &error);
    loop_quit(agent->loop);
}

static void send_output(void *context, int stream, struct span lines)
{
    struct agent *agent = context;

    control_send(&agent->channel,
                 &(struct control){CONTROL_OUTPUT, .bulk = {(uint32_t)stream, lines}});
}

bool agent_open_sink(struct agent *agent, enum sink_kind kind, host_id failed_writer,
                     struct error *error)
{
    static sink_constructor *const constructors[SINK_KINDS] = {
        [SINK_TREE] = tree_sink_create,       [SINK_CHECK] = check_sink_create,
        [SINK_SUMS] = sums_sink_create,       [SINK_ARCHIVE] = archive_sink_create,
        [SINK_COMMAND] = command_sink_create, [SINK_CLEAN] = clean_sink_create,
        [SINK_RANKS] = ranks_sink_create,     [SINK_SHARED] = shared_sink_create,
        [SINK_NONE] = sink_create_none,       [SINK_MEMBERS] = tree_sink_create,
    };
    const struct setup *setup = &agent->setup;
    struct sink *sink = constructors[kind](
        &(struct sink_config){
            .request = setup->request,
            .preamble = {agent->preamble, setup->preamble_length - setup->appendix_length},
            .host = setup->self,
            .failed_writer = failed_writer,
            .block_size = setup->params.block_size,
            .window = MAX(setup->params.window, agent->window),
            .window_max = params_widest_window(&setup->params),
            .threads = setup->threads,
            .files_at_once = planner_has_fixed_origins(setup->origins)
                                 ? params_origins_at_once(&setup->params)
                                 : 1,
            .loop = agent->loop,
            .changed = &agent->sink_changed,
            .output = send_output,
            .context = agent},
        error);

    if (!sink)
        return false;
    (void)sink_destroy(agent->sink, true); /* It has started no thread, so it cannot be stuck. */
    agent->sink = sink;
    agent->io.inner = &sink->io;
    return true;
}
