#include "base/process.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/io.h"
#include "base/memory.h"

static size_t count_strings(const char *const *strings)
{
    size_t count = 0;

    while (strings && strings[count])
        count++;
    return count;
}

/* Returns the first setting for the name that `variable` begins with, or NULL. */
static const char *find_setting(const char *const *settings, const char *variable)
{
    size_t length = strcspn(variable, "=");

    for (; settings && *settings; settings++)
        if (strcspn(*settings, "=") == length && strncmp(variable, *settings, length) == 0)
            return *settings;
    return NULL;
}

const char *process_read_setting(const char *const *settings, const char *name)
{
    const char *setting = find_setting(settings, name);

    if (!setting)
        return getenv(name);
    return setting[strlen(name)] == '=' ? setting + strlen(name) + 1 : NULL;
}

static bool is_program(const char *path)
{
    struct stat status;

    return stat(path, &status) == 0 && S_ISREG(status.st_mode) && access(path, X_OK) == 0;
}

bool process_find_program(const char *name, const char *folders, struct buffer *path)
{
    for (size_t length; folders && *folders; folders += length + (folders[length] == ':')) {
        length = strcspn(folders, ":");
        path->length = 0;
        buffer_printf(path, "%.*s/%s", (int)MAX(length, 1), length ? folders : ".", name);
        if (is_program(buffer_text(path)))
            return true;
    }
    return false;
}

static const char **build_environment(const char *const *settings, struct error *error)
{
    size_t inherited = count_strings((const char *const *)environ), own = count_strings(settings);
    const char **environment = memory_allocate(inherited + own + 1, sizeof *environment, error);
    size_t count = 0;

    if (!environment)
        return NULL;
    for (size_t i = 0; settings && i < own; i++)
        if (strchr(settings[i], '=') && find_setting(settings, settings[i]) == settings[i])
            environment[count++] = settings[i];
    for (size_t i = 0; i < inherited; i++)
        if (!find_setting(settings, environ[i]))
            environment[count++] = environ[i];
    return environment;
}

/*
 * This runs in the parent's memory, so it must change nothing. On failure it sends errno to
 * `report`.
 */
static _Noreturn void become_child(const struct spawn *spawn, const char **environment,
                                   pid_t parent, int report)
{
    sigset_t none;
    bool ok = prctl(PR_SET_PDEATHSIG, spawn->orphan_signal) == 0 && getppid() == parent &&
              (spawn->group == GROUP_SHARED || setsid() >= 0);

    for (int fd = 0; ok && fd < 3; fd++)
        ok = spawn->streams[fd] < 0 || dup2(spawn->streams[fd], fd) >= 0;
    sigemptyset(&none);
    if (ok && sigprocmask(SIG_SETMASK, &none, NULL) == 0)
        execvpe(spawn->program ? spawn->program : spawn->arguments[0],
                (char *const *)spawn->arguments, (char *const *)environment);
    (void)io_write_all(report, &(int){errno}, sizeof(int)); /* If this fails, the status tells. */
    _exit(127);
}

/* posix_spawn cannot set the orphan signal, and fork would copy a large parent's page tables. */
static __attribute__((noinline)) pid_t start_child(const struct spawn *spawn,
                                                   const char **environment, int report)
{
    pid_t parent = getpid();
    pid_t child = vfork(); /* NOLINT(clang-analyzer-security.insecureAPI.vfork) */

    if (child == 0)
        become_child(spawn, environment, parent, report); /* NOLINT(clang-analyzer-unix.Vfork) */
    return child;
}

pid_t process_spawn(const struct spawn *spawn, struct error *error)
{
    const char **environment = build_environment(spawn->settings, error);
    int report[2] = {-1, -1}, failure;

    if (!environment)
        return -1;

    pid_t child = pipe2(report, O_CLOEXEC) == 0 ? start_child(spawn, environment, report[1]) : -1;
    io_close(&report[1]);
    if (child > 0 &&
        TEMP_FAILURE_RETRY(read(report[0], &failure, sizeof failure)) == sizeof failure) {
        (void)waitpid(child, NULL, 0);
        child = -1;
        errno = failure;
    }
    if (child < 0)
        error_set_errno(error, "cannot run %s", spawn->arguments[0]);
    io_close(&report[0]);
    free(environment);
    return child;
}

uid_t process_user(void)
{
    static _Atomic uid_t user = (uid_t)-1;

    if (user == (uid_t)-1)
        user = geteuid();
    return user;
}

struct phrase process_describe_status(int status)
{
    struct phrase phrase;

    if (WIFSIGNALED(status))
        snprintf(phrase.text, sizeof phrase.text, "was killed by signal %d (%s)", WTERMSIG(status),
                 strsignal(WTERMSIG(status)));
    else
        snprintf(phrase.text, sizeof phrase.text, "exited with status %d", WEXITSTATUS(status));
    return phrase;
}

int process_shell_status(int wait_status)
{
    return WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
}

/* The build makes this string from guard.sh. */
extern const char guard_script[];

bool guard_start(struct guard *guard, struct spawn spawn, int held, struct error *error)
{
    char group[16];
    const char *const arguments[] = {"/bin/sh", "-c", guard_script, "guard", group, NULL};
    int ends[2], nowhere = open("/dev/null", O_WRONLY | O_CLOEXEC);

    if (nowhere < 0 || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0) {
        io_close(&nowhere);
        return FAIL_ERRNO(error, "cannot run %s", spawn.arguments[0]);
    }
    spawn.group = GROUP_SESSION;
    spawn.orphan_signal = SIGKILL;
    *guard = (struct guard){process_spawn(&spawn, error), -1, ends[1]};
    snprintf(group, sizeof group, "%d", guard->leader);
    const struct spawn shell = {.arguments = arguments,
                                .streams = {ends[0], held < 0 ? nowhere : held, nowhere},
                                .group = GROUP_SESSION};
    if (guard->leader > 0)
        guard->shell = process_spawn(&shell, error);
    close(ends[0]);
    close(nowhere);
    if (guard->shell > 0)
        return true;
    guard_end(guard);
    return false;
}

bool guard_release(struct guard *guard, struct error *error)
{
    return send(guard->socket, "\n", 1, MSG_NOSIGNAL) == 1 || errno == EPIPE ||
           FAIL_ERRNO(error, "cannot end the command's input");
}

/* The leader stays a zombie, so that its id cannot pass to another session. */
bool guard_status(const struct guard *guard, bool wait, int *status)
{
    siginfo_t info = {0};

    if (waitid(P_PID, (id_t)guard->leader, &info, WEXITED | WNOWAIT | (wait ? 0 : WNOHANG)) < 0 ||
        info.si_pid == 0)
        return false;
    *status = info.si_code == CLD_EXITED ? W_EXITCODE(info.si_status, 0) : info.si_status;
    return true;
}

/* Returns how many processes were signalled, zombies included. */
static size_t kill_session_members(pid_t leader)
{
    DIR *processes = opendir("/proc");
    size_t count = 0;

    for (const struct dirent *found; processes && (found = readdir(processes));) {
        pid_t process = (pid_t)strtol(found->d_name, NULL, 10);

        count += process > 0 && getsid(process) == leader && kill(process, SIGKILL) == 0;
    }
    if (processes)
        closedir(processes);
    return count;
}

/*
 * Killing the leader's group is not enough. Some processes, such as those under `timeout`, have
 * groups of their own, and may fork during a pass over /proc.
 */
void guard_kill(const struct guard *guard)
{
    if (guard->leader <= 0)
        return;
    (void)kill(-guard->leader, SIGKILL); /* The group may be gone already. */
    for (size_t before = 0, now; (now = kill_session_members(guard->leader)) > before;)
        before = now;
}

void guard_end(struct guard *guard)
{
    if (guard->leader == 0)
        return;
    guard_kill(guard);
    if (guard->shell > 0 && kill(guard->shell, SIGKILL) == 0)
        (void)waitpid(guard->shell, NULL, 0);
    close(guard->socket);
    /* A leader that is stuck in the kernel is left for init. */
    if (guard->leader > 0)
        (void)waitpid(guard->leader, NULL, WNOHANG);
    guard->leader = 0;
}
