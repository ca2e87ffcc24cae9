#include "files/merge/verdict.h"

#include "files/merge/ballot.h"
#include "files/merge/expected.h"

/* In place of the number of copies that are compared: having most of them counts for nothing. */
#define NO_MAJORITY UINT32_MAX

struct judge {
    struct catalog *catalog;
    const struct merge_request *request;
    struct merge *merge;

    struct expected expected; /* It is empty unless the rule is MERGE_SUMS. */
    uint32_t settled_count;
    uint32_t *right_counts; /* For each group, how many settled paths it has right. */
    uint32_t *last_held; /* For each group, the last node with a finding that it has, plus one. */

    /* These are for the node that is being judged. */
    uint32_t node;
    struct ballot ballot;
    struct buffer finding;
    struct buffer detail;
};

static bool prepare_finding(struct judge *judge, enum finding_kind kind, const char *path,
                            struct error *error)
{
    struct path storage;

    judge->finding.length = 0;
    finding_put(&judge->finding,
                &(struct finding){kind,
                                  path ? path : catalog_path(judge->catalog, judge->node, &storage),
                                  .detail = buffer_text(&judge->detail)});
    judge->detail.length = 0;
    return !(judge->finding.failed || judge->detail.failed) || FAIL_MEMORY(error);
}

/* Reports the prepared finding for each host of a group. */
static bool report_group(struct judge *judge, uint32_t group, bool differs, struct error *error)
{
    const struct merge_request *request = judge->request;

    for (uint32_t host = judge->catalog->groups[group].first_host; host != CATALOG_NONE;
         host = judge->catalog->next_hosts[host]) {
        judge->merge->roles[host].differs |= differs;
        if (!request->report(request->context, host, buffer_span(&judge->finding), error))
            return false;
    }
    return true;
}

static bool report_version(struct judge *judge, const struct version *version,
                           enum finding_kind kind, bool differs, struct error *error)
{
    bool ok = prepare_finding(judge, kind, NULL, error);

    for (uint32_t vote = 0; ok && vote < version->vote_count; vote++)
        ok = report_group(judge, ballot_group(&judge->ballot, judge->catalog, version, vote),
                          differs, error);
    return ok;
}

/* Returns the first holding of the node's folder, or CATALOG_NONE if every host has that folder. */
static uint32_t first_holding_above(const struct judge *judge)
{
    const struct node *nodes = judge->catalog->nodes.items;

    return judge->node == ROOT_NODE ? CATALOG_NONE : nodes[nodes[judge->node].parent].first_holding;
}

/* Counts the copies that have the folder in which the node lies. */
static uint32_t count_with_folder(const struct judge *judge)
{
    const struct catalog *catalog = judge->catalog;
    uint32_t holding = first_holding_above(judge), count = 0;

    if (holding == CATALOG_NONE)
        return catalog->listed_count;
    for (; holding != CATALOG_NONE; holding = catalog->holdings.items[holding].next)
        if (S_ISDIR(catalog_entry(catalog, holding).mode))
            count += catalog->groups[catalog->holdings.items[holding].group].copy_count;
    return count;
}

/* With `only_topmost`, a host that lacks a whole folder is not named for each file in it. */
static bool report_absent(struct judge *judge, enum finding_kind kind, bool only_topmost,
                          bool differs, struct error *error)
{
    const struct catalog *catalog = judge->catalog;
    const struct holding *holdings = catalog->holdings.items;
    uint32_t above = only_topmost ? first_holding_above(judge) : CATALOG_NONE;
    uint32_t mark = judge->node + 1;
    bool ok = prepare_finding(judge, kind, NULL, error);

    for (size_t vote = 0; vote < judge->ballot.votes.count; vote++)
        judge->last_held[holdings[judge->ballot.votes.items[vote].holding].group] = mark;
    for (uint32_t group = 0; ok && above == CATALOG_NONE && group < catalog->group_count; group++)
        ok = judge->last_held[group] == mark || report_group(judge, group, differs, error);
    for (; ok && above != CATALOG_NONE; above = holdings[above].next)
        ok = judge->last_held[holdings[above].group] == mark ||
             !S_ISDIR(catalog_entry(catalog, above).mode) ||
             report_group(judge, holdings[above].group, differs, error);
    return ok;
}

static bool is_majority(uint32_t count, uint32_t total)
{
    return count > total / 2;
}

/* Names each version with its hosts. Those that agree with most of `total` copies do not differ. */
static bool report_versions(struct judge *judge, uint32_t total, struct error *error)
{
    const struct ballot *ballot = &judge->ballot;

    for (size_t i = 0; i < ballot->versions.count; i++) {
        const struct version *version = &ballot->versions.items[i];
        bool differs = !is_majority(version->copy_count, total) || version->read_failure;

        if (ballot->versions.count > 1)
            buffer_printf(&judge->detail, "version %zu of %zu, ", i + 1, ballot->versions.count);
        ballot_describe(&judge->detail, judge->catalog, version);
        if (!report_version(judge, version, differs ? FINDING_VERSION : FINDING_MOST, differs,
                            error))
            return false;
    }
    return true;
}

/* Names the hosts that lack the node, as if that were one more version of it. */
static bool report_absence_as_version(struct judge *judge, bool only_topmost, bool differs,
                                      struct error *error)
{
    buffer_printf(&judge->detail, "missing");
    return report_absent(judge, differs ? FINDING_VERSION : FINDING_MOST, only_topmost, differs,
                         error);
}

static bool compare(struct judge *judge, struct error *error)
{
    const struct ballot *ballot = &judge->ballot;
    uint32_t total = count_with_folder(judge), absent = total - ballot->copy_count;

    judge->catalog->nodes.items[judge->node].state = NODE_SETTLED;
    if (ballot->versions.count == 1 && absent == 0 && !ballot->versions.items[0].read_failure)
        return true;
    return report_versions(judge, total, error) &&
           (is_majority(absent, total) ? report_absence_as_version(judge, true, false, error)
                                       : report_absent(judge, FINDING_MISSING, true, true, error));
}

static enum expectation expectation_of(const struct judge *judge)
{
    return judge->expected.kinds ? judge->expected.kinds[judge->node] : EXPECT_NOTHING;
}

static uint32_t kind_of(const struct judge *judge, const struct version *version)
{
    return catalog_entry(judge->catalog, version->model).mode & S_IFMT;
}

static bool has_version_of_kind(const struct judge *judge, uint32_t kind)
{
    for (size_t i = 0; i < judge->ballot.versions.count; i++)
        if (kind_of(judge, &judge->ballot.versions.items[i]) == kind)
            return true;
    return false;
}

static bool may_be_md5(const struct sum *sum)
{
    return sum->is_guessed && sum->kind == HASH_XXH128;
}

/* 32 digits alone may be XXH128 or MD5, and the listings have those that are being tried. */
static bool has_sum(const struct judge *judge, const struct version *version, const struct sum *sum)
{
    const struct holding *model = &judge->catalog->holdings.items[version->model];
    const struct listing *listing = judge->catalog->groups[model->group].listing;

    if (!S_ISREG(kind_of(judge, version)) || version->read_failure)
        return false;
    for (enum hash_kind kind = 0; kind < HASH_KINDS; kind++)
        if ((listing->kinds >> kind & 1) &&
            (kind == sum->kind || (may_be_md5(sum) && kind == HASH_MD5)) &&
            span_equal(listing_hash(listing, model->entry, kind),
                       (struct span){sum->hash.bytes, sum->hash.length}))
            return true;
    return false;
}

/* A checksum file says nothing of links, so one counts as right only if no host disagrees. */
static const struct version *find_listed(struct judge *judge)
{
    const struct version *versions = judge->ballot.versions.items;
    size_t count = judge->ballot.versions.count;

    if (expectation_of(judge) == EXPECT_WAY)
        return count == 1 && (versions->is_folder || S_ISLNK(kind_of(judge, versions))) ? versions
                                                                                        : NULL;

    struct sum sum = expected_sum(&judge->expected, judge->node);
    for (size_t i = 0; i < count; i++) {
        if (!has_sum(judge, &versions[i], &sum))
            continue;
        judge->merge->sums_matched++;
        return &versions[i];
    }
    judge->merge->has_failed_guess |= may_be_md5(&sum) && has_version_of_kind(judge, S_IFREG);
    return NULL;
}

/* Hosts that did not answer count against a majority, unless the others have nothing to mend. */
static const struct version *find_right(struct judge *judge)
{
    const struct version *commonest = &judge->ballot.versions.items[0];

    if (judge->request->rule == MERGE_SUMS)
        return find_listed(judge);
    if (commonest->read_failure)
        return NULL;
    if (judge->request->rule != MERGE_MAJORITY)
        return judge->ballot.versions.count == 1 ? commonest : NULL;
    return is_majority(commonest->copy_count, judge->catalog->voter_count) ||
                   commonest->copy_count == judge->catalog->listed_count
               ? commonest
               : NULL;
}

/*
 * Anything in a folder's place would delete what that holds. And what stands in the place of a
 * folder, or of a listed file as a link, is no damaged copy: somebody has put it there.
 */
static bool would_delete(const struct judge *judge, const struct version *right)
{
    if (right->is_folder)
        return judge->ballot.versions.count > 1;
    return judge->node == ROOT_NODE || judge->catalog->nodes.items[judge->node].has_children ||
           (expectation_of(judge) == EXPECT_FILE && has_version_of_kind(judge, S_IFLNK));
}

static bool report_conflict(struct judge *judge, struct error *error)
{
    uint32_t total = judge->catalog->voter_count;
    uint32_t absent = judge->catalog->listed_count - judge->ballot.copy_count;

    if (judge->request->rule != MERGE_MAJORITY)
        return report_versions(judge, NO_MAJORITY, error);
    return report_versions(judge, total, error) &&
           report_absence_as_version(judge, false, !is_majority(absent, total), error);
}

/* A `path` of NULL stands for the node that is being judged. */
static bool report_unmatched(void *context, const char *path, bool is_outside, struct error *error)
{
    struct judge *judge = context;

    if (is_outside)
        buffer_printf(&judge->detail, "lies outside PATH, where repair does not look");
    else
        buffer_printf(&judge->detail, "no host %shas a file with the listed checksum",
                      judge->catalog->listed_count < judge->request->host_count ? "that answered "
                                                                                : "");

    bool ok = prepare_finding(judge, FINDING_LOST, path, error);
    for (uint32_t group = 0; ok && group < judge->catalog->group_count; group++)
        ok = report_group(judge, group, true, error);
    return ok;
}

static bool report_needs(struct judge *judge, const struct version *right, struct error *error)
{
    uint32_t right_mode = catalog_entry(judge->catalog, right->model).mode;

    for (size_t i = 0; i < judge->ballot.versions.count; i++) {
        const struct version *version = &judge->ballot.versions.items[i];
        uint32_t mode = catalog_entry(judge->catalog, version->model).mode;
        enum finding_kind kind = (mode & S_IFMT) != (right_mode & S_IFMT) ? FINDING_WRONG_KIND
                                 : version->read_failure                  ? FINDING_UNREADABLE
                                                                          : FINDING_CHANGED;

        if (version == right)
            continue;
        if (kind == FINDING_WRONG_KIND)
            buffer_printf(&judge->detail, "is %s, not %s", manifest_kind_name(mode),
                          manifest_kind_name(right_mode));
        if (kind == FINDING_UNREADABLE)
            buffer_printf(&judge->detail, "%s", error_describe(version->read_failure));
        if (!report_version(judge, version, kind, false, error))
            return false;
    }
    return report_absent(judge, FINDING_MISSING, true, false, error);
}

static bool settle(struct judge *judge, const struct version *right, struct error *error)
{
    struct node *node = &judge->catalog->nodes.items[judge->node];
    bool gathers = merge_gathers(judge->request->rule);

    node->model = right->model;
    if (right->live_count == 0) {
        node->state = NODE_LOST;
        return node->has_children || report_version(judge, right, FINDING_LOST, false, error);
    }
    node->state =
        gathers || right->live_count < judge->catalog->live_count ? NODE_SENT : NODE_SETTLED;
    judge->settled_count++;
    for (uint32_t vote = 0; vote < right->vote_count; vote++)
        judge->right_counts[ballot_group(&judge->ballot, judge->catalog, right, vote)]++;
    return node->state != NODE_SENT || !judge->request->names_needs ||
           report_needs(judge, right, error);
}

static bool judge_node(struct judge *judge, struct error *error)
{
    struct node *nodes = judge->catalog->nodes.items, *node = &nodes[judge->node];
    enum expectation expectation = expectation_of(judge);

    if (node->first_holding == CATALOG_NONE) {
        node->state = NODE_SETTLED;
        return true;
    }
    if ((judge->node != ROOT_NODE && nodes[node->parent].state == NODE_UNSETTLED) ||
        (judge->request->rule == MERGE_SUMS && expectation == EXPECT_NOTHING))
        return true;
    if (!ballot_count(&judge->ballot, judge->catalog, judge->node, error))
        return false;
    if (judge->request->rule == MERGE_COMPARE)
        return compare(judge, error);

    const struct version *right = find_right(judge);
    if (!right && expectation == EXPECT_FILE && !has_version_of_kind(judge, S_IFLNK))
        return report_unmatched(judge, NULL, false, error);
    if (!right || would_delete(judge, right))
        return report_conflict(judge, error);
    return settle(judge, right, error);
}

static void find_receivers(const struct judge *judge)
{
    const struct merge_request *request = judge->request;

    for (uint32_t host = 0; !merge_gathers(request->rule) && host < request->host_count; host++)
        judge->merge->roles[host].receives =
            !request->hosts[host].is_lost && request->hosts[host].listing != NO_LISTING &&
            judge->right_counts[request->hosts[host].listing] < judge->settled_count;
}

bool verdict_reach(struct catalog *catalog, const struct merge_request *request,
                   struct merge *merge, struct error *error)
{
    struct judge judge = {
        .catalog = catalog,
        .request = request,
        .merge = merge,
        .right_counts = memory_allocate(catalog->group_count, sizeof(uint32_t), error),
        .last_held = memory_allocate(catalog->group_count, sizeof(uint32_t), error)};
    bool ok = judge.right_counts && judge.last_held &&
              (request->rule != MERGE_SUMS ||
               expected_build(&judge.expected, catalog, request, report_unmatched, &judge, error));

    for (; ok && judge.node < catalog->nodes.count; judge.node++)
        ok = judge_node(&judge, error);
    if (ok)
        find_receivers(&judge);
    ballot_free(&judge.ballot);
    buffer_free(&judge.finding);
    buffer_free(&judge.detail);
    merge->sums_counted = judge.expected.line_count;
    merge->resolved_names = judge.expected.resolved_names;
    judge.expected.resolved_names = (struct buffer){0};
    expected_free(&judge.expected);
    free(judge.right_counts);
    free(judge.last_held);
    return ok;
}
