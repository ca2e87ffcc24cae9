/*
 * A survey looks at the files that a host is to send or to compare, before any block moves. The
 * launcher makes one of its own sources, and has agents make them where the files are on hosts.
 */
#pragma once

#include "files/listing.h"

/* The values travel to hosts. */
enum survey_kind {
    SURVEY_SOURCES, /* The paths are the job's SOURCE arguments. It yields the preamble. */
    SURVEY_ARCHIVE, /* Likewise, but the one path is an archive. */
    SURVEY_PROGRAM,
    SURVEY_OFFER, /* The paths are this host's part of a gather. It yields a listing. */
    SURVEY_COPY,  /* The one path is this host's copy, which may be absent. It yields a listing. */
    SURVEY_KINDS,
};

struct survey_request {
    enum survey_kind kind;
    struct span paths;   /* Strings. */
    struct span ignored; /* The rules for what is left out. See files/ignore.h. */
    /*
     * With `has_list`, the names to take from the one path. They are as file_list_add writes them,
     * or for a copy, as shortlist_add_all reads them. They travel apart.
     */
    struct span listed;
    const char *delta_from; /* It may be NULL or "". */
    bool has_list;
    bool recursive; /* A listed folder stands for all that is in it. */
    bool follow_links;
    bool allows_growth;      /* See struct tree. It goes only with a listing that has no hashes. */
    bool with_locations;     /* The preamble is to tell other hosts where to read the files. */
    bool checks_disk;        /* See struct hashing_request. */
    unsigned hashes;         /* A bit for each kind of hash in the listing, or in --write-sums. */
    unsigned checked_hashes; /* Likewise for those that `push --sums` compares. */
};

/* The members of a plain tar file, which are sent in its place. See archive/members.h. */
struct members {
    struct manifest manifest; /* It is empty if the archive is sent as it is. */
    ARRAY(uint64_t) offsets;  /* For each file, where its data begins in the archive. */
};

void survey_free_members(struct members *members);

/* The owner sets `request`, whose bytes must last, and `threads`. The rest starts as zeros. */
struct survey {
    struct survey_request request;
    unsigned threads;
    atomic_bool cancelled;
    atomic_uint_least64_t progress_count;

    struct tree tree;
    struct members members;
    uint64_t data_bytes;    /* The bytes that travel in blocks. */
    struct buffer warnings; /* Strings. */

    /* A preamble is a manifest, the sources' ids, and an appendix. Any of them may be empty. */
    struct span preamble;
    uint32_t manifest_length;
    uint32_t appendix_length;

    struct listing listing;
    struct buffer path_ids; /* The ids of the paths that exist, as source_ids_put writes them. */
};

static inline bool survey_yields_listing(enum survey_kind kind)
{
    return kind == SURVEY_OFFER || kind == SURVEY_COPY;
}

/* Returns a bit for each kind of hash that a source of these files is to compute. */
static inline unsigned survey_source_hashes(const struct survey_request *request)
{
    return survey_yields_listing(request->kind) ? 0 : request->hashes | request->checked_hashes;
}

/* Returns whether the survey has found that one file is sent, and no folder. */
bool survey_is_lone(const struct survey *survey);

/* It walks folders, so no other thread may be using relative paths. */
bool survey_run(struct survey *survey, struct error *error);

/* Makes the preamble of a manifest, which is the tree's or the members'. */
bool survey_make_preamble(struct survey *survey, struct manifest *manifest, struct error *error);

/* In place of survey_run: makes the preamble of one file whose content is a stream. */
bool survey_of_stream(struct survey *survey, const char *name, struct error *error);

/* Likewise, for files on a server. The appendix says how to reach them, and may be empty. */
bool survey_of_download(struct survey *survey, struct manifest *manifest, struct span appendix,
                        struct error *error);

/* Fails if one of `files`, a bit for each entry, no longer has the content that was listed. */
bool survey_confirm(struct survey *survey, struct span files, struct error *error);

void survey_free(struct survey *survey);

void survey_request_put(struct buffer *buffer, const struct survey_request *request);
void survey_request_get(struct reader *reader, struct survey_request *request);
