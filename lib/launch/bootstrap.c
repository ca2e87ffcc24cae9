#include "launch/bootstrap.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/file_system.h"
#include "base/hasher.h"
#include "base/io.h"
#include "base/memory.h"
#include "base/text.h"

/* An upload that has not been touched for this long has lost its job. */
enum {
    UPLOAD_STALE_SECONDS = 60
};

/*
 * The whole bootstrap runs as root, so it takes only a cache folder that is root's own. Whatever
 * variables sudo is set to pass on, it must neither make that folder among the user's files, nor
 * find its tools there.
 */
void bootstrap_put_command(struct buffer *command, bool sudo)
{
    static const char as_root[] =
        "sudo -n -H /usr/bin/env -u XDG_CACHE_HOME -u XDG_RUNTIME_DIR "
        "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin " LOGIN_HOME_VARIABLE
        "=\"$HOME\" ";

    buffer_printf(command, "exec %s%s", sudo ? as_root : "", bootstrap_command + strlen("exec "));
}

bool bootstrap_explain_sudo(const char *error_text, struct error *error)
{
    static const struct {
        const char *symptom;
        const char *need;
    } known[] = {
        {"a password is required", "a rule with NOPASSWD"},
        {"interactive authentication is required", "a rule with NOPASSWD"},
        {"must have a tty to run sudo", "the sudoers setting !requiretty"},
    };

    for (size_t i = 0; i < COUNT_OF(known); i++) {
        const char *at = strstr(error_text, known[i].symptom);

        if (at) {
            struct span line = text_line_around(error_text, at);

            error_set(error, "%.*s; --sudo needs %s", (int)line.length, line.data, known[i].need);
            return true;
        }
    }
    return false;
}

/* The agent's file has a name of up to 140 characters, which would bury the reason. */
static void shorten_agent_name(struct error *error)
{
    struct error whole = *error;
    const char *name = strstr(whole.text, "./" AGENT_PREFIX);

    if (name)
        error_set(error, "%.*sagent%s", (int)(name - whole.text), whole.text,
                  name + strcspn(name, ": '"));
}

void bootstrap_explain_failure(const char *error_text, struct error *error)
{
    /*
     * An older sh takes a foreign program for a script, and finds a syntax error in it. A shell
     * says "not found" if the program's dynamic linker is missing.
     */
    static const struct {
        const char *symptom;
        const char *meaning;
    } known[] = {
        {"GLIBC_", "the host's libc is older than the agent needs"},
        {"libcrypto", "the host lacks the libcrypto that the agent needs"},
        {"Exec format error", "the host has another architecture"},
        {"yntax error", "the host has another architecture"},
        {"not found", "the host has another architecture or libc"},
        {"", "the agent cannot run there"},
    };
    size_t i = 0;

    while (!strstr(error_text, known[i].symptom))
        i++;
    shorten_agent_name(error);
    error_prefix(error, "%s", known[i].meaning);
    error_advise(error,
                 "use the program of 'make release', or name a build that suits it with --agent");
}

void bootstrap_hold_agent(void)
{
    int fd = open("/proc/self/exe", O_RDONLY | O_CLOEXEC);

    /* Without the lock, `relaycp clean` may unlink the program, which goes on running. */
    if (fd >= 0 && flock(fd, LOCK_SH | LOCK_NB) < 0)
        close(fd);
}

/*
 * Returns whether an agent holds the lock of bootstrap_hold_agent. NFS turns that flock into a
 * range lock. It also refuses an exclusive flock on a descriptor that is not open for writing, and
 * a running program cannot be opened so. Therefore this tests for both kinds of lock. On a file
 * system without locks it finds neither.
 */
static bool is_held(int fd)
{
    struct flock range = {.l_type = F_WRLCK, .l_whence = SEEK_SET};
    struct stat status;

    /*
     * An NFS 4 client that holds a delegation keeps its locks to itself. Setting the mode, even to
     * what it is, makes every client hand that back and tell the server of them.
     */
    if (fstat(fd, &status) == 0 && S_ISREG(status.st_mode))
        (void)fchmod(fd, status.st_mode & ALLPERMS); /* If this fails, the locks may still show. */
    return (fcntl(fd, F_GETLK, &range) == 0 && range.l_type != F_UNLCK) ||
           (flock(fd, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK);
}

static bool is_unused(int folder, const char *name)
{
    struct stat status;

    if (text_has_prefix(name, UPLOAD_PREFIX))
        return fstatat(folder, name, &status, 0) == 0 &&
               time(NULL) - status.st_mtime > UPLOAD_STALE_SECONDS;
    if (!text_has_prefix(name, AGENT_PREFIX) ||
        strcspn(name, ".") != strlen(AGENT_PREFIX) + 2 * hash_length(HASH_SHA256))
        return false;

    int fd = openat(folder, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    bool in_use = fd >= 0 && is_held(fd);
    io_close(&fd);
    return !in_use;
}

/* Hosts that share a home race here, and the one whose unlink succeeds counts the file. */
static bool remove_cached(int folder, const char *name, uint64_t *freed)
{
    struct stat status;

    if (fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) < 0 || unlinkat(folder, name, 0) < 0)
        return errno == ENOENT;
    *freed += file_system_room_freed(&status);
    return true;
}

/* A folder that is missing, or is not this user's own, is passed over. */
static bool clean_folder(const char *parent, const char *name, uint64_t *freed, struct error *error)
{
    char path[PATH_MAX];
    struct stat status;

    if (!text_is_given(parent) || snprintf(path, sizeof path, "%s/%s", parent, name) >= PATH_MAX ||
        lstat(path, &status) < 0 || !S_ISDIR(status.st_mode) || status.st_uid != geteuid())
        return true;

    DIR *folder = opendir(path);
    bool ok = folder || errno == ENOENT || FAIL_ERRNO(error, "cannot list %s", path);
    for (const struct dirent *found; folder && ok && (found = readdir(folder));)
        if (is_unused(dirfd(folder), found->d_name) &&
            !remove_cached(dirfd(folder), found->d_name, freed))
            ok = FAIL_ERRNO(error, "cannot remove %s/%s", path, found->d_name);
    if (folder)
        closedir(folder);
    (void)rmdir(path); /* This fails, as it should, if anything is left. */
    return ok;
}

bool bootstrap_clean_cache(uint64_t *freed, struct error *error)
{
    const char *const shared[] = {"/var/tmp", "/tmp", "/dev/shm", getenv("XDG_RUNTIME_DIR")};
    char name[32];
    bool ok = clean_folder(getenv("XDG_CACHE_HOME"), "relaycp", freed, error) &&
              clean_folder(getenv("HOME"), ".cache/relaycp", freed, error);

    snprintf(name, sizeof name, "relaycp-%u", geteuid());
    for (size_t i = 0; ok && i < COUNT_OF(shared); i++)
        ok = clean_folder(shared[i], name, freed, error);
    return ok;
}
