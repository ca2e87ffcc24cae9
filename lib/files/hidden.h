/*
 * The names that relaycp keeps beside final ones.
 *
 *   .relaycp-DOMAIN.lock        held by the job that owns the domain's other names
 *   .relaycp-DOMAIN-NAME.part   a partial copy; NAME is a hash of the final name and the user
 *   .relaycp-DOMAIN-NAME.old    what a final name held before, on its way out
 *
 * DOMAIN stands for the DEST, so jobs on different ones never share a partial copy, even where
 * their trees overlap. The same command finds the same names again, and so resumes.
 */
#pragma once

#include "base/format.h"

enum hidden_kind {
    HIDDEN_NOT,
    HIDDEN_LOCK,
    HIDDEN_PART,
    HIDDEN_OLD,
};

/* The domain of the folder with this inode number or, unless `name` is "", of one name in it. */
uint32_t domain_of(uint64_t folder_inode, const char *name);

/*
 * Jobs that write into one folder at the same time each take one of its domains, the lowest that is
 * free. Number 0 is domain_of(folder_inode, "").
 */
enum {
    FOLDER_DOMAINS = 256
};
uint32_t folder_domain(uint64_t folder_inode, uint32_t number);
bool is_folder_domain(uint64_t folder_inode, uint32_t domain);

/* A lock has no `final_name`. */
struct phrase hidden_name(uint32_t domain, const char *final_name, enum hidden_kind kind);

/* `*domain` means nothing with HIDDEN_NOT. */
enum hidden_kind hidden_parse(const char *name, uint32_t *domain);

/* The hidden name that stands for the same final name in another domain. Not for a lock. */
struct phrase hidden_name_in(uint32_t domain, const char *hidden);

/* The name of the old content for that of a partial copy, and the other way round. */
struct phrase hidden_twin(const char *hidden);
