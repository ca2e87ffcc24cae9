#include "hosts/columns.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#define DIGITS "0123456789"

static const char *without_user(const char *word)
{
    const char *at = strrchr(word, '@');

    return at ? at + 1 : word;
}

static bool is_address(const char *word)
{
    return !word[strspn(word, DIGITS ".:[]-,/ ")] || strchr(word, ':') != strrchr(word, ':');
}

static bool is_numbered(const char *word)
{
    return strpbrk(word, DIGITS) != NULL;
}

/* Returns the first character that is neither a digit nor part of a [range]. */
static const char *skip_numbers(const char *at)
{
    for (bool in_ranges = false; *at && (in_ranges || strchr(DIGITS "[", *at)); at++)
        in_ranges = *at == '[' || (in_ranges && *at != ']');
    return at;
}

static bool ends_name(char character)
{
    return character == '\0' || character == ':';
}

static bool differ_only_in_numbers(const char *left, const char *right)
{
    for (;; left++, right++) {
        left = skip_numbers(left);
        right = skip_numbers(right);
        if (ends_name(*left) || ends_name(*right))
            return ends_name(*left) && ends_name(*right);
        if (tolower((unsigned char)*left) != tolower((unsigned char)*right))
            return false;
    }
}

enum line_look columns_judge_word(const char *first, const char *word, bool is_repeat)
{
    first = without_user(first);
    word = without_user(word);
    if (is_address(first) || is_address(word))
        return is_address(first) && is_address(word) ? LOOK_HOSTS : LOOK_ATTRIBUTES;
    if (differ_only_in_numbers(first, word))
        return LOOK_HOSTS;
    return is_repeat || (is_numbered(first) && !is_numbered(word)) ? LOOK_ATTRIBUTES : LOOK_UNCLEAR;
}

void columns_add_line(struct columns *columns, enum line_look look, size_t line_number,
                      const char *first, const char *word)
{
    struct line_example *example = &columns->examples[look];

    if (columns->lines[look]++ > 0)
        return;
    example->line_number = line_number;
    snprintf(example->first.text, sizeof example->first.text, "%s", first);
    snprintf(example->word.text, sizeof example->word.text, "%s", word);
}

static size_t lines_with_further_words(const struct columns *columns)
{
    return columns->lines[LOOK_UNCLEAR] + columns->lines[LOOK_ATTRIBUTES] +
           columns->lines[LOOK_HOSTS];
}

bool columns_check(const struct columns *columns, struct error *error)
{
    const struct line_example *example = &columns->examples[LOOK_ATTRIBUTES];

    return lines_with_further_words(columns) < 2 ||
           columns->lines[LOOK_ATTRIBUTES] <= columns->lines[LOOK_HOSTS] ||
           FAIL(error,
                "line %zu: '%s' seems to describe '%s', and not to be another host; " COLUMNS_ADVICE
                "; if all its words are hosts, put one on each line",
                example->line_number, example->word.text, example->first.text);
}

void columns_warn(const struct columns *columns, const char *name, struct buffer *warnings)
{
    const struct line_example *example = &columns->examples[LOOK_ATTRIBUTES];
    size_t lines = columns->lines[LOOK_ONE_HOST] + lines_with_further_words(columns);

    /* A single line of names is the usual way to write a list. */
    if (columns->lines[LOOK_ATTRIBUTES] == 0) {
        if (columns->lines[LOOK_UNCLEAR] == 0 || lines == 1)
            return;
        example = &columns->examples[LOOK_UNCLEAR];
    }
    buffer_printf(
        warnings,
        "%s: every word was read as a host, such as '%s' after '%s' on line %zu; " COLUMNS_ADVICE
        "; otherwise put one host on each line",
        name, example->word.text, example->first.text, example->line_number);
    wire_put_u8(warnings, 0);
}
