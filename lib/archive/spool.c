#include "archive/spool.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/io.h"
#include "files/content.h"

#define BATCH_SIZE (2 * SPOOL_SMALL_FILE_MAX)

enum {
    BATCHES_PER_THREAD = 2, /* One is written while the next is filled. */
    FOLDERS_MAX = 64,       /* Each takes a descriptor. */
};

/* Small files from one run of entries, and so for one folder. */
struct batch {
    uint32_t run;
    struct buffer files; /* For each: its entry's number, its member's name, and a blob. */
};

struct spool {
    struct spool_config config;
    struct beneath *folders; /* Each is made when its first file comes. */
    unsigned folder_count;
    ARRAY(bool) linked; /* It grows only as far as it is needed. */

    struct crew *crew;     /* Its tasks are the batches. */
    struct batch *batches; /* A ring, whose buffers are allocated on first use. */
    unsigned batch_count;
    uint64_t written;   /* The batches below this are known to be written. */
    uint64_t submitted; /* The batches below this have gone to the crew. */
    bool is_filling;    /* The batch after those has files. */
};

struct phrase spool_name(uint32_t index)
{
    struct phrase name;

    snprintf(name.text, sizeof name.text, "%u", index);
    return name;
}

struct beneath *spool_folder(struct spool *spool, uint32_t index)
{
    return &spool->folders[index / SPOOL_RUN_LENGTH % spool->folder_count];
}

static struct batch *batch_of(const struct spool *spool, uint64_t number)
{
    return &spool->batches[number % spool->batch_count];
}

static bool make_room(const struct spool *spool)
{
    return spool->config.make_room(spool->config.context);
}

static bool make_folder_for(struct spool *spool, uint32_t index, struct error *error)
{
    struct beneath *folder = spool_folder(spool, index);

    if (folder->is_open)
        return true;

    struct phrase name = spool_name((uint32_t)(folder - spool->folders));
    int parent = spool->config.folder;
    bool made = mkdirat(parent, name.text, S_IRWXU) == 0 ||
                (make_room(spool) && mkdirat(parent, name.text, S_IRWXU) == 0);
    int fd = made ? folder_open(parent, name.text) : -1;
    if (fd < 0)
        return FAIL_ERRNO(error, "cannot create it");
    beneath_init(folder, fd, spool->config.progress_count);
    return true;
}

/* The disk may be full just now, while another thread is making room. */
static int open_file(struct spool *spool, uint32_t index, int flags, struct error *error)
{
    struct beneath *folder = spool_folder(spool, index);
    struct phrase name = spool_name(index);
    int fd = beneath_open(folder, name.text, O_WRONLY | flags, 0600);

    if (fd < 0 && make_room(spool))
        fd = beneath_open(folder, name.text, O_WRONLY | flags, 0600);
    if (fd < 0)
        error_set_errno(error, "cannot create it");
    return fd;
}

int spool_open(struct spool *spool, uint32_t index, int flags, struct error *error)
{
    return make_folder_for(spool, index, error) ? open_file(spool, index, flags, error) : -1;
}

/* A file is written from its start to its end, so zeros at the end of the bytes must make it
 * longer. */
static bool write_bytes(const struct spool *spool, int fd, struct span bytes, uint64_t offset)
{
    if (!spool->config.sparse)
        return io_write_at(fd, bytes.data, bytes.length, offset);
    return content_write(fd, bytes, offset, ZEROS_SKIPPED) &&
           (bytes.length == 0 || bytes.data[bytes.length - 1] != 0 ||
            ftruncate(fd, (off_t)(offset + bytes.length)) == 0);
}

bool spool_write(struct spool *spool, int fd, struct span bytes, uint64_t offset,
                 struct error *error)
{
    if (!write_bytes(spool, fd, bytes, offset) &&
        !(make_room(spool) && write_bytes(spool, fd, bytes, offset)))
        return FAIL_ERRNO(error, "cannot write it");
    ++*spool->config.progress_count;
    return true;
}

static bool write_file(struct spool *spool, uint32_t index, struct span content,
                       struct error *error)
{
    int fd = open_file(spool, index, O_CREAT | O_EXCL, error);

    if (fd >= 0 && spool_write(spool, fd, content, 0, error))
        return close(fd) == 0 || FAIL_ERRNO(error, "cannot write it");
    io_close(&fd);
    return false;
}

static bool write_batch(void *context, unsigned thread, uint64_t number, struct error *error)
{
    struct spool *spool = context;

    for (struct reader files = reader_over(buffer_span(&batch_of(spool, number)->files));
         files.left > 0;) {
        uint32_t index = wire_get_u32(&files);
        const char *member = wire_get_string(&files);

        if (*spool->config.cancelled)
            return FAIL(error, "stopped");
        if (!write_file(spool, index, wire_get_blob(&files), error))
            return FAIL_WITHIN(error, "%s", member);
    }
    return true;
}

struct spool *spool_create(const struct spool_config *config, struct error *error)
{
    struct spool *spool = memory_allocate(1, sizeof *spool, error);

    if (!spool)
        return NULL;
    spool->config = *config;
    spool->batch_count = BATCHES_PER_THREAD * config->threads;
    spool->folder_count = MIN(spool->batch_count, FOLDERS_MAX);
    spool->folders = memory_allocate(spool->folder_count, sizeof *spool->folders, error);
    spool->batches = memory_allocate(spool->batch_count, sizeof *spool->batches, error);
    spool->crew = crew_create(config->threads, write_batch, spool, error);
    if (spool->folders && spool->batches && spool->crew)
        return spool;
    spool_destroy(spool);
    return NULL;
}

static void stop_writing(struct spool *spool)
{
    crew_destroy(spool->crew);
    for (unsigned i = 0; spool->batches && i < spool->batch_count; i++)
        free(spool->batches[i].files.data);
    free(spool->batches);
    spool->crew = NULL;
    spool->batches = NULL;
}

void spool_destroy(struct spool *spool)
{
    if (!spool)
        return;
    stop_writing(spool);
    for (unsigned i = 0; spool->folders && i < spool->folder_count; i++)
        beneath_free(&spool->folders[i]);
    free(spool->folders);
    free(spool->linked.items);
    free(spool);
}

static void submit_batch(struct spool *spool)
{
    if (!spool->is_filling)
        return;
    spool->is_filling = false;
    spool->submitted++;
    crew_add(spool->crew, 1);
}

static bool await_batches(struct spool *spool, uint64_t count, struct error *error)
{
    if (count > spool->submitted)
        submit_batch(spool);
    if (!crew_wait(spool->crew, count, error))
        return false;
    spool->written = MAX(spool->written, count);
    return true;
}

/* Waits for no more than it must, since some archives are full of links or of repeated names. */
static bool await_file(struct spool *spool, uint32_t index, struct error *error)
{
    for (uint64_t count = spool->submitted + spool->is_filling; count > spool->written; count--)
        if (batch_of(spool, count - 1)->run == index / SPOOL_RUN_LENGTH)
            return await_batches(spool, count, error);
    return true;
}

bool spool_drain(struct spool *spool, struct error *error)
{
    return await_batches(spool, spool->submitted + spool->is_filling, error);
}

bool spool_finish(struct spool *spool, struct error *error)
{
    bool ok = spool_drain(spool, error);

    stop_writing(spool);
    return ok;
}

static bool begin_batch(struct spool *spool, uint32_t index, struct error *error)
{
    submit_batch(spool);

    struct batch *batch = batch_of(spool, spool->submitted);
    uint64_t out_of_ring = spool->submitted - MIN(spool->submitted, spool->batch_count - 1);
    if (!await_batches(spool, out_of_ring, error) || !make_folder_for(spool, index, error))
        return false;

    void *storage = batch->files.data ? batch->files.data : memory_allocate(1, BATCH_SIZE, error);
    if (!storage)
        return false;
    *batch = (struct batch){index / SPOOL_RUN_LENGTH, buffer_over(storage, BATCH_SIZE)};
    spool->is_filling = true;
    return true;
}

bool spool_put(struct spool *spool, uint32_t index, const char *member, struct span content,
               struct error *error)
{
    size_t size = 2 * sizeof(uint32_t) + strlen(member) + 1 + content.length;
    const struct batch *batch = batch_of(spool, spool->submitted);

    /* A name can be padded to any length with "./". */
    if (size > BATCH_SIZE)
        return make_folder_for(spool, index, error) && write_file(spool, index, content, error);
    if ((!spool->is_filling || batch->run != index / SPOOL_RUN_LENGTH ||
         batch->files.length + size > BATCH_SIZE) &&
        !begin_batch(spool, index, error))
        return false;

    struct buffer *files = &batch_of(spool, spool->submitted)->files;
    wire_put_u32(files, index);
    wire_put_string(files, member);
    wire_put_blob(files, content);
    return !files->failed || FAIL_MEMORY(error);
}

bool spool_link(struct spool *spool, uint32_t first, uint32_t index, struct error *error)
{
    while (spool->linked.count <= MAX(first, index))
        if (!ARRAY_PUSH(&spool->linked, false, error))
            return false;
    spool->linked.items[first] = spool->linked.items[index] = true;
    return await_file(spool, first, error) && make_folder_for(spool, index, error) &&
           (beneath_link(spool_folder(spool, index), spool_folder(spool, first)->fd,
                         spool_name(first).text, spool_name(index).text, 0) ||
            FAIL_ERRNO(error, "cannot make the hard link"));
}

bool spool_is_linked(const struct spool *spool, uint32_t index)
{
    return index < spool->linked.count && spool->linked.items[index];
}

bool spool_remove(struct spool *spool, uint32_t index, struct error *error)
{
    struct beneath *folder = spool_folder(spool, index);

    return await_file(spool, index, error) &&
           (!folder->is_open || beneath_unlink(folder, spool_name(index).text, 0) ||
            errno == ENOENT || FAIL_ERRNO(error, "cannot replace it"));
}
