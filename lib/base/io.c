#include "base/io.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/text.h"

ssize_t read_at(int fd, void *data, size_t length, uint64_t offset)
{
    size_t done = 0;

    while (done < length) {
        ssize_t count = TEMP_FAILURE_RETRY(
            pread(fd, (char *)data + done, length - done, (off_t)(offset + done)));

        if (count < 0)
            return -1;
        if (count == 0)
            break;
        done += (size_t)count;
    }
    return (ssize_t)done;
}

bool write_at(int fd, const void *data, size_t length, uint64_t offset)
{
    for (size_t done = 0; done < length;) {
        ssize_t count = TEMP_FAILURE_RETRY(
            pwrite(fd, (const char *)data + done, length - done, (off_t)(offset + done)));

        if (count < 0)
            return false;
        done += (size_t)count;
    }
    return true;
}

bool write_all(int fd, const void *data, size_t length)
{
    for (size_t done = 0; done < length;) {
        ssize_t count = TEMP_FAILURE_RETRY(write(fd, (const char *)data + done, length - done));

        if (count >= 0)
            done += (size_t)count;
        else if (errno != EAGAIN ||
                 TEMP_FAILURE_RETRY(poll(&(struct pollfd){fd, POLLOUT, 0}, 1, -1)) < 0)
            return false;
    }
    return true;
}

void close_fd(int *fd)
{
    int saved = errno;

    if (*fd >= 0)
        close(*fd);
    *fd = -1;
    errno = saved;
}

bool set_nonblocking(int fd, struct error *error)
{
    int flags = fcntl(fd, F_GETFL);

    return (flags >= 0 && fcntl(fd, F_SETFL, flags | O_NONBLOCK) == 0) ||
           FAIL_ERRNO(error, "cannot make a descriptor non-blocking");
}

static bool read_to_end(int fd, const char *path, size_t limit, struct buffer *contents,
                        struct error *error)
{
    while (contents->length <= limit) {
        uint8_t *room = buffer_reserve(contents, 64 * KIB);

        if (!room)
            return FAIL_MEMORY(error);
        ssize_t count = TEMP_FAILURE_RETRY(read(fd, room, 64 * KIB));
        if (count < 0)
            return FAIL_ERRNO(error, "%s", path);
        if (count == 0)
            return true;
        contents->length += (size_t)count;
    }
    return FAIL(error, "%s: larger than the limit of %s", path, format_size(limit).text);
}

bool read_file(const char *path, size_t limit, struct buffer *contents, struct error *error)
{
    if (strcmp(path, "-") == 0)
        return read_to_end(STDIN_FILENO, "standard input", limit, contents, error);

    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return FAIL_ERRNO(error, "%s", path);
    bool ok = read_to_end(fd, path, limit, contents, error);
    close(fd);
    return ok;
}

bool write_file(const char *path, struct span contents, struct error *error)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);

    if (fd >= 0 && !write_all(fd, contents.data, contents.length))
        close_fd(&fd);
    return (fd >= 0 && close(fd) == 0) || FAIL_ERRNO(error, "cannot write %s", path);
}

bool make_folders(const char *path, struct error *error)
{
    char partial[PATH_MAX];
    size_t length = strlen(path);

    errno = ENAMETOOLONG;
    if (length >= sizeof partial)
        return FAIL_ERRNO(error, "%s", path);
    for (size_t end = 1; end <= length; end++) {
        if (end < length && path[end] != '/')
            continue;
        memcpy(partial, path, end);
        partial[end] = '\0';
        if (access(partial, F_OK) < 0 && mkdir(partial, 0777) < 0 && errno != EEXIST)
            return FAIL_ERRNO(error, "cannot create %s", partial);
    }
    return true;
}

int open_scratch_file(uint64_t size, struct error *error)
{
    const char *const folders[] = {getenv("TMPDIR"), "/var/tmp", "/tmp"};
    int fd;

    for (size_t i = 0; i < COUNT_OF(folders); i++) {
        fd = folders[i] ? open(folders[i], O_TMPFILE | O_RDWR | O_CLOEXEC, 0600) : -1;
        if (fd >= 0 && (fallocate(fd, 0, 0, (off_t)MAX(size, 1)) == 0 || errno == EOPNOTSUPP))
            return fd;
        close_fd(&fd);
    }
    fd = memfd_create("relaycp", MFD_CLOEXEC);
    if (fd < 0)
        error_set_errno(error, "cannot create a temporary file");
    return fd;
}

bool any_path_matches(const char *pattern)
{
    glob_t paths;
    bool found = glob(pattern, GLOB_NOSORT, NULL, &paths) == 0;

    globfree(&paths);
    return found;
}

bool has_unread(int fd)
{
    int unread = 0;

    return fd >= 0 && ioctl(fd, FIONREAD, &unread) == 0 && unread > 0;
}
