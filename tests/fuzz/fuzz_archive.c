/*
 * Whatever an archive holds, it stays inside the spool, and one that is accepted gives a
 * manifest whose files are all there.
 *
 * A fuzzer cannot guess checksums, so the first byte may ask for the rest to be made into a tar or
 * a zip and then damaged a little, or to be put behind the signature of a format.
 */
#include <archive.h>
#include <archive_entry.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "archive/members.h"
#include "archive/signature.h"
#include "archive/unpack.h"
#include "base/io.h"
#include "tests/fuzz/fuzz.h"

enum shape {
    SHAPE_RAW,
    SHAPE_TAR,
    SHAPE_ZIP,
    SHAPE_SIGNATURE,
    SHAPES,
};

enum {
    MEMBERS_MAX = 4,
    ARCHIVE_SIZE_MAX = 16 * 1024,
};

static char folder_path[] = "/dev/shm/relaycp-fuzz-XXXXXX";
static int folder = -1;

/*
 * A few bytes can ask for a dictionary of gigabytes, which must fail as it would on a small host.
 */
const char *__asan_default_options(void); /* NOLINT(bugprone-reserved-identifier,cert-dcl*) */
const char *__asan_default_options(void)  /* NOLINT(bugprone-reserved-identifier,cert-dcl*) */
{
    return "allocator_may_return_null=1:max_allocation_size_mb=32:quarantine_size_mb=8";
}

static void remove_folder(void)
{
    require(rmdir(folder_path) == 0);
}

static void open_folder(void)
{
    require(mkdtemp(folder_path) && atexit(remove_folder) == 0);
    folder = open(folder_path, O_PATH | O_CLOEXEC);
    require(folder >= 0);
}

/* Names are made of few parts, so that they collide and lead through each other. */
static struct phrase get_name(struct reader *input)
{
    static const char *const parts[] = {"a", "b", "c/", "a/", "/", "./", "../", "\\"};
    struct phrase name;
    unsigned choice = wire_get_u8(input);

    snprintf(name.text, sizeof name.text, "%s%s", choice & 64 ? parts[choice / 8 % 8] : "",
             parts[choice % 8]);
    return name;
}

/* The writer may refuse a member, which only leaves it out. */
static void write_member(struct archive *writer, struct reader *input)
{
    static const mode_t types[] = {AE_IFREG, AE_IFDIR, AE_IFLNK, AE_IFIFO};
    struct archive_entry *member = archive_entry_new();
    unsigned choice = wire_get_u8(input);
    mode_t type = types[choice % COUNT_OF(types)];

    require(member);
    archive_entry_set_pathname(member, get_name(input).text);
    archive_entry_set_mode(member, type | (wire_get_u16(input) & ALLPERMS));
    archive_entry_set_size(member, type == AE_IFREG ? 4 : 0);
    if (choice & 4)
        archive_entry_set_hardlink(member, get_name(input).text);
    else if (type == AE_IFLNK)
        archive_entry_set_symlink(member, get_name(input).text);
    if (archive_write_header(writer, member) == ARCHIVE_OK)
        (void)archive_write_data(writer, "data", 4);
    archive_entry_free(member);
}

static void make_archive(enum shape shape, struct reader *input, struct buffer *bytes)
{
    struct archive *writer = archive_write_new();
    unsigned choice = wire_get_u8(input);

    require(writer && archive_write_set_bytes_per_block(writer, 0) == ARCHIVE_OK);
    require((shape == SHAPE_ZIP ? archive_write_set_format_zip(writer)
                                : archive_write_set_format_ustar(writer)) == ARCHIVE_OK);
    if (shape == SHAPE_ZIP)
        require(archive_write_set_options(writer, choice & 8 ? "compression=store,zip64"
                                                             : "compression=store") == ARCHIVE_OK);
    require(archive_write_open_memory(writer, bytes->data, bytes->capacity, &bytes->length) ==
            ARCHIVE_OK);
    for (unsigned i = 0; i <= choice % MEMBERS_MAX; i++)
        write_member(writer, input);
    require(archive_write_free(writer) == ARCHIVE_OK);
    while (input->left >= 3) {
        size_t at = wire_get_u16(input) % bytes->length;

        bytes->data[at] = wire_get_u8(input);
    }
}

static void make_input(struct reader input, struct buffer *bytes)
{
    static const struct signature signatures[] = {
        SIGNATURE("\x1f\x8b\x08\0\0\0\0\0\0\3"),
        SIGNATURE("\x28\xb5\x2f\xfd"),
        SIGNATURE("\3757zXZ\0\0\0\xff\x12\xd9\x41"),
        SIGNATURE("\x5d\0\0\1\0"),
        SIGNATURE("\x04\x22\x4d\x18\x60\x40\x82"),
        SIGNATURE("LZIP\1\x0c"),
        SIGNATURE("BZh11AY&SY"),
        SIGNATURE("P*M\x18"),
        SIGNATURE("070701"),
    };
    enum shape shape = wire_get_u8(&input) % SHAPES;

    if (shape == SHAPE_TAR || shape == SHAPE_ZIP) {
        make_archive(shape, &input, bytes);
        return;
    }
    if (shape == SHAPE_SIGNATURE) {
        struct signature signature = signatures[wire_get_u8(&input) % COUNT_OF(signatures)];

        buffer_append(bytes, signature.bytes, signature.length);
    }
    buffer_append(bytes, input.at, input.left);
}

static bool read_bytes(void *context, struct span *bytes, struct error *error)
{
    struct reader *input = context;

    *bytes = wire_get_span(input, MIN(input->left, 700));
    return true;
}

static void check_manifest(const struct manifest *manifest, struct spool *spool)
{
    for (uint32_t index = 0; index < manifest_count(manifest); index++) {
        struct entry entry = manifest_get(manifest, index);
        struct stat status;
        struct beneath *place = spool_folder(spool, index);
        bool exists = place->is_open && beneath_stat(place, spool_name(index).text, &status);

        require(exists == S_ISREG(entry.mode) && (!exists || S_ISREG(status.st_mode)));
        require(!strchr(entry.name, '/') && strcmp(entry.name, "..") != 0);
        require(index == ROOT_ENTRY ||
                (entry.parent < index && S_ISDIR(manifest_get(manifest, entry.parent).mode)));
        if (entry.same_as != NO_ENTRY) {
            require(entry.same_as < index);

            struct entry first = manifest_get(manifest, entry.same_as);
            require(first.same_as == NO_ENTRY && first.mode == entry.mode &&
                    strcmp(first.target, entry.target) == 0);
        }
    }
}

/* Any other name stays, and is noticed when the folder is removed at the end. */
static void empty_folder(const struct manifest *manifest, struct spool *spool)
{
    for (uint32_t index = 1; index < manifest_count(manifest); index++) {
        struct beneath *place = spool_folder(spool, index);

        require(!place->is_open || beneath_unlink(place, spool_name(index).text, 0) ||
                errno == ENOENT);
    }
    for (uint32_t run = 0; run <= manifest_count(manifest) / SPOOL_RUN_LENGTH; run++)
        require(unlinkat(folder, spool_name(run).text, AT_REMOVEDIR) == 0 || errno == ENOENT);
    require(unlinkat(folder, "zip", 0) == 0 || errno == ENOENT);
}

/* A member's data must be where the listing says. That of a file with holes is only checked for
 * length. */
static void compare_member(const struct members *members, uint32_t index, struct span archive,
                           struct spool *spool)
{
    static uint8_t unpacked[ARCHIVE_SIZE_MAX];
    struct entry entry = manifest_get(&members->manifest, index);

    if (!entry_has_content(&entry))
        return;

    uint64_t offset = members->offsets.items[index];
    require(offset + entry_data_size(&entry) <= archive.length);
    if (entry.flags & ENTRY_SPARSE)
        return;

    int fd = beneath_open(spool_folder(spool, index), spool_name(index).text, O_RDONLY, 0);
    ssize_t length = io_read_at(fd, unpacked, sizeof unpacked, 0);
    require(length >= 0 && span_equal((struct span){unpacked, (size_t)length},
                                      (struct span){archive.data + offset, entry.size}));
    io_close(&fd);
}

/* A tar that can be listed must give the same files as when it is unpacked. */
static void compare_with_listing(struct span archive, const struct unpack_target *target)
{
    struct members members = {0};
    struct error error;
    int fd = io_open_memory_file("archive", false, &error);

    require(fd >= 0 && io_write_all(fd, archive.data, archive.length));
    if (members_list(&members, fd, (struct span){0}, target->warnings, target->progress_count)) {
        require(manifest_count(&members.manifest) == manifest_count(target->manifest));
        for (uint32_t index = 0; index < manifest_count(target->manifest); index++)
            compare_member(&members, index, archive, target->spool);
    }
    survey_free_members(&members);
    io_close(&fd);
}

static bool make_no_room(void *context)
{
    return false;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static uint8_t storage[ARCHIVE_SIZE_MAX];
    struct buffer bytes = buffer_over(storage, sizeof storage), warnings = {0};
    struct manifest manifest = {0};
    struct omissions omissions = {0};
    atomic_uint_least64_t progress_count = 0;
    const atomic_bool cancelled = false;
    struct error error;

    if (folder < 0)
        open_folder();
    make_input(reader_over((struct span){data, size}), &bytes);

    /* With one thread, an input takes the same course each time. */
    struct spool *spool = spool_create(&(struct spool_config){.folder = folder,
                                                              .threads = 1,
                                                              .progress_count = &progress_count,
                                                              .cancelled = &cancelled,
                                                              .make_room = make_no_room},
                                       &error);
    require(spool);

    struct reader input = reader_over(buffer_span(&bytes));
    const struct ignore nothing = {0};
    struct unpack_target target = {.folder = folder,
                                   .spool = spool,
                                   .manifest = &manifest,
                                   .ignore = &nothing,
                                   .omissions = &omissions,
                                   .warnings = &warnings,
                                   .progress_count = &progress_count};
    if (unpack_archive(&target, read_bytes, &input, &error)) {
        check_manifest(&manifest, spool);
        compare_with_listing(buffer_span(&bytes), &target);
    }
    empty_folder(&manifest, spool);
    spool_destroy(spool);
    manifest_free(&manifest);
    buffer_free(&warnings);
    return 0;
}
