#include "files/write/lock_record.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/checksum.h"
#include "base/io.h"
#include "files/hidden.h"

enum {
    HEADER_SIZE = SIGNATURE_SIZE + 16, /* The heartbeat, the flags and a count follow the text. */
    FLAG_BRIEF = 1,
    FLAG_NAMES_ONLY = 2,
    FLAG_HAS_HEARTBEAT = 4,
};

bool scope_add(struct scope *scope, const char *name, struct error *error)
{
    scope->whole |= scope->hashes.count == SCOPE_NAMES_MAX;
    return scope->whole || ARRAY_PUSH(&scope->hashes, checksum_of(name, strlen(name)).low, error);
}

static int compare_hashes(const void *left, const void *right)
{
    return number_compare(*(const uint64_t *)left, *(const uint64_t *)right);
}

void scope_sort(struct scope *scope)
{
    if (scope->hashes.count > 0)
        qsort(scope->hashes.items, scope->hashes.count, sizeof(uint64_t), compare_hashes);
}

bool scope_overlaps(const struct scope *left, const struct scope *right)
{
    if (left->whole || right->whole)
        return true;
    for (size_t i = 0, j = 0; i < left->hashes.count && j < right->hashes.count;) {
        int order = number_compare(left->hashes.items[i], right->hashes.items[j]);

        if (order == 0)
            return true;
        i += order < 0;
        j += order > 0;
    }
    return false;
}

/* NFS sends what has been written whenever a descriptor of the file is closed. */
static bool publish(int fd, const struct buffer *bytes, uint64_t offset)
{
    if (bytes->failed || !io_write_at(fd, bytes->data, bytes->length, offset))
        return false;

    int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    return copy >= 0 && close(copy) == 0;
}

bool lock_record_write(int fd, const struct lock_record *record)
{
    const struct scope *scope = &record->scope;
    size_t count = scope->whole ? 0 : scope->hashes.count;
    char signature[SIGNATURE_SIZE] = {0};
    struct buffer bytes = {0};

    snprintf(signature, sizeof signature, "%016" PRIx64 " %08" PRIx32 " %.200s\n", record->job,
             record->host, record->name);
    buffer_append(&bytes, signature, sizeof signature);
    wire_put_u64(&bytes, record->heartbeat);
    wire_put_u32(&bytes, (uint32_t)((record->brief ? FLAG_BRIEF : 0) |
                                    (scope->whole ? 0 : FLAG_NAMES_ONLY) |
                                    (record->has_heartbeat ? FLAG_HAS_HEARTBEAT : 0)));
    wire_put_u32(&bytes, (uint32_t)count);
    for (size_t i = 0; i < count; i++)
        wire_put_u64(&bytes, scope->hashes.items[i]);

    bool ok = publish(fd, &bytes, 0);
    buffer_free(&bytes);
    return ok;
}

bool lock_record_write_heartbeat(int fd, uint64_t heartbeat)
{
    STACK_BUFFER(bytes, sizeof heartbeat);

    wire_put_u64(&bytes, heartbeat);
    return publish(fd, &bytes, SIGNATURE_SIZE);
}

static void parse_signature(char *text, struct lock_record *record)
{
    record->job = strtoull(text, &text, 16);
    record->host = (uint32_t)strtoul(text, &text, 16);
    text += strspn(text, " ");
    snprintf(record->name, sizeof record->name, "%.*s", (int)strcspn(text, "\n"), text);
}

static bool read_hashes(int fd, uint32_t count, struct scope *scope)
{
    size_t size = count * sizeof(uint64_t);
    struct error ignored; /* The caller then takes the scope for the whole folder. */
    uint64_t *hashes = scope->hashes.items = memory_allocate(count, sizeof *hashes, &ignored);

    if (!hashes || io_read_at(fd, hashes, size, HEADER_SIZE) != (ssize_t)size)
        return false;
    for (struct reader reader = reader_over((struct span){(uint8_t *)hashes, size});
         reader.left > 0;)
        hashes[scope->hashes.count++] = wire_get_u64(&reader);
    return true;
}

bool lock_record_read(int folder, uint32_t lock_id, bool with_scope, struct lock_record *record)
{
    int fd = openat(folder, hidden_name(lock_id, "", HIDDEN_LOCK).text,
                    O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    uint8_t header[HEADER_SIZE] = {0};

    *record = (struct lock_record){.scope.whole = true};
    if (fd < 0)
        return false;
    /* NFS keeps to its cache for as long as this host has the file open for writing. */
    (void)posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
    if (io_read_at(fd, header, sizeof header, 0) > 0) {
        struct reader reader =
            reader_over((struct span){header + SIGNATURE_SIZE, HEADER_SIZE - SIGNATURE_SIZE});

        header[SIGNATURE_SIZE - 1] = '\0';
        parse_signature((char *)header, record);
        record->heartbeat = wire_get_u64(&reader);

        uint32_t flags = wire_get_u32(&reader),
                 count = wire_get_bounded(&reader, 0, SCOPE_NAMES_MAX);
        record->brief = flags & FLAG_BRIEF;
        record->has_heartbeat = flags & FLAG_HAS_HEARTBEAT;
        record->scope.whole = !with_scope || !(flags & FLAG_NAMES_ONLY) || reader.failed ||
                              !read_hashes(fd, count, &record->scope);
    }
    io_close(&fd);
    return true;
}
