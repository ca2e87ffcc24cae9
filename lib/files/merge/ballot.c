#include "files/merge/ballot.h"

#include <sys/sysmacros.h>

static struct vote vote_of(const struct catalog *catalog, uint32_t holding)
{
    struct entry entry = catalog_entry(catalog, holding);

    return (struct vote){catalog_version(catalog, holding),
                         stamp_digest((uint64_t)entry.mode << 32 | (uint64_t)entry.modified.tv_nsec,
                                      (uint64_t)entry.uid << 32 | entry.gid,
                                      (uint64_t)entry.modified.tv_sec),
                         holding};
}

static int compare_votes(const void *left_vote, const void *right_vote)
{
    const struct vote *left = left_vote, *right = right_vote;
    int order = number_compare(left->version.high, right->version.high);

    if (order == 0)
        order = number_compare(left->version.low, right->version.low);
    if (order == 0)
        order = number_compare(left->metadata, right->metadata);
    return order ? order : number_compare(left->holding, right->holding);
}

static int compare_versions(const void *left_version, const void *right_version)
{
    const struct version *left = left_version, *right = right_version;
    int order = number_compare(right->copy_count, left->copy_count);

    return order ? order : number_compare(left->first_host, right->first_host);
}

static const struct group *group_of(const struct catalog *catalog, uint32_t holding)
{
    return &catalog->groups[catalog->holdings.items[holding].group];
}

/*
 * A damaged host's mode or time must not spread with the content that it happens to have right. Of
 * equally good holdings the first host's is taken, so that the result can be foreseen.
 */
static uint32_t choose_model(const struct catalog *catalog, const struct vote *votes,
                             uint32_t count)
{
    uint32_t model = votes[0].holding, most = 0;

    for (uint32_t first = 0, end = 0; first < count; first = end) {
        uint32_t copies = 0, earliest = votes[first].holding;

        for (; end < count && votes[end].metadata == votes[first].metadata; end++) {
            const struct group *group = group_of(catalog, votes[end].holding);

            copies += group->live_count > 0 ? group->copy_count : 0;
            if (group->first_live < group_of(catalog, earliest)->first_live)
                earliest = votes[end].holding;
        }
        if (copies > most || (copies == most && group_of(catalog, earliest)->first_live <
                                                    group_of(catalog, model)->first_live)) {
            most = copies;
            model = earliest;
        }
    }
    return model;
}

static struct version sum_up(const struct ballot *ballot, const struct catalog *catalog,
                             uint32_t first)
{
    const struct vote *votes = ballot->votes.items + first;
    struct version version = {.first_vote = first, .first_host = CATALOG_NONE};

    while (first + version.vote_count < ballot->votes.count &&
           checksum_equal(votes[version.vote_count].version, votes[0].version)) {
        const struct group *group = group_of(catalog, votes[version.vote_count++].holding);

        version.copy_count += group->copy_count;
        version.live_count += group->live_count;
        version.first_host = MIN(version.first_host, group->first_host);
    }
    version.model = choose_model(catalog, votes, version.vote_count);

    uint32_t mode = catalog_entry(catalog, version.model).mode;
    version.is_folder = S_ISDIR(mode);
    if (S_ISREG(mode))
        version.read_failure = listing_read_failure(group_of(catalog, version.model)->listing,
                                                    catalog->holdings.items[version.model].entry);
    return version;
}

bool ballot_count(struct ballot *ballot, const struct catalog *catalog, uint32_t node,
                  struct error *error)
{
    ballot->votes.count = ballot->versions.count = ballot->copy_count = 0;
    for (uint32_t holding = catalog->nodes.items[node].first_holding; holding != CATALOG_NONE;
         holding = catalog->holdings.items[holding].next)
        if (!ARRAY_PUSH(&ballot->votes, vote_of(catalog, holding), error))
            return false;
    if (ballot->votes.count == 0)
        return true;
    qsort(ballot->votes.items, ballot->votes.count, sizeof(struct vote), compare_votes);
    for (uint32_t first = 0; first < ballot->votes.count;) {
        struct version version = sum_up(ballot, catalog, first);

        if (!ARRAY_PUSH(&ballot->versions, version, error))
            return false;
        first += version.vote_count;
        ballot->copy_count += version.copy_count;
    }
    qsort(ballot->versions.items, ballot->versions.count, sizeof(struct version), compare_versions);
    return true;
}

void ballot_free(struct ballot *ballot)
{
    free(ballot->votes.items);
    free(ballot->versions.items);
}

uint32_t ballot_group(const struct ballot *ballot, const struct catalog *catalog,
                      const struct version *version, uint32_t vote)
{
    return catalog->holdings.items[ballot->votes.items[version->first_vote + vote].holding].group;
}

void ballot_describe(struct buffer *text, const struct catalog *catalog,
                     const struct version *version)
{
    const struct listing *listing = group_of(catalog, version->model)->listing;
    struct entry entry = catalog_entry(catalog, version->model);

    buffer_printf(text, "%s", manifest_kind_name(entry.mode));
    if (version->read_failure) {
        buffer_printf(text, " that cannot be read: %s", error_describe(version->read_failure));
    } else if (S_ISREG(entry.mode) && listing->kinds) {
        enum hash_kind kind = (enum hash_kind)__builtin_ctz(listing->kinds);
        struct span hash =
            listing_hash(listing, catalog->holdings.items[version->model].entry, kind);

        buffer_printf(text, " of %s from %s with %s %s", format_size(entry.size).text,
                      format_date(entry.modified.tv_sec).text, hash_name(kind),
                      format_hex(hash.data, hash.length).text);
    } else if (S_ISLNK(entry.mode)) {
        buffer_printf(text, " to %s", entry.target);
    } else if (S_ISCHR(entry.mode) || S_ISBLK(entry.mode)) {
        buffer_printf(text, " %u:%u", major(entry.size), minor(entry.size));
    }
}
