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
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/format.h"
#include "base/kernel.h"
#include "base/memory.h"

ssize_t io_read_at(int fd, void *data, size_t length, uint64_t offset)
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

bool io_write_at(int fd, const void *data, size_t length, uint64_t offset)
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

bool io_write_all(int fd, const void *data, size_t length)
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

void io_close(int *fd)
{
    int saved = errno;

    if (*fd >= 0)
        close(*fd);
    *fd = -1;
    errno = saved;
}

bool io_set_nonblocking(int fd, struct error *error)
{
    int flags = fcntl(fd, F_GETFL);

    return (flags >= 0 && fcntl(fd, F_SETFL, flags | O_NONBLOCK) == 0) ||
           FAIL_ERRNO(error, "cannot make a descriptor non-blocking");
}

const char *io_input_name(const char *path)
{
    return strcmp(path, "-") == 0 ? "standard input" : path;
}

static bool read_to_end(int fd, const char *name, size_t limit, piece_visitor *visit, void *context,
                        struct error *error)
{
    uint8_t piece[16 * KIB];
    struct stat status;

    if (fstat(fd, &status) < 0)
        return FAIL_ERRNO(error, "%s", name);

    /* A size up to 1 MiB is not trusted, because every file in sysfs claims to fill a page. */
    bool fits = !S_ISREG(status.st_mode) || (uint64_t)status.st_size <= MAX(limit, MIB);
    for (uint64_t total = 0; fits;) {
        ssize_t count = TEMP_FAILURE_RETRY(read(fd, piece, sizeof piece));

        if (count <= 0)
            return count == 0 || FAIL_ERRNO(error, "%s", name);
        total += (uint64_t)count;
        fits = total <= limit;
        if (fits && !visit(context, (struct span){piece, (size_t)count}, error))
            return FAIL_WITHIN(error, "%s", name);
    }
    return FAIL(error, "%s: larger than the limit of %s", name, format_size(limit).text);
}

bool io_read_pieces(const char *path, size_t limit, piece_visitor *visit, void *context,
                    struct error *error)
{
    if (strcmp(path, "-") == 0)
        return read_to_end(STDIN_FILENO, io_input_name(path), limit, visit, context, error);

    int fd = open(path, O_RDONLY | O_CLOEXEC);
    bool ok = fd >= 0 ? read_to_end(fd, path, limit, visit, context, error)
                      : FAIL_ERRNO(error, "%s", path);
    io_close(&fd);
    return ok;
}

static bool append_piece(void *context, struct span piece, struct error *error)
{
    struct buffer *contents = context;

    buffer_append(contents, piece.data, piece.length);
    return !contents->failed || FAIL_MEMORY(error);
}

bool io_read_file(const char *path, size_t limit, struct buffer *contents, struct error *error)
{
    return io_read_pieces(path, limit, append_piece, contents, error);
}

bool io_map_file(const char *path, struct span *mapping)
{
    int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    struct stat status;
    void *bytes = MAP_FAILED;

    if (fd >= 0 && fstat(fd, &status) == 0)
        bytes = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
    io_close(&fd);
    if (bytes == MAP_FAILED)
        return false;
    *mapping = (struct span){bytes, (size_t)status.st_size};
    return true;
}

void io_unmap_file(struct span mapping)
{
    /* It fails only for what is no mapping. */
    if (mapping.data)
        (void)munmap((void *)mapping.data, mapping.length);
}

bool io_write_file(const char *path, struct span contents, struct error *error)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);

    if (fd >= 0 && !io_write_all(fd, contents.data, contents.length))
        io_close(&fd);
    return (fd >= 0 && close(fd) == 0) || FAIL_ERRNO(error, "cannot write %s", path);
}

bool io_make_folders(const char *path, struct error *error)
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

/* Makes a file, and removes its name at once. Reports a failure in errno. */
static int create_and_unlink(const char *folder)
{
    char path[PATH_MAX];

    snprintf(path, sizeof path, "%s/.relaycp-XXXXXX", folder); /* If it is cut, mkostemp fails. */
    int fd = mkostemp(path, O_CLOEXEC);
    if (fd >= 0 && unlink(path) < 0)
        io_close(&fd);
    return fd;
}

/* Before Linux 3.11, O_TMPFILE is taken for an attempt to write to the folder. */
static int open_nameless(const char *folder)
{
    int fd = open(folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);

    return fd < 0 && errno == EISDIR ? create_and_unlink(folder) : fd;
}

static bool allows_programs(const char *folder)
{
    struct statvfs status;

    return statvfs(folder, &status) == 0 && !(status.f_flag & ST_NOEXEC);
}

int io_open_memory_file(const char *name, bool is_program, struct error *error)
{
    const char *const folders[] = {"/dev/shm", getenv("TMPDIR"), "/tmp", "/var/tmp",
                                   getenv("HOME")};
    int fd = kernel_memory_file(name);

    if (fd < 0 && !kernel_lacks_call()) {
        error_set_errno(error, "cannot create a file in memory");
        return -1;
    }
    for (size_t i = 0; fd < 0 && i < COUNT_OF(folders); i++) {
        if (folders[i] && (!is_program || allows_programs(folders[i])))
            fd = create_and_unlink(folders[i]);
        if (fd >= 0 && is_program && fchmod(fd, S_IRWXU) < 0)
            io_close(&fd);
    }
    if (fd < 0)
        error_set(error,
                  "cannot create a temporary file; set TMPDIR to a folder that can be written%s",
                  is_program ? " and allows programs" : "");
    return fd;
}

int io_open_scratch_file(uint64_t size, struct error *error)
{
    const char *const folders[] = {getenv("TMPDIR"), "/var/tmp", "/tmp"};

    for (size_t i = 0; i < COUNT_OF(folders); i++) {
        int fd = folders[i] ? open_nameless(folders[i]) : -1;

        if (fd >= 0 && (fallocate(fd, 0, 0, (off_t)MAX(size, 1)) == 0 || errno == EOPNOTSUPP))
            return fd;
        io_close(&fd);
    }
    return io_open_memory_file("relaycp", false, error);
}

bool io_any_path_matches(const char *pattern)
{
    glob_t paths;
    bool found = glob(pattern, GLOB_NOSORT, NULL, &paths) == 0;

    globfree(&paths);
    return found;
}

bool io_has_unread(int fd)
{
    int unread = 0;

    return fd >= 0 && ioctl(fd, FIONREAD, &unread) == 0 && unread > 0;
}
