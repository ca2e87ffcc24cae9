/* The store for `relaycp_options.folder`: a file for each key, in a folder that all ranks see. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "api/join/settings.h"
#include "base/file_system.h"
#include "base/io.h"

/* Replaces the file by a rename, so that no reader sees half of it. An empty value removes it. */
static int put(void *folder, const char *key, const void *value, size_t length)
{
    char path[PATH_MAX], temporary[PATH_MAX];
    struct error error;

    if (snprintf(temporary, sizeof temporary, "%s/%s.XXXXXX", (const char *)folder, key) >=
        PATH_MAX)
        return ENAMETOOLONG;
    snprintf(path, sizeof path, "%s/%s", (const char *)folder, key);
    if (length == 0)
        return unlink(path) == 0 ? 0 : errno;
    if (!io_make_folders(folder, &error))
        return error.code;

    int fd = mkostemp(temporary, O_CLOEXEC);
    if (fd < 0)
        return errno;

    int code = io_write_all(fd, value, length) ? 0 : errno;
    if (close(fd) < 0 || (code == 0 && rename(temporary, path) < 0))
        code = errno;
    if (code != 0)
        (void)unlink(temporary);
    return code;
}

/* It refuses another user's file, which could lead this rank into that user's job. */
static int get(void *folder, const char *key, void *value, size_t *length)
{
    /* Opening the folder makes an NFS client look again for a name that was absent. */
    int parent = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    int fd = parent < 0 ? -1 : openat(parent, key, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    struct stat status;
    ssize_t count = fd < 0 || fstat(fd, &status) < 0 ? -1 : io_read_at(fd, value, *length, 0);
    int code = count < 0 ? errno : status.st_uid != geteuid() ? EPERM : 0;

    io_close(&fd);
    io_close(&parent);
    *length = code == 0 ? (size_t)count : 0;
    return code == ESTALE ? ENOENT : code;
}

bool folder_is_local(const char *path)
{
    int folder = open(path, O_PATH | O_CLOEXEC);
    bool is_local = folder >= 0 && file_system_of(folder).is_local;

    io_close(&folder);
    return is_local;
}

relaycp_store folder_store(const char *folder)
{
    return (relaycp_store){put, get, (void *)folder};
}
