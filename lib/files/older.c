#include "files/older.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>

#include "base/file_system.h"
#include "base/io.h"

static bool has_kind(int folder, const char *name, mode_t kind)
{
    struct stat status;

    return fstatat(folder, name, &status, 0) == 0 && (status.st_mode & S_IFMT) == kind;
}

static bool open_beside_file(struct older *older, int at, const char *path)
{
    char real[PATH_MAX];
    int file = openat(at, path, O_PATH | O_CLOEXEC);
    bool found = file >= 0 && file_system_real_path(file, real);

    io_close(&file);
    if (!found)
        return false;
    snprintf(older->file_name, sizeof older->file_name, "%s", basename(real));
    *basename(real) = '\0';
    older->folder = open(real, O_PATH | O_DIRECTORY | O_CLOEXEC);
    return older->folder >= 0;
}

bool older_open(struct older *older, int at, const char *path, const struct manifest *manifest,
                const char *lone_name)
{
    uint32_t top = manifest_find_only_top(manifest);
    struct entry entry = manifest_get(manifest, top == NO_ENTRY ? ROOT_ENTRY : top);

    *older = (struct older){.folder = -1};
    if (S_ISREG(entry.mode) && has_kind(at, path, S_IFREG))
        return open_beside_file(older, at, path);
    older->folder = openat(at, path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (older->folder < 0)
        return false;
    if (*lone_name && has_kind(older->folder, lone_name, S_IFREG))
        snprintf(older->file_name, sizeof older->file_name, "%s", lone_name);
    older->lacks_top =
        top != NO_ENTRY && S_ISDIR(entry.mode) && !has_kind(older->folder, entry.name, S_IFDIR);
    return true;
}

const char *older_path(const struct older *older, const struct manifest *manifest, uint32_t index,
                       struct path *path)
{
    const char *whole = manifest_path(manifest, index, path), *slash = strchr(whole, '/');

    if (*older->file_name)
        return older->file_name;
    return older->lacks_top && slash ? slash + 1 : whole;
}
