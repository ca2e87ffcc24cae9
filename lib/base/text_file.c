#include "base/text_file.h"

#include <errno.h>
#include <iconv.h>
#include <string.h>

#include "base/format.h"
#include "base/io.h"
#include "base/memory.h"
#include "base/text.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define DOS_END_MARK "\x1a" /* Windows' `copy a+b` appends this Ctrl-Z. */
#define UTF16_PROBLEM "cannot read this UTF-16 text; save it as UTF-8"

/* One line can hold the most hosts that a job can have, with the longest names. */
#define LINE_LENGTH_MAX (32 * MIB)

enum encoding {
    ENCODING_UNKNOWN,
    ENCODING_UTF8,
    ENCODING_UTF16,
};

struct text_reader {
    line_visitor *visit;
    void *context;
    enum encoding encoding;
    iconv_t converter;  /* Open only for ENCODING_UTF16. */
    struct buffer raw;  /* Bytes that are read and not yet converted. */
    struct buffer text; /* UTF-8 that is not yet a whole line. */
};

bool text_file_visit(char *text, line_visitor *visit, void *context, struct error *error)
{
    while (text && *text) {
        char *line = strsep(&text, "\n");

        for (size_t length = strlen(line); length > 0 && line[length - 1] == '\r';)
            line[--length] = '\0';
        /* Files that were joined with cat keep their marks. */
        if (text_has_prefix(line, BYTE_ORDER_MARK))
            line += strlen(BYTE_ORDER_MARK);
        if (!visit(context, line, error))
            return false;
    }
    return true;
}

static bool choose_encoding(struct text_reader *reader, struct error *error)
{
    const char *start = buffer_text(&reader->raw);

    reader->encoding = ENCODING_UTF8;
    if (!text_has_prefix(start, "\xff\xfe") && !text_has_prefix(start, "\xfe\xff"))
        return true;
    reader->converter = iconv_open("UTF-8", "UTF-16");
    if ((intptr_t)reader->converter == -1)
        return FAIL(error, UTF16_PROBLEM);
    reader->encoding = ENCODING_UTF16;
    return true;
}

/* Leaves a character that is not yet whole in `raw`. */
static bool convert_from_utf16(struct text_reader *reader, struct error *error)
{
    size_t input_left = reader->raw.length, room = 2 * input_left, output_left = room;
    char *input = (char *)reader->raw.data, *output = (char *)buffer_reserve(&reader->text, room);

    if (!output)
        return FAIL_MEMORY(error);
    if (iconv(reader->converter, &input, &input_left, &output, &output_left) == (size_t)-1 &&
        errno != EINVAL)
        return FAIL(error, UTF16_PROBLEM);
    reader->text.length += room - output_left;
    buffer_drop(&reader->raw, reader->raw.length - input_left);
    return true;
}

/* Moves what has been read to `text`, and visits the lines that this completes. */
static bool convert_and_visit(struct text_reader *reader, struct error *error)
{
    struct buffer *text = &reader->text;
    size_t old_length = text->length;

    if (reader->encoding != ENCODING_UTF16) {
        buffer_append(text, reader->raw.data, reader->raw.length);
        reader->raw.length = 0;
    } else if (!convert_from_utf16(reader, error)) {
        return false;
    }
    if (!buffer_reserve(text, 1))
        return FAIL_MEMORY(error);

    const char *added = buffer_text(text) + old_length;
    if (old_length + strlen(added) < text->length)
        return FAIL(
            error,
            "holds zero bytes, as binary data or UTF-16 does; if it is text, save it as UTF-8");

    const char *last_break = strrchr(added, '\n');
    if (!last_break)
        return text->length <= LINE_LENGTH_MAX ||
               FAIL(error, "has a line longer than the limit of %s",
                    format_size(LINE_LENGTH_MAX).text);

    size_t whole_length = (size_t)(last_break + 1 - (char *)text->data);
    uint8_t first_of_rest = text->data[whole_length];
    text->data[whole_length] = '\0';
    bool ok = text_file_visit((char *)text->data, reader->visit, reader->context, error);
    text->data[whole_length] = first_of_rest;
    buffer_drop(text, whole_length);
    return ok;
}

static bool take_piece(void *context, struct span piece, struct error *error)
{
    struct text_reader *reader = context;

    buffer_append(&reader->raw, piece.data, piece.length);
    if (reader->raw.failed)
        return FAIL_MEMORY(error);
    if (reader->encoding == ENCODING_UNKNOWN && reader->raw.length >= 2 &&
        !choose_encoding(reader, error))
        return false;
    return reader->encoding == ENCODING_UNKNOWN || convert_and_visit(reader, error);
}

static bool visit_last_line(struct text_reader *reader, struct error *error)
{
    if (reader->encoding == ENCODING_UTF16 && reader->raw.length > 0)
        return FAIL(error, UTF16_PROBLEM);
    if (!convert_and_visit(reader, error))
        return false;
    if (text_has_suffix(buffer_text(&reader->text), DOS_END_MARK))
        reader->text.data[--reader->text.length] = '\0';
    return text_file_visit((char *)reader->text.data, reader->visit, reader->context, error);
}

bool text_file_read(const char *path, size_t limit, line_visitor *visit, void *context,
                    struct error *error)
{
    struct text_reader reader = {.visit = visit, .context = context};
    bool ok = io_read_pieces(path, limit, take_piece, &reader, error) &&
              (visit_last_line(&reader, error) || FAIL_WITHIN(error, "%s", io_input_name(path)));

    if (reader.encoding == ENCODING_UTF16)
        iconv_close(reader.converter);
    buffer_free(&reader.raw);
    buffer_free(&reader.text);
    return ok;
}
