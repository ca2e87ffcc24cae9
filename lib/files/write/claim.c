#include "files/write/claim.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

#include "files/folder.h"
#include "files/hidden.h"

/* The agent of a job that has just been killed may need a moment to notice. */
#define PATIENCE_MIN (300 * MILLISECOND)
#define PAUSE_MIN (5 * MILLISECOND)
#define PAUSE_MAX (200 * MILLISECOND)

static const struct scope no_names;

static struct lock_record record_of(const struct claimant *claimant, const struct scope *scope,
                                    bool brief)
{
    struct lock_record record = {
        .job = claimant->job, .host = claimant->host, .brief = brief, .scope = *scope};

    snprintf(record.name, sizeof record.name, "%s", claimant->name);
    return record;
}

void claimant_init(struct claimant *claimant, struct sink *sink)
{
    const struct sink_config *config = &sink->config;

    *claimant = (struct claimant){.name = config->request.holder,
                                  .job = config->request.job,
                                  .host = config->host,
                                  .failed_writer = config->failed_writer,
                                  .wait = config->request.wait,
                                  .cancelled = &sink->cancelled,
                                  .progress_count = &sink->progress_count};
}

static bool is_other_host_of_job(const struct claimant *claimant, const struct lock_record *holder)
{
    return holder->job == claimant->job && holder->host != claimant->host &&
           holder->host != claimant->failed_writer;
}

static bool fail_as_held(struct claimant *claimant, const struct lock_record *holder,
                         struct error *error)
{
    if (holder->brief || !is_other_host_of_job(claimant, holder)) {
        claimant->obstacle = holder->brief ? OBSTACLE_BRIEF : OBSTACLE_OTHER_JOB;
        return lock_fail_as_held(holder, error);
    }
    claimant->obstacle = OBSTACLE_WRITER;
    claimant->writer = holder->host;
    return FAIL(error, "another host of this job is writing there");
}

/*
 * Fails if the lock's holder writes names in `scope`, which may be NULL, or, with `meet_own_job`,
 * is another host of this job. Whether such a host lives is not asked: the launcher knows, and has
 * another take its place.
 */
static bool check_holder(int folder, uint32_t lock_id, const struct scope *scope, bool meet_own_job,
                         struct claimant *claimant, struct error *error)
{
    struct lock_record holder;

    if (!lock_record_read(folder, lock_id, true, &holder))
        return true;

    bool is_own = holder.job == claimant->job && (holder.host == claimant->host || !meet_own_job);
    bool overlaps = scope && scope_overlaps(scope, &holder.scope);
    free(holder.scope.hashes.items);
    if (is_own)
        return true;
    if (is_other_host_of_job(claimant, &holder) && !holder.brief)
        return fail_as_held(claimant, &holder, error);
    return !(overlaps || is_other_host_of_job(claimant, &holder)) ||
           !lock_has_holder(folder, lock_id) || fail_as_held(claimant, &holder, error);
}

bool claim_check_free(int folder, uint32_t lock_id, const struct scope *scope,
                      struct claimant *claimant, struct error *error)
{
    return check_holder(folder, lock_id, scope, true, claimant, error);
}

/* Sets `*disjoint` if it fails only because a job that writes other names has the lock. */
static bool take(struct lock *lock, int folder, uint32_t lock_id, const struct lock_record *record,
                 struct claimant *claimant, bool *disjoint, struct error *error)
{
    struct lock_record holder;

    *disjoint = false;
    claimant->obstacle = OBSTACLE_NONE;
    if (!claim_check_free(folder, lock_id, NULL, claimant, error))
        return false;
    if (lock_take(lock, folder, lock_id, record, error)) {
        claimant->last_holder_may_live |= lock->last_holder_may_live;
        return true;
    }
    if (!lock->is_busy)
        return false;
    if (!lock_record_read(folder, lock_id, true, &holder) && errno == ENOENT)
        holder.brief = true; /* The holder has just let go. */
    *disjoint = !holder.brief && holder.job != claimant->job &&
                !scope_overlaps(&record->scope, &holder.scope);
    free(holder.scope.hashes.items);
    return fail_as_held(claimant, &holder, error);
}

bool claim_lock(struct lock *lock, int folder, uint32_t lock_id, const struct scope *scope,
                struct claimant *claimant, struct error *error)
{
    struct lock_record record = record_of(claimant, scope, false);
    bool disjoint;

    return take(lock, folder, lock_id, &record, claimant, &disjoint, error);
}

bool claim_briefly(struct lock *lock, int folder, uint32_t lock_id, const struct claimant *claimant,
                   struct error *error)
{
    struct lock_record record = record_of(claimant, &no_names, true);

    return lock_take(lock, folder, lock_id, &record, error);
}

bool claim_turn(struct lock *lock, int folder, uint32_t lock_id, struct claimant *claimant,
                struct error *error)
{
    struct lock_record record = record_of(claimant, &no_names, false), holder;

    if (lock_take(lock, folder, lock_id, &record, error))
        return true;
    if (lock->is_busy)
        claimant->obstacle =
            lock_record_read(folder, lock_id, false, &holder) && holder.job == claimant->job
                ? OBSTACLE_TURN
                : OBSTACLE_OTHER_JOB;
    return false;
}

struct neighbour_search {
    struct claimant *claimant;
    uint64_t folder_inode;
    uint32_t own_lock_id;
};

static bool check_neighbour(void *context, struct child *child, struct error *error)
{
    const struct neighbour_search *search = context;
    uint32_t lock_id;

    return hidden_parse(child->name, &lock_id) != HIDDEN_LOCK || lock_id == search->own_lock_id ||
           check_holder(child->folder, lock_id, &search->claimant->scope,
                        hidden_is_folder_lock(search->folder_inode, lock_id), search->claimant,
                        error);
}

/*
 * Compares the scope with those of all other locks in the folder, and then makes the lock a lasting
 * one. Each job shows its scope before it looks at the others', so of two that come together at
 * least one sees the other. A drop box cannot be listed, so there jobs are kept apart only by
 * meeting at the same lock.
 */
static bool confirm(const struct lock *lock, uint64_t folder_inode, struct claimant *claimant,
                    struct error *error)
{
    struct lock_record record = record_of(claimant, &claimant->scope, false);
    struct neighbour_search search = {claimant, folder_inode, lock->id};

    return (folder_visit(lock->folder, ".", ".", claimant->progress_count, check_neighbour, &search,
                         error) ||
            error->code == EACCES) &&
           lock_amend(lock, &record, error);
}

bool claim_folder(struct lock *lock, int folder, uint64_t folder_inode, struct claimant *claimant,
                  struct error *error)
{
    struct lock_record record = record_of(claimant, &claimant->scope, true);
    bool disjoint = true;

    for (uint32_t number = 0; disjoint && number < FOLDER_LOCKS; number++)
        if (take(lock, folder, hidden_folder_lock_id(folder_inode, number), &record, claimant,
                 &disjoint, error))
            break;
    if (lock->held && !confirm(lock, folder_inode, claimant, error))
        lock_release(lock);
    return lock->held;
}

bool claim_again(const struct lock *lock, uint64_t folder_inode, struct claimant *claimant,
                 struct error *error)
{
    struct lock_record asking = record_of(claimant, &claimant->scope, true);
    struct lock_record withdrawn = record_of(claimant, &no_names, false);
    struct error ignored; /* The first error is the one to report. */

    if (lock_amend(lock, &asking, error) && confirm(lock, folder_inode, claimant, error))
        return true;
    (void)lock_amend(lock, &withdrawn, &ignored);
    return false;
}

bool claim_retry(struct claim_retry *retry, struct claimant *claimant)
{
    enum obstacle obstacle = claimant->obstacle;
    micros now = clock_now();

    if (*claimant->cancelled || obstacle == OBSTACLE_NONE || obstacle == OBSTACLE_WRITER)
        return false;
    if (obstacle != OBSTACLE_BRIEF) {
        if (retry->deadline == 0 || obstacle == OBSTACLE_TURN)
            retry->deadline = now + MAX(claimant->wait, PATIENCE_MIN);
        if (now > retry->deadline)
            return false;
        ++*claimant->progress_count;
    }
    claimant->obstacle = OBSTACLE_NONE;
    retry->pause = MIN(MAX(retry->pause * 3 / 2, PAUSE_MIN), PAUSE_MAX);

    /* The pauses are uneven, so that two jobs that have just met do not meet again. */
    uint64_t chance = claimant->job + (uint64_t)now * claimant->host;
    return usleep((useconds_t)(retry->pause / 2 + (micros)(chance % (uint64_t)retry->pause))) == 0;
}
