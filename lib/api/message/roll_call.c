/*
 * An arrival has a size, the serial of a kept group, and the cause if the rank refuses. The answer
 * has the first refusal or dropout, the root's size, what comes next, the ranks that are left out,
 * and any data.
 */
#include "api/message/roll_call.h"

#include "api/message/messages.h"

/* The root sends the data to each rank itself, as long as that is over sooner than relaying it. */
#define SMALL_BYTES_IN_ALL (512 * KIB)
#define ALWAYS_SMALL_SIZE KIB

/* The longest message is an answer: the data, all absent ranks, a verdict and a few numbers. */
#define MESSAGE_SIZE_MAX \
    (SMALL_BYTES_IN_ALL + 2 * sizeof(uint32_t) * RELAYCP_RANKS_MAX + ERROR_TEXT_MAX + KIB)

#define REASSURANCE_INTERVAL_MAX (5 * SECOND)

/* What becomes of a rank. The values are part of the wire format. */
enum presence {
    PRESENT,
    LEFT_OUT,
    DEAD,
};

/* A roll call under way. */
struct roll {
    relaycp_context *context;
    struct roll_call *call;
    size_t size;              /* That of this rank's buffer. */
    uint8_t *presence;        /* An enum presence for each rank. */
    struct api_error verdict; /* The first refusal, or else the first dropout. */
    bool all_have_kept;       /* All that are present have the root's kept group. */
    bool is_out_of_step;      /* Some rank is in another call, so the root waits for no more. */
    struct timer reassurance;
};

static bool take_last_error(relaycp_status status, struct api_error *failure)
{
    return status == RELAYCP_OK ||
           api_error_set(failure, status, relaycp_error_rank(), "%s", relaycp_error());
}

/* The messages between the root and each other rank have a tag of their own. */
static bool start(const struct roll *roll, int rank, struct request_args args,
                  relaycp_request **request, struct api_error *failure)
{
    relaycp_context *context = roll->context;

    args.space = TAG_SPACE_ROLL_CALL;
    args.ranks = &rank;
    args.count = 1;
    args.tag = relaycp_tag(roll->call->number,
                           (uint32_t)(rank == roll->call->root ? context->rank : rank));
    return take_last_error(messages_start(context, &args, request), failure);
}

static bool start_send(const struct roll *roll, int rank, struct span bytes,
                       relaycp_request **request, struct api_error *failure)
{
    const struct request_args args = {.sends = true, .buffer = bytes.data, .length = bytes.length};

    return start(roll, rank, args, request, failure);
}

/* On success, the caller frees `message->data`. */
static bool receive_from(const struct roll *roll, int rank, relaycp_message *message,
                         struct api_error *failure)
{
    const struct request_args args = {.length = RELAYCP_ANY_SIZE,
                                      .allocation_max = MESSAGE_SIZE_MAX,
                                      .follows_progress = rank == roll->call->root};
    relaycp_request *request;

    return start(roll, rank, args, &request, failure) &&
           take_last_error(relaycp_wait(&request, 0, message), failure);
}

static bool is_loss_of(const struct api_error *failure, int rank)
{
    return failure->status == RELAYCP_LOST && failure->rank == rank;
}

static bool fail_as_malformed(int rank, struct api_error *failure)
{
    return api_error_set(failure, RELAYCP_FAILED, rank, "rank %d has sent a malformed roll call",
                         rank);
}

static bool list_present(const struct roll *roll, struct api_error *failure)
{
    struct roll_call *call = roll->call;
    int size = roll->context->size;

    if (!(call->ranks = memory_allocate((size_t)size, sizeof *call->ranks, &failure->error)))
        return api_error_mark(failure, RELAYCP_FAILED);
    for (int i = 0; i < size; i++)
        if (roll->presence[(call->root + i) % size] == PRESENT)
            call->ranks[call->count++] = (call->root + i) % size;
    return true;
}

/* The root's side */

static void record_refusal(struct roll *roll, int rank, const char *cause)
{
    if (roll->verdict.status != RELAYCP_INVALID)
        api_error_set(&roll->verdict, RELAYCP_INVALID, rank, "rank %d refuses the broadcast: %s",
                      rank, cause);
}

static void leave_out_locked(struct roll *roll, int rank, const char *cause)
{
    roll->presence[rank] = peers_is_dead(roll->context->peers, rank) ? DEAD : LEFT_OUT;
    if (roll->verdict.status == RELAYCP_OK)
        api_error_set(&roll->verdict, RELAYCP_PARTIAL, rank, "%s", cause);
}

static void leave_out(struct roll *roll, int rank, const char *cause)
{
    progress_lock(&roll->context->progress);
    leave_out_locked(roll, rank, cause);
    progress_unlock(&roll->context->progress);
}

static void describe_sizes(struct error *error, int root, size_t sent, int rank, size_t expected)
{
    error_set(error, "rank %d broadcasts %zu bytes, and rank %d expects %zu", root, sent, rank,
              expected);
}

static bool take_arrival(struct roll *roll, int rank, struct reader *arrival)
{
    size_t size = wire_get_u64(arrival);
    uint64_t kept = wire_get_u64(arrival);
    struct error cause;

    if (arrival->left > 0) {
        record_refusal(roll, rank, wire_get_string(arrival));
    } else if (size != roll->size) {
        describe_sizes(&cause, roll->call->root, roll->size, rank, size);
        error_prefix(&cause, "rank %d has dropped out", rank);
        leave_out(roll, rank, cause.text);
    } else {
        roll->all_have_kept &= kept == roll->call->kept.serial;
    }
    return reader_finished(arrival);
}

static bool await_arrival(struct roll *roll, int rank, struct api_error *failure)
{
    relaycp_message message;

    if (!receive_from(roll, rank, &message, failure)) {
        if (failure->status == RELAYCP_INVALID) {
            roll->verdict = *failure;
            roll->is_out_of_step = true;
            return true;
        }
        leave_out(roll, rank, failure->error.text);
        return is_loss_of(failure, rank);
    }

    struct reader arrival = reader_over((struct span){message.data, message.length});
    bool ok = take_arrival(roll, rank, &arrival) || fail_as_malformed(rank, failure);
    free(message.data);
    return ok;
}

static micros reassurance_interval(const relaycp_context *context)
{
    return MIN(context->timeout / 4, REASSURANCE_INTERVAL_MAX);
}

/* Only the root knows who is missing, so the others must not time out before it does. */
static void reassure(void *argument)
{
    struct roll *roll = argument;

    for (int rank = 0; rank < roll->context->size; rank++)
        peers_report_progress(roll->context->peers, rank);
    timer_start(&roll->reassurance, reassurance_interval(roll->context));
}

/* A rank may have died after its arrival, while the root was waiting for others. */
static void leave_out_the_lost(struct roll *roll)
{
    relaycp_context *context = roll->context;

    for (int rank = 0; rank < context->size; rank++) {
        const struct api_error *loss = peers_loss(context->peers, rank);

        if (roll->presence[rank] == PRESENT && loss && is_loss_of(loss, rank))
            leave_out_locked(roll, rank, loss->error.text);
    }
}

static bool await_arrivals(struct roll *roll, struct api_error *failure)
{
    relaycp_context *context = roll->context;
    bool ok;

    timer_init(&roll->reassurance, context->loop, reassure, roll);
    progress_lock(&context->progress);
    timer_start(&roll->reassurance, reassurance_interval(context));
    if (!(ok = !context_has_failed(context)))
        *failure = context->failure;
    progress_unlock(&context->progress);
    for (int rank = 0; ok && !roll->is_out_of_step && rank < context->size; rank++)
        ok = rank == context->rank || await_arrival(roll, rank, failure);
    progress_lock(&context->progress);
    timer_stop(&roll->reassurance);
    leave_out_the_lost(roll);
    progress_unlock(&context->progress);
    return ok;
}

static enum roll_call_next choose_next(const struct roll *roll)
{
    const struct roll_call *call = roll->call;

    if (call->count == 1 || roll->verdict.status == RELAYCP_INVALID ||
        roll->size <= MAX(SMALL_BYTES_IN_ALL / (size_t)(call->count - 1), ALWAYS_SMALL_SIZE))
        return ROLL_CALL_DONE;
    return call->kept.serial != 0 && roll->all_have_kept && call->count == call->kept.count
               ? ROLL_CALL_KEPT_GROUP
               : ROLL_CALL_NEW_GROUP;
}

static bool write_answer(const struct roll *roll, struct buffer *answer, struct error *error)
{
    const struct roll_call *call = roll->call;

    wire_put_u32(answer, roll->verdict.status);
    wire_put_u32(answer, (uint32_t)roll->verdict.rank);
    wire_put_string(answer, roll->verdict.error.text);
    wire_put_u64(answer, roll->size);
    wire_put_u32(answer, call->next);
    wire_put_u32(answer, (uint32_t)(roll->context->size - call->count));
    for (int rank = 0; rank < roll->context->size; rank++) {
        if (roll->presence[rank] != PRESENT) {
            wire_put_u32(answer, (uint32_t)rank);
            wire_put_u32(answer, roll->presence[rank]);
        }
    }
    if (call->next == ROLL_CALL_DONE && call->count > 1 && roll->verdict.status != RELAYCP_INVALID)
        return user_memory_append_to(call->memory, answer, error);
    return !answer->failed || FAIL_MEMORY(error);
}

/* Keeps the first failure that is not the loss of the rank. */
static void collect_send(struct roll *roll, int rank, relaycp_request **send,
                         struct api_error *failure)
{
    struct api_error outcome;

    if (take_last_error(relaycp_wait(send, 0, NULL), &outcome))
        return;
    if (is_loss_of(&outcome, rank))
        leave_out(roll, rank, outcome.error.text);
    else if (failure->status == RELAYCP_OK)
        *failure = outcome;
}

/* A long send ends only once it has arrived. All are awaited together, so that many silent ranks
 * take no longer than one. */
static bool send_answers(struct roll *roll, struct span answer, struct api_error *failure)
{
    size_t size = (size_t)roll->context->size;
    relaycp_request **sends = memory_allocate(size, sizeof(relaycp_request *), &failure->error);
    size_t *ended = sends ? memory_allocate(size, sizeof *ended, &failure->error) : NULL;
    struct api_error first = {0};

    if (!ended) {
        free(sends);
        return api_error_mark(failure, RELAYCP_FAILED);
    }
    for (int rank = 0; rank < roll->context->size; rank++)
        if (rank != roll->call->root && !start_send(roll, rank, answer, &sends[rank], &first))
            break;
    for (size_t count; (count = relaycp_wait_some(sends, size, 0, ended)) > 0;)
        for (size_t i = 0; i < count; i++)
            collect_send(roll, (int)ended[i], &sends[ended[i]], &first);
    free(ended);
    free(sends);
    *failure = first;
    return first.status == RELAYCP_OK;
}

static bool run_as_root(struct roll *roll, struct api_error *failure)
{
    struct buffer answer = {0};

    if (roll->call->refusal)
        record_refusal(roll, roll->call->root, roll->call->refusal);
    if (!await_arrivals(roll, failure) || !list_present(roll, failure))
        return false;
    roll->call->next = choose_next(roll);

    bool ok =
        (write_answer(roll, &answer, &failure->error) || api_error_mark(failure, RELAYCP_FAILED)) &&
        send_answers(roll, buffer_span(&answer), failure);
    buffer_free(&answer);
    return ok;
}

/* The other ranks' side */

static void take_absences(struct roll *roll, struct reader *answer)
{
    relaycp_context *context = roll->context;
    uint32_t last = (uint32_t)context->size - 1;

    for (uint32_t left = wire_get_bounded(answer, 0, last); left > 0 && !answer->failed; left--) {
        int rank = (int)wire_get_bounded(answer, 0, last);
        struct error cause = roll->verdict.error;

        roll->presence[rank] = (uint8_t)wire_get_bounded(answer, LEFT_OUT, DEAD);
        answer->failed |= rank == roll->call->root;
        if (roll->presence[rank] != DEAD || answer->failed)
            continue;
        if (rank != roll->verdict.rank)
            error_set(&cause, "rank %d is lost", rank);
        progress_lock(&context->progress);
        peers_declare_dead(context->peers, rank, cause.text);
        progress_unlock(&context->progress);
    }
}

static bool take_answer(struct roll *roll, struct reader *answer, struct api_error *failure)
{
    struct roll_call *call = roll->call;

    roll->verdict.status = wire_get_bounded(answer, RELAYCP_OK, RELAYCP_INVALID);
    roll->verdict.rank = (int)wire_get_bounded(answer, 0, (uint32_t)roll->context->size - 1);
    error_set(&roll->verdict.error, "%s", wire_get_string(answer));

    size_t size = wire_get_u64(answer);
    call->next = wire_get_bounded(answer, ROLL_CALL_DONE, ROLL_CALL_KEPT_GROUP);
    take_absences(roll, answer);
    if (answer->failed)
        return fail_as_malformed(call->root, failure);
    if (roll->verdict.status == RELAYCP_INVALID)
        return true;
    if (size != roll->size) {
        *failure = (struct api_error){RELAYCP_INVALID, .rank = call->root};
        describe_sizes(&failure->error, call->root, size, roll->context->rank, roll->size);
        return false;
    }
    if (!call->memory || (call->next == ROLL_CALL_KEPT_GROUP && call->kept.serial == 0) ||
        roll->presence[roll->context->rank] != PRESENT ||
        answer->left != (call->next == ROLL_CALL_DONE ? size : 0))
        return fail_as_malformed(call->root, failure);
    if (call->next != ROLL_CALL_DONE)
        return list_present(roll, failure);
    return user_memory_write(call->memory, 0, wire_get_span(answer, size), &failure->error) ||
           api_error_mark(failure, RELAYCP_FAILED);
}

static bool run_as_other(struct roll *roll, struct api_error *failure)
{
    STACK_BUFFER(arrival, 2 * sizeof(uint64_t) + ERROR_TEXT_MAX);
    relaycp_request *send;
    relaycp_message message;
    struct error refusal;

    wire_put_u64(&arrival, roll->size);
    wire_put_u64(&arrival, roll->call->kept.serial);
    if (roll->call->refusal) {
        error_set(&refusal, "%s", roll->call->refusal);
        wire_put_string(&arrival, refusal.text);
    }
    if (!start_send(roll, roll->call->root, buffer_span(&arrival), &send, failure) ||
        !take_last_error(relaycp_wait(&send, 0, NULL), failure) ||
        !receive_from(roll, roll->call->root, &message, failure))
        return false;

    struct reader answer = reader_over((struct span){message.data, message.length});
    bool ok = take_answer(roll, &answer, failure);
    free(message.data);
    return ok;
}

bool roll_call_run(relaycp_context *context, struct roll_call *call, struct api_error *failure)
{
    struct roll roll = {.context = context,
                        .call = call,
                        .size = call->memory ? user_memory_size(call->memory) : 0,
                        .presence = memory_allocate((size_t)context->size, 1, &failure->error),
                        .all_have_kept = true};
    bool ok = roll.presence
                  ? (context->rank == call->root ? run_as_root : run_as_other)(&roll, failure)
                  : api_error_mark(failure, RELAYCP_FAILED);

    free(roll.presence);
    /* The other ranks may be waiting for this one, and only its loss can tell them not to. */
    if (!ok && failure->status == RELAYCP_FAILED) {
        progress_lock(&context->progress);
        context_fail(context, failure);
        progress_unlock(&context->progress);
    }
    if (ok && roll.verdict.status == RELAYCP_INVALID) {
        *failure = roll.verdict;
        return false;
    }
    call->dropout = roll.verdict;
    return ok;
}
