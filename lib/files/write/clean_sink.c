/* Removes the hidden names under DEST that no running job owns. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>

#include "files/write/destination.h"
#include "files/write/leftover.h"
#include "payload/sink.h"

struct clean_sink {
    struct sink sink;
    struct claimant claimant;
    struct sweeper sweeper;
    bool is_beside; /* The walk is in DEST's parent, and wants only names with `beside_lock_id`. */
    uint32_t beside_lock_id;
};

static bool remove_hidden(struct clean_sink *self, struct child *child, enum hidden_kind kind,
                          uint32_t lock_id, struct error *error)
{
    enum leftover_result result = leftover_remove(&self->sweeper, child, kind, lock_id, error);

    if (result == LEFTOVER_FAILED)
        return FAIL_WITHIN(error, "%s", buffer_text(child->path));
    if (result == LEFTOVER_KEPT && kind != HIDDEN_LOCK)
        omissions_add(&self->sink.omissions, buffer_text(child->path), error->text);
    return true;
}

static bool visit(void *context, struct child *child, struct error *error)
{
    struct clean_sink *self = context;
    struct stat status;
    uint32_t lock_id;
    enum hidden_kind kind = hidden_parse(child->name, &lock_id);

    if (self->is_beside && (kind == HIDDEN_NOT || lock_id != self->beside_lock_id))
        return true;

    bool ok = child_status(child, &status, error);
    if (ok && kind != HIDDEN_NOT && status.st_mode)
        ok = remove_hidden(self, child, kind, lock_id, error);
    else if (ok && S_ISDIR(status.st_mode))
        ok = folder_visit_children(child, visit, self, error);
    if (ok || (error->code != EACCES && error->code != EPERM))
        return ok || error->code == ENOENT;
    /* A folder that is closed to this user holds nothing of theirs. */
    if (kind != HIDDEN_NOT)
        omissions_add(&self->sink.omissions, buffer_text(child->path), error_describe(error->code));
    return true;
}

/* The hidden names of a file, or of a folder that --atomic was to replace, lie beside it. */
static bool clean_beside(struct clean_sink *self, char *path, struct error *error)
{
    struct stat parent;

    path_trim_slashes(path);

    char *slash = strrchr(path, '/');
    const char *folder = !slash ? "." : slash == path ? "/" : path;
    const char *name = slash ? slash + 1 : path;
    if (slash)
        *slash = '\0';
    if (stat(folder, &parent) < 0)
        return true;
    self->is_beside = true;
    self->beside_lock_id = hidden_lock_id(parent.st_ino, name);

    char real[PATH_MAX];
    return !realpath(folder, real) ||
           folder_visit(AT_FDCWD, real, folder, &self->sink.progress_count, visit, self, error) ||
           error->code == EACCES || error->code == ENOTDIR;
}

static bool finish(struct sink *sink, uint64_t blocks, uint64_t bytes, struct error *error)
{
    struct clean_sink *self = CONTAINER_OF(sink, struct clean_sink, sink);
    const char *given = sink->config.request.destination, *path = path_strip_home(given);
    char real[PATH_MAX];
    struct stat status;

    if (!*given)
        return true;
    claimant_init(&self->claimant, sink);
    self->sweeper.claimant = &self->claimant;
    self->sweeper.freed = &sink->removals.partial_bytes;
    bool folder = realpath(path, real) && stat(real, &status) == 0 && S_ISDIR(status.st_mode);
    if (folder && !folder_visit(AT_FDCWD, real, path, &sink->progress_count, visit, self, error))
        return false;

    char *copy = memory_copy_string(folder ? real : path, error);
    bool ok = copy && clean_beside(self, copy, error);
    free(copy);
    if (ok && sink->removals.partial_bytes == 0 && lstat(path, &status) < 0 && errno == ENOENT) {
        buffer_printf(&sink->warnings, "%s does not exist", given);
        wire_put_u8(&sink->warnings, 0);
    }
    return ok;
}

static void destroy(struct sink *sink, bool keep_partial)
{
    free(CONTAINER_OF(sink, struct clean_sink, sink)->sweeper.busy.items);
}

struct sink *clean_sink_create(const struct sink_config *config, struct error *error)
{
    static const struct sink_ops ops = {.finish = finish, .destroy = destroy};

    return sink_allocate(sizeof(struct clean_sink), NULL, &ops, config, error);
}
