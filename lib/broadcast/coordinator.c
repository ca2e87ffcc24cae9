#include "broadcast/coordinator.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/format.h"
#include "broadcast/locality.h"
#include "broadcast/message.h"
#include "relay/tuner.h"

/* A new plan breaks most links, so one that only admits hosts waits this long for more of them. */
#define JOIN_LULL_IN_REPORTS 3

/* A plan goes to every host, so in a large broadcast changes are gathered for a while. */
#define PLAN_GAP_PER_HOST ((micros)50)

#define NOT_LISTED UINT32_MAX

enum join_state {
    STATE_EXPECTED,
    STATE_JOINED, /* It is ready, but the planner has yet to hear of it. */
    STATE_ADMITTED,
    STATE_REMOVED,
    STATES,
};

struct host_view {
    struct broadcast_host host; /* Its machine and its rack are kept in the locality. */
    enum join_state state;
    micros heard_at;       /* It is 0 while the host is not watched. */
    struct buffer contact; /* Its id and addresses, as messages carry them. It may be empty. */
    struct buffer trouble; /* The text of the last trouble that it reported. */
    enum transport_kind worst_transport;
    struct host_progress progress;
    struct flow_mark flow;
    uint32_t lanes; /* The number that it was last told to use. */
};

struct coordinator {
    struct coordinator_config config;
    struct tuner tuner;
    struct planner *planner;
    struct host_view *views; /* By place in the list. */
    host_id *places;         /* By id. */
    struct locality locality;
    size_t counts[STATES]; /* The number of hosts in each state. */
    size_t joins;          /* How many hosts have joined so far, not counting the source. */

    micros now;       /* It stands still during a pause of this process, so no host is blamed. */
    micros joined_at; /* When the last host joined, by `now`. */
    struct stopwatch work; /* It stands still while the broadcast rests. */
    micros ticked_at;      /* When the last tick came, by `work`. */
    micros planned_at;     /* When the last plan was made, by the real clock. */
    struct timer review;
    bool started;
    bool stopped;
};

static struct host_view *view_of(const struct coordinator *self, host_id host)
{
    return &self->views[self->places[host]];
}

static host_id place_of(const struct coordinator *self, const struct host_view *view)
{
    return (host_id)(view - self->views);
}

static bool share_machine(const struct coordinator *self, const struct host_view *one,
                          const struct host_view *other)
{
    return locality_shares_machine(&self->locality, place_of(self, one), place_of(self, other));
}

PRINTF_LIKE(2) static void log_line(const struct coordinator *self, const char *format, ...)
{
    char line[2 * ERROR_TEXT_MAX];

    FORMAT_INTO(line, format);
    self->config.log(self->config.context, false, line);
}

static void send_message(const struct coordinator *self, const struct host_view *to,
                         struct broadcast_message *message, const struct buffer *contacts)
{
    struct buffer bytes = {0};

    message->contacts = buffer_span(contacts);
    broadcast_message_put(&bytes, message);
    if (bytes.failed || contacts->failed)
        loop_abort(self->config.loop, &(struct error){.text = "out of memory"});
    else
        self->config.send(self->config.context, to->host.id, buffer_span(&bytes));
    buffer_free(&bytes);
}

static void log_plan(const struct coordinator *self, const struct plan *plan)
{
    char racks[32] = "";

    if (self->locality.rack_count > 1)
        snprintf(racks, sizeof racks, " of %u racks", self->locality.rack_count);
    log_line(self, "plan %u: %s over %u hosts%s, asking %u blocks ahead", plan->number,
             schedule_get(plan->schedule)->name, plan->members - 1, racks, plan->window);
}

static void send_lanes(const struct coordinator *self, struct host_view *view)
{
    uint32_t lanes = self->tuner.tuning.lanes;

    if (view->lanes != lanes && place_of(self, view) != SOURCE_HOST)
        send_message(self, view, &(struct broadcast_message){BROADCAST_LANES, .lanes = lanes},
                     &(struct buffer){0});
    view->lanes = lanes;
}

static void send_plan(void *context, host_id place, const struct plan *plan)
{
    struct coordinator *self = context;
    const struct host_view *view = &self->views[place], *source = &self->views[SOURCE_HOST];
    const struct host_view *first = &self->views[plan->suppliers[0].host];
    struct broadcast_message message = {BROADCAST_PLAN, .plan = *plan};
    struct buffer contacts = {0};

    if (place == SOURCE_HOST) {
        log_plan(self, plan);
        self->planned_at = clock_now();
    } else if (plan->position == POSITION_LEAF) {
        log_line(self, "plan %u: %s is a leaf, served by %s%s", plan->number, view->host.name,
                 first->host.name, share_machine(self, view, first) ? " on the same machine" : "");
    }
    buffer_append(&contacts, source->contact.data, source->contact.length);
    for (uint32_t i = 0; i < plan->supplier_count; i++) {
        const struct host_view *supplier = &self->views[plan->suppliers[i].host];

        message.plan.suppliers[i].host = supplier->host.id;
        buffer_append(&contacts, supplier->contact.data, supplier->contact.length);
    }
    send_message(self, view, &message, &contacts);
    send_lanes(self, &self->views[place]);
    buffer_free(&contacts);
}

static void set_state(struct coordinator *self, struct host_view *view, enum join_state state)
{
    self->counts[view->state]--;
    self->counts[state]++;
    view->state = state;
}

static void give_up(void *context, host_id place)
{
    struct coordinator *self = context;
    struct host_view *view = &self->views[place];

    set_state(self, view, STATE_REMOVED);
    self->config.give_up(self->config.context, view->host.id,
                         view->trouble.length > 0 ? buffer_text(&view->trouble) : NULL);
}

/*
 * Whether hosts may be admitted while others have yet to join. The latecomers must be able to get
 * the blocks that they miss: from the source or, for a stream, from the disks of two hosts.
 */
static bool may_admit(const struct coordinator *self)
{
    const struct coordinator_config *config = &self->config;

    if (self->counts[STATE_EXPECTED] == 0)
        return true;
    return !config->waits_for_all && config->fallback != FALLBACK_NONE &&
           self->now - self->joined_at >= JOIN_LULL_IN_REPORTS * config->report_interval &&
           self->joins >= (config->fallback == FALLBACK_DISKS ? 2 : 1);
}

static void admit_joined_hosts(struct coordinator *self)
{
    struct error error;

    if (!locality_update(&self->locality, &error))
        loop_abort(self->config.loop, &error);
    for (host_id place = 1; place < self->config.count; place++) {
        if (self->views[place].state == STATE_JOINED) {
            set_state(self, &self->views[place], STATE_ADMITTED);
            planner_on_join(self->planner, place, self->now);
        }
    }
    self->started = true;
}

static void review(void *context)
{
    struct coordinator *self = context;
    micros next_plan_at = self->planned_at + PLAN_GAP_PER_HOST * (micros)self->config.count;
    micros gap_left = next_plan_at - clock_now();

    if (self->stopped)
        return;
    if (self->counts[STATE_JOINED] > 0 && may_admit(self))
        admit_joined_hosts(self);
    if (gap_left > 0)
        timer_start(&self->review, gap_left);
    else if (self->started)
        planner_run(self->planner, self->now);
}

static bool start_planner(struct coordinator *self, struct error *error)
{
    struct coordinator_config *config = &self->config;
    struct locality *locality = &self->locality;

    if (!locality_update(locality, error))
        return false;
    config->workload.hosts = MAX(locality->machine_count - 1, 1);
    config->workload.racks = MIN(locality->rack_count, config->workload.hosts);

    enum schedule_kind schedule =
        params_choose(&config->workload, config->schedule, config->small_pool, &config->params);
    tuner_init(&self->tuner, &config->workload, &config->params, schedule,
               config->schedule != SCHEDULE_KINDS);
    self->planner = planner_create(
        &(struct planner_config){.host_count = (host_id)config->count,
                                 .schedule = schedule,
                                 .window = self->tuner.tuning.window,
                                 .paced = config->workload.paced,
                                 .has_differences = config->params.has_differences,
                                 .fallback = config->fallback,
                                 .report_interval = config->report_interval,
                                 .timeout = config->trouble_limit,
                                 .send_limit = config->workload.send_limit,
                                 .neighbours = locality->neighbours,
                                 .racks = locality->rack_count > 0 ? locality->racks : NULL,
                                 .send_plan = send_plan,
                                 .give_up = give_up,
                                 .context = self,
                                 .origins = config->origins},
        error);
    return self->planner != NULL;
}

static bool list_hosts(struct coordinator *self, struct error *error)
{
    const struct coordinator_config *config = &self->config;

    if (!(self->views = memory_allocate(config->count, sizeof *self->views, error)) ||
        !(self->places = memory_allocate(config->host_count, sizeof *self->places, error)) ||
        !locality_init(&self->locality, config->count, error))
        return false;
    for (host_id id = 0; id < config->host_count; id++)
        self->places[id] = NOT_LISTED;
    for (host_id place = 0; place < config->count; place++) {
        self->views[place].host = config->hosts[place];
        self->places[config->hosts[place].id] = place;
        self->locality.locations[place] =
            (struct location){config->hosts[place].machine, config->hosts[place].rack};
    }
    self->counts[STATE_EXPECTED] = config->count;
    set_state(self, &self->views[SOURCE_HOST], STATE_ADMITTED);
    return true;
}

struct coordinator *coordinator_create(const struct coordinator_config *config, struct error *error)
{
    struct coordinator *self = memory_allocate(1, sizeof *self, error);

    if (!self)
        return NULL;
    self->config = *config;
    self->now = self->ticked_at = clock_now();
    timer_init(&self->review, config->loop, review, self);
    if (list_hosts(self, error) && start_planner(self, error))
        return self;
    coordinator_destroy(self);
    return NULL;
}

void coordinator_destroy(struct coordinator *self)
{
    if (!self)
        return;
    timer_stop(&self->review);
    planner_destroy(self->planner);
    for (size_t place = 0; self->views && place < self->config.count; place++) {
        buffer_free(&self->views[place].contact);
        buffer_free(&self->views[place].trouble);
    }
    free(self->views);
    free(self->places);
    locality_free(&self->locality);
    free(self);
}

const struct transfer_params *coordinator_params(const struct coordinator *self)
{
    return &self->config.params;
}

enum schedule_kind coordinator_schedule(const struct coordinator *self)
{
    return self->tuner.tuning.schedule;
}

micros coordinator_round_trip(const struct coordinator *self)
{
    return self->tuner.workload.round_trip;
}

bool coordinator_has_started(const struct coordinator *self)
{
    return self->started;
}

struct host_progress coordinator_progress(const struct coordinator *self, host_id host)
{
    struct host_progress progress = view_of(self, host)->progress;

    progress.slow = planner_found_slow(self->planner, self->places[host]);
    progress.unreachable = planner_found_unreachable(self->planner, self->places[host]);
    return progress;
}

bool coordinator_describe(struct coordinator *self, host_id host, uint64_t machine,
                          const struct pair_addresses *addresses, struct error *error)
{
    struct host_view *view = view_of(self, host);

    self->locality.locations[place_of(self, view)].machine = machine;
    wire_put_u32(&view->contact, host);
    pair_addresses_put(&view->contact, addresses);
    return !view->contact.failed || FAIL_MEMORY(error);
}

void coordinator_join(struct coordinator *self, host_id host)
{
    struct host_view *view = view_of(self, host);

    if (view->state == STATE_ADMITTED)
        return;
    if (view->state == STATE_EXPECTED) {
        self->joins++;
        self->joined_at = self->now;
    }
    set_state(self, view, STATE_JOINED);
    if (may_admit(self))
        timer_soon(&self->review);
}

void coordinator_remove(struct coordinator *self, host_id host)
{
    if (self->places[host] == SOURCE_HOST)
        return;
    set_state(self, view_of(self, host), STATE_REMOVED);
    planner_on_loss(self->planner, self->places[host]);
    timer_soon(&self->review);
}

void coordinator_set_size(struct coordinator *self, uint64_t blocks)
{
    planner_on_size(self->planner, blocks);
    tuner_on_size(&self->tuner, blocks);
}

void coordinator_hear(struct coordinator *self, host_id host)
{
    view_of(self, host)->heard_at = self->now;
}

/* New lanes need no new plan, which would make the planner begin to measure anew. */
static void apply_tuning(struct coordinator *self)
{
    const struct tuning *tuning = &self->tuner.tuning;

    planner_reshape(self->planner, tuning->schedule, tuning->window);
    if (self->stopped || !self->started || self->views[SOURCE_HOST].lanes == tuning->lanes)
        return;
    log_line(self, "each host now gets its blocks over %u connection%s", tuning->lanes,
             tuning->lanes == 1 ? "" : "s");
    for (host_id place = 0; place < self->config.count; place++)
        if (self->views[place].state == STATE_ADMITTED)
            send_lanes(self, &self->views[place]);
}

void coordinator_tick(struct coordinator *self)
{
    micros worked = stopwatch_read(&self->work);

    self->now += MIN(worked - self->ticked_at, 2 * self->config.report_interval);
    self->ticked_at = worked;
    for (host_id place = 0; place < self->config.count; place++) {
        struct host_view *view = &self->views[place];

        if (view->heard_at > 0 && self->now - view->heard_at > self->config.silence_limit) {
            view->heard_at = 0;
            self->config.silent(self->config.context, view->host.id);
        }
    }
    tuner_tick(&self->tuner);
    apply_tuning(self);
    timer_soon(&self->review);
}

void coordinator_set_resting(struct coordinator *self, bool resting)
{
    stopwatch_set_stopped(&self->work, resting);
}

bool coordinator_suits(const struct coordinator *self, uint64_t bytes)
{
    struct workload workload = self->tuner.workload;

    workload.bytes = bytes;
    return planner_found_all_well(self->planner) &&
           params_suit(&workload, self->tuner.tuning.schedule, self->config.params.block_size);
}

void coordinator_stop(struct coordinator *self)
{
    self->stopped = true;
}

static bool take_report(struct coordinator *self, struct host_view *view, struct report *report,
                        uint64_t bytes)
{
    uint64_t early = (uint64_t)EARLY_REPORT_BLOCKS * self->config.params.block_size;
    for (uint32_t i = 0; i < report->backlog_count; i++) {
        struct backlog *backlog = &report->backlogs[i];

        backlog->consumer = self->places[backlog->consumer];
        if (backlog->consumer == NOT_LISTED || backlog->consumer == SOURCE_HOST)
            return false;
        self->views[backlog->consumer].progress.backlog += backlog->blocks;
    }
    if (view->progress.bytes < early && bytes >= early)
        timer_soon(&self->review);
    view->progress.low = report->low;
    view->progress.bytes = bytes;
    view->progress.damaged = report->damaged;
    if (place_of(self, view) == SOURCE_HOST)
        tuner_on_source_report(&self->tuner, report);
    else
        tuner_on_report(&self->tuner, &view->flow, report);
    planner_on_report(self->planner, place_of(self, view), report, self->now);
    return true;
}

static void take_round_trip(struct coordinator *self, bool from_source, micros round_trip)
{
    if (!tuner_on_round_trip(&self->tuner, from_source, round_trip))
        return;
    log_line(self, "a round trip %s%s takes %" PRId64 " microseconds",
             from_source ? "to " : "between hosts",
             from_source ? self->views[SOURCE_HOST].host.name : "", round_trip);
    apply_tuning(self);
    timer_soon(&self->review);
}

static void take_route(struct coordinator *self, struct host_view *consumer,
                       const struct host_view *supplier, const struct route *route)
{
    struct host_progress *progress = &consumer->progress;

    log_line(self, "%s: reaches %s by %s %s", consumer->host.name, supplier->host.name,
             route->transport, route->details);
    if (!share_machine(self, consumer, supplier))
        take_round_trip(self, place_of(self, supplier) == SOURCE_HOST, route->round_trip);
    if (transport_is_rdma(route->kind))
        tuner_forgo_lanes(&self->tuner);
    if (*progress->transport && route->kind <= consumer->worst_transport)
        return;
    consumer->worst_transport = route->kind;
    snprintf(progress->transport, sizeof progress->transport, "%s", route->transport);
}

static void take_trouble(struct coordinator *self, struct host_view *consumer,
                         struct host_view *supplier, const struct link_event *event)
{
    struct error line;

    consumer->trouble.length = 0;
    buffer_printf(&consumer->trouble, "cannot get blocks from %s: %.300s", supplier->host.name,
                  event->cause);
    error_set(&line, "%s: %s", consumer->host.name, buffer_text(&consumer->trouble));
    self->config.log(self->config.context, true, line.text);
    if (event->at_origin) {
        supplier->trouble.length = 0;
        buffer_printf(&supplier->trouble, "%s", line.text);
        planner_on_origin_trouble(self->planner, place_of(self, consumer), place_of(self, supplier),
                                  self->now);
    } else {
        planner_on_trouble(self->planner, place_of(self, consumer), place_of(self, supplier),
                           event->plan, self->now);
    }
    timer_soon(&self->review);
}

static void take_unreachable(struct coordinator *self, const struct host_view *supplier,
                             const struct host_view *consumer)
{
    log_line(self, "%s and %s cannot connect to each other", supplier->host.name,
             consumer->host.name);
    planner_on_unreachable(self->planner, place_of(self, consumer), place_of(self, supplier));
    timer_soon(&self->review);
}

static void take_cannot_read(struct coordinator *self, const struct host_view *view)
{
    planner_on_cannot_read(self->planner, place_of(self, view));
    timer_soon(&self->review);
}

/*
 * Broadcasts share their links, so an event may be meant for another one. It is ignored if it makes
 * the source a consumer, or names a host that is not listed. The source's own events are ignored
 * too: a host that the source cannot call back reports trouble, and is dealt with then.
 */
static void take_link_event(struct coordinator *self, struct host_view *view,
                            const struct link_event *event)
{
    if (place_of(self, view) == SOURCE_HOST || self->places[event->host] == NOT_LISTED)
        return;

    struct host_view *other = view_of(self, event->host);
    bool takes_part =
        other->state == STATE_ADMITTED || planner_has_fixed_origins(self->config.origins);
    if (event->kind == LINK_EVENT_CANNOT_READ)
        take_cannot_read(self, view);
    else if (event->kind == LINK_EVENT_SEEKS && other->contact.length > 0)
        send_message(self, view,
                     &(struct broadcast_message){BROADCAST_CONTACT, .host = event->host},
                     &other->contact);
    else if (event->kind == LINK_EVENT_ROUTE)
        take_route(self, view, other, &event->route);
    else if (event->kind == LINK_EVENT_TROUBLE)
        take_trouble(self, view, other, event);
    else if (event->kind == LINK_EVENT_NEEDS_CALL && takes_part)
        send_message(self, other,
                     &(struct broadcast_message){BROADCAST_CALL, .host = view->host.id},
                     &view->contact);
    else if (event->kind == LINK_EVENT_UNREACHABLE && place_of(self, other) != SOURCE_HOST)
        take_unreachable(self, view, other);
}

bool coordinator_receive(struct coordinator *self, host_id from, struct span bytes)
{
    struct broadcast_message message;

    if (!broadcast_message_decode(bytes, self->config.host_count, &message))
        return false;
    if (message.kind == BROADCAST_REPORT)
        return take_report(self, view_of(self, from), &message.report, message.bytes);
    if (message.kind == BROADCAST_LINK)
        take_link_event(self, view_of(self, from), &message.link);
    return message.kind == BROADCAST_LINK;
}
