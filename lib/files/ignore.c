#include "files/ignore.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"

static void put_literal(struct buffer *regex, char character)
{
    buffer_printf(regex, strchr(".[\\()*+?{|^$", character) ? "\\%c" : "%c", character);
}

/* Returns the length of the bracket expression at `at`, or 0 if it is not closed. */
static size_t bracket_length(const char *at, const char *end)
{
    const char *close = at + 1;

    close += *close == '!' || *close == '^';
    close += *close == ']';
    for (; close < end && *close != ']'; close++)
        if (text_has_prefix(close, "[:") && strstr(close, ":]"))
            close = strstr(close, ":]") + 1;
    return close < end ? (size_t)(close + 1 - at) : 0;
}

static void put_bracket(struct buffer *regex, const char *at, size_t length)
{
    if (at[1] != '!' && at[1] != '^') {
        buffer_append(regex, at, length);
        return;
    }
    /* A negated set must exclude the slash. After a final '-', that would end a range. */
    bool dash = at[length - 2] == '-';
    buffer_printf(regex, "[^%.*s/%s]", (int)(length - 3 - dash), at + 2, dash ? "-" : "");
}

static void put_glob(struct buffer *regex, const char *at, const char *end)
{
    for (size_t length; at < end; at += length) {
        length = MIN(strspn(at, "*"), (size_t)(end - at));
        if (length > 0) {
            buffer_printf(regex, length > 1 ? ".*" : "[^/]*");
        } else if (*at == '[' && (length = bracket_length(at, end)) > 0) {
            put_bracket(regex, at, length);
        } else if (*at == '?') {
            buffer_printf(regex, "[^/]");
            length = 1;
        } else {
            length = *at == '\\' && at + 1 < end ? 2 : 1;
            put_literal(regex, at[length - 1]);
        }
    }
}

/* Compiles the first `length` bytes of a pattern. Returns NULL on failure. */
static regex_t *compile(const char *pattern, size_t length, struct error *error)
{
    regex_t *expression = memory_allocate(1, sizeof *expression, error);
    const char *start = pattern;
    struct buffer regex = {0};

    if (!expression)
        return NULL;
    buffer_printf(&regex, *start == '/' ? "^" : "(^|/)");
    if (text_has_prefix(start, "**/"))
        start += 2;
    put_glob(&regex, start + (*start == '/'), pattern + length);
    buffer_printf(&regex, "$");

    bool ok = (!regex.failed || FAIL_MEMORY(error)) &&
              (regcomp(expression, buffer_text(&regex), REG_EXTENDED | REG_NOSUB) == 0 ||
               FAIL(error, "'%s' is not a valid pattern", pattern));
    buffer_free(&regex);
    if (ok)
        return expression;
    free(expression);
    return NULL;
}

static uint32_t hash_literal(const char *literal)
{
    return lookup_hash(span_of(literal + (*literal == '/')), 0);
}

/* As in rsync, a backslash escapes only in a pattern that has a wildcard. */
static bool add_rule(struct ignore *ignore, enum ignore_verdict verdict, const char *pattern,
                     size_t length, struct error *error)
{
    uint32_t position = (uint32_t)ignore->rules.count;

    if (!ARRAY_PUSH(&ignore->rules, (struct ignore_rule){.verdict = verdict}, error))
        return false;

    struct ignore_rule *rule = &ignore->rules.items[position];
    rule->folders_only = length > 1 && pattern[length - 1] == '/';
    length -= rule->folders_only;
    if (strcspn(pattern, "*?[") < length)
        return (rule->expression = compile(pattern, length, error)) &&
               ARRAY_PUSH(&ignore->expressions, position, error);
    return ((rule->literal = strndup(pattern, length)) || FAIL_MEMORY(error)) &&
           lookup_add(&ignore->literals, hash_literal(rule->literal), position, error);
}

/* Three stars after a folder stand for both the folder and all that is in it. */
static bool add_pattern(struct ignore *ignore, enum ignore_verdict verdict, const char *pattern,
                        struct error *error)
{
    size_t length = strlen(pattern);

    return (!text_has_suffix(pattern, "/***") ||
            add_rule(ignore, verdict, pattern, length - strlen("***"), error)) &&
           add_rule(ignore, verdict, pattern, length, error);
}

bool ignore_put_rule(struct buffer *rules, enum ignore_verdict verdict, const char *pattern,
                     struct error *error)
{
    struct ignore trial = {0};
    bool is_valid = add_pattern(&trial, verdict, pattern, error);

    ignore_free(&trial);
    if (!is_valid)
        return false;
    wire_put_u8(rules, (uint8_t)verdict);
    wire_put_string(rules, pattern);
    return !rules->failed || FAIL_MEMORY(error);
}

bool ignore_add_all(struct ignore *ignore, struct span rules, struct error *error)
{
    for (struct reader reader = reader_over(rules); reader.left > 0;) {
        enum ignore_verdict verdict = wire_get_u8(&reader) ? VERDICT_INCLUDE : VERDICT_IGNORE;

        if (!add_pattern(ignore, verdict, wire_get_string(&reader), error))
            return false;
    }
    return true;
}

void ignore_free(struct ignore *ignore)
{
    for (size_t i = 0; i < ignore->rules.count; i++) {
        struct ignore_rule *rule = &ignore->rules.items[i];

        if (rule->expression)
            regfree(rule->expression);
        free(rule->expression);
        free(rule->literal);
    }
    free(ignore->rules.items);
    free(ignore->expressions.items);
    lookup_free(&ignore->literals);
    *ignore = (struct ignore){0};
}

static bool literal_matches(const char *literal, const char *path)
{
    if (*literal == '/')
        return strcmp(literal + 1, path) == 0;
    if (!text_has_suffix(path, literal))
        return false;

    size_t start = strlen(path) - strlen(literal);
    return start == 0 || path[start - 1] == '/';
}

static bool rule_matches(const struct ignore_rule *rule, const char *path, bool is_folder)
{
    if (rule->folders_only && !is_folder)
        return false;
    return rule->expression ? regexec(rule->expression, path, 0, NULL, 0) == 0
                            : literal_matches(rule->literal, path);
}

bool ignore_matches(const struct ignore *ignore, const char *path, bool is_folder)
{
    const struct ignore_rule *rules = ignore->rules.items;
    size_t first = ignore->rules.count;
    uint32_t position;

    if (ignore->rules.count == 0)
        return false;
    for (const char *tail = path; tail; tail = *tail ? strchr(tail + 1, '/') : NULL)
        for (struct lookup_cursor cursor = lookup_start(&ignore->literals, hash_literal(tail));
             lookup_next(&cursor, &position);)
            if (position < first && rule_matches(&rules[position], path, is_folder))
                first = position;
    for (size_t i = 0; i < ignore->expressions.count && ignore->expressions.items[i] < first; i++)
        if (rule_matches(&rules[ignore->expressions.items[i]], path, is_folder))
            first = ignore->expressions.items[i];
    return first < ignore->rules.count && rules[first].verdict == VERDICT_IGNORE;
}

bool ignore_covers(const struct ignore *ignore, const char *path, bool is_folder)
{
    char copy[PATH_MAX];

    snprintf(copy, sizeof copy, "%s", path);
    while (!ignore_matches(ignore, copy, is_folder)) {
        char *slash = strrchr(copy, '/');

        if (!slash)
            return false;
        *slash = '\0';
        is_folder = true;
    }
    return true;
}
