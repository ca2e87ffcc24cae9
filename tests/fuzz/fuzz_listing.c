/*
 * Whatever listings hosts send, a merge of those that are accepted gives a manifest that a sink
 * accepts, in which each origin finds its blocks where the sink expects them. What is gathered has
 * no devices and no set-id files.
 */
#include "files/layout.h"
#include "files/merge/merge.h"
#include "files/sums.h"
#include "tests/fuzz/fuzz.h"

enum {
    HOSTS = 4,
    BLOCK_SIZE = 4096,
    HASHES = 1U << HASH_XXH128,
};

/* Few values are used, so that the hosts often agree. An entry that is refused is passed over. */
static void add_entry(struct manifest *manifest, struct reader *input)
{
    static const uint32_t modes[] = {S_IFREG | 0644, S_IFREG | 06755, S_IFDIR | 0755,
                                     S_IFDIR | 0700, S_IFLNK | 0777,  S_IFBLK | 0666,
                                     S_IFIFO | 0600, S_IFREG};
    static const char *const names[] = {"a", "b", "c", "d", "e", "..", "a/b", "f"};
    static const char *const targets[] = {"/", "a", "../b/", "/data/c/../a"};
    uint8_t first = wire_get_u8(input), second = wire_get_u8(input);
    struct entry entry = {.parent = second % 8U % manifest_count(manifest),
                          .same_as = second >> 6 == 3 ? second / 8U % 8 : NO_ENTRY,
                          .mode = modes[first % 8],
                          .flags = second == 255 ? ENTRY_LONE : 0,
                          .size = (uint64_t)(first >> 6) * 3000,
                          .name = names[first / 8 % 8],
                          .target = S_ISLNK(modes[first % 8]) ? targets[first >> 6] : ""};
    size_t length = manifest->bytes.length;
    struct error error;

    if (!manifest_add(manifest, &entry, &error))
        manifest->bytes.length = length;
}

static bool make_listing(struct listing *listing, struct reader *input)
{
    struct entry root = entry_implied_folder(ROOT_ENTRY, "");
    struct manifest manifest = {0};
    uint8_t choice = wire_get_u8(input);
    struct error error;

    root.flags = choice % 4 == 0 ? ENTRY_IMPLIED : 0;
    require(manifest_add(&manifest, &root, &error));
    for (unsigned left = choice / 4 % 16; left > 0; left--)
        add_entry(&manifest, input);
    wire_put_blob(&listing->bytes, buffer_span(&manifest.bytes));
    for (size_t i = 0; i < manifest_count(&manifest) * tree_record_size(HASHES); i++)
        wire_put_u8(&listing->bytes, i % tree_record_size(HASHES) == 1 && choice >> 7);
    if (choice >> 6 == 1)
        listing->bytes.data[wire_get_u16(input) % listing->bytes.length] = wire_get_u8(input);
    manifest_free(&manifest);
    return listing_decode(listing, HASHES, NAME_MAX + 1, &error);
}

static bool take_finding(void *context, uint32_t host, struct span finding, struct error *error)
{
    struct reader reader = reader_over(finding);

    finding_get(&reader);
    require(host < HOSTS && reader_finished(&reader));
    return true;
}

static void check_share(const struct merge *merge, const struct layout *whole, uint32_t host,
                        const struct listing *listing)
{
    const struct merge_role *role = &merge->roles[host];
    const struct piece *pieces = whole->pieces.items + layout_first_piece(whole, role->first_entry);
    struct share share = {buffer_span(&role->files), pieces->first_block, pieces->first_extent};
    struct layout own;
    struct error error;

    require(layout_build_share(&own, &listing->manifest, BLOCK_SIZE, &share, &error));
    for (size_t i = 0; i < own.pieces.count; i++) {
        const struct piece *piece = &own.pieces.items[i];

        require(piece->first_block == pieces[i].first_block && piece->length == pieces[i].length &&
                piece->first_extent == pieces[i].first_extent &&
                merge->givers.items[pieces[i].entry] == host &&
                strcmp(manifest_get(&listing->manifest, piece->entry).name,
                       manifest_get(&merge->manifest, pieces[i].entry).name) == 0);
    }
    layout_free(&own);
}

static void check_merge(const struct merge *merge, const struct merge_request *request)
{
    struct manifest received = {0};
    struct layout layout = {0};
    struct error error;

    require(manifest_decode(&received, buffer_span(&merge->manifest.bytes), &error));
    for (uint32_t index = 0; merge_gathers(request->rule) && index < manifest_count(&received);
         index++) {
        uint32_t mode = manifest_get(&received, index).mode;

        require(!S_ISBLK(mode) && !S_ISCHR(mode) &&
                (S_ISDIR(mode) || !(mode & (S_ISUID | S_ISGID))));
    }
    require(layout_build(&layout, &received, BLOCK_SIZE, &error));
    for (uint32_t host = 0; host < HOSTS; host++) {
        require(merge->roles[host].bytes == 0 || !request->hosts[host].is_lost);
        if (merge->roles[host].bytes > 0)
            check_share(merge, &layout, host, &request->listings[request->hosts[host].listing]);
    }
    layout_free(&layout);
    manifest_free(&received);
}

/* The hashes are those that make_listing gives to files. */
static void make_sums(struct buffer *sums, struct reader *input)
{
    static const char *const paths[] = {"a",  "b/a",  "./c/a/b", "/data/d",
                                        "/e", "../a", "a/../f",  "."};

    for (unsigned left = wire_get_u8(input) % 4; left > 0; left--) {
        uint8_t choice = wire_get_u8(input);
        struct sum sum = {HASH_XXH128, .hash.length = hash_length(HASH_XXH128),
                          .path = paths[choice % 8]};

        sum.hash.bytes[0] = choice >> 7;
        sum_put(sums, &sum);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const enum merge_rule rules[] = {MERGE_APART,    MERGE_TOGETHER, MERGE_UNION,
                                            MERGE_MAJORITY, MERGE_SUMS,     MERGE_COMPARE};
    static const char *const names[HOSTS] = {"n1", "n2", "n3", "n4"};
    static const uint32_t ring[HOSTS] = {2, 0, 3, 1};
    struct reader input = reader_over((struct span){data, size});
    struct listing listings[HOSTS] = {0};
    struct merge_host hosts[HOSTS];
    struct file_id copies[HOSTS];
    struct buffer sums = {0};
    struct merge merge = {0};
    struct error error;
    struct merge_request request = {.rule = rules[wire_get_u8(&input) % COUNT_OF(rules)],
                                    .hosts = hosts,
                                    .host_count = HOSTS,
                                    .ring = ring,
                                    .listings = listings,
                                    .listing_count = HOSTS,
                                    .path = "/data",
                                    .names_needs = true,
                                    .report = take_finding};

    for (uint32_t host = 0; host < HOSTS; host++) {
        uint8_t choice = wire_get_u8(&input);
        uint32_t listing = host > 0 && choice % 2                  ? hosts[host - 1].listing
                           : make_listing(&listings[host], &input) ? host
                                                                   : NO_LISTING;

        copies[host] = (struct file_id){.kernel = choice / 2U % 2, .is_local = choice / 4 % 2};
        hosts[host] = (struct merge_host){names[host], listing, choice >= 224,
                                          choice / 8 % 2 ? &copies[host] : NULL};
    }
    make_sums(&sums, &input);
    request.sums = buffer_span(&sums);
    if (merge_listings(&merge, &request, &error) && !merge.found_nothing)
        check_merge(&merge, &request);
    merge_free(&merge);
    buffer_free(&sums);
    for (uint32_t host = 0; host < HOSTS; host++)
        listing_free(&listings[host]);
    return 0;
}
