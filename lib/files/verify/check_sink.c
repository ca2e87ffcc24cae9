/* Compares a file tree with the source's checksums, and changes nothing. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "base/crew.h"
#include "base/io.h"
#include "base/workers.h"
#include "files/content.h"
#include "files/direct.h"
#include "files/layout.h"
#include "files/write/extras.h"
#include "files/write/slips.h"
#include "files/write/versions.h"

#define WHOLE_READ_SIZE MIB

/* Blocks arrive nearly in order, so a range's neighbour is among the last few. */
enum {
    NEIGHBOURS_SEARCHED = 128
};

struct difference {
    uint32_t entry;
    int failure; /* The errno of a read, or 0. */
    struct segment range;
};

struct check_sink {
    struct sink sink;
    struct placement placement;
    struct layout layout;
    struct direct_reader readers[WORKERS_MAX];
    uint32_t open_entries[WORKERS_MAX]; /* The entry whose file each reader has. */

    pthread_mutex_t lock; /* It guards `differences`. */
    ARRAY(struct difference) differences;
};

static struct check_sink *check_sink_of(struct block_io *io)
{
    return CONTAINER_OF(io, struct check_sink, sink.io);
}

static bool record_difference(struct check_sink *self, struct difference found, struct error *error)
{
    bool joined = false;

    pthread_mutex_lock(&self->lock);
    for (size_t back = 1; !joined && back <= MIN(self->differences.count, NEIGHBOURS_SEARCHED);
         back++) {
        struct difference *earlier = &self->differences.items[self->differences.count - back];

        joined = earlier->entry == found.entry && earlier->failure == found.failure &&
                 earlier->range.offset + earlier->range.length == found.range.offset;
        if (joined)
            earlier->range.length += found.range.length;
    }
    bool ok = joined || ARRAY_PUSH(&self->differences, found, error);
    pthread_mutex_unlock(&self->lock);
    return ok;
}

static void shape(struct block_io *io, struct block *block)
{
    layout_shape(&check_sink_of(io)->layout, block);
}

/* Answers carry only checksums, and those come from the ledger. */
static bool read_block(struct block_io *io, unsigned worker, struct block *block, uint8_t *scratch,
                       struct error *error)
{
    return true;
}

/* A download's file of another size is known to differ, so nothing of it is downloaded to see
 * where. */
static bool needs_no_sums(const struct check_sink *self, uint32_t entry)
{
    enum found found = self->placement.states[entry].found;

    return found == FOUND_TRUSTED ||
           (self->sink.config.request.is_download && found < FOUND_SAME_SIZE);
}

static void hash_old(struct block_io *io, unsigned worker, struct block *block,
                     struct old_extent *old, uint8_t *scratch)
{
    struct check_sink *self = check_sink_of(io);
    struct place places[BLOCK_EXTENTS_MAX];
    struct error ignored;

    if (layout_locate(&self->layout, block, places, &ignored))
        for (uint32_t i = 0; i < block->count; i++)
            if (needs_no_sums(self, places[i].entry))
                old[i] = (struct old_extent){.versions = block_version_bit(0), .is_trusted = true};
}

static bool compare_extent(struct check_sink *self, unsigned worker, struct place place,
                           const struct extent *extent, struct error *error)
{
    struct direct_reader *reader = &self->readers[worker];
    struct difference difference = {place.entry, 0, {place.offset, extent->length}};
    struct span bytes;

    bool opened = (reader->is_open && self->open_entries[worker] == place.entry) ||
                  direct_use(reader, placement_open_entry(&self->placement, place.entry, NAME_FINAL,
                                                          O_RDONLY));
    self->open_entries[worker] = place.entry;
    if (!opened || !direct_read(reader, place.offset, extent->length, &bytes))
        difference.failure = errno;
    else if (checksum_equal(checksum_of(bytes.data, bytes.length), extent->sum))
        return true;
    return record_difference(self, difference, error);
}

static bool write_block(struct block_io *io, unsigned worker, struct block *block,
                        struct error *error)
{
    struct check_sink *self = check_sink_of(io);
    struct place places[BLOCK_EXTENTS_MAX];

    if (!layout_locate(&self->layout, block, places, error))
        return false;
    for (uint32_t i = 0; i < block->count; i++)
        if (block->extents[i].state != EXTENT_TRUSTED &&
            entry_is_old(&self->placement.states[places[i].entry]) &&
            !compare_extent(self, worker, places[i], &block->extents[i], error))
            return false;
    return true;
}

static void report(struct check_sink *self, uint32_t index, struct finding finding)
{
    struct path path;

    finding.path = placement_path(&self->placement, index, NAME_FINAL, &path);
    finding_put(&self->sink.findings, &finding);
}

static bool check_holes(struct check_sink *self, uint32_t index, const struct entry *entry,
                        struct error *error)
{
    struct difference difference = {.entry = index};
    int fd = placement_open_entry(&self->placement, index, NAME_FINAL, O_RDONLY);
    bool ok = true;

    while (ok && difference.failure == 0) {
        if (fd < 0 || !content_find_data_in_holes(fd, entry,
                                                  difference.range.offset + difference.range.length,
                                                  &difference.range, &self->sink.progress_count))
            difference.failure = errno;
        else if (difference.range.length == 0)
            break;
        ok = record_difference(self, difference, error);
    }
    io_close(&fd);
    return ok;
}

static bool is_linked_to_first(const struct placement *placement, uint32_t index,
                               const struct entry *entry)
{
    const struct entry_state *first = &placement->states[entry->same_as],
                             *own = &placement->states[index];

    return entry_is_old(first) && first->stamp.inode == own->stamp.inode &&
           first->stamp.outline == own->stamp.outline;
}

/* Returns what differs in an old entry of the right kind, apart from content, or NULL. */
static const char *describe_change(const struct placement *placement, uint32_t index,
                                   const struct entry *entry)
{
    if (S_ISREG(entry->mode))
        return entry->same_as == NO_ENTRY || is_linked_to_first(placement, index, entry)
                   ? NULL
                   : "has lost its hard link";
    if (placement->states[index].found >= FOUND_SAME_SIZE)
        return NULL;
    return S_ISLNK(entry->mode) ? "points elsewhere" : "is another device";
}

static bool inspect(struct check_sink *self, uint32_t index, struct error *error)
{
    struct placement *placement = &self->placement;
    struct entry entry = manifest_get(&placement->manifest, index);
    struct stat old;
    struct phrase detail;
    const char *change;
    bool has_extras = false;

    if (!placement_inspect(placement, index, &entry, &old, error) ||
        (self->sink.config.request.dry_run &&
         !extras_check_replaceable(placement, index, &entry, &old, EXTRAS_REPORT, error)))
        return false;
    if (placement->states[index].found == FOUND_CLASH) {
        snprintf(detail.text, sizeof detail.text, "is %s, not %s", manifest_kind_name(old.st_mode),
                 manifest_kind_name(entry.mode));
        report(self, index, (struct finding){.kind = FINDING_WRONG_KIND, .detail = detail.text});
    } else if (placement->states[index].found == FOUND_NOTHING) {
        if (placement_owns_folder(placement, index))
            report(self, index, (struct finding){.kind = FINDING_MISSING});
    } else if (S_ISDIR(entry.mode)) {
        return extras_handle(placement, index, EXTRAS_REPORT, &has_extras, error);
    } else if ((change = describe_change(placement, index, &entry))) {
        report(self, index, (struct finding){.kind = FINDING_CHANGED, .detail = change});
    }
    return true;
}

/* Sets `*failure` to the errno with which the file could not be read, if any. */
static void hash_whole(struct check_sink *self, unsigned thread, uint32_t index,
                       struct published_check *check, int *failure)
{
    struct direct_reader *reader = &self->readers[thread];
    struct span bytes = {.length = WHOLE_READ_SIZE};
    bool ok =
        direct_use(reader, placement_open_entry(&self->placement, index, NAME_FINAL, O_RDONLY));

    self->open_entries[thread] = index;
    for (uint64_t at = 0; ok && bytes.length == WHOLE_READ_SIZE && !self->sink.cancelled;
         at += WHOLE_READ_SIZE, self->sink.progress_count++)
        if ((ok = direct_read(reader, at, WHOLE_READ_SIZE, &bytes)))
            published_check_add(check, bytes);
    if (!ok)
        *failure = errno;
}

/* A file whose published hash has settled the matter counts as trusted from then on. */
static bool compare_published(void *context, unsigned thread, uint64_t number, struct error *error)
{
    struct check_sink *self = context;
    uint32_t index = (uint32_t)number;
    struct entry_state *state = &self->placement.states[index];
    struct published published = manifest_get_published(&self->placement.manifest, index);
    uint64_t size = manifest_get(&self->placement.manifest, index).size;
    struct difference difference = {index, 0, {0, size}};
    struct published_check check;
    bool matches = false;

    if (state->found != FOUND_SAME_SIZE || published.form == PUBLISHED_NO_HASH)
        return true;

    bool ok = published_check_begin(&check, &published, size, error);
    if (ok)
        hash_whole(self, thread, index, &check, &difference.failure);
    ok = ok && published_check_finish(&check, &matches, error);
    published_check_free(&check);
    if (!ok || (!matches && published.is_doubtful))
        return ok;
    state->found = FOUND_TRUSTED;
    return matches || record_difference(self, difference, error);
}

static bool prepare(struct sink *sink, struct error *error)
{
    struct check_sink *self = check_sink_of(&sink->io);
    struct placement *placement = &self->placement;

    if (!placement_init(placement, sink, error) ||
        !placement_open(placement, sink->config.request.dry_run ? USE_TRY : USE_READ, error) ||
        (placement->base->is_open && !versions_open_folders(placement, error)))
        return false;
    slips_warn(placement);
    for (uint32_t index = 0; index < manifest_count(&placement->manifest); index++)
        if (!inspect(self, index, error))
            return false;
    return (!sink->config.request.is_download ||
            crew_for(sink->config.threads, manifest_count(&placement->manifest), compare_published,
                     self, error)) &&
           layout_build(&self->layout, &placement->manifest, sink->config.block_size, error);
}

static int compare_differences(const void *left_item, const void *right_item)
{
    const struct difference *left = left_item, *right = right_item;
    int order = number_compare(left->entry, right->entry);

    return order ? order : number_compare(left->range.offset, right->range.offset);
}

static bool report_file(struct check_sink *self, const struct difference *differences, size_t count,
                        struct error *error)
{
    struct buffer ranges = {0};
    struct segment joined = differences[0].range;
    struct finding finding = {.kind = FINDING_CHANGED};

    for (size_t i = 0, written = 0; i < count; i++) {
        struct segment next = differences[i].range;

        if (differences[i].failure)
            finding = (struct finding){.kind = FINDING_UNREADABLE,
                                       .detail = error_describe(differences[i].failure)};
        if (next.offset > joined.offset + joined.length && ++written < FINDING_RANGES_MAX) {
            segment_put(&ranges, joined);
            joined = next;
        }
        joined.length = MAX(joined.length, next.offset + next.length - joined.offset);
    }
    segment_put(&ranges, joined);
    finding.ranges = buffer_span(&ranges);
    report(self, differences[0].entry, finding);

    bool ok = !ranges.failed || FAIL_MEMORY(error);
    buffer_free(&ranges);
    return ok;
}

/* Compares what no block covers: the holes, and whatever lies past the shorter of the two ends. */
static bool check_outline(struct check_sink *self, uint32_t index, const struct entry *entry,
                          struct error *error)
{
    struct stat status;

    if ((entry->flags & ENTRY_SPARSE) && !check_holes(self, index, entry, error))
        return false;
    if (self->placement.states[index].found >= FOUND_SAME_SIZE)
        return true;
    if (!placement_stat(&self->placement, index, NAME_FINAL, &status))
        return record_difference(self, (struct difference){index, errno, {0, entry->size}}, error);

    uint64_t shorter = MIN((uint64_t)status.st_size, entry->size);
    uint64_t longer = MAX((uint64_t)status.st_size, entry->size);
    return shorter == longer ||
           record_difference(self, (struct difference){index, 0, {shorter, longer - shorter}},
                             error);
}

static bool finish(struct sink *sink, uint64_t blocks, uint64_t bytes, struct error *error)
{
    struct check_sink *self = check_sink_of(&sink->io);
    const struct placement *placement = &self->placement;

    for (uint32_t index = 0; index < manifest_count(&placement->manifest); index++) {
        struct entry entry = manifest_get(&placement->manifest, index);

        if (entry.flags & ENTRY_STREAM)
            entry.size = bytes;
        if (entry_has_content(&entry) && entry_is_old(&placement->states[index]) &&
            placement->states[index].found != FOUND_TRUSTED &&
            !check_outline(self, index, &entry, error))
            return false;
    }

    struct difference *all = self->differences.items;
    if (self->differences.count > 0)
        qsort(all, self->differences.count, sizeof *all, compare_differences);
    for (size_t first = 0, end = 0; first < self->differences.count; first = end) {
        while (end < self->differences.count && all[end].entry == all[first].entry)
            end++;
        if (!report_file(self, all + first, end - first, error))
            return false;
    }
    return true;
}

static enum sink_state get_status(struct sink *sink, struct sink_status *status,
                                  struct error *error)
{
    *status = (struct sink_status){.room = check_sink_of(&sink->io)->layout.blocks,
                                   .has_old_content = sink->config.request.quick ||
                                                      sink->config.request.is_download};
    return SINK_WORKING;
}

static void destroy(struct sink *sink, bool keep_partial)
{
    struct check_sink *self = check_sink_of(&sink->io);

    for (size_t worker = 0; worker < WORKERS_MAX; worker++)
        direct_free(&self->readers[worker]);
    placement_free(&self->placement);
    layout_free(&self->layout);
    free(self->differences.items);
}

struct sink *check_sink_create(const struct sink_config *config, struct error *error)
{
    static const struct block_io_ops io_ops = {
        .shape = shape, .read = read_block, .hash_old = hash_old, .write = write_block};
    static const struct sink_ops ops = {
        .prepare = prepare, .finish = finish, .status = get_status, .destroy = destroy};
    struct check_sink *self = sink_allocate(sizeof *self, &io_ops, &ops, config, error);

    if (!self)
        return NULL;
    self->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    return &self->sink;
}
