#include "files/listing.h"

#include "base/bits.h"
#include "files/hidden.h"

static size_t record_size(unsigned kinds)
{
    return kinds ? tree_record_size(kinds) : 0;
}

bool listing_make(struct listing *listing, const struct hashing_request *request,
                  struct error *error)
{
    const struct manifest *manifest = &request->tree->manifest;
    size_t length = manifest_count(manifest) * record_size(request->kinds);

    listing->kinds = request->kinds;
    wire_put_blob(&listing->bytes, buffer_span(&manifest->bytes));

    uint8_t *records = buffer_reserve(&listing->bytes, length + 1);
    if (!records)
        return FAIL_MEMORY(error);
    memset(records, 0, length);
    listing->bytes.length += length;
    listing->records = (struct span){records, length};
    return request->kinds == 0 || tree_hash(request, records, error);
}

/* A walk gives none of these, and the sinks rely on that. */
static bool check_entry(const struct manifest *manifest, uint32_t index, size_t prefix_length,
                        struct error *error)
{
    struct entry entry = manifest_get(manifest, index);
    unsigned allowed = index == ROOT_ENTRY ? ENTRY_IMPLIED : ENTRY_SPARSE | ENTRY_LONE;
    uint32_t lock_id;

    if ((entry.flags & ~allowed) || strlen(entry.target) >= PATH_MAX ||
        ((entry.flags & ENTRY_LONE) && (manifest_count(manifest) != 2 || S_ISDIR(entry.mode))))
        return FAIL(error, "its list of files is malformed");
    if (hidden_parse(entry.name, &lock_id) != HIDDEN_NOT)
        return FAIL(error, "its list of files has %s, a name that only a push may use", entry.name);
    return manifest->entries.items[index].path_length + prefix_length <= MANIFEST_PATH_MAX ||
           FAIL(error, "%s: the path would be longer than the limit of %d bytes", entry.name,
                MANIFEST_PATH_MAX);
}

bool listing_decode(struct listing *listing, unsigned kinds, size_t prefix_length,
                    struct error *error)
{
    struct reader reader = reader_over(buffer_span(&listing->bytes));

    if (!manifest_decode(&listing->manifest, wire_get_blob(&reader), error))
        return false;
    listing->kinds = kinds;
    listing->records =
        wire_get_span(&reader, manifest_count(&listing->manifest) * record_size(kinds));
    if (!reader_finished(&reader))
        return FAIL(error, "its list of files is malformed");
    for (uint32_t index = 0; index < manifest_count(&listing->manifest); index++)
        if (!check_entry(&listing->manifest, index, prefix_length, error))
            return false;
    return true;
}

void listing_free(struct listing *listing)
{
    manifest_free(&listing->manifest);
    buffer_free(&listing->bytes);
    *listing = (struct listing){0};
}

struct span listing_record(const struct listing *listing, uint32_t index)
{
    size_t size = record_size(listing->kinds);

    return (struct span){listing->records.data + index * size, size};
}

int listing_read_failure(const struct listing *listing, uint32_t index)
{
    return listing->kinds ? *listing_record(listing, index).data : 0;
}

struct span listing_hash(const struct listing *listing, uint32_t index, enum hash_kind kind)
{
    return (struct span){listing_record(listing, index).data +
                             tree_record_offset(listing->kinds, kind),
                         hash_length(kind)};
}

/* A file that is gone counts too, and reading it will say so. */
static bool find_touched(const struct hashing_request *request, uint8_t *touched)
{
    const struct tree *tree = request->tree;
    struct buffer path = {0};
    struct stat status;
    bool found = false;

    for (uint32_t index = 0; index < manifest_count(&tree->manifest); index++) {
        ++*request->progress_count;
        if (!bits_has(request->only, index) ||
            (stat(tree_source_path(tree, index, &path), &status) == 0 &&
             stamp_compare(tree->stamps.items[index], stamp_of(&status)) == STAMP_SAME))
            continue;
        bits_add(touched, index);
        found = true;
    }
    buffer_free(&path);
    return found;
}

static bool compare_again(const struct listing *listing, const struct hashing_request *request,
                          struct error *error)
{
    uint32_t count = manifest_count(&request->tree->manifest);
    size_t size = record_size(listing->kinds);
    uint8_t *records = memory_allocate(count, size, error);
    bool ok = records && tree_hash(request, records, error);
    struct buffer path = {0};

    for (uint32_t index = 0; ok && index < count; index++)
        if (bits_has(request->only, index) &&
            !span_equal(listing_record(listing, index),
                        (struct span){records + index * size, size}))
            ok = FAIL(error, "%s: changed while it was being sent",
                      tree_source_path(request->tree, index, &path));
    buffer_free(&path);
    free(records);
    return ok;
}

bool listing_confirm(const struct listing *listing, const struct hashing_request *request,
                     struct error *error)
{
    size_t size = bits_size(manifest_count(&request->tree->manifest));
    struct hashing_request again = *request;

    if (listing->kinds == 0)
        return true;

    uint8_t *touched = memory_allocate(size, 1, error);
    again.only = (struct span){touched, size};

    bool ok = touched && (!find_touched(request, touched) || compare_again(listing, &again, error));
    free(touched);
    return ok;
}
