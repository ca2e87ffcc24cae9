#include "hosts/fold.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "hosts/expression.h"

enum {
    /*
     * Only one number of a name is folded. Of the last four, the one that gives the fewest words
     * wins.
     */
    FIELDS_TRIED = 4
};

/* A name cut around one of its numbers. `digits` is 0 if it has no such number. */
struct split {
    const char *name;
    int start;
    int digits;
    uint64_t number;
};

static const char *suffix_of(const struct split *split)
{
    return split->name + split->start + split->digits;
}

/* Splits the name at its number `field`, counted from the right and from 0. */
static struct split split_name(const char *name, int field)
{
    struct split whole = {.name = name, .start = (int)strlen(name)};

    if (strchr(name, '['))
        return whole;
    for (int end = whole.start; end > 0;) {
        int start = end;

        while (start > 0 && isdigit((unsigned char)name[start - 1]))
            start--;
        if (start < end && field-- == 0 && end - start <= RANGE_DIGITS_MAX)
            return (struct split){name, start, end - start, strtoull(name + start, NULL, 10)};
        end = start - 1;
    }
    return whole;
}

/* Compares what stands around the numbers. Names that are equal in this can share brackets. */
static int compare_patterns(const struct split *left, const struct split *right)
{
    int order = memcmp(left->name, right->name, (size_t)MIN(left->start, right->start));

    if (order == 0)
        order = left->start - right->start;
    if (order == 0)
        order = (left->digits > 0) - (right->digits > 0);
    return order ? order : strcmp(suffix_of(left), suffix_of(right));
}

static int compare_splits(const void *left_split, const void *right_split)
{
    const struct split *left = left_split, *right = right_split;
    int order = compare_patterns(left, right);

    if (order == 0)
        order = left->digits - right->digits;
    return order ? order : number_compare(left->number, right->number);
}

static bool continues_run(const struct split *first, const struct split *next, size_t distance)
{
    return next->number == first->number + distance &&
           next->digits == snprintf(NULL, 0, "%0*" PRIu64, first->digits, next->number);
}

static void put_ranges(struct buffer *buffer, const struct split *splits, size_t count)
{
    for (size_t first = 0, end; first < count; first = end) {
        for (end = first + 1; end < count; end++)
            if (!continues_run(&splits[first], &splits[end], end - first))
                break;
        buffer_printf(buffer, "%s%0*" PRIu64, first ? "," : "", splits[first].digits,
                      splits[first].number);
        if (end - first > 1)
            buffer_printf(buffer, "-%0*" PRIu64, splits[first].digits, splits[end - 1].number);
    }
}

/* Sorts the splits, appends them as an expression, and returns its number of words. */
static size_t put_splits(struct buffer *buffer, struct split *splits, size_t count)
{
    size_t words = 0;

    qsort(splits, count, sizeof *splits, compare_splits);
    for (size_t first = 0, end; first < count; first = end) {
        for (end = first + 1; end < count && splits[first].digits > 0; end++)
            if (compare_patterns(&splits[first], &splits[end]) != 0)
                break;
        if (words++ > 0)
            wire_put_u8(buffer, ',');
        if (end - first == 1) {
            buffer_printf(buffer, "%s", splits[first].name);
            continue;
        }
        buffer_printf(buffer, "%.*s[", splits[first].start, splits[first].name);
        put_ranges(buffer, splits + first, end - first);
        buffer_printf(buffer, "]%s", suffix_of(&splits[first]));
    }
    return words;
}

void fold_names(struct buffer *buffer, const char *const *names, size_t count)
{
    struct split *splits = calloc(count + 1, sizeof *splits);
    struct buffer shortest = {0};
    size_t fewest_words = SIZE_MAX;

    buffer->failed |= !splits;
    for (int field = 0; splits && field < FIELDS_TRIED; field++) {
        struct buffer attempt = {0};

        for (size_t i = 0; i < count; i++)
            splits[i] = split_name(names[i], field);
        size_t words = put_splits(&attempt, splits, count);
        buffer->failed |= attempt.failed;
        if (words < fewest_words) {
            fewest_words = words;
            buffer_free(&shortest);
            shortest = attempt;
        } else {
            buffer_free(&attempt);
        }
    }
    buffer_append(buffer, shortest.data, shortest.length);
    buffer_free(&shortest);
    free(splits);
}
