#include "job/merged_findings.h"

#include <string.h>

#include "base/bits.h"

static size_t host_set_size(const struct findings *findings)
{
    return bits_size(findings->host_count);
}

static struct reader reader_at(const struct findings *findings, size_t offset)
{
    offset += host_set_size(findings);
    return reader_over(
        (struct span){findings->records.data + offset, findings->records.length - offset});
}

static bool find_or_add(struct findings *findings, struct span finding, size_t *offset,
                        struct error *error)
{
    uint32_t hash = lookup_hash(finding, 0), index;

    for (struct lookup_cursor cursor = lookup_start(&findings->index, hash);
         lookup_next(&cursor, &index);) {
        struct reader known = reader_at(findings, *offset = findings->offsets.items[index]);

        /* The wire form delimits itself, so a record that starts with it is that finding. */
        if (known.left >= finding.length && memcmp(known.at, finding.data, finding.length) == 0)
            return true;
    }
    *offset = findings->records.length;
    for (size_t i = 0; i < host_set_size(findings); i++)
        wire_put_u8(&findings->records, 0);
    buffer_append(&findings->records, finding.data, finding.length);
    if (findings->records.failed)
        return FAIL_MEMORY(error);
    return ARRAY_PUSH(&findings->offsets, *offset, error) &&
           lookup_add(&findings->index, hash, (uint32_t)findings->offsets.count - 1, error);
}

bool findings_add(struct findings *findings, size_t host, struct span list, struct error *error)
{
    for (struct reader reader = reader_over(list); reader.left > 0;) {
        struct span finding = {reader.at, reader.left};
        size_t offset;

        finding_get(&reader);
        if (reader.failed)
            return FAIL(error, "the agent sent a malformed finding");
        finding.length -= reader.left;
        if (!find_or_add(findings, finding, &offset, error))
            return false;
        bits_add(findings->records.data + offset, host);
    }
    return true;
}

void findings_free(struct findings *findings)
{
    buffer_free(&findings->records);
    free(findings->offsets.items);
    lookup_free(&findings->index);
}

struct finding findings_get(const struct findings *findings, size_t index)
{
    struct reader reader = reader_at(findings, findings->offsets.items[index]);

    return finding_get(&reader);
}

struct span findings_hosts(const struct findings *findings, size_t index)
{
    return (struct span){findings->records.data + findings->offsets.items[index],
                         host_set_size(findings)};
}

bool findings_has(const struct findings *findings, size_t index, size_t host)
{
    return bits_has(findings_hosts(findings, index), host);
}

static int compare_paths(const void *left_offset, const void *right_offset, void *findings)
{
    struct reader left = reader_at(findings, *(const size_t *)left_offset);
    struct reader right = reader_at(findings, *(const size_t *)right_offset);
    int order = strcmp(finding_get(&left).path, finding_get(&right).path);

    return order ? order
                 : number_compare(*(const size_t *)left_offset, *(const size_t *)right_offset);
}

void findings_sort(struct findings *findings)
{
    if (findings->offsets.count > 0)
        qsort_r(findings->offsets.items, findings->offsets.count, sizeof(size_t), compare_paths,
                findings);
}
