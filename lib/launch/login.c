#include "launch/login.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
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
#include "launch/slurm.h"

#define KEPT_TEXT_MAX (4 * KIB)

/* A process closes its output before it exits, and ssh gives its reason in between. */
#define EXIT_PATIENCE SECOND
#define EXIT_CHECK_INTERVAL (5 * MILLISECOND)

/* Appends up to `limit` bytes that can be read now, and keeps only the end. Returns as read(). */
static ssize_t read_tail(int fd, size_t limit, struct buffer *text)
{
    char chunk[KEPT_TEXT_MAX];
    ssize_t count = read(fd, chunk, MIN(limit, sizeof chunk));

    for (ssize_t i = 0; i < count; i++)
        wire_put_u8(text, chunk[i] ? (uint8_t)chunk[i] : ' ');
    if (text->length > 2 * KEPT_TEXT_MAX)
        buffer_drop(text, text->length - 2 * KEPT_TEXT_MAX);
    return count;
}

/* No further than the end of a line: after the agent's, the bytes are the channel's. */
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

static void hear_complaints(void *context)
{
    struct login *login = context;

    if (is_end(read_tail(login->complaint.fd, SIZE_MAX, &login->complaints)))
        watch_close(&login->complaint);
}

bool login_reap(struct login *login)
{
    if (login->process > 0 && waitpid(login->process, &login->wait_status, WNOHANG) != 0)
        login->process = 0;
    return login->process == 0;
}

/* Says why the process has ended, as far as is known now. */
static void explain(struct login *login, struct error *cause)
{
    bool ended = login_reap(login);
    enum launch_way way = login->context->options.way;

    for (int i = 0; i < 16 && login->complaint.loop; i++)
        hear_complaints(login);
    if (ssh_explain(buffer_text(&login->complaints), cause))
        return;
    if (!ended || (way != LAUNCH_LOCAL && login->agent_spoke))
        error_set(cause, "the agent ended without a word");
    else
        error_set(cause, "%s %s",
                  way == LAUNCH_LOCAL   ? "the agent"
                  : way == LAUNCH_SLURM ? "srun"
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
        (void)unlink(socket_address(login).sun_path); /* a local agent has done so */
    watch_close(&login->listener);
}

static void settle(struct login *login)
{
    login->context->unsettled -= !login->settled;
    login->settled = true;
}

void login_stop(struct login *login)
{
    /* The group holds a ProxyCommand too. srun's child must live, to cancel the step. */
    if (login->process > 0 &&
        (login->context->options.way == LAUNCH_SLURM || kill(-login->process, SIGKILL) < 0))
        (void)kill(login->process, SIGKILL);
    timer_stop(&login->exit_check);
    watch_close(&login->talk);
    watch_close(&login->complaint);
    close_listener(login);
}

void login_free(struct login *login)
{
    login_stop(login);
    buffer_free(&login->heard);
    buffer_free(&login->complaints);
}

static void fail(struct login *login, const struct error *cause)
{
    if (!ssh_was_turned_away(buffer_text(&login->complaints)))
        settle(login);
    login_stop(login);
    login->context->ended(login->context, login->index, -1, cause);
}

static void check_exit(void *context)
{
    struct login *login = context;
    struct error cause;

    if (!login_reap(login) && clock_now() < login->exit_deadline) {
        timer_start(&login->exit_check, EXIT_CHECK_INTERVAL);
        return;
    }
    explain(login, &cause);
    if (login->handed_over)
        error_prefix(&cause, "lost the connection");
    else if (login->running_agent && !login->agent_spoke)
        bootstrap_explain_failure(buffer_text(&login->complaints), &cause);
    fail(login, &cause);
}

void login_explain_end(struct login *login)
{
    watch_close(&login->talk);
    close_listener(login);
    login->exit_deadline = clock_now() + EXIT_PATIENCE;
    timer_init(&login->exit_check, login->context->loop, check_exit, login);
    timer_soon(&login->exit_check);
}

/* Banners and warnings from the login would be mistaken for the cause of a later end. */
static void hand_over(struct login *login, int channel)
{
    if (login->complaint.loop)
        hear_complaints(login);
    buffer_free(&login->complaints);
    buffer_free(&login->heard);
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
    watch_close(&login->talk);
    hand_over(login, channel);
}

/* The loader waits for it, so the socket has room. If not, reading will tell why. */
PRINTF_LIKE(2) static void answer(const struct login *login, const char *format, ...)
{
    char line[LOADER_LINE_MAX];
    va_list arguments;

    va_start(arguments, format);
    size_t length = (size_t)vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    (void)send(login->talk.fd, line, MIN(length, sizeof line), MSG_NOSIGNAL);
}

static void guide_loader(struct login *login, const char *line)
{
    struct login_context *context = login->context;
    const struct transport_options *listening = context->options.listening;
    const char *contact = strstr(line, LOADER_CONTACT);

    if (text_has_suffix(line, BOOT_SEND_LOADER))
        login->upload = (struct span){(const uint8_t *)loader_image, loader_image_size};
    if (text_has_suffix(line, LOADER_HELLO))
        answer(login, "%zu %u %u %s\n", context->image.bytes.length, listening->lowest_port,
               listening->highest_port, listening->interface ? listening->interface : "");
    if (!contact)
        return;
    settle(login);
    answer(login, "%d %s\n", context->unsettled > 0, context->last_contact);
    snprintf(context->last_contact, sizeof context->last_contact, "%s",
             contact + strlen(LOADER_CONTACT));
}

/* False once the login has ended, either way. */
static bool take_line(struct login *login, const char *line)
{
    struct error cause;

    if (strstr(line, BOOT_MARK)) {
        login->logged_in = true;
        login->active_at = clock_now();
    }
    if (text_has_suffix(line, BOOT_SEND))
        login->upload = login->context->image.bytes;
    if (login->context->loader_size > 0)
        guide_loader(login, line);
    login->running_agent |= text_has_suffix(line, BOOT_RUN);
    if (login->running_agent)
        settle(login);
    if (!strstr(line, BOOT_READY_ANY))
        return true;
    if (!text_has_suffix(line, BOOT_READY)) {
        error_set(&cause, "the --agent program is of another version of relaycp");
        fail(login, &cause);
        return false;
    }
    login->agent_spoke = true;
    if (login->listener.loop) {
        watch_change(&login->listener, EPOLLIN);
        return true;
    }
    watch_stop(&login->talk);
    hand_over(login, login->talk.fd);
    return false;
}

static void send_upload(struct login *login)
{
    ssize_t sent = send(login->talk.fd, login->upload.data, login->upload.length, MSG_NOSIGNAL);

    if (sent > 0) {
        login->upload.data += sent;
        login->upload.length -= (size_t)sent;
    } else if (is_end(sent)) {
        login->upload.length = 0; /* reading will tell why */
    }
}

static void talk(void *context)
{
    struct login *login = context;
    bool ended = is_end(read_line_part(login->talk.fd, &login->heard));
    char *end = strchr(buffer_text(&login->heard), '\n');

    if (login->heard.failed) {
        fail(login, &(struct error){.text = "out of memory"});
        return;
    }
    if (end) {
        *end = '\0';
        if (!take_line(login, (const char *)login->heard.data))
            return;
        login->heard.length = 0;
    }
    if (ended) {
        login_explain_end(login);
        return;
    }
    if (login->upload.length > 0)
        send_upload(login);
    watch_change(&login->talk, login->upload.length > 0 ? EPOLLIN | EPOLLOUT : EPOLLIN);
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

/* The three are strings each, but for `first_line`. */
struct invocation {
    struct buffer arguments;
    struct buffer settings;
    struct buffer first_line;
};

static bool invoke_locally(struct login *login, struct invocation *invocation, struct error *error)
{
    const struct login_context *context = login->context;

    wire_put_string(&invocation->arguments, context->options.agent_path);
    wire_put_string(&invocation->arguments, "agent");
    if (context->socket_folder)
        wire_put_string(&invocation->arguments, socket_address(login).sun_path);
    buffer_printf(&invocation->settings, "HOME=%s/%s", context->local_folder, login->host->label);
    wire_put_u8(&invocation->settings, 0);
    wire_put_string(&invocation->settings, "XDG_CACHE_HOME=");
    return invocation->settings.failed ||
           io_make_folders(strchr(buffer_text(&invocation->settings), '=') + 1, error);
}

static void greet_bootstrap(const struct login *login, struct invocation *invocation,
                            const char *remote_socket)
{
    const struct agent_image *image = &login->context->image;

    buffer_printf(&invocation->first_line, "%s %zu %zu %s\n", image->hash.text, image->bytes.length,
                  login->context->loader_size, remote_socket);
}

static bool invoke_srun(struct login *login, struct invocation *invocation, struct error *error)
{
    put_step(&invocation->arguments, &invocation->settings, login->host,
             login->context->options.timeout);
    greet_bootstrap(login, invocation, "");
    return true;
}

static bool invoke_ssh(struct login *login, struct invocation *invocation, struct error *error)
{
    const struct login_context *context = login->context;
    char remote_socket[128] = "", forwarding[256];
    uint8_t unique[16];

    if (context->socket_folder) {
        if (!seal_random(unique, sizeof unique, error))
            return false;
        snprintf(remote_socket, sizeof remote_socket, "/tmp/relaycp-%s.sock",
                 format_hex(unique, sizeof unique).text);
        snprintf(forwarding, sizeof forwarding, "%s:%s", remote_socket,
                 socket_address(login).sun_path);
    }
    put_login_arguments(&invocation->arguments, &context->shell,
                        &(struct login_request){login->host, context->options.user,
                                                context->socket_folder ? forwarding : NULL,
                                                context->may_prompt, context->options.timeout});
    /* BatchMode does not reach a jump host's ssh, which fails too without terminal or askpass. */
    if (!context->may_prompt)
        wire_put_string(&invocation->settings, "SSH_ASKPASS_REQUIRE=never");
    greet_bootstrap(login, invocation, remote_socket);
    return true;
}

static bool start_process(struct login *login, const struct invocation *invocation,
                          const int talk_ends[2], int complaint_end, struct error *error)
{
    const struct login_context *context = login->context;
    const char **arguments = wire_list_strings(buffer_span(&invocation->arguments), error);
    const char **settings = wire_list_strings(buffer_span(&invocation->settings), error);
    pid_t process = -1;

    if (invocation->arguments.failed || invocation->settings.failed ||
        invocation->first_line.failed)
        error_set(error, "out of memory");
    else if (!io_write_all(talk_ends[0], invocation->first_line.data,
                           invocation->first_line.length))
        error_set_errno(error, "cannot write to a socket");
    else if (arguments && settings)
        process = process_spawn(&(struct spawn){arguments,
                                                settings,
                                                {talk_ends[1], talk_ends[1], complaint_end},
                                                context->may_prompt ? GROUP_SHARED : GROUP_SESSION,
                                                SIGTERM,
                                                NULL},
                                error);
    free(arguments);
    free(settings);
    login->process = MAX(process, 0);
    return process > 0;
}

static bool watch_end(struct login *login, struct watch *watch, int *fd, loop_callback *ready,
                      struct error *error)
{
    if (!io_set_nonblocking(*fd, error) ||
        !watch_start(watch, login->context->loop, *fd, EPOLLIN, ready, login, error))
        return false;
    *fd = -1;
    return true;
}

bool login_start(struct login *login, struct error *error)
{
    static bool (*const invoke[])(struct login *, struct invocation *, struct error *) = {
        [LAUNCH_SSH] = invoke_ssh, [LAUNCH_SLURM] = invoke_srun, [LAUNCH_LOCAL] = invoke_locally};
    const struct login_context *context = login->context;
    struct invocation invocation = {0};
    int talk_ends[2] = {-1, -1}, complaint_ends[2] = {-1, -1};

    /* The process of an attempt that was turned away has been killed, but may be stuck. */
    if (!login_reap(login)) {
        explain(login, error);
        return false;
    }
    login->heard.length = login->complaints.length = 0;
    login->active_at = clock_now();
    bool ok = ((socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, talk_ends) == 0 &&
                pipe2(complaint_ends, O_CLOEXEC) == 0) ||
               FAIL_ERRNO(error, "cannot create a socket")) &&
              (!context->socket_folder || listen_for_agent(login, error)) &&
              invoke[context->options.way](login, &invocation, error) &&
              start_process(login, &invocation, talk_ends, complaint_ends[1], error) &&
              watch_end(login, &login->talk, &talk_ends[0], talk, error) &&
              watch_end(login, &login->complaint, &complaint_ends[0], hear_complaints, error);

    for (size_t i = 0; i < 2; i++) {
        io_close(&talk_ends[i]);
        io_close(&complaint_ends[i]);
    }
    buffer_free(&invocation.arguments);
    buffer_free(&invocation.settings);
    buffer_free(&invocation.first_line);
    if (!ok)
        login_stop(login);
    return ok;
}
