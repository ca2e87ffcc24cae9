#include "files/write/claim.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "base/io.h"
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
                                  .overruled = config->failed_writer,
                                  .wait = config->request.wait,
                                  .cancelled = &sink->cancelled,
                                  .progress_count = &sink->progress_count};
}

static bool is_rival(const struct claimant *claimant, const struct lock_record *holder)
{
    return holder->job == claimant->job && holder->host != claimant->host &&
           holder->host != claimant->overruled;
}

static bool fail_as_held(struct claimant *claimant, const struct lock_record *holder,
                         struct error *error)
{
    if (holder->brief || !is_rival(claimant, holder)) {
        lock_fail_as_held(holder, error);
        error->code = holder->brief ? EINPROGRESS : EAGAIN;
        return false;
    }
    claimant->rival = holder->host;
    error_set(error, "another host of this job is writing there");
    error->code = EALREADY;
    return false;
}

/* Whether a rival lives is not asked here. The launcher knows, and has another take its place. */
static bool check_holder(int folder, uint32_t domain, const struct scope *scope, bool meet_rivals,
                         struct claimant *claimant, struct error *error)
{
    struct lock_record holder;

    if (!lock_record_read(folder, hidden_name(domain, "", HIDDEN_LOCK).text, true, &holder))
        return true;

    bool overlaps = scope && scopes_overlap(scope, &holder.scope);
    free(holder.scope.hashes.items);
    if (holder.job == claimant->job && (holder.host == claimant->host || !meet_rivals))
        return true;
    if (is_rival(claimant, &holder) && !holder.brief)
        return fail_as_held(claimant, &holder, error);
    return !(overlaps || is_rival(claimant, &holder)) || !lock_has_holder(folder, domain) ||
           fail_as_held(claimant, &holder, error);
}

bool claim_check_free(const char *path, uint32_t domain, const struct scope *scope,
                      struct claimant *claimant, struct error *error)
{
    int folder = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    bool is_free = folder < 0 || check_holder(folder, domain, scope, true, claimant, error);

    io_close(&folder);
    return is_free;
}

/* Reports like lock_record_read. */
static bool read_holder(const char *path, uint32_t domain, bool with_scope,
                        struct lock_record *holder)
{
    char file[PATH_MAX];

    snprintf(file, sizeof file, "%s/%s", path, hidden_name(domain, "", HIDDEN_LOCK).text);
    return lock_record_read(AT_FDCWD, file, with_scope, holder);
}

/* Sets `*disjoint` if it fails only because a job that writes other names has the domain. */
static bool take(struct lock *lock, const char *path, uint32_t domain,
                 const struct lock_record *record, struct claimant *claimant, bool *disjoint,
                 struct error *error)
{
    struct lock_record holder;

    *disjoint = false;
    if (!claim_check_free(path, domain, NULL, claimant, error))
        return false;
    if (lock_take(lock, AT_FDCWD, path, domain, record, error)) {
        claimant->last_holder_may_live |= lock->last_holder_may_live;
        return true;
    }
    if (error->code != EAGAIN)
        return false;
    if (!read_holder(path, domain, true, &holder) && errno == ENOENT)
        holder.brief = true; /* It has just let go. */
    *disjoint = !holder.brief && holder.job != claimant->job &&
                !scopes_overlap(&record->scope, &holder.scope);
    free(holder.scope.hashes.items);
    return fail_as_held(claimant, &holder, error);
}

bool claim_domain(struct lock *lock, const char *path, uint32_t domain, const struct scope *scope,
                  struct claimant *claimant, struct error *error)
{
    struct lock_record record = record_of(claimant, scope, false);
    bool disjoint;

    return take(lock, path, domain, &record, claimant, &disjoint, error);
}

bool claim_briefly(struct lock *lock, int parent, const char *path, uint32_t domain,
                   const struct claimant *claimant, struct error *error)
{
    struct lock_record record = record_of(claimant, &no_names, true);

    return lock_take(lock, parent, path, domain, &record, error);
}

bool claim_turn(struct lock *lock, const char *path, uint32_t domain, struct claimant *claimant,
                bool *own_job, struct error *error)
{
    struct lock_record record = record_of(claimant, &no_names, false), holder;

    if (lock_take(lock, AT_FDCWD, path, domain, &record, error))
        return true;
    *own_job = read_holder(path, domain, false, &holder) && holder.job == claimant->job;
    return false;
}

struct neighbour_search {
    struct claimant *claimant;
    uint64_t folder_inode;
    uint32_t own_domain;
    bool refused;
};

static bool check_neighbour(void *context, struct child *child, struct error *error)
{
    struct neighbour_search *search = context;
    uint32_t domain;

    search->refused =
        hidden_parse(child->name, &domain) == HIDDEN_LOCK && domain != search->own_domain &&
        !check_holder(child->folder, domain, &search->claimant->scope,
                      is_folder_domain(search->folder_inode, domain), search->claimant, error);
    return !search->refused;
}

/*
 * Each job shows its scope before it looks at the others', so of two that come together at least
 * one sees the other. A drop box cannot be listed, and there only one domain keeps jobs apart.
 */
static bool settle(const struct lock *lock, struct claimant *claimant, struct error *error)
{
    struct lock_record record = record_of(claimant, &claimant->scope, false);
    struct stat folder;

    if (stat(".", &folder) < 0)
        return FAIL_ERRNO(error, "cannot look at it");

    struct neighbour_search search = {claimant, folder.st_ino, lock->domain, false};
    return (visit_folder(".", ".", claimant->progress_count, check_neighbour, &search, error) ||
            (!search.refused && error->code == EACCES)) &&
           lock_amend(lock, &record, error);
}

bool claim_folder(struct lock *lock, struct claimant *claimant, struct error *error)
{
    struct lock_record record = record_of(claimant, &claimant->scope, true);
    struct stat folder;
    bool disjoint = true;

    if (stat(".", &folder) < 0)
        return FAIL_ERRNO(error, "cannot look at it");
    for (uint32_t number = 0; disjoint && number < FOLDER_DOMAINS; number++)
        if (take(lock, ".", folder_domain(folder.st_ino, number), &record, claimant, &disjoint,
                 error))
            break;
    if (lock->held && !settle(lock, claimant, error))
        lock_release(lock);
    return lock->held;
}

bool claim_again(const struct lock *lock, struct claimant *claimant, struct error *error)
{
    struct lock_record asking = record_of(claimant, &claimant->scope, true);
    struct lock_record withdrawn = record_of(claimant, &no_names, false);
    struct error ignored; /* The first error is the one to report. */

    if (lock_amend(lock, &asking, error) && settle(lock, claimant, error))
        return true;
    (void)lock_amend(lock, &withdrawn, &ignored);
    return false;
}

/*
 * The pauses are uneven, so that two jobs that have just made way for each other do not meet again.
 */
bool claim_retry(struct claim_retry *retry, struct claimant *claimant, const struct error *error)
{
    micros now = clock_now();

    if (*claimant->cancelled || (error->code != EAGAIN && error->code != EINPROGRESS))
        return false;
    if (error->code == EAGAIN) {
        if (retry->deadline == 0)
            retry->deadline = now + MAX(claimant->wait, PATIENCE_MIN);
        if (now > retry->deadline)
            return false;
        ++*claimant->progress_count;
    }
    retry->pause = MIN(MAX(retry->pause * 3 / 2, PAUSE_MIN), PAUSE_MAX);

    uint64_t chance = claimant->job + (uint64_t)now * claimant->host;
    return usleep((useconds_t)(retry->pause / 2 + (micros)(chance % (uint64_t)retry->pause))) == 0;
}
