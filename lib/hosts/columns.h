/*
 * Guesses whether a host file lists several hosts on a line, or is a table in which the further
 * words of a line describe the first. The syntax is the same, so the guess goes by the spelling.
 */
#pragma once

#include "base/format.h"

#define COLUMNS_ADVICE                                                                      \
    "if the file is a table, pass only its column of hosts, as in awk '{print $1}' FILE | " \
    "relaycp ... -H -"

/* What a line's further words look like. A line has the highest value of any of its words. */
enum line_look {
    LOOK_ONE_HOST,   /* The line has no further words. */
    LOOK_UNCLEAR,    /* As in `alpha beta` or `cpu1 gpu1`. */
    LOOK_ATTRIBUTES, /* As in `node1 compute` or `192.0.2.1 node1`, or a repeated word. */
    LOOK_HOSTS,      /* As in `node1 node2`. */
};

/*
 * Judges a further `word` of the line that begins with `first`. `is_repeat` says that `word` has
 * been in the file before, while `first` is new.
 */
enum line_look columns_judge_word(const char *first, const char *word, bool is_repeat);

/* A line's first word and one other, to be quoted in a message. */
struct line_example {
    size_t line_number;
    struct phrase first;
    struct phrase word;
};

/* A tally of a file's lines. All zeros is a file with no lines. */
struct columns {
    size_t lines[LOOK_HOSTS + 1];                 /* The number of lines with each look. */
    struct line_example examples[LOOK_HOSTS + 1]; /* The first line with each look. */
};

/* Counts a line. `word` is the one that gave the line its look. */
void columns_add_line(struct columns *columns, enum line_look look, size_t line_number,
                      const char *first, const char *word);

/*
 * Fails if the file is a table: several lines have further words, and more of them look like
 * attributes than like hosts.
 *
 * Reading only the first column would be unsafe. It would take a table's header for a host. And if
 * the file is a list after all, the job would succeed with hosts left out.
 */
bool columns_check(const struct columns *columns, struct error *error);

/* If the file could still be a table, adds a string to `warnings` that says how it was read. */
void columns_warn(const struct columns *columns, const char *name, struct buffer *warnings);
