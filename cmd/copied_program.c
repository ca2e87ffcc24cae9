#include "cmd/copied_program.h"

#include <errno.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/dynamic.h"
#include "base/file_system.h"
#include "base/io.h"
#include "base/kernel.h"
#include "base/process.h"
#include "payload/sink.h"

/* Prefers the library that was built or installed with this command to the system's. */
static bool find_library(struct buffer *path)
{
    char command[PATH_MAX] = "";
    char *slash =
        readlink("/proc/self/exe", command, sizeof command - 1) > 0 ? strrchr(command, '/') : NULL;

    for (size_t i = 0; slash && i < 2; i++, path->length = 0) {
        buffer_printf(path, "%.*s/%s" LIBRARY_NAME, (int)(slash - command), command,
                      i == 0 ? "" : "../lib/");
        if (access(buffer_text(path), R_OK) == 0)
            return true;
    }
    return dynamic_find(LIBRARY_NAME, path);
}

/* The name is in a program that is linked with the library, and in a script that loads it. */
static bool names_library(struct span program)
{
    return memmem(program.data, program.length, LIBRARY_NAME, strlen(LIBRARY_NAME)) != NULL;
}

static bool join(struct copied_program *self, struct span program, const char *library_path,
                 struct error *error)
{
    struct buffer library = {0};
    bool ok = io_read_file(library_path, UINT32_MAX, &library, error) &&
              (self->joined = io_open_scratch_file(program.length + library.length, error)) >= 0 &&
              ((io_write_at(self->joined, program.data, program.length, 0) &&
                io_write_at(self->joined, library.data, library.length, program.length)) ||
               FAIL_ERRNO(error, "cannot copy the program to a temporary file"));

    self->library_size = library.length;
    self->path.length = 0;
    buffer_printf(&self->path, "%s", file_system_fd_path(self->joined).text);
    buffer_free(&library);
    return ok;
}

/* What is wrong with a program that cannot be read is found, and explained, when it is sent. */
static bool add_library(struct copied_program *self, struct error *error)
{
    struct buffer library = {0};
    struct span program;

    if (!io_map_file(buffer_text(&self->path), &program))
        return true;

    bool ok = !names_library(program) || !find_library(&library) ||
              join(self, program, buffer_text(&library), error);
    io_unmap_file(program);
    buffer_free(&library);
    return ok;
}

bool copied_program_find(struct copied_program *self, const char *name, struct error *error)
{
    *self = (struct copied_program){.joined = -1};
    if (strchr(name, '/') || !process_find_program(name, getenv("PATH"), &self->path)) {
        self->path.length = 0;
        buffer_printf(&self->path, "%s", name);
        if (access(name, X_OK) < 0) {
            error_set_errno(error, "--copy: %s", name);
            if (error->code == EACCES)
                error_advise(error, "a program needs chmod +x, and other files need relaycp push");
            return false;
        }
    }
    return (add_library(self, error) || FAIL_WITHIN(error, "--copy")) &&
           (!self->path.failed || FAIL_MEMORY(error));
}

void copied_program_free(struct copied_program *self)
{
    buffer_free(&self->path);
    io_close(&self->joined);
}
