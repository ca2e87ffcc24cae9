#include "job/job_payload.h"

#include <inttypes.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/text.h"
#include "exec/stream_source.h"
#include "files/metadata.h"
#include "files/sums.h"
#include "files/tree_source.h"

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
    if (request->sums_to_check)
        return SINK_SUMS;
    if (request->extract)
        return SINK_ARCHIVE;
    return request->kind == JOB_VERIFY || request->dry_run ? SINK_CHECK : SINK_TREE;
}

static bool describe_sink(struct job_payload *payload, const struct job_request *request,
                          struct error *error)
{
    struct strings words = job_runs_commands(request->kind) ? request->command : request->ignored;
    struct utsname system;

    for (size_t i = 0; i < words.count; i++)
        wire_put_string(&payload->words, words.items[i]);
    if (uname(&system) < 0)
        return FAIL_ERRNO(error, "cannot learn this host's name");
    if (getenv("USER"))
        buffer_printf(&payload->holder, "%.64s@", getenv("USER"));
    buffer_printf(&payload->holder, "%s, process %d", system.nodename, getpid());
    payload->sink =
        (struct sink_request){.kind = choose_sink(request),
                              .destination = request->destination ? request->destination : "",
                              .holder = buffer_text(&payload->holder),
                              .words = buffer_span(&payload->words),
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
                                                                      : PROGRAM_INSTALLED,
                              .fail_fast = request->fail_fast};
    return (!(payload->words.failed || payload->holder.failed) || FAIL_MEMORY(error)) &&
           seal_random(&payload->sink.job, sizeof payload->sink.job, error);
}

static void warn_about_tree(const struct tree *tree, const struct job_observer *observer)
{
    struct buffer text = {0};

    if (omissions_describe(&tree->omissions, &text))
        observer->warning(observer->context, buffer_text(&text));
    text.length = 0;
    if (tree->escaping_symlinks == 1)
        buffer_printf(
            &text, "%s is a link to something that is not being sent; -L sends what it points to",
            tree->first_escaping_symlink);
    else if (tree->escaping_symlinks > 1)
        buffer_printf(&text,
                      "%s and %" PRIu64 " more are links to things that are not being sent; "
                      "-L sends what they point to",
                      tree->first_escaping_symlink, tree->escaping_symlinks - 1);
    if (text.length > 0)
        observer->warning(observer->context, buffer_text(&text));
    buffer_free(&text);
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

static bool is_stream(const struct job_request *request)
{
    if (job_runs_commands(request->kind))
        return request->kind == JOB_PIPE;
    return request->producer ||
           (request->sources.count > 0 && names_stream(*request->sources.items, request->extract));
}

static struct source *make_stream(const struct job_request *request, struct error *error)
{
    return stream_source_create(
        &(struct stream_options){.producer = request->producer,
                                 .path = request->sources.count > 0 ? *request->sources.items : "-",
                                 .eager = request->kind == JOB_PIPE},
        error);
}

/* Finds an archive or a program, of which only the bytes are sent. `need` says what it must be. */
static bool walk_plain_file(struct job_payload *payload, const char *const *path, const char *need,
                            struct error *error)
{
    const struct ignore nothing = {0};
    struct stat status;

    if (stat(*path, &status) == 0 && !S_ISREG(status.st_mode))
        return FAIL(error, "%s: is %s, and %s", *path, manifest_kind_name(status.st_mode), need);
    return tree_walk(&payload->tree, path, 1, &(struct walk_options){&nothing, true, true}, error);
}

static bool walk_files(struct job_payload *payload, const struct job_request *request,
                       bool from_stream, struct error *error)
{
    if (!from_stream)
        return tree_walk(&payload->tree, request->sources.items, request->sources.count,
                         &(struct walk_options){&payload->ignore, request->follow_links, false},
                         error);
    if (text_has_suffix(request->destination, "/"))
        return FAIL(error, "%s: is a folder, and a stream needs a file name", request->destination);
    return tree_of_stream(&payload->tree, error);
}

/*
 * The sources' ids follow the manifest in its own buffer, which spares a second copy of it. The
 * manifest is read by offsets, so what lies past its end does not disturb it.
 */
static bool put_manifest_in_preamble(struct job_payload *payload, struct error *error)
{
    struct buffer *manifest = &payload->tree.manifest.bytes;
    struct span ids = buffer_span(&payload->tree.source_ids);

    payload->sink.manifest_length = (uint32_t)manifest->length;
    buffer_append(manifest, ids.data, ids.length);
    payload->preamble = buffer_span(manifest);
    if (manifest->failed)
        return FAIL_MEMORY(error);
    return manifest->length <= MANIFEST_SIZE_MAX ||
           FAIL(error, "names and metadata take more than the limit of 4 GiB");
}

/* Fills in the tree and the preamble. */
static bool read_sources(struct job_payload *payload, const struct job_request *request,
                         bool from_stream, struct error *error)
{
    const char *const *first = request->sources.items;
    bool ok;

    switch (payload->sink.kind) {
    case SINK_TREE:
    case SINK_CHECK:
        return walk_files(payload, request, from_stream, error) &&
               put_manifest_in_preamble(payload, error);
    case SINK_SUMS:
        ok = sums_read(request->sums_to_check, &payload->sums_to_check, error);
        payload->preamble = buffer_span(&payload->sums_to_check);
        return ok;
    case SINK_ARCHIVE:
        ok = from_stream || walk_plain_file(payload, first, "--extract needs an archive", error);
        payload->preamble = buffer_span(&payload->tree.source_ids);
        return ok;
    case SINK_RANKS:
        return request->sources.count == 0 ||
               walk_plain_file(payload, first, "--copy needs a program", error);
    default:
        return true;
    }
}

static bool check_request(struct job_payload *payload, const struct job_request *request,
                          struct error *error)
{
    for (size_t i = 0; i < request->ignored.count; i++)
        if (!ignore_add(&payload->ignore, request->ignored.items[i], error))
            return FAIL_WITHIN(error, "--ignore");
    for (size_t i = 0; request->sources.count > 1 && i < request->sources.count; i++)
        if (names_stream(request->sources.items[i], request->extract))
            return FAIL(error, "%s: a stream must be the only source", request->sources.items[i]);
    return true;
}

static bool check_outputs(const struct tree *tree, const struct job_request *request,
                          struct error *error)
{
    const char *sums = request->sums_to_write;

    return check_not_sent(tree, sums, error) &&
           check_not_sent(tree, request->failed_hosts_path, error) &&
           (!sums || sums_check_names(tree, sums_kind_for(sums), error));
}

bool job_payload_make(struct job_payload *payload, const struct job_request *request,
                      const struct job_observer *observer, struct error *error)
{
    bool hosts_keep_copy = !job_runs_commands(request->kind) && !request->extract;
    bool from_stream = is_stream(request);

    if (!describe_sink(payload, request, error) || !check_request(payload, request, error) ||
        !read_sources(payload, request, from_stream, error) ||
        !check_outputs(&payload->tree, request, error))
        return false;
    warn_about_tree(&payload->tree, observer);
    payload->source =
        from_stream ? make_stream(request, error) : tree_source_create(&payload->tree, error);
    if (!payload->source)
        return false;

    bool forgets = source_forgets(payload->source);
    payload->sums_only = payload->sink.kind == SINK_CHECK;
    payload->paced = forgets || !hosts_keep_copy;
    payload->fallback = !forgets          ? FALLBACK_SOURCE
                        : hosts_keep_copy ? FALLBACK_DISKS
                                          : FALLBACK_NONE;
    return true;
}

void job_payload_free(struct job_payload *payload)
{
    source_destroy(payload->source);
    tree_free(&payload->tree);
    ignore_free(&payload->ignore);
    buffer_free(&payload->sums_to_check);
    buffer_free(&payload->words);
    buffer_free(&payload->holder);
}
