#include "files/import.h"

#include <endian.h>
#include <errno.h>
#include <linux/limits.h>
#include <sys/xattr.h>

#include "files/metadata.h"

/*
 * Linux keeps an ACL as an extended attribute: a version, and then entries ordered by tag and id,
 * all in little-endian numbers. Its headers describe this only from version 4.9 on.
 */
enum {
    ACL_VERSION = 2
};

enum acl_tag {
    ACL_USER_OBJ = 0x01,
    ACL_USER = 0x02,
    ACL_GROUP_OBJ = 0x04,
    ACL_GROUP = 0x08,
    ACL_MASK = 0x10,
    ACL_OTHER = 0x20,
};

struct acl_entry {
    uint16_t tag;
    uint16_t permissions;
    uint32_t id;
};

static int compare_acl_entries(const void *left_entry, const void *right_entry)
{
    const struct acl_entry *left = left_entry, *right = right_entry;
    int order = number_compare(le16toh(left->tag), le16toh(right->tag));

    return order ? order : number_compare(le32toh(left->id), le32toh(right->id));
}

static uint16_t linux_acl_tag(int tag)
{
    switch (tag) {
    case ARCHIVE_ENTRY_ACL_USER_OBJ:
        return ACL_USER_OBJ;
    case ARCHIVE_ENTRY_ACL_USER:
        return ACL_USER;
    case ARCHIVE_ENTRY_ACL_GROUP_OBJ:
        return ACL_GROUP_OBJ;
    case ARCHIVE_ENTRY_ACL_GROUP:
        return ACL_GROUP;
    case ARCHIVE_ENTRY_ACL_MASK:
        return ACL_MASK;
    default:
        return ACL_OTHER;
    }
}

/*
 * Appends the ACL of that type, if there is one, as the attribute that Linux keeps it in. Returns
 * false, and appends nothing, if it names a user or a group without giving the number.
 */
static bool put_acl(struct buffer *attributes, struct archive_entry *source, int type,
                    uint32_t *mode)
{
    const uint32_t header = htole32(ACL_VERSION);
    struct buffer value = {0};
    bool numbered = true;
    int found_type, permissions, tag, id;
    const char *name;

    if (archive_entry_acl_reset(source, type) == 0)
        return true;
    buffer_append(&value, &header, sizeof header);
    while (archive_entry_acl_next(source, type, &found_type, &permissions, &tag, &id, &name) ==
           ARCHIVE_OK) {
        bool named = tag == ARCHIVE_ENTRY_ACL_USER || tag == ARCHIVE_ENTRY_ACL_GROUP;
        struct acl_entry entry = {htole16(linux_acl_tag(tag)), htole16((uint16_t)permissions),
                                  htole32(named ? (uint32_t)id : UINT32_MAX)};

        numbered &= !named || id != -1;
        buffer_append(&value, &entry, sizeof entry);
        /* libarchive puts the group's rights in the mode, where Linux shows the mask. */
        if (tag == ARCHIVE_ENTRY_ACL_MASK && type == ARCHIVE_ENTRY_ACL_TYPE_ACCESS)
            *mode = (*mode & ~(uint32_t)S_IRWXG) | (uint32_t)permissions << 3;
    }
    attributes->failed |= value.failed;
    if (numbered && !value.failed) {
        qsort(value.data + sizeof header, (value.length - sizeof header) / sizeof(struct acl_entry),
              sizeof(struct acl_entry), compare_acl_entries);
        wire_put_string(attributes,
                        type == ARCHIVE_ENTRY_ACL_TYPE_ACCESS ? ACCESS_ACL : DEFAULT_ACL);
        wire_put_blob(attributes, buffer_span(&value));
    }
    buffer_free(&value);
    return numbered;
}

static void import_attributes(struct buffer *attributes, struct archive_entry *source,
                              const char *path, struct omissions *omissions, uint32_t *mode)
{
    uint32_t plain_mode = *mode;
    const char *name;
    const void *value;
    size_t length;

    archive_entry_xattr_reset(source);
    while (archive_entry_xattr_next(source, &name, &value, &length) == ARCHIVE_OK) {
        /* An archive may list one twice, in two vendors' forms. */
        if (metadata_is_carried(name) &&
            !metadata_find_attribute(buffer_span(attributes), name, NULL)) {
            wire_put_string(attributes, name);
            wire_put_blob(attributes, (struct span){value, length});
        }
    }
    bool access = put_acl(attributes, source, ARCHIVE_ENTRY_ACL_TYPE_ACCESS, mode);
    if (!access)
        *mode = plain_mode;
    if (!put_acl(attributes, source, ARCHIVE_ENTRY_ACL_TYPE_DEFAULT, mode) || !access)
        omissions_add(omissions, path, "an ACL that gives names without numbers");
}

/* Returns whether the file is sparse. */
static bool import_segments(struct buffer *segments, struct archive_entry *source)
{
    la_int64_t offset, length;

    if (archive_entry_sparse_reset(source) == 0)
        return false;
    while (archive_entry_sparse_next(source, &offset, &length) == ARCHIVE_OK)
        if (length > 0)
            segment_put(segments, (struct segment){(uint64_t)offset, (uint64_t)length});
    return true;
}

bool import_entry(struct importer *importer, struct archive_entry *source, const char *path,
                  struct omissions *omissions, struct entry *entry, struct error *error)
{
    const char *target = archive_entry_symlink(source);
    uint32_t mode = archive_entry_mode(source) & (S_IFMT | ALLPERMS);

    importer->attributes.length = importer->segments.length = 0;
    import_attributes(&importer->attributes, source, path, omissions, &mode);
    bool sparse = S_ISREG(mode) && import_segments(&importer->segments, source);
    *entry = (struct entry){
        .same_as = NO_ENTRY,
        .mode = mode,
        .uid = (uint32_t)archive_entry_uid(source),
        .gid = (uint32_t)archive_entry_gid(source),
        .flags = sparse ? ENTRY_SPARSE : 0,
        .modified = {archive_entry_mtime(source), archive_entry_mtime_nsec(source)},
        .target = S_ISLNK(mode) && target ? target : "",
        .attributes = buffer_span(&importer->attributes),
        .segments = buffer_span(&importer->segments),
    };
    if (S_ISREG(mode))
        entry->size = (uint64_t)archive_entry_size(source);
    else if (S_ISCHR(mode) || S_ISBLK(mode))
        entry->size = archive_entry_rdev(source);
    return !(importer->attributes.failed || importer->segments.failed) || FAIL_MEMORY(error);
}

/* Appends the ACL of that name, if the file has one. Reports a failure in errno. */
static bool put_disk_acl(struct buffer *attributes, const char *on_disk, const char *name)
{
    uint8_t value[XATTR_SIZE_MAX];
    /* Most files have none, and asking for the length spares the kernel a large buffer. */
    ssize_t length = getxattr(on_disk, name, NULL, 0);

    if (length > 0)
        length = getxattr(on_disk, name, value, sizeof value);
    if (length > 0) {
        wire_put_string(attributes, name);
        wire_put_blob(attributes, (struct span){value, (size_t)length});
    }
    return length >= 0 || errno == ENODATA || errno == EOPNOTSUPP || errno == ENOSYS;
}

bool import_disk_acls(struct importer *importer, const char *on_disk, const char *path,
                      struct omissions *omissions, struct entry *entry, struct error *error)
{
    if (S_ISLNK(entry->mode))
        return true;
    if (!put_disk_acl(&importer->attributes, on_disk, ACCESS_ACL) ||
        (S_ISDIR(entry->mode) && !put_disk_acl(&importer->attributes, on_disk, DEFAULT_ACL)))
        omissions_add(omissions, path, "an ACL that cannot be read");
    entry->attributes = buffer_span(&importer->attributes);
    return !importer->attributes.failed || FAIL_MEMORY(error);
}

void importer_free(struct importer *importer)
{
    buffer_free(&importer->attributes);
    buffer_free(&importer->segments);
}

const char *import_libarchive_error(struct archive *archive)
{
    const char *cause = archive_error_string(archive);

    return cause ? cause : "damaged or cut short";
}
