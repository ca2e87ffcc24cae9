/* Manifest entries from libarchive's, whether those come from a disk or from an archive. */
#pragma once

#include <archive.h>
#include <archive_entry.h>

#include "files/manifest.h"
#include "payload/omissions.h"

/* Holds what an imported entry points to. All zeros to begin with. */
struct importer {
    struct buffer attributes;
    struct buffer segments;
};

/* Fills in all but `parent` and `name`. The result lasts until the next call. */
bool import_entry(struct importer *importer, struct archive_entry *source, const char *path,
                  struct omissions *omissions, struct entry *entry, struct error *error);
void importer_free(struct importer *importer);

/* A folder that has no metadata of its own. */
struct entry implied_folder(uint32_t parent, const char *name);

/* libarchive's last error, which it does not always have words for. */
const char *archive_cause(struct archive *archive);
