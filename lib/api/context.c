#include "api/context.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "api/bulk.h"
#include "api/group.h"
#include "api/log.h"
#include "api/slots.h"
#include "base/checksum.h"
#include "base/format.h"
#include "base/io.h"

/* RDMA is not used where less than this can be registered. */
#define REGISTERED_MIN (3 * MIB)

void context_fail(relaycp_context *context, const struct verdict *cause)
{
    if (context_has_failed(context))
        return;
    context->failure = *cause;
    lines_abandon(context);
}

void context_time_out(relaycp_context *context, int rank, const char *deed, micros patience)
{
    struct phrase time = format_duration(clock_seconds(patience));
    struct verdict cause;

    if (context_has_failed(context))
        return;
    if (rank == RELAYCP_ANY_RANK)
        verdict_set(&cause, RELAYCP_TIMEOUT, rank, "no rank has %s in %s", deed, time.text);
    else
        verdict_set(&cause, RELAYCP_TIMEOUT, rank, "rank %d has not %s in %s", rank, deed,
                    time.text);
    log_line(RELAYCP_LOG_WARN, context->rank, "%s", cause.error.text);
    context_fail(context, &cause);
}

static void on_abort(void *context, const struct error *cause)
{
    context_fail(context, &(struct verdict){RELAYCP_FAILED, -1, *cause});
}

bool context_check_rank(const relaycp_context *context, int rank, struct verdict *verdict)
{
    return (rank >= 0 && rank < context->size) ||
           verdict_set(verdict, RELAYCP_INVALID, -1, "there is no rank %d among %d", rank,
                       context->size);
}

/* Ranks are on one machine if they share a kernel and its network. */
static bool identify_machine(const struct settings *settings, uint64_t *machine,
                             struct error *error)
{
    char boot[64] = "", identity[128];
    const char *name = settings->machine ? settings->machine : identity;
    struct stat network;

    if (!settings->machine) {
        int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
        bool ok = (fd >= 0 && io_read_at(fd, boot, sizeof boot - 1, 0) > 0 &&
                   stat("/proc/self/ns/net", &network) == 0) ||
                  FAIL_ERRNO(error, "set RELAYCP_HOST to this host's name, since /proc does not "
                                    "tell which it is");

        io_close(&fd);
        if (!ok)
            return false;
        snprintf(identity, sizeof identity, "%s%ju", boot, (uintmax_t)network.st_ino);
    }
    *machine = checksum_of(name, strlen(name)).low;
    return true;
}

/* A card is the rank's machine, and then its addresses. */
static struct reader read_card(const relaycp_context *context, int rank, uint64_t *machine)
{
    struct reader card = reader_over(meeting_card(context->meeting, rank));

    *machine = wire_get_u64(&card);
    return card;
}

bool context_introduce(relaycp_context *context, int rank)
{
    struct reader card = read_card(context, rank, &(uint64_t){0});
    struct pair_addresses addresses;
    struct error error;

    pair_addresses_get(&card, &addresses);
    if ((reader_finished(&card) || FAIL(&error, "the addresses of rank %d are malformed", rank)) &&
        links_set_addresses(context->links, (host_id)rank, &addresses, &error))
        return true;
    loop_abort(context->loop, &error);
    return false;
}

struct resident {
    uint64_t machine;
    int rank;
};

static int compare_residents(const void *left, const void *right)
{
    const struct resident *a = left, *b = right;

    return a->machine == b->machine ? a->rank - b->rank : number_compare(a->machine, b->machine);
}

static bool find_machines(relaycp_context *context, struct error *error)
{
    struct resident *residents = memory_allocate((size_t)context->size, sizeof *residents, error);

    if (!residents ||
        !(context->machines = memory_allocate((size_t)context->size, sizeof(int), error))) {
        free(residents);
        return false;
    }
    for (int rank = 0; rank < context->size; rank++) {
        residents[rank].rank = rank;
        read_card(context, rank, &residents[rank].machine);
    }
    qsort(residents, (size_t)context->size, sizeof *residents, compare_residents);
    for (int i = 0, first = 0; i < context->size; i++) {
        first = residents[i].machine == residents[first].machine ? first : i;
        context->machines[residents[i].rank] = residents[first].rank;
        if (residents[i].rank == context->rank && context->local_rank < 0)
            context->local_rank = i - first;
    }
    free(residents);
    return true;
}

static void describe(relaycp_context *context, const struct settings *settings)
{
    char host[HOST_NAME_MAX + 1] = "";
    struct buffer text = buffer_over(context->description, sizeof context->description);
    const char *joint = ", over";

    (void)gethostname(host, sizeof host - 1); /* the name is only a nicety */
    buffer_printf(&text, "rank %d of %d, local rank %d on %.200s", context->rank, context->size,
                  context->local_rank, settings->machine ? settings->machine : host);
    for (size_t kind = 0; kind < TRANSPORT_KINDS; kind++) {
        if (context->network.transports[kind]) {
            buffer_printf(&text, "%s %s", joint, context->network.transports[kind]->name);
            joint = " or";
        }
    }
    log_line(RELAYCP_LOG_INFO, context->rank, "has joined as %s", context->description);
    if (context->network.remark.text[0])
        log_line(RELAYCP_LOG_INFO, context->rank, "%s", context->network.remark.text);
}

static bool hear(relaycp_context *context, int rank, enum note_topic topic, struct reader *note)
{
    switch (topic) {
    case TOPIC_ENVELOPE:
        return inbox_take_envelope(context, rank, note);
    case TOPIC_CREDIT:
        return outbox_take_credit(context, rank, note);
    case TOPIC_BULK:
        return bulk_hear(context, rank, note);
    case TOPIC_GROUP:
        return groups_hear(context, rank, note);
    default:
        return false;
    }
}

static void review(relaycp_context *context)
{
    inbox_review(context);
    requests_review(context);
    groups_review(context);
}

static bool meet(relaycp_context *context, struct settings *settings, struct verdict *verdict)
{
    struct error *error = &verdict->error;
    struct buffer card = {0};
    uint64_t machine;

    settings->network.transport.pool_min = REGISTERED_MIN;
    if (!identify_machine(settings, &machine, error) || !(context->loop = loop_create(error)) ||
        !network_open(&context->network, &settings->network, NULL, error))
        return verdict_mark(verdict, RELAYCP_FAILED);
    context->link_rate = network_link_rate(&settings->network);
    wire_put_u64(&card, machine);
    pair_addresses_put(&card, &context->network.addresses);
    if (card.failed)
        verdict_set(verdict, RELAYCP_FAILED, -1, "out of memory");
    else
        context->meeting = meeting_hold(context->loop, settings, buffer_span(&card), verdict);
    buffer_free(&card);
    return context->meeting != NULL;
}

static bool settle_in(relaycp_context *context, const struct settings *settings,
                      struct error *error)
{
    static const struct lines_listener listener = {hear, bulk_moved, bulk_forget, review};

    context->key = meeting_job_key(context->meeting);
    if (!find_machines(context, error) || !mail_create(context, error) ||
        !bulk_create(context, error) || !groups_create(context, error) ||
        !lines_create(context, &listener, error))
        return false;
    describe(context, settings);
    return progress_start(&context->progress,
                          &(struct progress_config){context->loop, context->links,
                                                    settings->busy_poll, on_abort, context},
                          error);
}

static void destroy(relaycp_context *context)
{
    progress_stop(&context->progress);
    groups_destroy(context);
    lines_destroy(context);
    mail_destroy(context);
    bulk_destroy(context);
    regions_destroy(context);
    meeting_destroy(context->meeting);
    network_close(&context->network);
    loop_destroy(context->loop);
    free(context->machines);
    free(context);
}

relaycp_status relaycp_join(const relaycp_options *options, relaycp_context **joined)
{
    struct verdict verdict = FAILED_VERDICT;
    struct settings settings;

    if (!joined)
        return give_invalid("there is no place for the context");
    *joined = NULL;
    if (!log_read_environment(&verdict.error) ||
        !settings_resolve(options ? options : &(relaycp_options){0}, &settings, &verdict.error))
        return give_invalid("%s", verdict.error.text);

    relaycp_context *context = memory_allocate(1, sizeof *context, &verdict.error);
    if (!context)
        return verdict_give(&verdict);
    context->rank = settings.rank;
    context->size = settings.size;
    context->local_rank = settings.local_rank;
    context->timeout = settings.timeout;
    context->encrypt = settings.encrypt;
    if (!meet(context, &settings, &verdict) || !settle_in(context, &settings, &verdict.error)) {
        destroy(context);
        return verdict_give(&verdict);
    }
    *joined = context;
    return RELAYCP_OK;
}

void relaycp_leave(relaycp_context *context)
{
    struct verdict departure;

    if (!context)
        return;
    verdict_set(&departure, RELAYCP_LOST, context->rank, "this rank has left");
    progress_enter(&context->progress);
    groups_abandon(context, context_has_failed(context) ? &context->failure : &departure);
    lines_take_leave(context);
    context_fail(context, &departure);
    while (!groups_have_finished(context))
        progress_pause(&context->progress, clock_now() + context->timeout);
    progress_exit(&context->progress);
    destroy(context);
}

int relaycp_rank(const relaycp_context *context)
{
    return context->rank;
}

int relaycp_size(const relaycp_context *context)
{
    return context->size;
}

int relaycp_local_rank(const relaycp_context *context)
{
    return context->local_rank;
}

const char *relaycp_describe(const relaycp_context *context)
{
    return context->description;
}

const char *relaycp_version(void)
{
    return RELAYCP_VERSION;
}
