#include "files/merge/verdict.h"

#include <stdio.h>

#include "files/merge/ballot.h"
#include "files/sums.h"

/* In place of a line of the checksum file: the node is a folder on the way to a listed file. */
#define LEADS_TO_SUM UINT32_MAX

struct judge {
    struct catalog *catalog;
    const struct merge_request *request;
    struct merge *merge;

    uint32_t *sum_offsets; /* For each node, where its line begins in the sums, plus one, or 0. */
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

/* Counts the hosts that have the folder in which the node lies. */
static uint32_t count_with_folder(const struct judge *judge)
{
    const struct catalog *catalog = judge->catalog;
    uint32_t holding = first_holding_above(judge), count = 0;

    if (holding == CATALOG_NONE)
        return catalog->listed_count;
    for (; holding != CATALOG_NONE; holding = catalog->holdings.items[holding].next)
        if (S_ISDIR(catalog_entry(catalog, holding).mode))
            count += catalog->groups[catalog->holdings.items[holding].group].host_count;
    return count;
}

/* With `only_topmost`, a host that lacks the whole folder is not named again for each file in it.
 */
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

/* Names each version with its hosts. Those that agree with most of `electorate` do not differ. */
static bool report_versions(struct judge *judge, uint32_t electorate, struct error *error)
{
    const struct ballot *ballot = &judge->ballot;

    for (size_t i = 0; i < ballot->versions.count; i++) {
        const struct version *version = &ballot->versions.items[i];
        bool has_most = electorate > 0 && 2 * version->host_count > electorate;

        if (ballot->versions.count > 1)
            buffer_printf(&judge->detail, "version %zu of %zu, ", i + 1, ballot->versions.count);
        ballot_describe(&judge->detail, judge->catalog, version);
        if (!report_version(judge, version, FINDING_VERSION, !has_most || version->read_failure,
                            error))
            return false;
    }
    return true;
}

static bool compare(struct judge *judge, struct error *error)
{
    const struct ballot *ballot = &judge->ballot;
    uint32_t electorate = count_with_folder(judge), absent = electorate - ballot->host_count;

    judge->catalog->nodes.items[judge->node].state = NODE_SETTLED;
    if (ballot->versions.count == 1 && absent == 0 && !ballot->versions.items[0].read_failure)
        return true;
    return report_versions(judge, electorate, error) &&
           report_absent(judge, FINDING_MISSING, true, 2 * absent <= electorate, error);
}

static struct sum sum_at(const struct judge *judge, uint32_t offset_plus_one)
{
    struct reader reader = reader_over(judge->request->sums);

    wire_get_span(&reader, offset_plus_one - 1);
    return sum_get(&reader);
}

/* 32 digits alone may be XXH128 or MD5, and the listings have the one that is being tried. */
static bool has_sum(const struct judge *judge, const struct version *version, const struct sum *sum)
{
    const struct holding *model = &judge->catalog->holdings.items[version->model];
    const struct listing *listing = judge->catalog->groups[model->group].listing;
    bool may_be_md5 = sum->is_guessed && sum->kind == HASH_XXH128;

    if (!S_ISREG(catalog_entry(judge->catalog, version->model).mode) || version->read_failure)
        return false;
    for (enum hash_kind kind = 0; kind < HASH_KINDS; kind++)
        if ((listing->kinds >> kind & 1) &&
            (kind == sum->kind || (may_be_md5 && kind == HASH_MD5)) &&
            span_equal(listing_hash(listing, model->entry, kind),
                       (struct span){sum->hash.bytes, sum->hash.length}))
            return true;
    return false;
}

static const struct version *find_listed(const struct judge *judge)
{
    uint32_t offset = judge->sum_offsets[judge->node];

    for (size_t i = 0; i < judge->ballot.versions.count; i++) {
        const struct version *version = &judge->ballot.versions.items[i];
        struct sum sum;

        if (offset == LEADS_TO_SUM ? version->is_folder
                                   : (sum = sum_at(judge, offset), has_sum(judge, version, &sum)))
            return version;
    }
    return NULL;
}

/* Hosts that did not answer count against a majority, unless the others have nothing to mend. */
static const struct version *find_right(const struct judge *judge)
{
    const struct version *commonest = &judge->ballot.versions.items[0];

    if (judge->request->rule == MERGE_SUMS)
        return find_listed(judge);
    if (commonest->read_failure)
        return NULL;
    if (judge->request->rule != MERGE_MAJORITY)
        return judge->ballot.versions.count == 1 ? commonest : NULL;
    return 2 * commonest->host_count > judge->request->host_count ||
                   commonest->host_count == judge->catalog->listed_count
               ? commonest
               : NULL;
}

/* Putting anything else in a folder's place would delete what that holds. */
static bool is_folder_in_the_way(const struct judge *judge, const struct version *right)
{
    return !right->is_folder &&
           (judge->node == ROOT_NODE || judge->catalog->nodes.items[judge->node].has_children);
}

static bool report_conflict(struct judge *judge, struct error *error)
{
    uint32_t electorate = judge->request->host_count;
    uint32_t absent = judge->catalog->listed_count - judge->ballot.host_count;

    if (judge->request->rule != MERGE_MAJORITY)
        return report_versions(judge, 0, error);
    if (!report_versions(judge, electorate, error))
        return false;
    buffer_printf(&judge->detail, "missing");
    return report_absent(judge, FINDING_VERSION, false, 2 * absent <= electorate, error);
}

static bool report_unmatched(struct judge *judge, const char *path, struct error *error)
{
    buffer_printf(&judge->detail, "no host has a file with the listed checksum");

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
    uint32_t offset = judge->sum_offsets ? judge->sum_offsets[judge->node] : 0;
    bool is_listed_file = offset != 0 && offset != LEADS_TO_SUM;

    if (node->first_holding == CATALOG_NONE) {
        node->state = NODE_SETTLED;
        return true;
    }
    if ((judge->node != ROOT_NODE && nodes[node->parent].state == NODE_UNSETTLED) ||
        (judge->sum_offsets && offset == 0))
        return true;
    if (!ballot_count(&judge->ballot, judge->catalog, judge->node, error))
        return false;
    if (judge->request->rule == MERGE_COMPARE)
        return compare(judge, error);

    const struct version *right = find_right(judge);
    judge->merge->sums_matched += right && is_listed_file;
    if (!right && is_listed_file)
        return report_unmatched(judge, NULL, error);
    if (!right || is_folder_in_the_way(judge, right))
        return report_conflict(judge, error);
    return settle(judge, right, error);
}

/* Returns the node at a path of the checksum file, or CATALOG_NONE. */
static uint32_t find_path(const struct catalog *catalog, const char *path)
{
    char copy[PATH_MAX], *rest = copy;
    uint32_t node = ROOT_NODE;

    snprintf(copy, sizeof copy, "%s", path);
    for (const char *name; node != CATALOG_NONE && (name = strsep(&rest, "/"));)
        if (*name && strcmp(name, ".") != 0)
            node = catalog_find(catalog, node, name);
    return *path == '/' || node == ROOT_NODE ? CATALOG_NONE : node;
}

static bool is_ignored(const struct ignore *ignore, const char *path)
{
    char copy[PATH_MAX];
    bool is_folder = false;

    snprintf(copy, sizeof copy, "%s", path);
    while (!ignore_matches(ignore, copy, is_folder)) {
        char *slash = strrchr(copy, '/');

        if (!slash)
            return false;
        *slash = '\0';
        is_folder = true;
    }
    return true;
}

static bool contradict(const struct sum *one, const struct sum *other)
{
    return one->kind == other->kind &&
           memcmp(one->hash.bytes, other->hash.bytes, one->hash.length) != 0;
}

static bool place_sum(struct judge *judge, const struct sum *sum, uint32_t offset,
                      struct error *error)
{
    uint32_t node = find_path(judge->catalog, sum->path), *offsets = judge->sum_offsets;
    struct sum earlier;

    if (node == CATALOG_NONE)
        return report_unmatched(judge, sum->path, error);
    if (offsets[node] == LEADS_TO_SUM ||
        (offsets[node] != 0 && (earlier = sum_at(judge, offsets[node]), contradict(&earlier, sum))))
        return FAIL(error, "%s: the checksum file has two contents for it", sum->path);
    offsets[node] = offset + 1;
    while (node != ROOT_NODE) {
        node = judge->catalog->nodes.items[node].parent;
        if (offsets[node] != 0 && offsets[node] != LEADS_TO_SUM)
            return FAIL(error, "%s: the checksum file lists a folder on its way as a file",
                        sum->path);
        offsets[node] = LEADS_TO_SUM;
    }
    return true;
}

static bool place_sums(struct judge *judge, struct error *error)
{
    struct span sums = judge->request->sums;
    struct ignore ignore = {0};

    if (sums.length >= LEADS_TO_SUM)
        return FAIL(error, "the checksum file is too long");
    judge->sum_offsets = memory_allocate(judge->catalog->nodes.count, sizeof(uint32_t), error);

    bool ok = judge->sum_offsets && ignore_add_all(&ignore, judge->request->ignored, error);
    for (struct reader reader = reader_over(sums); ok && reader.left > 0;) {
        uint32_t offset = (uint32_t)(sums.length - reader.left);
        struct sum sum = sum_get(&reader);

        ok = is_ignored(&ignore, sum.path) || place_sum(judge, &sum, offset, error);
    }
    ignore_free(&ignore);
    return ok;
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
              (request->rule != MERGE_SUMS || place_sums(&judge, error));

    for (; ok && judge.node < catalog->nodes.count; judge.node++)
        ok = judge_node(&judge, error);
    if (ok)
        find_receivers(&judge);
    ballot_free(&judge.ballot);
    buffer_free(&judge.finding);
    buffer_free(&judge.detail);
    free(judge.sum_offsets);
    free(judge.right_counts);
    free(judge.last_held);
    return ok;
}
