/* Lists the members of a plain tar file, reading only its headers. */
#include <unistd.h>

#include "archive/members.h"
#include "archive/signature.h"
#include "archive/unpack_members.h"
#include "base/io.h"
#include "base/zeros.h"

/* This much is read at each header. */
#define READ_SIZE (16 * KIB)

static bool starts_plainly(int fd)
{
    uint8_t header[TAR_RECORD_SIZE];

    return io_read_at(fd, header, sizeof header, 0) == sizeof header && header[0] != 0 &&
           !signature_is_later_volume((struct span){header, sizeof header});
}

/* A whole end marker must follow the last member, and nothing but zeros after that. */
static bool ends_plainly(int fd, uint64_t marker_start, atomic_uint_least64_t *progress_count)
{
    uint8_t chunk[READ_SIZE];
    uint64_t at = marker_start;
    ssize_t count;

    while ((count = io_read_at(fd, chunk, sizeof chunk, at)) > 0 &&
           zeros_only((struct span){chunk, (size_t)count})) {
        at += (uint64_t)count;
        ++*progress_count;
    }
    return count == 0 && at - marker_start >= TAR_END_MARKER_SIZE;
}

/* Members that were replaced have left their old forms in the manifest, so it is written anew. */
static bool copy_manifest(const struct manifest *from, struct manifest *to, struct error *error)
{
    for (uint32_t index = 0; index < manifest_count(from); index++) {
        struct entry entry = manifest_get(from, index);

        if (!manifest_add(to, &entry, error))
            return false;
    }
    return true;
}

bool members_list(struct members *members, int fd, struct span rules, struct buffer *warnings,
                  atomic_uint_least64_t *progress_count)
{
    struct manifest draft = {0};
    struct ignore ignore = {0};
    struct omissions omissions = {0};
    struct error ignored;
    struct entry root = entry_implied_folder(ROOT_ENTRY, "");
    struct unpacker unpacker = {.target = {.manifest = &draft,
                                           .ignore = &ignore,
                                           .omissions = &omissions,
                                           .warnings = warnings,
                                           .progress_count = progress_count},
                                .archive = archive_read_new(),
                                .listed = members};
    bool ok = unpacker.archive && starts_plainly(fd) && lseek(fd, 0, SEEK_SET) == 0 &&
              archive_read_support_format_tar(unpacker.archive) == ARCHIVE_OK &&
              archive_read_support_format_cpio(unpacker.archive) == ARCHIVE_OK &&
              archive_read_open_fd(unpacker.archive, fd, READ_SIZE) == ARCHIVE_OK &&
              ignore_add_all(&ignore, rules, &ignored) && manifest_add(&draft, &root, &ignored) &&
              unpack_members(&unpacker, &ignored) &&
              unpacker_has_format(&unpacker, ARCHIVE_FORMAT_TAR) &&
              ends_plainly(fd, (uint64_t)archive_read_header_position(unpacker.archive),
                           progress_count) &&
              copy_manifest(&draft, &members->manifest, &ignored);

    if (ok && omissions_describe(&omissions, warnings))
        wire_put_u8(warnings, 0);
    archive_read_free(unpacker.archive);
    ignore_free(&ignore);
    manifest_free(&draft);
    if (!ok)
        survey_free_members(members);
    return ok;
}

static bool take_members(struct survey *survey, struct error *error)
{
    const struct manifest *manifest = &survey->members.manifest;

    survey->data_bytes = 0;
    for (uint32_t index = 0; index < manifest_count(manifest); index++) {
        struct entry entry = manifest_get(manifest, index);

        survey->data_bytes += entry_data_size(&entry);
    }
    return survey_make_preamble(survey, &survey->members.manifest, error);
}

bool members_survey(struct survey *survey, struct error *error)
{
    struct buffer path = {0}, warnings = {0};

    if (!survey_run(survey, error))
        return false;
    if (survey->request.kind != SURVEY_ARCHIVE)
        return true;

    int fd = tree_open(&survey->tree, ARCHIVE_ENTRY, &path);
    bool ok = fd >= 0 || tree_fail_to_read(&path, error);
    if (ok && members_list(&survey->members, fd, survey->request.ignored, &warnings,
                           &survey->progress_count)) {
        buffer_append(&survey->warnings, warnings.data, warnings.length);
        ok = (!(warnings.failed || survey->warnings.failed) || FAIL_MEMORY(error)) &&
             take_members(survey, error);
    }
    io_close(&fd);
    buffer_free(&path);
    buffer_free(&warnings);
    return ok;
}
