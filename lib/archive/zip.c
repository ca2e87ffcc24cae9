#include "archive/zip.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <zlib.h>

#include "base/io.h"
#include "base/text.h"

/* This much may come before a zip: the script of a zipapp, or the program of a self-extractor. */
#define ZIP_PREFIX_MAX (256 * MIB)

/* A chunk holds the longest comment, or two of the longest names and the longest extra field. */
#define CHUNK_SIZE (256 * KIB)

/*
 * These records are from section 4.3 of PKWARE's APPNOTE. The constant for a field is its offset.
 */
#define LOCAL_MAGIC "PK\3\4"
#define CENTRAL_MAGIC "PK\1\2"
#define END_MAGIC "PK\5\6"
#define END64_MAGIC "PK\6\6"
#define SPLIT_MAGIC "PK\7\10"

enum {
    MAGIC_SIZE = 4,

    LOCAL_SYSTEM = 5,
    LOCAL_HIGH_FLAGS = 7,
    LOCAL_NAME_LENGTH = 26,
    LOCAL_EXTRA_LENGTH = 28,
    LOCAL_SIZE = 30,

    CENTRAL_SYSTEM = 5,
    CENTRAL_PACKED_SIZE = 20,
    CENTRAL_UNPACKED_SIZE = 24,
    CENTRAL_NAME_LENGTH = 28,
    CENTRAL_EXTRA_LENGTH = 30,
    CENTRAL_COMMENT_LENGTH = 32,
    CENTRAL_DOS_ATTRIBUTES = 38,
    CENTRAL_UNIX_MODE = 40,
    CENTRAL_LOCAL_OFFSET = 42,
    CENTRAL_SIZE = 46,

    /* An extra field starts with a label: its id, and the length of the rest. */
    LABEL_LENGTH = 2,
    LABEL_SIZE = 4,

    UNICODE_VERSION = 4,
    UNICODE_NAME_CRC = 5,
    UNICODE_NAME = 9,

    END_DISK = 4,
    END_DIRECTORY_SIZE = 12,
    END_DIRECTORY_OFFSET = 16,
    END_COMMENT_LENGTH = 20,
    END_SIZE = 22,

    END64_DISK = 16,
    END64_DIRECTORY_SIZE = 40,
    END64_DIRECTORY_OFFSET = 48,
    END64_SIZE = 56 + 20, /* This includes the locator that follows the record. */
};

enum {
    SYSTEM_DOS = 0,
    SYSTEM_UNIX = 3,
    /* unzip believes the modes from VMS, Unix, Atari, QDOS, Acorn, BeOS, Tandem and AtheOS. */
    SYSTEMS_WITH_MODES = 1 << 2 | 1 << 3 | 1 << 5 | 1 << 12 | 1 << 13 | 1 << 16 | 1 << 17 | 1 << 30,
    HIGH_FLAG_UTF8 = 0x08,
    DOS_READ_ONLY = 0x01,
    DOS_FOLDER = 0x10,
    EXTRA_ZIP64 = 1,
    EXTRA_UNICODE_PATH = 0x7075,
    EXTRA_UNUSED = 0xffff,
};

struct zip_copy {
    struct unpacker *unpacker;
    int fd;
    uint64_t start;      /* Where the zip begins in the file. Its own offsets count from there. */
    uint64_t end;        /* Where the zip ends in the file. */
    uint64_t position;   /* Where libarchive reads next. */
    struct buffer chunk; /* Room for reading the copy back. */
};

/* What the end record says of the central directory. */
struct directory {
    uint64_t end; /* Where the directory ends in the file. */
    uint64_t size;
    uint64_t stated_offset; /* Where it begins, counted from the start of the zip. */
    bool is_split;          /* The zip is one of several parts. */
    bool ends_the_file;     /* Nothing follows the end record and its comment. */
};

static uint64_t little_endian(const uint8_t *bytes, size_t length)
{
    uint64_t value = 0;

    while (length > 0)
        value = value << 8 | bytes[--length];
    return value;
}

static void set_two_bytes(uint8_t *bytes, size_t value)
{
    bytes[0] = (uint8_t)value;
    bytes[1] = (uint8_t)(value >> 8);
}

static bool is_magic(const uint8_t *bytes, const char *magic)
{
    return memcmp(bytes, magic, MAGIC_SIZE) == 0;
}

static bool fail_damaged(struct error *error)
{
    return FAIL(error, "the zip is damaged: its directory does not match its content");
}

static bool read_back(const struct zip_copy *copy, void *data, size_t length, uint64_t offset,
                      struct error *error)
{
    if (offset > copy->end || length > copy->end - offset)
        return fail_damaged(error);
    errno = EIO; /* A short read sets no errno. */
    return io_read_at(copy->fd, data, length, offset) == (ssize_t)length ||
           FAIL_ERRNO(error, "cannot read the zip back");
}

static bool write_out(const struct zip_copy *copy, const void *data, size_t length, uint64_t offset,
                      struct error *error)
{
    return io_write_at(copy->fd, data, length, offset) ||
           FAIL_ERRNO(error, "cannot keep a copy of the zip");
}

/* Searches for LOCAL_MAGIC. `*matched` carries the count of matched bytes from call to call. */
static void look_for_first_entry(struct span bytes, size_t *matched)
{
    for (size_t i = 0; i < bytes.length && *matched < MAGIC_SIZE; i++) {
        if (bytes.data[i] == (uint8_t)LOCAL_MAGIC[*matched])
            ++*matched;
        else
            *matched = bytes.data[i] == (uint8_t)LOCAL_MAGIC[0];
    }
}

/* Stops early, with `*is_plausible` false, if no member begins within ZIP_PREFIX_MAX bytes. */
static bool copy_input(struct zip_copy *copy, struct lookahead *input, bool *is_plausible,
                       struct error *error)
{
    size_t matched = 0;

    for (*is_plausible = true; *is_plausible; ++*copy->unpacker->target.progress_count) {
        struct span bytes;

        if (!lookahead_read(input, &bytes, error) ||
            !write_out(copy, bytes.data, bytes.length, copy->end, error))
            return false;
        if (bytes.length == 0)
            break;
        copy->end += bytes.length;
        look_for_first_entry(bytes, &matched);
        *is_plausible = matched == MAGIC_SIZE || copy->end < ZIP_PREFIX_MAX + MAGIC_SIZE;
    }
    return true;
}

/*
 * Reads what may be an end record, at offset `at` of `tail`, which holds the last bytes of the
 * file.
 */
static struct directory read_end_record(const struct zip_copy *copy, struct span tail, size_t at)
{
    const uint8_t *record = tail.data + at;
    struct directory directory = {
        .end = copy->end - tail.length + at,
        .size = little_endian(record + END_DIRECTORY_SIZE, 4),
        .stated_offset = little_endian(record + END_DIRECTORY_OFFSET, 4),
        .is_split = little_endian(record + END_DISK, 2) != 0,
        .ends_the_file =
            at + END_SIZE + little_endian(record + END_COMMENT_LENGTH, 2) == tail.length,
    };

    if (at >= END64_SIZE && is_magic(record - END64_SIZE, END64_MAGIC)) {
        record -= END64_SIZE;
        directory.end -= END64_SIZE;
        directory.size = little_endian(record + END64_DIRECTORY_SIZE, 8);
        directory.stated_offset = little_endian(record + END64_DIRECTORY_OFFSET, 8);
        directory.is_split = little_endian(record + END64_DISK, 4) != 0;
    }
    return directory;
}

/*
 * Finds the last end record that has a directory before it, and narrows the copy to that zip. A zip
 * with other data both before and after it does not count: it is only a file inside something else.
 */
static bool find_directory(struct zip_copy *copy, struct directory *directory, bool *found,
                           struct error *error)
{
    size_t chunk_size = (size_t)MIN(copy->end, CHUNK_SIZE);
    struct span tail = {buffer_reserve(&copy->chunk, CHUNK_SIZE), chunk_size};

    *found = false;
    if (!tail.data)
        return FAIL_MEMORY(error);
    if (!read_back(copy, copy->chunk.data, tail.length, copy->end - tail.length, error))
        return false;
    for (size_t end = tail.length; end >= END_SIZE; end--) {
        uint8_t magic[MAGIC_SIZE];

        if (!is_magic(tail.data + end - END_SIZE, END_MAGIC))
            continue;
        *directory = read_end_record(copy, tail, end - END_SIZE);
        if (directory->is_split && directory->ends_the_file)
            return *found = true;
        if (directory->size > directory->end ||
            directory->stated_offset > directory->end - directory->size)
            continue;
        if (!read_back(copy, magic, sizeof magic, directory->end - directory->size, error))
            return false;
        if (directory->end > 0 && !is_magic(magic, CENTRAL_MAGIC))
            continue;
        copy->start = directory->end - directory->size - directory->stated_offset;
        copy->end -= tail.length - end;
        *found = copy->start == 0 || directory->ends_the_file;
        break;
    }
    return true;
}

/* Returns the mode that unzip gives a member. Without -K, that has no set-id or sticky bit. */
static mode_t mode_of(const struct zip_copy *copy, const uint8_t *header, bool is_folder)
{
    unsigned system = header[CENTRAL_SYSTEM], attributes = header[CENTRAL_DOS_ATTRIBUTES];
    mode_t stated = (mode_t)little_endian(header + CENTRAL_UNIX_MODE, 2);
    mode_t implied = S_IRUSR | S_IRGRP | S_IROTH;

    if (!(attributes & DOS_READ_ONLY))
        implied |= S_IWUSR | S_IWGRP | S_IWOTH;
    if (is_folder || (attributes & DOS_FOLDER))
        implied |= S_IXUSR | S_IXGRP | S_IXOTH;

    /* Some programs on Unix claim to be on DOS, and give a mode that fits the attributes. */
    bool is_stated = system == SYSTEM_DOS
                         ? (stated & S_IRWXU) == (implied & S_IRWXU)
                         : system < 32 && (SYSTEMS_WITH_MODES >> system & 1) && stated != 0;
    if (is_stated)
        return (S_ISLNK(stated) ? S_IFLNK : S_IFREG) | (stated & ACCESSPERMS);
    return S_IFREG | (implied & copy->unpacker->rules.new_folder_mode);
}

/* Returns the first extra field with that id, label included, or else an empty span. */
static struct span find_extra_field(struct span extra, unsigned id)
{
    for (struct reader reader = reader_over(extra); reader.left >= LABEL_SIZE;) {
        const uint8_t *label = wire_get_span(&reader, LABEL_SIZE).data;
        size_t length = wire_get_span(&reader, little_endian(label + LABEL_LENGTH, 2)).length;

        if (reader.failed)
            break;
        if (little_endian(label, 2) == id)
            return (struct span){label, LABEL_SIZE + length};
    }
    return (struct span){0};
}

/* An offset that outgrows its field is in an extra field, after any sizes that outgrew theirs. */
static uint64_t local_offset_of(const uint8_t *header, struct span extra)
{
    uint64_t offset = little_endian(header + CENTRAL_LOCAL_OFFSET, 4);
    struct span field = find_extra_field(extra, EXTRA_ZIP64);
    size_t at =
        LABEL_SIZE + 8 * ((size_t)(little_endian(header + CENTRAL_PACKED_SIZE, 4) == UINT32_MAX) +
                          (size_t)(little_endian(header + CENTRAL_UNPACKED_SIZE, 4) == UINT32_MAX));

    return offset == UINT32_MAX && field.length >= at + 8 ? little_endian(field.data + at, 8)
                                                          : offset;
}

/*
 * A local header may give the name a second time, in UTF-8, with the CRC of the first. This makes
 * that the only name. An unused field takes up the room that is freed, so nothing else moves.
 * `header` must be followed by room for another name.
 */
static void adopt_unicode_name(uint8_t *header)
{
    uint8_t *name = header + LOCAL_SIZE;
    size_t name_length = little_endian(header + LOCAL_NAME_LENGTH, 2);
    struct span extra = {name + name_length, little_endian(header + LOCAL_EXTRA_LENGTH, 2)};
    struct span field = find_extra_field(extra, EXTRA_UNICODE_PATH);

    if (field.length == 0)
        return;

    size_t before = (size_t)(field.data - extra.data), total = name_length + extra.length;
    set_two_bytes(name + name_length + before, EXTRA_UNUSED);
    if (field.length <= UNICODE_NAME || field.data[UNICODE_VERSION] != 1 ||
        little_endian(field.data + UNICODE_NAME_CRC, 4) != crc32(0, name, (unsigned)name_length))
        return;

    size_t new_length = field.length - UNICODE_NAME;
    if (total - new_length > UINT16_MAX ||
        !text_is_utf8((struct span){field.data + UNICODE_NAME, new_length}))
        return;
    memcpy(name + total, field.data + UNICODE_NAME, new_length);
    memmove(name + new_length, extra.data, before + LABEL_SIZE);
    memcpy(name, name + total, new_length);
    set_two_bytes(name + new_length + before + LABEL_LENGTH,
                  name_length + UNICODE_NAME - LABEL_SIZE);
    set_two_bytes(header + LOCAL_NAME_LENGTH, new_length);
    set_two_bytes(header + LOCAL_EXTRA_LENGTH, total - new_length);
}

/* In other encodings than UTF-8, the byte of a backslash may be half of another character. */
static void replace_backslashes(uint8_t *name, size_t length)
{
    if (memchr(name, '/', length) || !text_is_utf8((struct span){name, length}))
        return;
    for (size_t i = 0; i < length; i++)
        if (name[i] == '\\')
            name[i] = '/';
}

/*
 * Gives the member its final name, and makes libarchive leave those bytes alone. Its own handling
 * of names needs a UTF-8 locale, which many hosts lack.
 */
static bool amend_local_header(const struct zip_copy *copy, uint64_t offset, bool is_from_dos,
                               struct error *error)
{
    uint8_t *header = copy->chunk.data;

    if (offset > copy->end)
        return fail_damaged(error);
    offset += copy->start;
    if (!read_back(copy, header, LOCAL_SIZE, offset, error))
        return false;
    if (!is_magic(header, LOCAL_MAGIC))
        return fail_damaged(error);

    size_t rest = little_endian(header + LOCAL_NAME_LENGTH, 2) +
                  little_endian(header + LOCAL_EXTRA_LENGTH, 2);
    if (!read_back(copy, header + LOCAL_SIZE, rest, offset + LOCAL_SIZE, error))
        return false;
    adopt_unicode_name(header);
    if (is_from_dos)
        replace_backslashes(header + LOCAL_SIZE, little_endian(header + LOCAL_NAME_LENGTH, 2));
    header[LOCAL_SYSTEM] = SYSTEM_UNIX;
    header[LOCAL_HIGH_FLAGS] &= (uint8_t)~HIGH_FLAG_UTF8;
    return write_out(copy, header, LOCAL_SIZE + rest, offset, error);
}

/* Gives the entry whose central header is at `*offset` a Unix mode, and steps to the next. */
static bool amend_entry(struct zip_copy *copy, uint64_t *offset, struct error *error)
{
    uint8_t header[CENTRAL_SIZE], *name = copy->chunk.data;
    uint64_t header_offset = *offset;

    if (!read_back(copy, header, sizeof header, header_offset, error))
        return false;
    if (!is_magic(header, CENTRAL_MAGIC))
        return fail_damaged(error);

    size_t name_length = little_endian(header + CENTRAL_NAME_LENGTH, 2);
    struct span extra = {name + name_length, little_endian(header + CENTRAL_EXTRA_LENGTH, 2)};
    if (!read_back(copy, name, name_length + extra.length, header_offset + CENTRAL_SIZE, error))
        return false;
    *offset += CENTRAL_SIZE + name_length + extra.length +
               little_endian(header + CENTRAL_COMMENT_LENGTH, 2);

    bool is_from_dos = header[CENTRAL_SYSTEM] == SYSTEM_DOS;
    uint8_t last = name_length > 0 ? name[name_length - 1] : 0;
    bool is_folder = last == '/' || (last == '\\' && is_from_dos);
    mode_t mode = mode_of(copy, header, is_folder);
    header[CENTRAL_SYSTEM] = SYSTEM_UNIX;
    set_two_bytes(header + CENTRAL_UNIX_MODE, is_folder ? S_IFDIR | (mode & ACCESSPERMS) : mode);
    return write_out(copy, header, sizeof header, header_offset, error) &&
           amend_local_header(copy, local_offset_of(header, extra), is_from_dos, error);
}

static la_ssize_t read_chunk(struct archive *archive, void *context, const void **data)
{
    struct zip_copy *copy = context;
    size_t length = (size_t)MIN(CHUNK_SIZE, copy->end - copy->position);
    ssize_t count = io_read_at(copy->fd, copy->chunk.data, length, copy->position);

    if (count < 0)
        archive_set_error(archive, errno, "%s", error_describe(errno));
    else
        copy->position += (uint64_t)count;
    *data = copy->chunk.data;
    return count;
}

static la_int64_t seek_in_zip(struct archive *archive, void *context, la_int64_t offset, int whence)
{
    struct zip_copy *copy = context;
    uint64_t base = whence == SEEK_SET   ? copy->start
                    : whence == SEEK_END ? copy->end
                                         : copy->position;
    uint64_t position = base + (uint64_t)offset;

    if (position < copy->start || position > copy->end)
        return ARCHIVE_FATAL;
    copy->position = position;
    return (la_int64_t)(position - copy->start);
}

static bool amend_and_unpack(struct zip_copy *copy, const struct directory *directory,
                             struct error *error)
{
    struct archive *archive = copy->unpacker->archive;

    for (uint64_t offset = directory->end - directory->size; offset < directory->end;
         ++*copy->unpacker->target.progress_count)
        if (!amend_entry(copy, &offset, error))
            return false;
    copy->position = copy->start;
    if (archive_read_support_format_zip_seekable(archive) ||
        archive_read_set_seek_callback(archive, seek_in_zip) ||
        archive_read_open(archive, copy, NULL, read_chunk, NULL))
        return FAIL(error, "cannot read the zip: %s", import_libarchive_error(archive));
    return unpack_members(copy->unpacker, error);
}

bool zip_starts_at(struct span start)
{
    return start.length >= MAGIC_SIZE && is_magic(start.data, LOCAL_MAGIC);
}

static bool copy_and_unpack(struct zip_copy *copy, struct lookahead *input, struct error *error)
{
    struct span start = buffer_span(&input->start);
    bool has_no_prefix = zip_starts_at(start);
    bool starts_as_split = start.length >= MAGIC_SIZE && is_magic(start.data, SPLIT_MAGIC);
    struct directory directory;
    bool found;

    if (!copy_input(copy, input, &found, error) ||
        (found && !find_directory(copy, &directory, &found, error)))
        return false;
    if (found ? directory.is_split : starts_as_split)
        return FAIL(error, "this is one part of a split zip; join the parts with zip -s 0");
    if (!found && !has_no_prefix)
        return FAIL(error, "this is not " KNOWN_FORMATS);
    if (!found)
        return FAIL(error, "the zip is cut short, or damaged at its end: it has no directory");
    if (has_no_prefix && copy->start > 0)
        return FAIL(error, "the zip is cut short, or several were joined: the directory at its end "
                           "does not reach back to its start");
    return directory.size == 0 || amend_and_unpack(copy, &directory, error);
}

bool zip_unpack(struct unpacker *unpacker, struct lookahead *input, struct error *error)
{
    struct zip_copy copy = {.unpacker = unpacker};

    copy.fd = openat(unpacker->target.folder, "zip", O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    bool ok = copy.fd >= 0 ? copy_and_unpack(&copy, input, error)
                           : FAIL_ERRNO(error, "cannot keep a copy of the zip");
    io_close(&copy.fd);
    buffer_free(&copy.chunk);
    return ok;
}
