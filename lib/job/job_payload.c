#include "job/job_payload.h"

#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "archive/members.h"
#include "base/io.h"
#include "base/text.h"
#include "exec/stream_source.h"
#include "fetch/download_stream.h"
#include "fetch/downloader.h"
#include "fetch/fetch.h"
#include "files/checklist.h"
#include "files/merge/expected.h"
#include "files/metadata.h"
#include "files/sums.h"

/* A shell spells <(command) as a path in /dev/fd. That is a link, and useless if sent as one. */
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
    if (request->sums_to_check && request->kind == JOB_VERIFY)
        return SINK_SUMS;
    if (request->extract)
        return SINK_ARCHIVE;
    return request->kind == JOB_VERIFY || request->dry_run ? SINK_CHECK : SINK_TREE;
}

static bool describe_sink(struct job_payload *payload, const struct job_request *request,
                          struct error *error)
{
    struct utsname system;

    for (size_t i = 0; i < request->command.count; i++)
        wire_put_string(&payload->words, request->command.items[i]);
    if (uname(&system) < 0)
        return FAIL_ERRNO(error, "cannot learn this host's name");
    if (getenv("USER"))
        buffer_printf(&payload->holder, "%.64s@", getenv("USER"));
    buffer_printf(&payload->holder, "%s, process %d", system.nodename, getpid());
    payload->sink = (struct sink_request){
        .kind = choose_sink(request),
        .destination = request->destination ? request->destination : "",
        .holder = buffer_text(&payload->holder),
        .words = buffer_span(&payload->words),
        .ignored = request->rules,
        .spared = request->spared,
        .older_folders = request->older_folders,
        .wait = request->wait,
        .finds_moved_files = request->kind == JOB_PUSH,
        .in_place = request->in_place,
        .sparse = request->sparse,
        .dry_run = request->dry_run,
        .atomic = request->atomic,
        .delete_extra = request->delete_extra,
        .lists_removed = request->lists_removed,
        .never_deletes = job_merges_lists(request->kind),
        .only_adds = request->kind == JOB_ALLGATHER,
        .keeps_metadata = request->kind == JOB_ALLGATHER || request->kind == JOB_REPAIR,
        .checks_disk = request->kind == JOB_REPAIR,
        .quick = request->quick,
        .sync = !request->no_sync,
        .ranks = request->ranks_per_host,
        .library_size = request->library_size,
        .program = request->kind == JOB_PROBE   ? PROGRAM_AGENT
                   : request->sources.count > 0 ? PROGRAM_SENT
                                                : PROGRAM_INSTALLED,
        .fail_fast = request->fail_fast};
    return (!(payload->words.failed || payload->holder.failed) || FAIL_MEMORY(error)) &&
           seal_random(&payload->sink.job, sizeof payload->sink.job, error);
}

/* Fails if `output`, a file that the launcher is to write, is among those being sent. */
static bool check_not_sent(const struct tree *tree, const char *output, struct error *error)
{
    struct buffer path = {0};
    struct stat written, sent;
    bool same = false;

    if (!output || stat(output, &written) < 0)
        return true;
    for (uint32_t index = 0; !same && index < manifest_count(&tree->manifest); index++) {
        struct entry entry = manifest_get(&tree->manifest, index);

        same = S_ISREG(entry.mode) && metadata_times_equal(entry.modified, written.st_mtim) &&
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

static bool is_stream(const struct job_payload *payload, const struct job_request *request)
{
    if (request->has_url)
        return payload->objects.is_stream;
    if (job_runs_commands(request->kind) || job_surveys_hosts(request))
        return request->kind == JOB_PIPE;
    return request->producer ||
           (request->sources.count > 0 && names_stream(*request->sources.items, request->extract));
}

static struct source *make_source(struct job_payload *payload, const struct job_request *request,
                                  bool from_stream, struct error *error)
{
    const struct download_options options = {
        request->connections > 0 ? request->connections : DOWNLOAD_CONNECTIONS_DEFAULT,
        request->memory, .only_sums = payload->sink.kind == SINK_CHECK};

    if (request->has_url)
        return (from_stream ? download_stream_create : download_source_create)(&payload->objects,
                                                                               options, error);
    if (!from_stream)
        return members_source_create(&payload->survey, error);
    return stream_source_create(
        &(struct stream_options){.producer = request->producer,
                                 .path = request->sources.count > 0 ? *request->sources.items : "-",
                                 .name = "-",
                                 .eager = request->kind == JOB_PIPE},
        error);
}

static enum survey_kind choose_survey(const struct job_request *request)
{
    if (job_merges_lists(request->kind))
        return request->kind == JOB_GATHER ? SURVEY_OFFER : SURVEY_COPY;
    if (job_starts_ranks(request->kind))
        return SURVEY_PROGRAM;
    return request->extract ? SURVEY_ARCHIVE : SURVEY_SOURCES;
}

static unsigned choose_hashes(const struct job_payload *payload, const struct job_request *request)
{
    unsigned kinds = 0;

    if (request->sums_to_write)
        return 1U << sums_kind_for(request->sums_to_write);
    if (!job_merges_lists(request->kind) || (request->kind == JOB_GATHER && !request->merge))
        return 0;
    for (struct reader sums = reader_over(buffer_span(&payload->sums_to_check)); sums.left > 0;)
        kinds |= 1U << sum_get(&sums).kind;
    return kinds ? kinds : 1U << HASH_XXH128;
}

static bool describe_survey(struct job_payload *payload, const struct job_request *request,
                            struct error *error)
{
    for (size_t i = 0; i < request->sources.count; i++)
        wire_put_string(&payload->paths, request->sources.items[i]);
    payload->survey.request = (struct survey_request){
        .kind = choose_survey(request),
        .paths = buffer_span(&payload->paths),
        .ignored = request->rules,
        .listed = request->listed,
        .delta_from = request->delta_from,
        .has_list = request->has_list,
        .recursive = request->recursive,
        .follow_links = request->follow_links,
        .allows_growth = request->kind == JOB_GATHER && !request->merge,
        .with_locations = request->read_on_hosts,
        .checks_disk = request->kind == JOB_REPAIR || request->kind == JOB_COMPARE,
        .hashes = choose_hashes(payload, request),
        .checked_hashes =
            request->sums_of_source ? checklist_kinds(buffer_span(&payload->sums_to_check)) : 0};
    if (request->kind == JOB_REPAIR && request->sums_to_check) {
        expected_put_names(&payload->listed_names, buffer_span(&payload->sums_to_check),
                           *request->sources.items);
        payload->survey.request.listed = buffer_span(&payload->listed_names);
        payload->survey.request.has_list = true;
    }
    return !(payload->paths.failed || payload->listed_names.failed) || FAIL_MEMORY(error);
}

static bool list_url(struct job_payload *payload, const struct job_request *request,
                     const struct job_observer *observer, struct error *error)
{
    return fetch_list(
        &payload->objects,
        &(struct fetch_request){
            .url = *request->sources.items,
            .destination = request->destination,
            .rules = request->rules,
            .sums = buffer_span(&payload->sums_to_check),
            .sums_shown = request->sums_of_source ? io_input_name(request->sums_of_source) : NULL,
            .needs_stream = request->extract,
            .hub_cache = request->hf_cache,
            .timeout = request->launch.timeout,
            .warn = observer->warning,
            .context = observer->context},
        error);
}

/* Only hosts that are to download get the appendix, which has the credentials. */
static bool describe_download(struct job_payload *payload, const struct job_request *request,
                              struct error *error)
{
    struct buffer appendix = {0};

    payload->sink.is_download = true;
    payload->sink.hashes = payload->survey.request.hashes;
    if (request->read_on_hosts)
        objects_put(&appendix, &payload->objects);

    bool ok = (!appendix.failed || FAIL_MEMORY(error)) &&
              survey_of_download(&payload->survey, &payload->objects.manifest,
                                 buffer_span(&appendix), error);
    buffer_free(&appendix);
    return ok;
}

/* Surveys the sources, if they are files on this machine or a stream that is to become a file. */
static bool read_sources(struct job_payload *payload, const struct job_request *request,
                         bool from_stream, struct error *error)
{
    bool makes_file = payload->sink.kind == SINK_TREE || payload->sink.kind == SINK_CHECK;
    const char *name =
        request->has_url && from_stream ? download_stream_name(&payload->objects) : "-";

    if (request->has_url && !from_stream)
        return describe_download(payload, request, error);
    if (!from_stream)
        return request->sources.count == 0 || job_surveys_hosts(request) ||
               members_survey(&payload->survey, error);
    if (makes_file && !request->has_url && text_has_suffix(request->destination, "/"))
        return FAIL(error, "%s: is a folder, and a stream needs a file name", request->destination);
    return !makes_file || survey_of_stream(&payload->survey, name, error);
}

static bool check_request(const struct job_request *request, bool from_stream, struct error *error)
{
    for (size_t i = 0; request->sources.count > 1 && i < request->sources.count; i++)
        if (!job_surveys_hosts(request) &&
            names_stream(request->sources.items[i], request->extract))
            return FAIL(error, "%s: a stream must be the only source", request->sources.items[i]);
    if (from_stream && request->delta_from)
        return FAIL(error, "--delta-from needs files as SOURCE, not a stream");
    if (from_stream && request->has_list)
        return FAIL(error, "--files-from needs a folder as SOURCE, not a stream");
    if (from_stream && request->has_url && request->read_on_hosts)
        return FAIL(error,
                    "--read-on-hosts needs a server that sends ranges and names the version");
    return !from_stream || !request->read_on_hosts ||
           FAIL(error, "--read-on-hosts needs files that the hosts can see, not a stream");
}

static bool check_outputs(const struct tree *tree, const struct job_request *request,
                          struct error *error)
{
    return check_not_sent(tree, request->sums_to_write, error) &&
           check_not_sent(tree, request->failed_hosts_path, error);
}

static enum origin_kind choose_origins(const struct job_request *request)
{
    if (job_merges_lists(request->kind))
        return request->kind == JOB_GATHER ? ORIGINS_GATHERED : ORIGINS_FIXED;
    return request->read_on_hosts ? ORIGINS_IN_TURNS : ORIGINS_AT_SOURCE;
}

void job_payload_set_manifest(struct job_payload *payload, const struct job_request *request,
                              uint32_t manifest_length)
{
    bool is_unpacked = request->extract && manifest_length == 0;
    bool hosts_keep_copy = !job_runs_commands(request->kind) && !is_unpacked;
    bool forgets = source_forgets(payload->source);

    payload->sink.manifest_length = manifest_length;
    if (request->extract)
        payload->sink.kind = is_unpacked ? SINK_ARCHIVE : SINK_MEMBERS;
    payload->paced = forgets || !hosts_keep_copy;
    payload->fallback = !forgets          ? FALLBACK_SOURCE
                        : hosts_keep_copy ? FALLBACK_DISKS
                                          : FALLBACK_NONE;
}

void job_payload_warn_of_options(const struct job_payload *payload,
                                 const struct job_request *request,
                                 const struct job_observer *observer)
{
    if (payload->sink.kind == SINK_ARCHIVE &&
        (request->older_folders.length > 0 || request->delta_from || request->in_place))
        observer->warning(observer->context,
                          "the archive is no plain tar file, so it is sent whole, and --copy-dest, "
                          "--link-dest, --delta-from and --inplace have no effect");
}

static bool read_sums(struct job_payload *payload, const struct job_request *request,
                      struct error *error)
{
    const char *path = request->sums_of_source ? request->sums_of_source : request->sums_to_check;

    return !path || sums_read(path, request->sums_of_source, &payload->sums_to_check, error);
}

static void give_warnings(const struct job_observer *observer, const struct buffer *warnings)
{
    for (struct reader reader = reader_over(buffer_span(warnings)); reader.left > 0;)
        observer->warning(observer->context, wire_get_string(&reader));
}

static struct checklist_request describe_checklist(const struct job_payload *payload,
                                                   const struct job_request *request)
{
    const char *name = request->sources.count == 1 ? basename(*request->sources.items) : "";
    bool is_top = *name && strcmp(name, ".") != 0 && strcmp(name, "..") != 0 && !request->has_list;

    return (struct checklist_request){
        .sums = buffer_span(&payload->sums_to_check),
        .shown = io_input_name(request->sums_of_source),
        .rules = request->rules,
        .has_list = request->has_list,
        .listed = request->listed,
        .recursive = request->recursive,
        .top = is_top ? name : NULL,
        .lone_destination = payload->is_lone || request->extract ? request->destination : NULL};
}

bool job_payload_check_sums(const struct job_payload *payload, const struct job_request *request,
                            const struct job_observer *observer, struct error *error)
{
    if (!request->sums_of_source)
        return true;

    const struct checklist_request checklist = describe_checklist(payload, request);
    struct buffer warnings = {0};
    bool ok = checklist_compare(&checklist, buffer_span(&payload->source->sums), &warnings, error);

    give_warnings(observer, &warnings);
    buffer_free(&warnings);
    return ok;
}

bool job_payload_make(struct job_payload *payload, const struct job_request *request,
                      const struct job_observer *observer, struct error *error)
{
    const struct survey *survey = &payload->survey;

    objects_init(&payload->objects);
    if (!read_sums(payload, request, error) ||
        (request->has_url && !list_url(payload, request, observer, error)))
        return false;

    bool from_stream = is_stream(payload, request);
    if (!describe_sink(payload, request, error) || !check_request(request, from_stream, error) ||
        !describe_survey(payload, request, error) ||
        !read_sources(payload, request, from_stream, error) ||
        !check_outputs(&survey->tree, request, error))
        return false;
    give_warnings(observer, &survey->warnings);
    payload->is_lone = from_stream || survey_is_lone(survey);
    payload->source = make_source(payload, request, from_stream, error);
    if (!payload->source)
        return false;

    payload->size = payload->source->size;
    payload->preamble =
        payload->sink.kind == SINK_SUMS ? buffer_span(&payload->sums_to_check) : survey->preamble;
    payload->appendix_length = survey->appendix_length;

    payload->origins = choose_origins(request);
    payload->sums_only = payload->sink.kind == SINK_CHECK;
    job_payload_set_manifest(payload, request, survey->manifest_length);
    if (!job_surveys_hosts(request))
        job_payload_warn_of_options(payload, request, observer);
    return true;
}

void job_payload_free(struct job_payload *payload)
{
    source_destroy(payload->source);
    survey_free(&payload->survey);
    objects_free(&payload->objects);
    buffer_free(&payload->paths);
    buffer_free(&payload->listed_names);
    buffer_free(&payload->sums_to_check);
    buffer_free(&payload->words);
    buffer_free(&payload->holder);
}
