#include "files/ignore.h"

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
    /* As in rsync, a backslash escapes only in a pattern that has a wildcard. */
    bool has_wildcard = at + strcspn(at, "*?[") < end;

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
            length = *at == '\\' && has_wildcard && at + 1 < end ? 2 : 1;
            put_literal(regex, at[length - 1]);
        }
    }
}

bool ignore_add(struct ignore *ignore, const char *pattern, struct error *error)
{
    const char *start = pattern, *end = pattern + strlen(pattern);
    struct ignore_rule rule = {memory_allocate(1, sizeof(regex_t), error), false};
    struct buffer regex = {0};

    if (!rule.expression)
        return false;
    /* What is inside an ignored folder is never looked at, so three stars add nothing. */
    if (text_has_suffix(pattern, "/***"))
        end -= 3;
    rule.folders_only = end > start + 1 && end[-1] == '/';
    end -= rule.folders_only;
    buffer_printf(&regex, *start == '/' ? "^" : "(^|/)");
    if (text_has_prefix(start, "**/"))
        start += 2;
    put_glob(&regex, start + (*start == '/'), end);
    buffer_printf(&regex, "$");

    bool compiled = !regex.failed &&
                    regcomp(rule.expression, buffer_text(&regex), REG_EXTENDED | REG_NOSUB) == 0;
    buffer_free(&regex);
    if (compiled && ARRAY_PUSH(&ignore->rules, rule, error))
        return true;
    if (compiled)
        regfree(rule.expression);
    else
        error_set(error, "'%s' is not a valid pattern", pattern);
    free(rule.expression);
    return false;
}

bool ignore_add_all(struct ignore *ignore, struct span strings, struct error *error)
{
    for (struct reader words = reader_over(strings); words.left > 0;)
        if (!ignore_add(ignore, wire_get_string(&words), error))
            return false;
    return true;
}

void ignore_free(struct ignore *ignore)
{
    for (size_t i = 0; i < ignore->rules.count; i++) {
        regfree(ignore->rules.items[i].expression);
        free(ignore->rules.items[i].expression);
    }
    free(ignore->rules.items);
    *ignore = (struct ignore){0};
}

bool ignore_matches(const struct ignore *ignore, const char *path, bool is_folder)
{
    for (size_t i = 0; i < ignore->rules.count; i++) {
        const struct ignore_rule *rule = &ignore->rules.items[i];

        if ((is_folder || !rule->folders_only) && regexec(rule->expression, path, 0, NULL, 0) == 0)
            return true;
    }
    return false;
}
