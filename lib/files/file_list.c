#include "files/file_list.h"

#include <string.h>

#include "base/text.h"
#include "files/manifest.h"

#define PATH_START "/./"

/*
 * The normal form has single slashes, none in front, and no "." but that of the first PATH_START.
 */
bool file_list_add(struct buffer *list, const char *name, struct error *error)
{
    size_t start = list->length;
    bool has_path_start = false, means_contents = true;

    if (strlen(name) > MANIFEST_PATH_MAX)
        return FAIL(error, "a path is longer than the limit of %d bytes", MANIFEST_PATH_MAX);
    for (const char *at = name + strspn(name, "/"); *at; at += strspn(at, "/")) {
        size_t length = strcspn(at, "/");
        bool is_dot = length == 1 && *at == '.';
        bool is_path_start = is_dot && at[1] && list->length > start && !has_path_start;

        if (length == 2 && text_has_prefix(at, ".."))
            return FAIL(error, "%s: has '..', and a listed name must stay inside SOURCE", name);
        if (!is_dot || is_path_start)
            buffer_printf(list, "%.*s/", (int)length, at);
        has_path_start |= is_path_start;
        at += length;
        means_contents = is_dot || *at;
    }
    if (!means_contents && !list->failed)
        list->length--;
    wire_put_u8(list, 0);
    return !list->failed || FAIL_MEMORY(error);
}

struct listed_name file_list_next(struct reader *list)
{
    const char *text = wire_get_string(list), *mark = strstr(text, PATH_START);
    struct listed_name name = {.text = text,
                               .left_out = mark ? (size_t)(mark + 1 - text) : 0,
                               .path = span_of(mark ? mark + strlen(PATH_START) : text),
                               .means_contents = !*text || text_has_suffix(text, "/")};

    if (name.means_contents && name.path.length > 0)
        name.path.length--;
    return name;
}
