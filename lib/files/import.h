/*
 * Converts libarchive's entries into the manifest's, whether they come from a disk or an archive.
 */
#pragma once

#include <archive.h>
#include <archive_entry.h>

#include "files/manifest.h"
#include "payload/omissions.h"

/* It holds the bytes that an imported entry points to, and starts as all zeros. */
struct importer {
    struct buffer attributes;
    struct buffer segments;
};

/*
 * Fills in all of `entry` but `parent` and `name`. It lasts until the next call, or until `source`
 * changes. An ACL that cannot be carried is added to `omissions`, under `path`.
 */
bool import_entry(struct importer *importer, struct archive_entry *source, const char *path,
                  struct omissions *omissions, struct entry *entry, struct error *error);

/*
 * Adds the ACLs of the file at `on_disk` to the entry that was imported last. Some builds of
 * libarchive, such as conda-forge's, read none from a disk, and do not say so.
 */
bool import_disk_acls(struct importer *importer, const char *on_disk, const char *path,
                      struct omissions *omissions, struct entry *entry, struct error *error);
void importer_free(struct importer *importer);

/* Returns the text of libarchive's last error, or a general one where libarchive has none. */
const char *import_libarchive_error(struct archive *archive);
