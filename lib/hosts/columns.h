/*
 * Tells a host file with several hosts on a line from a table, whose further words describe the
 * first. Nothing in the syntax does, so this goes by how the words are spelt.
 */
#pragma once

#include "base/format.h"

#define COLUMNS_CURE                                                                        \
    "if the file is a table, pass only its column of hosts, as in awk '{print $1}' FILE | " \
    "relaycp ... -H -"

/* What a line's further words look like. A line has the highest value of any of its words. */
enum line_look {
    LOOK_ONE_HOST,   /* it has none */
    LOOK_UNCLEAR,    /* `alpha beta`, `cpu1 gpu1` */
    LOOK_ATTRIBUTES, /* `node1 compute`, `192.0.2.1 node1`, or a word that an earlier line had */
    LOOK_HOSTS,      /* `node1 node2` */
};

/* `is_repeat` says that an earlier line had `word`, and not `first`. */
enum line_look look_of_word(const char *first, const char *word, bool is_repeat);

/* Two words of a line, for a message. */
struct example {
    size_t line_number;
    struct phrase first;
    struct phrase word;
};

/* All zeros is a file with no lines. */
struct column_survey {
    size_t lines[LOOK_HOSTS + 1];            /* how many have each look */
    struct example examples[LOOK_HOSTS + 1]; /* the first of each */
};

void survey_add_line(struct column_survey *survey, enum line_look look, size_t line_number,
                     const char *first, const char *word);

/*
 * Fails if the file is a table: several lines have further words, and more of them look like
 * attributes than like hosts. Reading just its first column would take in a table's header, and
 * would leave hosts out of a job that then succeeds, if the file is a list after all.
 */
bool survey_check(const struct column_survey *survey, struct error *error);

/* If the file could still be a table, adds a string to `warnings` that says how it was read. */
void survey_warn(const struct column_survey *survey, const char *name, struct buffer *warnings);
