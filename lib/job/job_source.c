#include "job/job_source.h"

#include <inttypes.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/text.h"
#include "files/metadata.h"
#include "files/verify/sums.h"

/* With no data to move, larger blocks cost nothing, and suit reads that bypass the cache. */
#define CHECK_BLOCK_SIZE MIB

/* As a shell's <(command) spells it. Sent as the link that it is, it would be of no use. */
static bool names_stream(const char *source, bool extract)
{
    struct stat status;

    return strcmp(source, "-") == 0 || strcmp(source, "/dev/stdin") == 0 ||
           text_has_prefix(source, "/dev/fd/") || text_has_prefix(source, "/proc/self/fd/") ||
           (extract && stat(source, &status) == 0 && S_ISFIFO(status.st_mode));
}

static enum sink_kind choose_sink(const struct job_request *request)
{
    if (request->kind == JOB_PIPE)
        return SINK_COMMAND;
    if (job_starts_ranks(request->kind))
        return SINK_RANKS;
    if (request->kind == JOB_CLEAN)
        return SINK_CLEAN;
    if (request->sums_to_check)
        return SINK_SUMS;
    if (request->extract)
        return SINK_ARCHIVE;
    return request->kind == JOB_VERIFY || request->dry_run ? SINK_CHECK : SINK_TREE;
}

static bool describe_sink(struct supply *supply, struct error *error)
{
    const struct job_request *request = supply->request;
    struct strings words = job_runs_commands(request->kind) ? request->command : request->ignored;
    struct utsname system;

    for (size_t i = 0; i < words.count; i++)
        wire_put_string(&supply->words, words.items[i]);
    if (uname(&system) < 0)
        return FAIL_ERRNO(error, "cannot learn this host's name");
    if (getenv("USER"))
        buffer_printf(&supply->holder, "%.64s@", getenv("USER"));
    buffer_printf(&supply->holder, "%s, process %d", system.nodename, getpid());
    supply->sink =
        (struct sink_request){.kind = choose_sink(request),
                              .destination = request->destination ? request->destination : "",
                              .holder = buffer_text(&supply->holder),
                              .words = buffer_span(&supply->words),
                              .spared = request->spared,
                              .wait = request->wait,
                              .dry_run = request->dry_run,
                              .atomic = request->atomic,
                              .delete_extra = request->delete_extra,
                              .quick = request->quick,
                              .sync = !request->no_sync,
                              .ranks = request->ranks_per_host,
                              .program = request->kind == JOB_PROBE   ? PROGRAM_AGENT
                                         : request->sources.count > 0 ? PROGRAM_SENT
                                                                      : PROGRAM_THERE,
                              .fail_fast = request->fail_fast};
    return (!(supply->words.failed || supply->holder.failed) || FAIL_MEMORY(error)) &&
           seal_random(&supply->sink.job, sizeof supply->sink.job, error);
}

static void warn_about_tree(const struct tree *tree, const struct job_observer *observer)
{
    struct buffer text = {0};

    if (omissions_describe(&tree->omissions, &text))
        observer->warning(observer->context, buffer_text(&text));
    text.length = 0;
    if (tree->leaving_links == 1)
        buffer_printf(
            &text, "%s is a link to something that is not being sent; -L sends what it points to",
            tree->first_leaving_link);
    else if (tree->leaving_links > 1)
        buffer_printf(&text,
                      "%s and %" PRIu64 " more are links to things that are not being sent; "
                      "-L sends what they point to",
                      tree->first_leaving_link, tree->leaving_links - 1);
    if (text.length > 0)
        observer->warning(observer->context, buffer_text(&text));
    buffer_free(&text);
}

/* An archive or a program, of which only the bytes are sent. */
static bool walk_plain_file(struct supply *supply, struct error *error)
{
    const char *const *source = supply->request->sources.items;
    const struct ignore nothing = {0};
    struct stat status;

    if (stat(*source, &status) == 0 && !S_ISREG(status.st_mode))
        return FAIL(error, "%s: is %s, and %s", *source, manifest_kind_name(status.st_mode),
                    supply->request->extract ? "--extract needs an archive"
                                             : "--copy needs a program");
    return tree_walk(&supply->tree, source, 1, &(struct walk_options){&nothing, true, true}, error);
}

static bool check_not_sent(const struct tree *tree, const char *output, struct error *error)
{
    struct buffer path = {0};
    struct stat written, sent;
    bool same = false;

    if (!output || stat(output, &written) < 0)
        return true;
    for (uint32_t index = 0; !same && index < manifest_count(&tree->manifest); index++) {
        struct entry entry = manifest_get(&tree->manifest, index);

        same = S_ISREG(entry.mode) && times_equal(entry.modified, written.st_mtim) &&
               stat(tree_source_path(tree, index, &path), &sent) == 0 &&
               sent.st_ino == written.st_ino && sent.st_dev == written.st_dev;
    }
    bool failed = path.failed;
    buffer_free(&path);
    if (failed)
        return FAIL_MEMORY(error);
    return !same || FAIL(error,
                         "%s: is part of the source, and would be overwritten; write it elsewhere, "
                         "or --ignore it",
                         output);
}

static bool read_sources(struct supply *supply, struct error *error)
{
    const struct job_request *request = supply->request;
    enum sink_kind kind = supply->sink.kind;

    for (size_t i = 0; i < request->ignored.count; i++)
        if (!ignore_add(&supply->ignore, request->ignored.items[i], error))
            return FAIL_WITHIN(error, "--ignore");
    if (kind == SINK_RANKS)
        return request->sources.count == 0 || walk_plain_file(supply, error);
    supply->is_stream = request->producer || kind == SINK_COMMAND;
    for (size_t i = 0; i < request->sources.count; i++) {
        supply->is_stream |= names_stream(request->sources.items[i], request->extract);
        if (supply->is_stream && request->sources.count > 1)
            return FAIL(error, "%s: a stream must be the only source", request->sources.items[i]);
    }
    if (kind == SINK_SUMS)
        return sums_read(request->sums_to_check, &supply->sums, error);
    if (kind == SINK_COMMAND || kind == SINK_CLEAN || (kind == SINK_ARCHIVE && supply->is_stream))
        return true;
    if (kind == SINK_ARCHIVE)
        return walk_plain_file(supply, error);
    if (supply->is_stream && text_has_suffix(request->destination, "/"))
        return FAIL(error, "%s: is a folder, and a stream needs a file name", request->destination);
    if (supply->is_stream)
        return tree_of_stream(&supply->tree, error);
    return tree_walk(&supply->tree, request->sources.items, request->sources.count,
                     &(struct walk_options){&supply->ignore, request->follow_links, false}, error);
}

/*
 * The sources' ids follow the manifest in its own buffer, which spares a second copy of it. The
 * manifest is read by offsets, so what lies past its end does not disturb it.
 */
static bool draft_preamble(struct supply *supply, struct error *error)
{
    enum sink_kind kind = supply->sink.kind;
    struct buffer *manifest = &supply->tree.manifest.bytes;
    struct span ids = buffer_span(&supply->tree.source_ids);

    if (kind == SINK_SUMS)
        supply->preamble = buffer_span(&supply->sums);
    if (kind == SINK_ARCHIVE)
        supply->preamble = ids;
    if (kind != SINK_TREE && kind != SINK_CHECK)
        return true;
    buffer_append(manifest, ids.data, ids.length);
    supply->preamble = buffer_span(manifest);
    supply->sink.manifest_length = (uint32_t)(manifest->length - ids.length);
    if (manifest->failed)
        return FAIL_MEMORY(error);
    return manifest->length <= MANIFEST_SIZE_MAX ||
           FAIL(error, "names and metadata take more than the limit of 4 GiB");
}

static void choose_terms(struct supply *supply)
{
    const struct job_request *request = supply->request;
    bool hosts_keep = !job_runs_commands(request->kind) && supply->sink.kind != SINK_ARCHIVE;
    struct workload *workload = &supply->workload;

    *workload = (struct workload){
        .hosts = (uint32_t)request->host_count,
        .bytes =
            supply->is_stream ? SIZE_UNKNOWN : supply->tree.data_bytes + supply->preamble.length,
        .paced = supply->is_stream || !hosts_keep,
        .send_limit = request->network.send_limit,
        .link_rate = request->launch.local_folder ? 0 : network_link_rate(&request->network),
    };

    supply->fallback = !supply->is_stream ? FALLBACK_SOURCE
                       : hosts_keep       ? FALLBACK_DISKS
                                          : FALLBACK_NONE;
    supply->schedule = is_tunnelled(request) ? SCHEDULE_SEQUENTIAL
                       : request->schedule_forced
                           ? request->schedule
                           : params_choose_schedule(workload, request->block_size);
    supply->params = (struct transfer_params){.block_size = request->block_size,
                                              .encrypt = !request->no_encrypt,
                                              .compress = request->compress,
                                              .sums_only = supply->sink.kind == SINK_CHECK};
    if (request->block_size == 0)
        supply->params.block_size = params_choose_block_size(workload, supply->schedule);
    if (request->block_size == 0 && supply->params.sums_only && workload->bytes >= 256 * MIB)
        supply->params.block_size = CHECK_BLOCK_SIZE;
    params_choose_buffers(workload, &supply->params);
}

bool supply_survey(struct supply *supply, const struct job_request *request,
                   const struct job_observer *observer, struct error *error)
{
    supply->request = request;
    if (!describe_sink(supply, error) || !read_sources(supply, error) ||
        !draft_preamble(supply, error) ||
        !check_not_sent(&supply->tree, request->sums_to_write, error) ||
        !check_not_sent(&supply->tree, request->failed_hosts_path, error))
        return false;
    if (request->sums_to_write &&
        !sums_check_names(&supply->tree, sums_kind_for(request->sums_to_write), error))
        return false;
    warn_about_tree(&supply->tree, observer);
    if (is_tunnelled(request) && request->schedule_forced &&
        request->schedule != SCHEDULE_SEQUENTIAL)
        observer->warning(
            observer->context,
            "with --transport tunnel the launcher supplies every host, whatever --schedule says");
    choose_terms(supply);
    return true;
}

static struct source *open_stream(struct supply *supply, struct wakeup *news, struct error *error)
{
    const struct job_request *request = supply->request;

    if (request->sums_to_write &&
        !(supply->stream_hasher = hasher_create(sums_kind_for(request->sums_to_write), error)))
        return NULL;
    return stream_source_create(&(struct stream_options){.producer = request->producer,
                                                         .path = request->sources.count > 0
                                                                     ? request->sources.items[0]
                                                                     : "-",
                                                         .block_size = supply->params.block_size,
                                                         .blocks_kept = supply->params.lead,
                                                         .eager = supply->sink.kind == SINK_COMMAND,
                                                         .hasher = supply->stream_hasher,
                                                         .news = news},
                                error);
}

bool supply_open(struct supply *supply, struct wakeup *news, struct error *error)
{
    struct span preamble = supply->preamble;

    supply->source = supply->is_stream
                         ? open_stream(supply, news, error)
                         : tree_source_create(&supply->tree, supply->params.block_size, error);
    if (!supply->source)
        return false;
    preamble_io_init(&supply->io, &supply->source->io, (uint8_t *)preamble.data, preamble.length,
                     supply->params.block_size);
    return true;
}

void supply_close(struct supply *supply)
{
    source_destroy(supply->source);
    hasher_destroy(supply->stream_hasher);
    tree_free(&supply->tree);
    ignore_free(&supply->ignore);
    buffer_free(&supply->sums);
    buffer_free(&supply->words);
    buffer_free(&supply->holder);
}

bool supply_compute_sums(struct supply *supply, struct error *error)
{
    const char *path = supply->request->sums_to_write;

    return !path || supply->is_stream ||
           sums_of_tree(&supply->tree, sums_kind_for(path), &supply->stopping,
                        &supply->source->progress_count, &supply->sums, error);
}

/*
 * A file that was touched may have been rewritten after it was hashed, and before it was sent. So
 * the hashing is repeated, and the source confirmed once more after that.
 */
bool supply_confirm(struct supply *supply, const struct ledger *ledger, struct error *error)
{
    struct source *source = supply->source;
    bool touched = false;

    if (!source->ops->confirm(source, ledger, &touched, error))
        return false;
    if (!touched || !supply->request->sums_to_write)
        return true;
    supply->sums.length = 0;
    return supply_compute_sums(supply, error) &&
           source->ops->confirm(source, ledger, &touched, error);
}

bool supply_write_sums(struct supply *supply, const char *landed_as, struct error *error)
{
    const char *path = supply->request->sums_to_write;
    struct sum sum = {.kind = sums_kind_for(path), .path = "-"};

    if (supply->stream_hasher) {
        if (!hasher_finish(supply->stream_hasher, &sum.hash, error))
            return false;
        sum_put(&supply->sums, &sum);
    }
    return (!supply->sums.failed || FAIL_MEMORY(error)) &&
           sums_write(path, buffer_span(&supply->sums), landed_as, error);
}
