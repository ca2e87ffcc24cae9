/* The list of --files-from, whose names mean what they do to rsync. */
#pragma once

#include "base/wire.h"

/* One name of a list. In "data/./train/a", "data" is left out and "train/a" is the path. */
struct listed_name {
    const char *text;
    size_t left_out;  /* The length of what precedes "./", and is no part of the copy's path. */
    struct span path; /* The copy's path. It is empty for the folder that the names start from. */
    bool means_contents; /* It ends in a slash, and so stands for what a folder holds too. */
};

/* Checks a name as the user wrote it, and appends it to `list` as a string in a normal form. */
bool file_list_add(struct buffer *list, const char *name, struct error *error);

/* Reads the next name of such a list. */
struct listed_name file_list_next(struct reader *list);
