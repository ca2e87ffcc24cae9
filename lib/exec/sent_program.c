#include "exec/sent_program.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include "base/dynamic.h"
#include "base/io.h"
#include "base/memory.h"
#include "payload/sink.h"

static struct phrase path_of(int fd)
{
    struct phrase path;

    snprintf(path.text, sizeof path.text, "/proc/%d/fd/%d", getpid(), fd);
    return path;
}

struct phrase sent_program_path(const struct sent_program *self)
{
    return path_of(self->image);
}

bool sent_program_open(struct sent_program *self, struct error *error)
{
    self->image = io_open_memory_file("relaycp-program", true, error);
    return self->image >= 0;
}

static bool split_off_library(struct sent_program *self, off_t start, off_t end,
                              struct error *error)
{
    if ((self->library = io_open_memory_file(LIBRARY_NAME, true, error)) < 0)
        return false;
    for (off_t at = start; at < end;)
        if (sendfile(self->library, self->image, &at, (size_t)(end - at)) <= 0)
            return FAIL_ERRNO(error, "cannot keep " LIBRARY_NAME " in memory");
    return ftruncate(self->image, start) == 0 ||
           FAIL_ERRNO(error, "cannot keep the program in memory");
}

/* The library that was sent may need a newer system than this. The host's own may then do. */
static bool prefers_own_library(const struct sent_program *self)
{
    struct buffer path = {0};
    bool prefers =
        !dynamic_find(path_of(self->library).text, &path) && dynamic_find(LIBRARY_NAME, &path);

    buffer_free(&path);
    return prefers;
}

static int open_library_folder(struct sent_program *self)
{
    return open(buffer_text(&self->library_folder), O_PATH | O_DIRECTORY | O_CLOEXEC);
}

/* The loader finds a library only by its name in a folder. A link is not stopped by "noexec". */
static bool link_library(struct sent_program *self, struct error *error)
{
    const char *const parents[] = {getenv("TMPDIR"), "/tmp", "/dev/shm", getenv("HOME")};
    struct buffer *folder = &self->library_folder;

    for (size_t i = 0; i < COUNT_OF(parents) && folder->length == 0; i++) {
        if (!parents[i] || *parents[i] != '/')
            continue;
        buffer_printf(folder, "%s/relaycp-XXXXXX", parents[i]);
        if (folder->failed || !mkdtemp((char *)folder->data))
            folder->length = 0;
    }

    int fd = folder->length > 0 ? open_library_folder(self) : -1;
    bool ok = (fd >= 0 && symlinkat(path_of(self->library).text, fd, LIBRARY_NAME) == 0) ||
              FAIL_ERRNO(error, "cannot make a temporary folder for " LIBRARY_NAME);
    io_close(&fd);
    return ok;
}

bool sent_program_finish(struct sent_program *self, uint64_t size, uint64_t library_size,
                         struct error *error)
{
    if (lseek(self->image, 0, SEEK_END) != (off_t)size || library_size > size)
        return FAIL(error, "the blocks do not make up the program");
    if (library_size > 0 &&
        !(split_off_library(self, (off_t)(size - library_size), (off_t)size, error) &&
          (prefers_own_library(self) || link_library(self, error))))
        return false;

    /* A file in a folder cannot be run while it is open for writing. */
    int read_only = open(path_of(self->image).text, O_RDONLY | O_CLOEXEC);
    io_close(&self->image);
    self->image = read_only;
    return read_only >= 0 || FAIL_ERRNO(error, "cannot open the program through /proc");
}

/* If the folder cannot be removed, all that stays is a link to nothing. */
void sent_program_free(struct sent_program *self)
{
    int fd = self->library_folder.length > 0 ? open_library_folder(self) : -1;

    if (fd >= 0) {
        (void)unlinkat(fd, LIBRARY_NAME, 0);
        (void)rmdir(buffer_text(&self->library_folder));
    }
    io_close(&fd);
    io_close(&self->image);
    io_close(&self->library);
    buffer_free(&self->library_folder);
}
