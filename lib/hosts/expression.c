#include "hosts/expression.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/memory.h"

struct range {
    uint64_t first;
    uint64_t last;
    uint64_t step;
    int width; /* Numbers are padded with zeros to this many digits. */
};

struct expansion {
    const char *expression;
    const char *end; /* The end of the word that is being expanded. */
    name_visitor *visit;
    void *context;
    struct error *error;
    char name[HOST_NAME_LENGTH_MAX + RANGE_DIGITS_MAX + 1];
};

static bool fail_at(const struct expansion *expansion, const char *at, const char *problem)
{
    return FAIL(expansion->error, "'%s', column %td: %s", expansion->expression,
                at - expansion->expression + 1, problem);
}

/* The brackets of `[2001:db8::1]:22` hold an address, not a range. */
static bool opens_address(const char *at)
{
    return *at == '[' && at[1 + strcspn(at + 1, "[]:")] == ':';
}

static bool opens_ranges(const char *at)
{
    return *at == '[' && !opens_address(at);
}

static bool read_number(const struct expansion *expansion, const char **at, uint64_t *value,
                        int *digits)
{
    *at += strspn(*at, " ");
    size_t length = strspn(*at, "0123456789");

    if (length == 0)
        return fail_at(expansion, *at, **at ? "expected a number" : "'[' is never closed");
    if (length > RANGE_DIGITS_MAX)
        return fail_at(expansion, *at, "the number is too long");
    *value = strtoull(*at, NULL, 10);
    *digits = (int)length;
    *at += length + strspn(*at + length, " ");
    return true;
}

/* Reads what follows the '[' or ',' at `*at`, and stops on the next ',' or ']'. */
static bool read_range(const struct expansion *expansion, const char **at, struct range *range)
{
    const char *start = ++*at;
    int digits;

    *range = (struct range){.step = 1};
    if (!read_number(expansion, at, &range->first, &range->width))
        return false;
    range->last = range->first;
    if (**at == '-') {
        const char *last = ++*at;

        if (!read_number(expansion, at, &range->last, &digits))
            return false;
        if (range->last < range->first)
            return fail_at(expansion, start, "the range runs backwards");
        if (digits < range->width || (digits > range->width && *last == '0'))
            return fail_at(expansion, start, "the two ends differ in zero padding");
        if (**at == '/') {
            ++*at;
            if (!read_number(expansion, at, &range->step, &digits))
                return false;
            if (range->step == 0)
                return fail_at(expansion, *at - 1, "a step cannot be 0");
        }
    }
    if (**at != ',' && **at != ']')
        return fail_at(expansion, *at, **at ? "expected ',' or ']'" : "'[' is never closed");
    return true;
}

/* Checks a word's syntax, and counts its names without making them. */
static bool check_word(const struct expansion *expansion, const char *word)
{
    uint64_t names = 1;
    bool in_address = false;

    for (const char *at = word; at < expansion->end; at++) {
        if (*at == ']' && !in_address)
            return fail_at(expansion, at, "']' closes nothing");
        if (opens_address(at) && at > word && at[-1] != '@')
            return fail_at(expansion, at,
                           "a range is written [1-4]; [1:4] is the form of an Ansible inventory");
        if (*at == ']' || opens_address(at))
            in_address = *at == '[';
        if (!opens_ranges(at))
            continue;

        uint64_t choices = 0;
        for (struct range range; *at != ']';) {
            if (!read_range(expansion, &at, &range))
                return false;
            choices += (range.last - range.first) / range.step + 1;
            if (choices > HOSTS_MAX || choices * names > HOSTS_MAX)
                return fail_at(expansion, word, "more than the limit of 65536 hosts");
        }
        names *= choices;
    }
    return true;
}

/*
 * Visits the names that begin with the first `length` bytes of `name` and go on as the text at `at`
 * says. Every level of recursion lengthens the name, which bounds the depth.
 */
static bool expand_rest(struct expansion *expansion, const char *at, size_t length)
{
    for (; length <= HOST_NAME_LENGTH_MAX && at < expansion->end && !opens_ranges(at); at++)
        expansion->name[length++] = *at;
    if (length > HOST_NAME_LENGTH_MAX)
        return fail_at(expansion, at, "the name is too long");
    if (at == expansion->end) {
        expansion->name[length] = '\0';
        return expansion->visit(expansion->context, expansion->name, expansion->error);
    }

    const char *rest = at + strcspn(at, "]") + 1;
    for (struct range range; *at != ']';) {
        if (!read_range(expansion, &at, &range))
            return false;
        for (uint64_t number = range.first; number <= range.last; number += range.step) {
            int digits = snprintf(expansion->name + length, RANGE_DIGITS_MAX + 1, "%0*" PRIu64,
                                  range.width, number);

            if (!expand_rest(expansion, rest, length + (size_t)digits))
                return false;
        }
    }
    return true;
}

static size_t word_length(const char *text)
{
    size_t length = 0;

    for (bool in_ranges = false; text[length]; length++) {
        if (!in_ranges && strchr(WORD_SEPARATORS, text[length]))
            break;
        in_ranges = text[length] != ']' && (in_ranges || opens_ranges(text + length));
    }
    return length;
}

char *expression_next_word(char **text)
{
    char *word = *text + strspn(*text, WORD_SEPARATORS), *end = word + word_length(word);

    *text = *end ? end + 1 : end;
    *end = '\0';
    return *word ? word : NULL;
}

bool expression_expand(const char *expression, name_visitor *visit, void *context,
                       struct error *error)
{
    struct expansion expansion = {expression, expression, visit, context, error, ""};

    for (;;) {
        const char *word = expansion.end + strspn(expansion.end, WORD_SEPARATORS);

        if (!*word)
            return true;
        expansion.end = word + word_length(word);
        if (!check_word(&expansion, word) || !expand_rest(&expansion, word, 0))
            return false;
    }
}
