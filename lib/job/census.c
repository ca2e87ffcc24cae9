/*
 * Collects the surveys of hosts that have the files. A source's survey only says how large the
 * payload is. Where every host lists its files, the listings are merged into the payload here.
 */
#include <stdio.h>

#include "base/format.h"
#include "files/layout.h"
#include "files/source_ids.h"

#include "job/job_state.h"

/* A manifest of the greatest size has no more than this many bytes with its hashes. */
#define LISTING_SIZE_MAX (2 * (uint64_t)MANIFEST_SIZE_MAX)

static enum merge_rule rule_of(const struct job_request *request)
{
    if (request->kind == JOB_GATHER)
        return request->merge ? MERGE_TOGETHER : MERGE_APART;
    if (request->kind == JOB_REPAIR)
        return request->sums_to_check ? MERGE_SUMS : MERGE_MAJORITY;
    return request->kind == JOB_ALLGATHER ? MERGE_UNION : MERGE_COMPARE;
}

static unsigned hashes_of(const struct job *job)
{
    return job->payload->survey.request.hashes | (job->census->tries_md5 ? 1U << HASH_MD5 : 0);
}

void census_ask(struct remote *remote)
{
    struct job *job = remote->job;
    struct survey_order order = {job->setup.timeout, job->setup.report_interval, job->setup.network,
                                 job->setup.threads, job->payload->survey.request};

    order.request.hashes = hashes_of(job);
    remote_set_phase(remote, REMOTE_SURVEYING);
    coordinator_hear(job->coordinator, remote->id);
    control_attach(&remote->channel, order.request.listed);
    control_send(&remote->channel, &(struct control){CONTROL_SURVEY, .survey = order});
}

static void take_source(struct remote *remote, const struct survey_summary *summary)
{
    struct job *job = remote->job;
    struct error warning;

    job->payload->size = summary->bytes;
    job->payload->is_lone = summary->is_lone;
    job->payload->preamble.length = summary->preamble_length;
    job->payload->appendix_length = summary->appendix_length;
    job_payload_set_manifest(job->payload, job->request, summary->manifest_length);
    job_payload_warn_of_options(job->payload, job->request, job->observer);
    for (struct reader warnings = reader_over(summary->warnings); warnings.left > 0;) {
        error_set(&warning, "%s: %s", remote_label(remote), wire_get_string(&warnings));
        job_warn(job, warning.text);
    }
}

/*
 * The ids of an offer keep a gather from writing into its own sources. They are written anew, and
 * not passed on, so that no host can have one of them taken for an entry of the manifest. The id of
 * a copy shows which hosts see the same one.
 */
static bool take_path_ids(struct remote *remote, struct span wire, struct error *error)
{
    struct job *job = remote->job;
    struct file_id *copy = &job->census->copy_ids[remote->id - 1];
    struct source_ids ids = {0};
    bool ok = source_ids_decode(&ids, wire, error);

    copy->kind = 0;
    for (size_t i = 0; ok && i < ids.list.count; i++) {
        const struct file_id *id = &ids.list.items[i].file;

        if (job->gatherer)
            ok = source_ids_put_known(&job->offer_ids, id, NO_ENTRY, error);
        else if (!S_ISDIR(copy->kind))
            *copy = *id;
    }
    free(ids.list.items);
    return ok;
}

static bool find_entry(struct census *census, const struct survey_summary *summary, uint32_t *index,
                       struct error *error)
{
    uint32_t hash = (uint32_t)summary->listing_sum.low;
    struct census_entry entry = {summary->listing_sum, .length = summary->listing_length,
                                 .data_bytes = summary->bytes};

    if (entry.length > LISTING_SIZE_MAX)
        return FAIL(error, "its list of files is longer than the limit of 8 GiB");

    for (struct lookup_cursor cursor = lookup_start(&census->index, hash);
         lookup_next(&cursor, index);)
        if (checksum_equal(census->entries.items[*index].sum, entry.sum) &&
            census->entries.items[*index].length == entry.length)
            return true;
    *index = (uint32_t)census->entries.count;
    return (census->listings.count > *index ||
            ARRAY_PUSH(&census->listings, (struct listing){0}, error)) &&
           ARRAY_PUSH(&census->entries, entry, error) &&
           lookup_add(&census->index, hash, *index, error);
}

/* Asks a waiting host for its listing, unless that has come or another host is sending it. */
static void fetch_listing(struct remote *remote)
{
    struct job *job = remote->job;
    struct census_entry *entry =
        &job->census->entries.items[job->census->listing_of[remote->id - 1]];

    if (entry->has_arrived ||
        (entry->sender && remote_is_pending(&job->remotes[entry->sender], REMOTE_SURVEYING) &&
         job->remotes[entry->sender].owes_listing))
        return;
    entry->sender = remote->id;
    remote->attachment_max = entry->length;
    remote->owes_listing = true;
    remote_set_phase(remote, REMOTE_SURVEYING);
    control_send(&remote->channel, &(struct control){.kind = CONTROL_LIST});
}

bool census_take_summary(struct remote *remote, const struct survey_summary *summary,
                         struct error *error)
{
    struct job *job = remote->job;
    uint32_t index;

    remote_log(remote, "has %s, and took %s to say so", format_size(summary->bytes).text,
               format_duration(clock_seconds(clock_now() - job->began_at)).text);
    job->link_rate = MAX(job->link_rate, summary->link_rate);
    remote_set_phase(remote, REMOTE_WAITING);
    timer_soon(&job->review);
    if (remote == job->source_remote) {
        take_source(remote, summary);
        return true;
    }
    job->result->bytes = MAX(job->result->bytes, summary->bytes);
    buffer_append(&remote->result->warnings, summary->warnings.data, summary->warnings.length);
    if (!take_path_ids(remote, summary->path_ids, error) ||
        !find_entry(job->census, summary, &index, error))
        return false;
    job->census->listing_of[remote->id - 1] = index;
    fetch_listing(remote);
    return true;
}

bool census_take_listing(struct remote *remote, struct error *error)
{
    struct job *job = remote->job;
    uint32_t index = job->census->listing_of[remote->id - 1];
    struct census_entry *entry = &job->census->entries.items[index];
    struct listing *listing = &job->census->listings.items[index];
    size_t prefix_length = rule_of(job->request) == MERGE_APART ? NAME_MAX + 1 : 0;

    listing->bytes = remote->attachment;
    remote->attachment = (struct buffer){0};
    remote->attachment_max = 0;
    remote->owes_listing = false;
    entry->has_arrived =
        (checksum_equal(checksum_of(listing->bytes.data, listing->bytes.length), entry->sum) ||
         FAIL(error, "its list of files is not the one that it announced")) &&
        listing_decode(listing, hashes_of(job), prefix_length, error);
    if (!entry->has_arrived) {
        listing_free(listing);
        return false;
    }
    remote_log(remote, "has sent its list of %u entries", manifest_count(&listing->manifest));
    remote_set_phase(remote, REMOTE_WAITING);
    timer_soon(&job->review);
    return true;
}

bool census_is_complete(struct job *job)
{
    if (job->source_remote)
        return remote_is_pending(job->source_remote, REMOTE_WAITING);
    if (job->pending[REMOTE_LOGGING_IN] + job->pending[REMOTE_SURVEYING] > 0)
        return false;
    FOR_EACH_REMOTE (job, remote)
        if (remote != job->gatherer && remote_is_pending(remote, REMOTE_WAITING))
            fetch_listing(remote);
    return job->pending[REMOTE_SURVEYING] == 0;
}

static bool report_finding(void *context, uint32_t host, struct span finding, struct error *error)
{
    struct job *job = context;

    return findings_add(&job->result->findings, host, finding, error);
}

static bool merge(struct job *job, struct error *error)
{
    const struct job_request *request = job->request;
    const struct census *census = job->census;
    struct merge_host *hosts = memory_allocate(request->host_count, sizeof *hosts, error);

    if (!hosts)
        return false;
    for (size_t i = 0; i < request->host_count; i++) {
        uint32_t index = census->listing_of[i];
        bool has_listed = index != NO_LISTING && census->entries.items[index].has_arrived;

        hosts[i] = (struct merge_host){request->hosts[i].label, has_listed ? index : NO_LISTING,
                                       job->result->hosts[i].status != HOST_PENDING,
                                       census->copy_ids[i].kind ? &census->copy_ids[i] : NULL};
    }

    bool ok = merge_listings(
        &job->merge,
        &(struct merge_request){.rule = rule_of(request),
                                .hosts = hosts,
                                .host_count = (uint32_t)request->host_count,
                                .ring = job->ring,
                                .listings = census->listings.items,
                                .listing_count = (uint32_t)census->entries.count,
                                .path = *request->sources.items,
                                .sums = buffer_span(&job->payload->sums_to_check),
                                .ignored = job->payload->survey.request.ignored,
                                .names_needs = request->kind == JOB_REPAIR ||
                                               (request->kind == JOB_ALLGATHER && request->dry_run),
                                .report = report_finding,
                                .context = job},
        error);
    free(hosts);
    return ok;
}

/* Hashing every file twice would slow the lists that relaycp itself writes, so MD5 comes second. */
static bool may_be_md5(const struct job *job)
{
    return job->merge.has_failed_guess && !job->census->tries_md5 && hasher_is_offered(HASH_MD5);
}

/*
 * Hosts list only what the checksum file names. If a name leads through a link, they must list its
 * target too, also those hosts that have lost the link.
 */
static bool add_resolved_names(struct job *job, bool *has_grown, struct error *error)
{
    struct shortlist *shortlist = &job->census->shortlist;
    struct buffer *names = &job->payload->listed_names;
    struct reader resolved_names = reader_over(buffer_span(&job->merge.resolved_names));

    *has_grown = false;
    if (resolved_names.left > 0 && shortlist->additions == 0 &&
        !shortlist_add_all(shortlist, buffer_span(names), error))
        return false;
    while (resolved_names.left > 0) {
        const char *name = wire_get_string(&resolved_names);
        size_t before = shortlist->additions;

        if (!shortlist_add(shortlist, name, error))
            return false;
        if (shortlist->additions == before)
            continue;
        wire_put_string(names, name);
        job->payload->survey.request.listed = buffer_span(names);
        *has_grown = true;
    }
    return !names->failed || FAIL_MEMORY(error);
}

static bool has_no_vote(const struct remote *remote)
{
    const struct job *job = remote->job;

    return remote != job->gatherer && job->merge.roles[remote->id - 1].has_no_vote;
}

/* Such a `verify` could find no difference. It is usually one whose DEST was forgotten. */
static bool compares_one_copy(const struct job *job)
{
    size_t sharing = 0;

    for (size_t i = 0; i < job->request->host_count; i++)
        sharing += job->merge.roles[i].has_no_vote;
    return job->request->kind == JOB_COMPARE && sharing > 0 &&
           sharing + 1 == job->request->host_count;
}

static void give_warnings(const struct job *job)
{
    struct buffer omissions = {0};

    if (omissions_describe(&job->merge.omissions, &omissions))
        job_warn(job, buffer_text(&omissions));
    buffer_free(&omissions);
    if (job->merge.sums_counted > 0 && job->merge.sums_matched == 0)
        job_warn(job, "no line of the checksum file matches on any host; give as PATH the folder "
                      "that its names start from, and use a hash that verify --sums knows");
    remote_warn_of_all(job, has_no_vote,
                       "%s is the very same as on another host, and counts as one copy",
                       *job->request->sources.items);
}

static void forget_listings(struct job *job)
{
    struct census *census = job->census;

    for (size_t i = 0; i < census->listings.count; i++)
        listing_free(&census->listings.items[i]);
    census->listings.count = census->entries.count = 0;
    lookup_free(&census->index);
    census->index = (struct lookup){0};
    for (size_t i = 0; i < job->request->host_count; i++)
        census->listing_of[i] = NO_LISTING;
}

/* A gather's hosts are done only when their files are in place, even if those have no bytes. */
static void give_role(struct remote *remote, const struct merge_role *role)
{
    const struct job *job = remote->job;
    bool moves_blocks = !job->request->dry_run || job->gatherer;

    if (job->request->kind == JOB_COMPARE && !role->differs)
        job->result->bytes =
            job->census->entries.items[job->census->listing_of[remote->id - 1]].data_bytes;
    remote->differs = role->differs;
    remote->receives = role->receives && moves_blocks;
    remote->is_origin = role->bytes > 0 && moves_blocks;
    remote->share.files = buffer_span(&role->files);
    remote->result->given_bytes = role->bytes;
    remote->result->needed_nothing = !role->receives;
    if (remote->receives || remote->is_origin)
        return;
    if (job->gatherer) {
        remote_set_phase(remote, REMOTE_SERVING);
        return;
    }
    remote->result->switched = SWITCHED_YES;
    remote_succeed(remote);
    remote_dismiss(remote, true);
}

bool census_merge(struct job *job, struct error *error)
{
    bool has_more_names;

    if (!merge(job, error) || !add_resolved_names(job, &has_more_names, error))
        return false;
    if (job->merge.found_nothing)
        return FAIL(error, "%s: none of the hosts has it", *job->request->sources.items);
    if (compares_one_copy(job))
        return FAIL(error,
                    "%s: all hosts see the very same copy, so there is nothing to compare; to "
                    "check copies of it, give SOURCE and DEST",
                    *job->request->sources.items);
    if (may_be_md5(job) || has_more_names) {
        job->census->tries_md5 |= may_be_md5(job);
        job->needs_another_pass = true;
        forget_listings(job);
        return true;
    }
    give_warnings(job);
    FOR_EACH_REMOTE (job, remote)
        if (remote != job->gatherer && remote->result->status == HOST_PENDING)
            give_role(remote, &job->merge.roles[remote->id - 1]);
    if (job->request->kind != JOB_COMPARE)
        job->result->bytes = job->payload->size = job->merge.bytes;
    /* The list of origins is still to come, and is too short to matter to the choice of params. */
    job->payload->preamble = buffer_span(&job->merge.manifest.bytes);
    return true;
}

/*
 * In a ring that is longer than a batch, origins that took turns would each wait for the next one's
 * blocks to come all the way round. In a gather, many senders overrun the one link, and a
 * connection that times out stalls the window for all.
 */
static uint32_t choose_origins_at_once(const struct job *job)
{
    const uint64_t senders_to_an_equal_link = 4;
    uint32_t most = params_origins_at_once(&job->setup.params), receivers = 0;

    if (job->gatherer) {
        uint64_t own_rate = network_link_rate(&job->request->network);

        return (uint32_t)MIN(
            most, MAX(senders_to_an_equal_link, job->link_rate ? own_rate / job->link_rate : 0));
    }
    FOR_EACH_REMOTE (job, remote)
        receivers += remote->receives;
    return receivers <= most ? most : 1;
}

static bool find_shares(struct job *job, struct error *error)
{
    struct origins *origins = &job->origins;
    struct layout layout;
    bool ok = layout_build(&layout, &job->merge.manifest, job->setup.params.block_size, error);

    for (uint32_t i = 0; ok && i < job->request->host_count; i++) {
        struct remote *remote = &job->remotes[job->ring[i] + 1];
        const struct merge_role *role = &job->merge.roles[job->ring[i]];

        if (role->bytes == 0)
            continue;

        const struct piece *first =
            &layout.pieces.items[layout_first_piece(&layout, role->first_entry)];
        remote->range = origins->ranges.count;
        remote->share.first_block = first->first_block;
        remote->share.first_extent = first->first_extent;
        /* The launcher has the first place in the broadcast's list. */
        ok = ARRAY_PUSH(&origins->ranges,
                        ((struct origin_range){first->first_block, remote->id, i + 1}), error);
    }
    origins->end_block = layout.blocks;
    origins->at_once = choose_origins_at_once(job);
    job->source = (struct source_status){layout.blocks, job->merge.bytes, true};
    layout_free(&layout);
    return ok;
}

/* As in a survey, the other parts of the preamble follow the manifest in its own buffer. */
bool census_lay_out(struct job *job, struct error *error)
{
    struct buffer *bytes = &job->merge.manifest.bytes;
    bool ok = find_shares(job, error);

    job->payload->sink.manifest_length = (uint32_t)bytes->length;
    buffer_append(bytes, job->offer_ids.data, job->offer_ids.length);

    size_t appendix_at = bytes->length;
    origins_put(bytes, &job->origins);
    job->payload->appendix_length = (uint32_t)(bytes->length - appendix_at);
    job->payload->preamble = buffer_span(bytes);
    return ok && (!bytes->failed || FAIL_MEMORY(error)) &&
           (bytes->length <= MANIFEST_SIZE_MAX ||
            FAIL(error, "names and metadata take more than the limit of 4 GiB"));
}

bool census_take_findings(struct job *job, struct span list, struct error *error)
{
    char path[PATH_MAX];

    for (struct reader reader = reader_over(list); reader.left > 0;) {
        struct span wire = {reader.at, reader.left};

        snprintf(path, sizeof path, "%s", finding_get(&reader).path);
        wire.length -= reader.left;

        uint32_t index = manifest_find_path(&job->merge.manifest, path);
        if (!findings_add(&job->result->findings,
                          index == NO_ENTRY ? 0 : job->merge.givers.items[index], wire, error))
            return false;
    }
    return true;
}

void census_free(struct census *census)
{
    for (size_t i = 0; i < census->listings.count; i++)
        listing_free(&census->listings.items[i]);
    free(census->listings.items);
    free(census->entries.items);
    free(census->listing_of);
    free(census->copy_ids);
    shortlist_free(&census->shortlist);
    lookup_free(&census->index);
}
