#include "files/tree_sums.h"

#include <errno.h>
#include <string.h>

#include "base/crew.h"
#include "base/io.h"
#include "base/workers.h"
#include "files/page_cache.h"
#include "files/sums.h"

#define CHUNK_SIZE (256 * KIB)

/* What a thread needs. It gets that with its first file. */
struct hashing_tools {
    struct hasher *hasher;
    uint8_t *chunk;
    struct buffer path;
};

struct hashing {
    const struct tree *tree;
    struct source *source;
    size_t hash_length;
    uint8_t *hashes; /* It has room for one for each entry. */
    uint64_t lead;   /* How far each thread has its file fetched ahead. */
    struct hashing_tools tools[WORKERS_MAX];
};

static bool hash_content(const struct hashing *hashing, struct hashing_tools *tools, int fd,
                         uint64_t size)
{
    struct source *source = hashing->source;
    uint64_t fetched = CHUNK_SIZE;
    ssize_t count = -1;

    for (uint64_t at = 0; !source->cancelled; at += (uint64_t)count, source->progress_count++) {
        uint64_t wanted = MIN(at + hashing->lead, size);

        if (hashing->lead > 0 && wanted > fetched) {
            page_cache_fetch(fd, (struct segment){fetched, wanted - fetched});
            fetched = wanted;
        }
        count = io_read_at(fd, tools->chunk, CHUNK_SIZE, at);
        if (count < 0)
            return false;
        hasher_add(tools->hasher, tools->chunk, (size_t)count);
        if ((size_t)count < CHUNK_SIZE)
            return true;
    }
    errno = ECANCELED;
    return false;
}

static bool hash_entry(void *context, unsigned thread, uint64_t item, struct error *error)
{
    struct hashing *hashing = context;
    struct hashing_tools *tools = &hashing->tools[thread];
    uint32_t index = (uint32_t)item;
    struct entry entry = manifest_get(&hashing->tree->manifest, index);
    struct stat status;
    struct hash hash;

    hashing->source->progress_count++;
    if (!entry_has_content(&entry))
        return true;
    if (!tools->hasher &&
        !(tools->hasher = hasher_create(hashing->source->config.sums_kind, error)))
        return false;
    if (!tools->chunk && !(tools->chunk = memory_allocate(CHUNK_SIZE, 1, error)))
        return false;

    int fd = tree_open(hashing->tree, index, &tools->path);
    bool ok =
        (fd >= 0 && hash_content(hashing, tools, fd, entry.size) && fstat(fd, &status) == 0) ||
        tree_fail_to_read(&tools->path, error);
    io_close(&fd);
    if (!ok || !tree_check_unchanged(hashing->tree, index, &status, error) ||
        !hasher_finish(tools->hasher, &hash, error))
        return false;
    memcpy(hashing->hashes + index * hashing->hash_length, hash.bytes, hashing->hash_length);
    return true;
}

/* A hard link gets the hash of its first name, as the hosts give it that one's content. */
static bool list_sums(const struct hashing *hashing, struct error *error)
{
    const struct manifest *manifest = &hashing->tree->manifest;
    struct source *source = hashing->source;
    struct sum sum = {.kind = source->config.sums_kind, .hash.length = hashing->hash_length};
    struct path path;

    source->sums.length = 0;
    for (uint32_t index = 0; index < manifest_count(manifest); index++) {
        struct entry entry = manifest_get(manifest, index);
        uint32_t first = entry.same_as == NO_ENTRY ? index : entry.same_as;

        if (!S_ISREG(entry.mode))
            continue;
        memcpy(sum.hash.bytes, hashing->hashes + first * sum.hash.length, sum.hash.length);
        sum.path = manifest_path(manifest, index, &path);
        sum_put(&source->sums, &sum);
    }
    return !source->sums.failed || FAIL_MEMORY(error);
}

bool tree_sums_compute(const struct tree *tree, struct source *source, struct error *error)
{
    unsigned threads = tree_threads(tree, source->config.threads);
    uint32_t count = manifest_count(&tree->manifest);
    struct hashing hashing = {.tree = tree,
                              .source = source,
                              .hash_length = hash_length(source->config.sums_kind),
                              .lead = tree->has_remote ? READ_AHEAD_DEPTH : 0};

    hashing.hashes = memory_allocate(count, hashing.hash_length, error);
    bool ok = hashing.hashes &&
              crew_for(MIN(threads, COUNT_OF(hashing.tools)), count, hash_entry, &hashing, error) &&
              list_sums(&hashing, error);
    for (size_t i = 0; i < COUNT_OF(hashing.tools); i++) {
        hasher_destroy(hashing.tools[i].hasher);
        free(hashing.tools[i].chunk);
        buffer_free(&hashing.tools[i].path);
    }
    free(hashing.hashes);
    return ok;
}
