/* Checks files against the list of hashes that is the job's preamble, and changes nothing. */
#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"
#include "base/text_file.h"
#include "payload/destination.h"
#include "payload/direct.h"
#include "payload/sink.h"
#include "payload/sums.h"

#define READ_SIZE MIB

struct sums_sink {
    struct sink sink;
    struct span list;
    struct destination destination;
    struct direct_reader reader;
    struct hasher *hashers[2]; /* by kind */
    atomic_bool interrupted;
};

static struct sums_sink *sums_sink_of(struct sink *sink)
{
    return CONTAINER_OF(sink, struct sums_sink, sink);
}

/* If DEST is a file, as after a push of one, the names are beside it. */
static bool prepare(struct sink *sink, struct span preamble, struct error *error)
{
    struct sums_sink *self = sums_sink_of(sink);

    self->list = preamble;
    self->hashers[HASH_XXH128] = hasher_create(HASH_XXH128, error);
    self->hashers[HASH_SHA256] = hasher_create(HASH_SHA256, error);

    const char *path = sink->setting.request.destination;
    struct stat status;
    bool file = stat(destination_strip_home(path), &status) == 0 && S_ISREG(status.st_mode);
    return self->hashers[HASH_XXH128] && self->hashers[HASH_SHA256] &&
           destination_open(&self->destination, path, file ? "" : NULL, USE_READ, NULL, error);
}

static bool read_through(struct sums_sink *self, const char *path, struct hasher *hasher)
{
    struct span bytes = {.length = READ_SIZE};

    if (!direct_open(&self->reader, path, 0))
        return false;
    for (uint64_t at = 0; bytes.length == READ_SIZE && !self->interrupted; at += READ_SIZE) {
        if (!direct_read(&self->reader, at, READ_SIZE, &bytes))
            return false;
        hasher_add(hasher, bytes.data, bytes.length);
        self->sink.strides++;
    }
    return true;
}

static bool exists_in_lower_case(const char *path)
{
    char lower[PATH_MAX];
    size_t length = 0;

    for (; path[length] && length < sizeof lower - 1; length++)
        lower[length] = (char)tolower((unsigned char)path[length]);
    lower[length] = '\0';
    return access(lower, F_OK) == 0;
}

static bool is_utf8(const char *path)
{
    struct buffer text = {0};

    put_utf8(&text, span_of(path));
    bool unchanged = text.failed || text.length == strlen(path);
    buffer_free(&text);
    return unchanged;
}

/* A name may really be spelt so, which is why it is not mended. NULL if nothing looks odd. */
static const char *explain_missing(const char *path)
{
    if (has_suffix(path, " ") || has_suffix(path, "\t"))
        return "the line ends in a blank, which counts as part of the name";
    if (*path == ' ' || *path == '\t')
        return "an extra blank after the checksum counts as part of the name";
    if (strstr(path, NO_BREAK_SPACE))
        return "the name holds a no-break space";
    if (!is_utf8(path))
        return "the name is not UTF-8; the list may be in another encoding";
    if (exists_in_lower_case(path))
        return "letter case counts, and the name exists in lower case";
    return strchr(path, '\\') ? "a backslash counts as part of the name; folders need /" : NULL;
}

static bool check_file(struct sums_sink *self, const struct sum *sum, struct error *error)
{
    struct finding finding = {.kind = FINDING_MISSING, .path = sum->path};
    struct phrase detail;
    struct stat status;
    struct hash hash;
    int failure = self->destination.absent ? ENOENT : stat(sum->path, &status) < 0 ? errno : 0;

    if (failure == 0 && !S_ISREG(status.st_mode)) {
        snprintf(detail.text, sizeof detail.text, "is %s, not a file",
                 kind_of_mode(status.st_mode));
        finding.kind = FINDING_WRONG_KIND;
        finding.detail = detail.text;
    } else if (failure == 0) {
        failure = read_through(self, sum->path, self->hashers[sum->kind]) ? 0 : errno;
        if (!hasher_finish(self->hashers[sum->kind], &hash, error))
            return false;
        if (failure == 0 && memcmp(hash.bytes, sum->hash.bytes, hash.length) == 0)
            return true;
        finding.kind = FINDING_CHANGED;
    }
    if (failure != 0 && failure != ENOENT && failure != ENOTDIR) {
        finding.kind = FINDING_UNREADABLE;
        finding.detail = strerrordesc_np(failure);
    }
    if (finding.kind == FINDING_MISSING && !self->destination.absent)
        finding.detail = explain_missing(sum->path);
    put_finding(&self->sink.findings, &finding);
    return true;
}

static bool finish(struct sink *sink, uint64_t blocks, uint64_t bytes, struct error *error)
{
    struct sums_sink *self = sums_sink_of(sink);

    for (struct reader list = reader_over(self->list); list.left > 0; sink->strides++) {
        struct sum sum = get_sum(&list);

        if (list.failed || self->interrupted)
            return FAIL(error, list.failed ? "the list of checksums is malformed" : "stopped");
        if (!check_file(self, &sum, error))
            return false;
    }
    return true;
}

static void interrupt(struct sink *sink)
{
    sums_sink_of(sink)->interrupted = true;
}

static void destroy(struct sink *sink, bool keep_partial)
{
    struct sums_sink *self = sums_sink_of(sink);

    destination_close(&self->destination);
    direct_free(&self->reader);
    hasher_destroy(self->hashers[HASH_XXH128]);
    hasher_destroy(self->hashers[HASH_SHA256]);
}

struct sink *sums_sink_create(const struct sink_setting *setting, struct error *error)
{
    static const struct sink_ops ops = {.prepare = prepare,
                                        .finish = finish,
                                        .status = blockless_status,
                                        .interrupt = interrupt,
                                        .destroy = destroy};

    return sink_allocate(sizeof(struct sums_sink), &blockless_store_ops, &ops, setting, error);
}
