/*
 * The members of a plain tar file can be read where they lie. So they are sent as a tree of files
 * is, and a host gets only what it lacks. Any other archive is sent as it is, and unpacked on the
 * hosts.
 */
#pragma once

#include "files/survey.h"
#include "payload/source.h"

/* Runs a survey of any kind. If that is of a plain tar, it then lists the members, and makes their
 * preamble. */
bool members_survey(struct survey *survey, struct error *error);

/* Returns the source for a survey of any kind, which must outlive it. */
struct source *members_source_create(const struct survey *survey, struct error *error);

/*
 * Lists the members that the `rules` of files/ignore.h leave in, and appends strings to `warnings`.
 * Returns false, with no members, for anything but a plain and flawless tar. The hosts then read
 * all of the archive, and say what is wrong with it, if anything.
 */
bool members_list(struct members *members, int fd, struct span rules, struct buffer *warnings,
                  atomic_uint_least64_t *progress_count);

/* The tree of an archive's survey has only the root and this entry. */
#define ARCHIVE_ENTRY (ROOT_ENTRY + 1)
