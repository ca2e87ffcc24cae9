#include "archive/user_rules.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/process.h"
#include "files/metadata.h"

#define UNCHANGED_OWNER UINT32_MAX /* To chown, -1 means "leave it as it is". */

/*
 * Making a folder shows what the umask or a default ACL leaves of a mode, and whether the
 * set-group-id bit is inherited. umask() cannot be read without changing it for all threads.
 */
bool user_rules_learn(struct user_rules *rules, int folder, const char *name, struct error *error)
{
    struct stat status;

    if (mkdirat(folder, name, ACCESSPERMS) < 0 ||
        fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) < 0 ||
        unlinkat(folder, name, AT_REMOVEDIR) < 0)
        return FAIL_ERRNO(error, "cannot create a folder");
    rules->new_folder_mode = status.st_mode & ALLPERMS;
    return true;
}

/*
 * Only root gets the owners and the exact modes of a tar. For anybody else the umask applies, and
 * set-id bits are dropped, since they would lend out that user's own rights. unzip gives no owners
 * even to root, and zip.c has already settled a zip's modes.
 */
void user_rules_apply(const struct user_rules *rules, struct entry *entry)
{
    if ((process_user() == 0 && !rules->is_zip) || (entry->flags & ENTRY_IMPLIED))
        return;
    entry->uid = entry->gid = UNCHANGED_OWNER;
    entry->mode &= S_IFMT | ACCESSPERMS;
    /* An ACL overrides the umask, and its mask is in the mode. */
    if (!rules->is_zip && !metadata_find_attribute(entry->attributes, ACCESS_ACL, NULL))
        entry->mode &= S_IFMT | rules->new_folder_mode;
    if (S_ISDIR(entry->mode))
        entry->mode |= rules->new_folder_mode & S_ISGID;
}
