#include "cmd/table.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "hosts/fold.h"

enum {
    WORD_COLUMN = 8,
    HOST_COLUMN_MAX = 32, /* A longer list of hosts does not widen the column. */
};

/* Remarks with the same word and the same generic text share a row. */
struct table_remark {
    const char *word;
    size_t host;
    char *text;
    char *generic; /* The text, with "HOST" in place of the host's own name. */
};

/* Returns the text for free(), or NULL if the buffer has failed. */
static char *take_text(struct buffer *buffer)
{
    buffer_text(buffer);
    if (buffer->failed)
        buffer_free(buffer);
    return (char *)buffer->data;
}

void table_add_host(struct table *table, size_t host)
{
    struct error ignored;

    table->failed |= !ARRAY_PUSH(&table->labels, table->hosts[host].label, &ignored);
}

void table_add_row(struct table *table, const char *word, const char *text)
{
    struct buffer hosts = {0};
    struct error ignored;

    fold_names(&hosts, table->labels.items, table->labels.count);
    table->labels.count = 0;

    struct table_row row = {word, take_text(&hosts), strdup(text)};
    if (row.hosts && row.text && ARRAY_PUSH(&table->rows, row, &ignored))
        return;
    table->failed = true;
    free(row.hosts);
    free(row.text);
}

/* ssh's messages name the host, which would give each its own row. */
static char *without_host_name(const char *text, const char *machine)
{
    size_t length = strlen(machine);
    struct buffer generic = {0};

    for (const char *at = text; *at;) {
        bool named = at > text && strchr(" @", at[-1]) && strncmp(at, machine, length) == 0 &&
                     (!at[length] || strchr(" :", at[length]));

        buffer_append(&generic, named ? "HOST" : at, named ? strlen("HOST") : 1);
        at += named ? length : 1;
    }
    return take_text(&generic);
}

void table_remark(struct table *table, const char *word, size_t host, const char *format, ...)
{
    struct table_remark remark = {.word = word, .host = host};
    struct error ignored;
    va_list arguments;

    va_start(arguments, format);
    if (vasprintf(&remark.text, format, arguments) < 0)
        remark.text = NULL;
    va_end(arguments);
    if (remark.text &&
        (remark.generic = without_host_name(remark.text, table->hosts[host].machine)) &&
        ARRAY_PUSH(&table->remarks, remark, &ignored))
        return;
    table->failed = true;
    free(remark.text);
    free(remark.generic);
}

static int compare_generic(const struct table_remark *left, const struct table_remark *right)
{
    int order = strcmp(left->word, right->word);

    return order ? order : strcmp(left->generic, right->generic);
}

static int compare_remarks(const void *left_remark, const void *right_remark)
{
    const struct table_remark *left = left_remark, *right = right_remark;
    int order = compare_generic(left, right);

    return order ? order : number_compare(left->host, right->host);
}

void table_fold_remarks(struct table *table)
{
    struct table_remark *remarks = table->remarks.items;
    size_t count = table->remarks.count;

    if (count > 0)
        qsort(remarks, count, sizeof *remarks, compare_remarks);
    for (size_t first = 0, end = 0; first < count; first = end) {
        bool verbatim = true;

        for (; end < count && compare_generic(&remarks[first], &remarks[end]) == 0; end++) {
            verbatim &= strcmp(remarks[first].text, remarks[end].text) == 0;
            if (end == first || remarks[end].host != remarks[end - 1].host)
                table_add_host(table, remarks[end].host);
        }
        table_add_row(table, remarks[first].word,
                      verbatim ? remarks[first].text : remarks[first].generic);
    }
    for (size_t i = 0; i < count; i++) {
        free(remarks[i].text);
        free(remarks[i].generic);
    }
    table->remarks.count = 0;
}

/* Returns the length up to the next place for a line break. A number stays with its unit. */
static size_t piece_length(const char *text)
{
    size_t length = strspn(text, " ");
    bool number = isdigit((unsigned char)text[length]);

    length += strcspn(text + length, " ");
    if (number && text[length] == ' ' && isdigit((unsigned char)text[length - 1]))
        length += 1 + strcspn(text + length + 1, " ");
    return length;
}

/*
 * Further lines begin in the hosts' column. Bytes count as columns, which at worst breaks a line
 * early. A piece that fits on no line, such as a long path, is left whole.
 */
static void put_wrapped(struct buffer *text, const char *row, size_t line_width)
{
    for (size_t used = 0, length; *row; row += length, used += length) {
        length = piece_length(row);
        if (used > WORD_COLUMN && used + length > line_width) {
            size_t gap = strspn(row, " ");

            buffer_printf(text, "\n%*s", WORD_COLUMN, "");
            used = WORD_COLUMN;
            row += gap;
            length -= gap;
        }
        buffer_append(text, row, length);
    }
    wire_put_u8(text, '\n');
}

void table_put(struct buffer *text, const struct table *table, size_t line_width)
{
    const struct table_row *rows = table->rows.items;
    struct buffer row = {0};
    size_t width = 0;

    for (size_t i = 0; i < table->rows.count; i++)
        if (strlen(rows[i].hosts) <= HOST_COLUMN_MAX)
            width = MAX(width, strlen(rows[i].hosts));
    for (size_t i = 0; i < table->rows.count; i++) {
        row.length = 0;
        buffer_printf(&row, "%-*s%-*s  ", WORD_COLUMN, rows[i].word, (int)width, rows[i].hosts);
        text_put_printable(&row, span_of(rows[i].text));
        put_wrapped(text, buffer_text(&row), line_width);
    }
    text->failed |= table->failed || row.failed;
    buffer_free(&row);
}

void table_free(struct table *table)
{
    for (size_t i = 0; i < table->rows.count; i++) {
        free(table->rows.items[i].hosts);
        free(table->rows.items[i].text);
    }
    free(table->rows.items);
    free(table->labels.items);
    free(table->remarks.items);
}
