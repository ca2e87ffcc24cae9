/* Rows of a word, some hosts and a text. Hosts of which the same is said share a row. */
#pragma once

#include "base/wire.h"
#include "hosts/hostlist.h"

struct table_row {
    const char *word;
    char *hosts; /* folded, as in "n[1-4]" */
    char *text;
};

/* Set `hosts`, and leave the rest zero. If memory runs out, `failed` is set and stays so. */
struct table {
    const struct host *hosts;
    ARRAY(struct table_row) rows;
    ARRAY(const char *) labels;         /* of the next row */
    ARRAY(struct table_remark) remarks; /* that are not yet rows */
    bool failed;
};

/* Names a host of the next row. */
void table_add_host(struct table *table, size_t host);
void table_add_row(struct table *table, const char *word, const char *text);

/* Notes one thing to say of one host. */
PRINTF_LIKE(4)
void table_remark(struct table *table, const char *word, size_t host, const char *format, ...);

/* Turns the remarks so far into rows, sorted by word and text. */
void table_fold_remarks(struct table *table);

/* Appends the rows in columns, with their texts made printable and broken to fit `line_width`. */
void put_table(struct buffer *text, const struct table *table, size_t line_width);

/* All remarks must have been folded. */
void table_free(struct table *table);
