#include "launch/login.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/io.h"
#include "base/process.h"
#include "base/seal.h"
#include "base/text.h"
#include "launch/container.h"
#include "launch/slurm_srun.h"

#define KEPT_TEXT_MAX (4 * KIB)

/* A process closes its output before it exits, and ssh gives its reason in between. */
#define EXIT_PATIENCE SECOND
#define EXIT_CHECK_INTERVAL (5 * MILLISECOND)

static void keep_tail(struct buffer *text)
{
    if (text->length > 2 * KEPT_TEXT_MAX)
        buffer_drop(text, text->length - 2 * KEPT_TEXT_MAX);
}

/*
 * Appends up to `limit` bytes that can be read now, and drops the oldest text if there is too much.
 * A zero byte becomes a space. Returns what read() does.
 */
static ssize_t read_tail(int fd, size_t limit, struct buffer *text)
{
    char chunk[KEPT_TEXT_MAX];
    ssize_t count = read(fd, chunk, MIN(limit, sizeof chunk));

    for (ssize_t i = 0; i < count; i++)
        wire_put_u8(text, chunk[i] ? (uint8_t)chunk[i] : ' ');
    keep_tail(text);
    return count;
}

/* Never reads past a line's end, since the control channel begins after the agent's first line. */
static ssize_t read_line_part(int fd, struct buffer *line)
{
    char ahead[KEPT_TEXT_MAX];
    ssize_t count = recv(fd, ahead, sizeof ahead, MSG_PEEK);
    const char *end = count > 0 ? memchr(ahead, '\n', (size_t)count) : NULL;

    return count <= 0 ? count : read_tail(fd, (size_t)(end ? end + 1 - ahead : count), line);
}

static bool is_end(ssize_t count)
{
    return count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR);
}

static void read_error_text(void *context)
{
    struct login *login = context;

    if (is_end(read_tail(login->error_pipe.fd, SIZE_MAX, &login->error_text)))
        watch_close(&login->error_pipe);
    if (login->context->options.method == LAUNCH_SSH)
        ssh_drop_chatter(&login->error_text, &login->trace);
}

void login_take_task_line(struct login *login, const char *line)
{
    if (line)
        buffer_printf(&login->error_text, "%s\n", line);
    else
        login->task = LOGIN_TASK_ENDED;
    keep_tail(&login->error_text);
}

bool login_reap(struct login *login)
{
    if (login->process > 0 && waitpid(login->process, &login->wait_status, WNOHANG) != 0)
        login->process = 0;
    return login->process == 0;
}

/* Sets `cause` to the reason that standard error gives. Returns false if that is blank. */
static bool read_reason(struct login *login, struct error *cause)
{
    const struct launch_options *options = &login->context->options;
    bool is_container = launch_enters_containers(options->method);

    if (is_container)
        container_drop_chatter(&login->error_text);

    const char *text = buffer_text(&login->error_text);
    if ((options->sudo && bootstrap_explain_sudo(text, cause)) ||
        (is_container && !login->handed_over && container_explain(text, cause)) ||
        (options->method == LAUNCH_SSH && ssh_explain(&login->context->ssh, text, cause)))
        return true;

    struct span last = text_last_line(text);
    if (last.length > 0)
        error_set(cause, "%.*s", (int)last.length, last.data);
    return last.length > 0;
}

/* Sets `cause` to why the process has ended, as far as that is known now. */
static void explain(struct login *login, struct error *cause)
{
    bool ended = login_reap(login);
    enum launch_method method = login->context->options.method;

    for (int i = 0; i < 16 && login->error_pipe.loop; i++)
        read_error_text(login);
    if (read_reason(login, cause))
        return;
    if (!ended || login->task != LOGIN_NO_TASK ||
        (method != LAUNCH_LOCAL && login->delivery.stage == DELIVERY_DONE))
        error_set(cause, "the agent ended without a word");
    else
        error_set(cause, "%s %s",
                  method == LAUNCH_LOCAL   ? "the agent"
                  : method == LAUNCH_SLURM ? "srun"
                                           : login->context->shell.words.items[0],
                  process_describe_status(login->wait_status).text);
}

static struct sockaddr_un socket_address(const struct login *login)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};

    snprintf(address.sun_path, sizeof address.sun_path, "%s/%zu", login->context->socket_folder,
             login->index);
    return address;
}

static void close_listener(struct login *login)
{
    if (login->listener.loop)
        (void)unlink(socket_address(login).sun_path); /* A local agent has removed it already. */
    watch_close(&login->listener);
}

void login_stop(struct login *login)
{
    /* Killing the group ends a ProxyCommand too. But srun's child must live, to cancel the step. */
    if (login->process > 0 &&
        (login->context->options.method == LAUNCH_SLURM || kill(-login->process, SIGKILL) < 0))
        (void)kill(login->process, SIGKILL);
    timer_stop(&login->exit_check);
    watch_close(&login->stdio);
    watch_close(&login->error_pipe);
    close_listener(login);
}

void login_free(struct login *login)
{
    login_stop(login);
    buffer_free(&login->line);
    buffer_free(&login->error_text);
    delivery_free(&login->delivery);
}

bool login_was_turned_away(struct login *login)
{
    return login->context->options.method == LAUNCH_SSH &&
           login->delivery.stage == DELIVERY_UNHEARD &&
           ssh_server_was_busy(buffer_text(&login->error_text), &login->trace);
}

static void fail(struct login *login, const struct error *cause)
{
    login_stop(login);
    login->context->ended(login->context, login->index, -1, cause);
}

static void check_exit(void *context)
{
    struct login *login = context;
    struct error cause;

    if ((!login_reap(login) || login->task == LOGIN_TASK_RUNNING) &&
        clock_now() < login->exit_deadline) {
        timer_start(&login->exit_check, EXIT_CHECK_INTERVAL);
        return;
    }
    explain(login, &cause);
    if (login->handed_over)
        error_prefix(&cause, "lost the connection");
    else if (login->delivery.stage == DELIVERY_STARTING)
        bootstrap_explain_failure(buffer_text(&login->error_text), &cause);
    fail(login, &cause);
}

void login_explain_end(struct login *login)
{
    watch_close(&login->stdio);
    close_listener(login);
    login->exit_deadline = clock_now() + EXIT_PATIENCE;
    timer_init(&login->exit_check, login->context->loop, check_exit, login);
    timer_soon(&login->exit_check);
}

/* The error text so far is dropped, or a banner would be mistaken for the cause of a later end. */
static void hand_over(struct login *login, int channel)
{
    if (login->error_pipe.loop)
        read_error_text(login);
    buffer_free(&login->error_text);
    buffer_free(&login->line);
    login->handed_over = true;
    login->context->ended(login->context, login->index, channel, NULL);
}

static void accept_agent(void *context)
{
    struct login *login = context;
    int channel = accept4(login->listener.fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    struct error cause;

    if (channel < 0) {
        error_set_errno(&cause, "cannot accept the forwarded connection");
        fail(login, &cause);
        return;
    }
    close_listener(login);
    watch_close(&login->stdio);
    hand_over(login, channel);
}

/* Acts on a line of output. Returns false if the login has now ended, in success or failure. */
static bool take_line(struct login *login, const char *line)
{
    struct error cause;

    if (strstr(line, BOOT_MARK))
        login->active_at = clock_now();
    if (!delivery_take_line(&login->delivery, line, &cause)) {
        fail(login, &cause);
        return false;
    }
    /* Docker says on standard output why it could not start the command. */
    if (login->context->options.method == LAUNCH_DOCKER &&
        login->delivery.stage == DELIVERY_UNHEARD && *line) {
        login->error_text.length = 0;
        buffer_printf(&login->error_text, "%s\n", line);
    }
    if (login->delivery.stage != DELIVERY_DONE)
        return true;
    if (login->listener.loop) {
        watch_change(&login->listener, EPOLLIN);
        return true;
    }
    watch_stop(&login->stdio);
    hand_over(login, login->stdio.fd);
    return false;
}

static void send_output(int fd, struct span *output)
{
    ssize_t sent = send(fd, output->data, output->length, MSG_NOSIGNAL);

    if (sent > 0) {
        output->data += sent;
        output->length -= (size_t)sent;
    } else if (is_end(sent)) {
        output->length = 0; /* The next read will find the cause. */
    }
}

static void serve_stdio(void *context)
{
    struct login *login = context;
    struct span *output = &login->delivery.output;
    bool ended = is_end(read_line_part(login->stdio.fd, &login->line));
    char *end = strchr(buffer_text(&login->line), '\n');

    if (login->line.failed) {
        fail(login, &(struct error){.text = "out of memory"});
        return;
    }
    if (end) {
        *end = '\0';
        if (!take_line(login, (const char *)login->line.data))
            return;
        login->line.length = 0;
    }
    if (ended) {
        login_explain_end(login);
        return;
    }
    if (output->length > 0)
        send_output(login->stdio.fd, output);
    watch_change(&login->stdio, output->length > 0 ? EPOLLIN | EPOLLOUT : EPOLLIN);
}

static bool listen_for_agent(struct login *login, struct error *error)
{
    struct sockaddr_un address = socket_address(login);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof address) < 0 || listen(fd, 1) < 0)
        error_set_errno(error, "cannot listen on %s", address.sun_path);
    else if (watch_start(&login->listener, login->context->loop, fd, 0, accept_agent, login, error))
        return true;
    io_close(&fd);
    return false;
}

/* How to run the process of a login. The buffers hold strings for struct spawn. */
struct invocation {
    struct buffer arguments;
    struct buffer settings;
};

static bool invoke_locally(struct login *login, struct invocation *invocation, struct error *error)
{
    const struct login_context *context = login->context;

    wire_put_string(&invocation->arguments, context->agent_path);
    wire_put_string(&invocation->arguments, "agent");
    if (context->socket_folder)
        wire_put_string(&invocation->arguments, socket_address(login).sun_path);
    if (context->options.is_here) {
        wire_put_string(&invocation->settings, LOGIN_HOME_VARIABLE "=.");
        return true;
    }
    buffer_printf(&invocation->settings, "HOME=%s/%s", context->local_folder, login->host->label);
    wire_put_u8(&invocation->settings, 0);
    wire_put_string(&invocation->settings, "XDG_CACHE_HOME=");
    return invocation->settings.failed ||
           io_make_folders(strchr(buffer_text(&invocation->settings), '=') + 1, error);
}

static bool invoke_ssh(struct login *login, struct invocation *invocation, struct error *error)
{
    struct login_context *context = login->context;
    char *remote_socket = login->delivery.control_socket, forwarding[256];
    bool is_pilot = jump_has_pilot(login->jump, login->host);
    uint8_t unique[16];

    if (context->socket_folder) {
        if (!seal_random(unique, sizeof unique, error))
            return false;
        snprintf(remote_socket, sizeof login->delivery.control_socket, "/tmp/relaycp-%s.sock",
                 format_hex(unique, sizeof unique).text);
        snprintf(forwarding, sizeof forwarding, "%s:%s", remote_socket,
                 socket_address(login).sun_path);
    }
    ssh_put_arguments(
        &invocation->arguments, &context->ssh,
        &(struct ssh_request){.host = login->host,
                              .command = buffer_text(&context->command),
                              .forwarding = context->socket_folder ? forwarding : NULL,
                              .may_prompt = context->may_prompt,
                              .verbose = is_pilot || login->attempts > 1,
                              .proxy_command = is_pilot ? login->jump->verbose_proxy : NULL,
                              .timeout = context->options.timeout});
    /*
     * BatchMode does not reach the ssh to a jump host. With no terminal and no askpass, that one
     * fails at a prompt too.
     */
    if (!context->may_prompt)
        wire_put_string(&invocation->settings, "SSH_ASKPASS_REQUIRE=never");
    return true;
}

static bool invoke(struct login *login, struct invocation *invocation, struct error *error)
{
    struct login_context *context = login->context;

    switch (context->options.method) {
    case LAUNCH_LOCAL:
        return invoke_locally(login, invocation, error);
    case LAUNCH_SSH:
        return invoke_ssh(login, invocation, error);
    case LAUNCH_SLURM:
        slurm_srun_put(&invocation->arguments, &invocation->settings,
                       &(struct slurm_request){.job = &context->slurm,
                                               .nodes = &login->host,
                                               .count = 1,
                                               .command = buffer_text(&context->command),
                                               .options = &context->options});
        return true;
    case LAUNCH_KUBECTL:
    case LAUNCH_DOCKER:
    case LAUNCH_PODMAN:
        container_put_arguments(&invocation->arguments, &context->shell, &context->options,
                                login->host, buffer_text(&context->command));
        return true;
    case LAUNCH_AUTO:
        break;
    }
    return FAIL(error, "no way to log in has been chosen");
}

static bool start_process(struct login *login, const struct invocation *invocation, int stdio_end,
                          int error_end, struct error *error)
{
    const struct login_context *context = login->context;
    const char **arguments = wire_list_strings(buffer_span(&invocation->arguments), error);
    const char **settings = wire_list_strings(buffer_span(&invocation->settings), error);
    pid_t process = -1;

    if (invocation->arguments.failed || invocation->settings.failed)
        error_set(error, "out of memory");
    else if (arguments && settings)
        process = process_spawn(
            &(struct spawn){.arguments = arguments,
                            .settings = settings,
                            .streams = {stdio_end, stdio_end, error_end},
                            .group = context->may_prompt ? GROUP_SHARED : GROUP_SESSION,
                            .orphan_signal = SIGTERM},
            error);
    free(arguments);
    free(settings);
    login->process = MAX(process, 0);
    return process > 0;
}

/* On success the watch owns the descriptor, and `*fd` becomes -1. */
static bool watch_end(struct login *login, struct watch *watch, int *fd, loop_callback *ready,
                      struct error *error)
{
    if (!io_set_nonblocking(*fd, error) ||
        !watch_start(watch, login->context->loop, *fd, EPOLLIN, ready, login, error))
        return false;
    *fd = -1;
    return true;
}

bool login_start_task(struct login *login, int socket, struct error *error)
{
    bool ok = watch_end(login, &login->stdio, &socket, serve_stdio, error);

    login->active_at = clock_now();
    io_close(&socket);
    return ok;
}

bool login_start(struct login *login, struct error *error)
{
    const struct login_context *context = login->context;
    struct invocation invocation = {0};
    int stdio_ends[2] = {-1, -1}, error_ends[2] = {-1, -1};

    /* The process of an earlier, refused attempt has been killed, but it may be stuck. */
    if (!login_reap(login)) {
        explain(login, error);
        return false;
    }
    login->line.length = login->error_text.length = 0;
    login->trace = (struct ssh_trace){0};
    login->attempts++;
    login->active_at = clock_now();
    bool ok = ((socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, stdio_ends) == 0 &&
                pipe2(error_ends, O_CLOEXEC) == 0) ||
               FAIL_ERRNO(error, "cannot create a socket")) &&
              (!context->socket_folder || listen_for_agent(login, error)) &&
              invoke(login, &invocation, error) &&
              start_process(login, &invocation, stdio_ends[1], error_ends[1], error) &&
              watch_end(login, &login->stdio, &stdio_ends[0], serve_stdio, error) &&
              watch_end(login, &login->error_pipe, &error_ends[0], read_error_text, error);

    for (size_t i = 0; i < 2; i++) {
        io_close(&stdio_ends[i]);
        io_close(&error_ends[i]);
    }
    buffer_free(&invocation.arguments);
    buffer_free(&invocation.settings);
    if (!ok)
        login_stop(login);
    return ok;
}
