/*
 * The summary's table. A row is a word such as "ok" or "failed", a set of hosts, and a text. A
 * caller either builds a row itself, or adds remarks on single hosts and has equal ones merged.
 */
#pragma once

#include "base/wire.h"
#include "hosts/hostlist.h"

struct table_row {
    const char *word;
    char *hosts; /* A host expression, such as "n[1-4]". */
    char *text;
};

/* Set `hosts`, and leave the rest zero. If memory runs out, `failed` is set and stays so. */
struct table {
    const struct host *hosts;
    ARRAY(struct table_row) rows;
    ARRAY(const char *) labels;         /* The hosts of the next row. */
    ARRAY(struct table_remark) remarks; /* The remarks that are not yet rows. */
    bool failed;
};

/* Adds a host to the next row, which table_add_row completes. `word` must outlive the table. */
void table_add_host(struct table *table, size_t host);
void table_add_row(struct table *table, const char *word, const char *text);

/* Records one thing to say of one host. */
PRINTF_LIKE(4)
void table_remark(struct table *table, const char *word, size_t host, const char *format, ...);

/* Turns the remarks so far into rows, sorted by word and text. */
void table_fold_remarks(struct table *table);

/* Appends the rows in columns, with their texts made printable and wrapped to `line_width`. */
void table_put(struct buffer *text, const struct table *table, size_t line_width);

/* All remarks must have been folded. */
void table_free(struct table *table);
