#include "base/text_file.h"

#include <iconv.h>
#include <string.h>

#include "base/io.h"
#include "base/memory.h"
#include "base/text.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define DOS_END_MARK "\x1a" /* as `copy a+b` appends */

static bool convert_from_utf16(struct buffer *text)
{
    struct buffer converted = {0};
    size_t input_left = text->length, output_left = 2 * text->length;
    char *input = (char *)text->data, *output = (char *)buffer_reserve(&converted, output_left);
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    bool opened = (intptr_t)converter != -1;
    bool ok = opened && output &&
              iconv(converter, &input, &input_left, &output, &output_left) != (size_t)-1;

    if (opened)
        iconv_close(converter);
    converted.length = 2 * text->length - output_left;
    buffer_free(text);
    *text = converted;
    return ok;
}

bool read_text_file(const char *path, size_t limit, struct buffer *text, struct error *error)
{
    if (!read_file(path, limit, text, error))
        return false;

    const char *start = buffer_text(text);
    if (has_prefix(start, BYTE_ORDER_MARK))
        buffer_drop(text, strlen(BYTE_ORDER_MARK));
    else if ((has_prefix(start, "\xff\xfe") || has_prefix(start, "\xfe\xff")) &&
             !convert_from_utf16(text))
        return FAIL(error, "%s: cannot read this UTF-16 text; save it as UTF-8", path);

    size_t length = strlen(buffer_text(text));
    if (text->failed)
        return FAIL_MEMORY(error);
    if (length < text->length)
        return FAIL(error, "%s: holds zero bytes, as UTF-16 or binary data does; save it as UTF-8",
                    path);
    if (has_suffix(buffer_text(text), DOS_END_MARK))
        text->data[--text->length] = '\0';
    return true;
}

char *next_line(char **text)
{
    if (!*text || !**text)
        return NULL;
    char *line = strsep(text, "\n");
    for (size_t length = strlen(line); length > 0 && line[length - 1] == '\r';)
        line[--length] = '\0';
    /* Files that were joined with cat keep their marks. */
    return has_prefix(line, BYTE_ORDER_MARK) ? line + strlen(BYTE_ORDER_MARK) : line;
}
