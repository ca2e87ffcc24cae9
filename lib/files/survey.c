#include "files/survey.h"

#include <errno.h>
#include <inttypes.h>

#include "base/bits.h"
#include "base/text.h"
#include "files/delta_reader.h"
#include "files/source_ids.h"
#include "files/sums.h"

/* `find` lists a folder beside what it holds, so only one that arrives empty is worth a warning. */
static bool warn_of_unlisted_contents(struct survey *survey, struct error *error)
{
    const struct manifest *manifest = &survey->tree.manifest;
    uint32_t count = manifest_count(manifest), index = ROOT_ENTRY + 1;
    uint8_t *parents = memory_allocate(bits_size(count), 1, error);
    struct path path;

    if (!parents)
        return false;
    for (uint32_t child = index; child < count; child++)
        bits_add(parents, manifest_get(manifest, child).parent);
    while (index < count && (bits_has((struct span){parents, bits_size(count)}, index) ||
                             !(manifest_get(manifest, index).flags & ENTRY_PARTLY_LISTED)))
        index++;
    free(parents);
    if (index == count)
        return true;
    buffer_printf(&survey->warnings,
                  "%s is listed without anything in it; -r takes all that listed folders hold",
                  manifest_path(manifest, index, &path));
    wire_put_u8(&survey->warnings, 0);
    return true;
}

static void put_warnings(struct survey *survey)
{
    const struct tree *tree = &survey->tree;
    struct buffer *text = &survey->warnings;

    if (omissions_describe(&tree->omissions, text))
        wire_put_u8(text, 0);
    /* A link in a host's own copy leads where it always has. */
    if (tree->escaping_symlinks == 0 || survey->request.kind == SURVEY_COPY)
        return;
    if (tree->escaping_symlinks == 1)
        buffer_printf(text,
                      "%s is a link to something that is not being sent; the hosts need their own, "
                      "or -L sends it",
                      tree->first_escaping_symlink);
    else
        buffer_printf(text,
                      "%s and %" PRIu64 " more are links to things that are not being sent; "
                      "the hosts need their own, or -L sends them",
                      tree->first_escaping_symlink, tree->escaping_symlinks - 1);
    wire_put_u8(text, 0);
}

/* Finds an archive or a program, of which only the bytes are sent. */
static bool walk_plain_file(struct survey *survey, const char *path, struct error *error)
{
    const struct ignore nothing = {0};
    struct stat status;

    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode))
        return FAIL(error, "%s: is %s, and %s", path, manifest_kind_name(status.st_mode),
                    survey->request.kind == SURVEY_ARCHIVE ? "--extract needs an archive"
                                                           : "--copy needs a program");
    return tree_walk(&survey->tree, &path, 1,
                     &(struct walk_options){&nothing, .follow_links = true, .bytes_only = true},
                     error);
}

static bool walk_copied_folder(struct survey *survey, const char *path, struct walk_options options,
                               struct error *error)
{
    struct shortlist shortlist = {0};
    struct buffer contents = {0};

    buffer_printf(&contents, "%s%s", path, text_has_suffix(path, "/") ? "" : "/");
    path = buffer_text(&contents);
    options.shortlist = survey->request.has_list ? &shortlist : NULL;

    bool ok = (!contents.failed || FAIL_MEMORY(error)) &&
              shortlist_add_all(&shortlist, survey->request.listed, error) &&
              tree_walk(&survey->tree, &path, 1, &options, error);
    shortlist_free(&shortlist);
    buffer_free(&contents);
    return ok;
}

/* As with DEST, a link to a folder stands for that folder. */
static bool walk_copy(struct survey *survey, const char *path, const struct walk_options *options,
                      struct error *error)
{
    struct stat status;

    if (stat(path, &status) < 0 && errno == ENOENT && lstat(path, &status) < 0)
        return tree_add_prefix(&survey->tree, ROOT_ENTRY, "", error) &&
               tree_walk(&survey->tree, NULL, 0, options, error);
    if (stat(path, &status) < 0 || !S_ISDIR(status.st_mode))
        return tree_walk(&survey->tree, &path, 1, options, error);
    return walk_copied_folder(survey, path, *options, error);
}

static bool walk(struct survey *survey, const char *const *paths, struct error *error)
{
    const struct survey_request *request = &survey->request;
    struct ignore ignore = {0};
    const struct walk_options options = {&ignore, request->follow_links,
                                         .lists_unreadable = request->checks_disk,
                                         .expects_leftovers = request->kind == SURVEY_COPY,
                                         .progress_count = &survey->progress_count};
    size_t count = 0;

    while (paths[count])
        count++;
    if (count == 0 || !*paths[0])
        return FAIL(error, "there is no path to look at");
    if (request->kind == SURVEY_ARCHIVE || request->kind == SURVEY_PROGRAM)
        return walk_plain_file(survey, *paths, error);

    bool ok = ignore_add_all(&ignore, request->ignored, error) &&
              (request->kind == SURVEY_COPY ? walk_copy(survey, *paths, &options, error)
               : request->has_list          ? tree_walk_list(&survey->tree, *paths, request->listed,
                                                             request->recursive, &options, error)
                                   : tree_walk(&survey->tree, paths, count, &options, error));
    ignore_free(&ignore);
    return ok;
}

/*
 * The other parts follow the manifest in its own buffer, which spares a second copy of it. The
 * manifest is read by offsets, so what lies past its end does not disturb it.
 */
static bool join_preamble(struct survey *survey, struct manifest *manifest, struct span appendix,
                          struct error *error)
{
    const struct buffer *ids = &survey->tree.source_ids;
    struct buffer *bytes = &manifest->bytes;

    survey->manifest_length = (uint32_t)bytes->length;
    survey->appendix_length = (uint32_t)appendix.length;
    buffer_append(bytes, ids->data, ids->length);
    buffer_append(bytes, appendix.data, appendix.length);
    survey->preamble = buffer_span(bytes);
    if (bytes->failed)
        return FAIL_MEMORY(error);
    return bytes->length <= MANIFEST_SIZE_MAX ||
           FAIL(error, "names and metadata take more than the limit of 4 GiB");
}

bool survey_make_preamble(struct survey *survey, struct manifest *manifest, struct error *error)
{
    struct buffer locations = {0};
    bool ok =
        (!survey->request.with_locations || tree_put_locations(&survey->tree, &locations, error)) &&
        join_preamble(survey, manifest, buffer_span(&locations), error);

    buffer_free(&locations);
    return ok;
}

static bool check_names_for_sums(const struct survey *survey, const struct manifest *manifest,
                                 struct error *error)
{
    for (enum hash_kind kind = 0; kind < HASH_KINDS; kind++)
        if ((survey->request.hashes >> kind & 1) && !sums_check_names(manifest, kind, error))
            return false;
    return true;
}

static struct hashing_request hashing_of(struct survey *survey, struct span only)
{
    return (struct hashing_request){.tree = &survey->tree,
                                    .only = only,
                                    .kinds = survey->request.hashes,
                                    .threads = survey->threads,
                                    .checks_disk = survey->request.checks_disk,
                                    .cancelled = &survey->cancelled,
                                    .progress_count = &survey->progress_count};
}

/* A copy that is absent has no id, and one that is a folder may be reached through a link. */
static bool identify_paths(struct survey *survey, const char *const *paths, struct error *error)
{
    const struct manifest *manifest = &survey->tree.manifest;
    bool is_copy = survey->request.kind == SURVEY_COPY;
    bool is_folder = !(manifest_get(manifest, ROOT_ENTRY).flags & ENTRY_IMPLIED);
    struct file_id id;

    if (is_copy && !is_folder && manifest_count(manifest) == 1)
        return true;
    for (; *paths; paths++)
        if (!source_ids_put(&survey->path_ids, *paths,
                            is_copy ? is_folder : survey->request.follow_links, NO_ENTRY, &id,
                            error))
            return FAIL_WITHIN(error, "%s", *paths);
    return true;
}

static bool make_listing(struct survey *survey, const char *const *paths, struct error *error)
{
    struct hashing_request hashing = hashing_of(survey, (struct span){0});

    if (!identify_paths(survey, paths, error) || !tree_sort(&survey->tree, error))
        return false;
    survey->tree.allows_growth = survey->request.allows_growth;
    return listing_make(&survey->listing, &hashing, error);
}

/* A wrong path is refused before any host is set to work. */
static bool find_older_version(struct survey *survey, struct error *error)
{
    const char *path = survey->request.delta_from;

    if (!text_is_given(path))
        return true;

    struct delta_reader *trial = delta_reader_open(path, &survey->tree.manifest, NULL, error);
    survey->tree.delta_from = trial ? path : NULL;
    delta_reader_close(trial);
    return survey->tree.delta_from != NULL;
}

static bool conclude(struct survey *survey, const char *const *paths, struct error *error)
{
    if (survey->request.has_list && survey->request.kind != SURVEY_COPY &&
        !survey->request.recursive && !warn_of_unlisted_contents(survey, error))
        return false;
    put_warnings(survey);
    survey->data_bytes = survey->tree.data_bytes;
    if (survey_yields_listing(survey->request.kind))
        return make_listing(survey, paths, error);
    if (survey->request.kind == SURVEY_ARCHIVE)
        survey->preamble = buffer_span(&survey->tree.source_ids);
    return survey->request.kind != SURVEY_SOURCES ||
           (check_names_for_sums(survey, &survey->tree.manifest, error) &&
            find_older_version(survey, error) &&
            survey_make_preamble(survey, &survey->tree.manifest, error));
}

bool survey_run(struct survey *survey, struct error *error)
{
    const char **paths = wire_list_strings(survey->request.paths, error);
    bool ok = paths && walk(survey, paths, error) && conclude(survey, paths, error);

    free(paths);
    return ok && (!survey->warnings.failed || FAIL_MEMORY(error));
}

bool survey_is_lone(const struct survey *survey)
{
    const struct manifest *manifest = &survey->tree.manifest;

    return manifest_count(manifest) == 2 &&
           (manifest_get(manifest, ROOT_ENTRY + 1).flags & ENTRY_LONE);
}

bool survey_of_stream(struct survey *survey, const char *name, struct error *error)
{
    return tree_of_stream(&survey->tree, name, error) &&
           survey_make_preamble(survey, &survey->tree.manifest, error);
}

bool survey_of_download(struct survey *survey, struct manifest *manifest, struct span appendix,
                        struct error *error)
{
    return check_names_for_sums(survey, manifest, error) &&
           join_preamble(survey, manifest, appendix, error);
}

bool survey_confirm(struct survey *survey, struct span files, struct error *error)
{
    struct hashing_request hashing = hashing_of(survey, files);

    return listing_confirm(&survey->listing, &hashing, error);
}

void survey_free_members(struct members *members)
{
    manifest_free(&members->manifest);
    free(members->offsets.items);
    *members = (struct members){0};
}

void survey_free(struct survey *survey)
{
    tree_free(&survey->tree);
    survey_free_members(&survey->members);
    listing_free(&survey->listing);
    buffer_free(&survey->warnings);
    buffer_free(&survey->path_ids);
}

void survey_request_put(struct buffer *buffer, const struct survey_request *request)
{
    wire_put_u32(buffer, request->kind);
    wire_put_blob(buffer, request->paths);
    wire_put_blob(buffer, request->ignored);
    wire_put_string(buffer, request->delta_from ? request->delta_from : "");
    wire_put_u8(buffer, request->has_list);
    wire_put_u8(buffer, request->recursive);
    wire_put_u8(buffer, request->follow_links);
    wire_put_u8(buffer, request->allows_growth);
    wire_put_u8(buffer, request->with_locations);
    wire_put_u8(buffer, request->checks_disk);
    wire_put_u32(buffer, request->hashes);
    wire_put_u32(buffer, request->checked_hashes);
}

void survey_request_get(struct reader *reader, struct survey_request *request)
{
    request->kind = wire_get_bounded(reader, 0, SURVEY_KINDS - 1);
    request->paths = wire_get_blob(reader);
    request->ignored = wire_get_blob(reader);
    request->listed = (struct span){0};
    request->delta_from = wire_get_string(reader);
    request->has_list = wire_get_u8(reader);
    request->recursive = wire_get_u8(reader);
    request->follow_links = wire_get_u8(reader);
    request->allows_growth = wire_get_u8(reader);
    request->with_locations = wire_get_u8(reader);
    request->checks_disk = wire_get_u8(reader);
    request->hashes = wire_get_bounded(reader, 0, (1U << HASH_KINDS) - 1);
    request->checked_hashes = wire_get_bounded(reader, 0, (1U << HASH_KINDS) - 1);
}
