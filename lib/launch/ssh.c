#include "launch/ssh.h"

#include <inttypes.h>
#include <string.h>

#include "base/capture.h"
#include "base/text.h"

#define VERSION_PATIENCE (2 * SECOND)
#define UNKNOWN_KEY "Host key verification failed"

/*
 * Each undoes a setting that is common in ~/.ssh/config and would break the channel. They came with
 * OpenSSH 7.6 and 8.7, and an older ssh ends when it gets one. IgnoreUnknown is no cure, since it
 * would replace the user's own.
 */
static const char *const new_options[] = {"-oRemoteCommand=none", "-oStdinNull=no"};

static void put_new_options(struct buffer *arguments, size_t count)
{
    for (size_t i = 0; i < MIN(count, COUNT_OF(new_options)); i++)
        wire_put_string(arguments, new_options[i]);
}

static void put_host(struct buffer *arguments, const struct ssh_client *client,
                     const struct host *host)
{
    const char *user = *host->user ? host->user : client->user;

    if (user) {
        wire_put_string(arguments, "-l");
        wire_put_string(arguments, user);
    }
    if (host->port) {
        wire_put_string(arguments, "-p");
        buffer_printf(arguments, "%u", host->port);
        wire_put_u8(arguments, 0);
    }
    wire_put_string(arguments, host->machine);
}

/* ssh reads its options in order, and ends at -V before it has read any file. */
static bool takes_options(const struct remote_shell *shell, size_t count)
{
    struct buffer arguments = {0}, output = {0};
    struct error ignored;

    remote_shell_put(&arguments, shell);
    put_new_options(&arguments, count);
    wire_put_string(&arguments, "-V");

    bool ok = capture_output(&arguments, VERSION_PATIENCE, &output, &ignored);
    buffer_free(&arguments);
    buffer_free(&output);
    return ok;
}

void ssh_client_init(struct ssh_client *client, const struct remote_shell *shell, const char *user)
{
    *client =
        (struct ssh_client){.shell = shell, .user = user, .new_options = COUNT_OF(new_options)};
    for (size_t i = 0; i < shell->words.count; i++)
        client->is_ssh |= strcmp(shell->words.items[i], "ssh") == 0 ||
                          text_has_suffix(shell->words.items[i], "/ssh");
    /* A wrapper that does not know -V fails each time, and is taken for a new ssh. */
    for (size_t count = COUNT_OF(new_options) + 1; client->is_ssh && count-- > 0;) {
        if (takes_options(shell, count)) {
            client->new_options = count;
            break;
        }
    }
}

bool ssh_read_settings(const struct ssh_client *client, const struct host *host, micros timeout,
                       struct buffer *settings, struct error *error)
{
    struct buffer arguments = {0};

    remote_shell_put(&arguments, client->shell);
    wire_put_string(&arguments, "-G");
    put_host(&arguments, client, host);

    bool ok = capture_output(&arguments, timeout, settings, error);
    buffer_free(&arguments);
    return ok;
}

/* ssh keeps the first value that it gets, so the user's own options in -e win over these. */
static void put_options(struct buffer *arguments, const struct ssh_client *client,
                        const struct ssh_request *request)
{
    /* Below the level INFO, ssh does not say that a server has closed the connection. */
    static const char *const always[] = {"-T", "-x", "-oPermitLocalCommand=no", "-oLogLevel=INFO"};

    for (size_t i = 0; i < COUNT_OF(always); i++)
        wire_put_string(arguments, always[i]);
    put_new_options(arguments, client->new_options);
    wire_put_string(arguments,
                    request->forwarding ? "-oClearAllForwardings=no" : "-oClearAllForwardings=yes");
    /* Through a master connection the forwarding would outlive the job. */
    if (request->forwarding)
        wire_put_string(arguments, "-oControlPath=none");
    /* A wrapper such as sshpass is there to answer prompts. */
    if (!request->may_prompt && !strstr(client->shell->words.items[0], "sshpass"))
        wire_put_string(arguments, "-oBatchMode=yes");
    if (request->verbose)
        wire_put_string(arguments, "-v");
    if (request->proxy_command)
        buffer_printf(arguments, "-oProxyCommand=%s%c", request->proxy_command, '\0');
    buffer_printf(arguments, "-oConnectTimeout=%" PRId64, MAX(request->timeout / SECOND, 1));
    wire_put_u8(arguments, 0);
}

void ssh_put_arguments(struct buffer *arguments, const struct ssh_client *client,
                       const struct ssh_request *request)
{
    remote_shell_put(arguments, client->shell);
    if (client->is_ssh)
        put_options(arguments, client, request);
    if (request->forwarding) {
        wire_put_string(arguments, "-R");
        wire_put_string(arguments, request->forwarding);
    }
    put_host(arguments, client, request->host);
    wire_put_string(arguments, request->command);
}

static bool is_chatter(const char *line)
{
    static const char *const starts[] = {"debug1: ",           "debug2: ",
                                         "debug3: ",           "OpenSSH_",
                                         "Authenticated to ",  "Transferred: sent ",
                                         "Bytes per second: ", "Warning: Permanently added "};

    for (size_t i = 0; i < COUNT_OF(starts); i++)
        if (text_has_prefix(line, starts[i]))
            return true;
    return false;
}

void ssh_drop_chatter(struct buffer *error_text, struct ssh_trace *trace)
{
    const char *line = buffer_text(error_text);
    size_t kept = 0;

    while (*line) {
        size_t length = strcspn(line, "\n");
        bool is_whole = line[length] == '\n';

        length += is_whole;
        if (!is_whole || !is_chatter(line)) {
            memmove(error_text->data + kept, line, length);
            kept += length;
        } else {
            trace->greetings += text_has_prefix(line, "debug1: Remote protocol version ");
            trace->acceptances += text_has_prefix(line, "Authenticated to ");
        }
        line += length;
    }
    error_text->length = kept;
}

static bool has_any(const char *text, const char *const *words)
{
    while (*words && !strstr(text, *words))
        words++;
    return *words;
}

bool ssh_server_was_busy(const char *error_text, const struct ssh_trace *trace)
{
    /* From OpenSSH 9.5 on, a server that closes before its greeting no longer gives the first. */
    static const char *const closed[] = {"_exchange_identification", "Connection closed by ",
                                         "Connection reset by ", NULL};
    static const char *const other_causes[] = {
        "open failed", "denied", "verification failed", "expired", "Too many", "ssh: ", NULL};

    /* A server that closes after its greeting has other reasons, such as PAM's refusal. */
    return trace->greetings <= trace->acceptances && has_any(error_text, closed) &&
           !has_any(error_text, other_causes);
}

bool ssh_jump_was_refused(const char *error_text)
{
    static const char *const refusals[] = {"Permission denied (", UNKNOWN_KEY,
                                           "Too many authentication failures", NULL};
    /* The ssh to the jump host has ended, so the ssh that goes through it never got a greeting. */
    static const char *const cut_off[] = {"_exchange_identification",
                                          "Connection closed by UNKNOWN", NULL};

    return has_any(error_text, refusals) && has_any(error_text, cut_off);
}

/* Options in -e do not reach the ssh to a jump host. accept-new came with OpenSSH 7.6. */
static void advise_on_unknown_key(const struct ssh_client *client, const char *error_text,
                                  struct error *error)
{
    if (ssh_jump_was_refused(error_text))
        error_advise(error, "log in to it once with ssh");
    else
        error_advise(error,
                     "to trust the keys that the hosts show now, run once with "
                     "-e '%s -oStrictHostKeyChecking=%s'",
                     client->shell->command, client->new_options > 0 ? "accept-new" : "no");
}

bool ssh_explain(const struct ssh_client *client, const char *error_text, struct error *error)
{
    /* The most telling come first. Behind a jump host, ssh's last line says the least. */
    static const struct {
        const char *symptom;
        const char *advice;
    } known[] = {
        {"has changed and you have requested strict",
         "if the change is expected, run ssh-keygen -R on it"},
        {UNKNOWN_KEY, NULL},
        {"Permission denied (", "logins must need no prompt: see ssh-copy-id and ssh-add"},
        {"Too many authentication failures", "offer fewer keys: see IdentitiesOnly"},
        {"open failed", NULL},
        {"ssh: ", NULL},
        {"timed out during banner exchange", NULL},
    };

    for (size_t i = 0; i < COUNT_OF(known); i++) {
        const char *at = strstr(error_text, known[i].symptom);

        if (!at)
            continue;

        struct span line = text_line_around(error_text, at);
        error_set(error, "%.*s", (int)line.length - (line.data[line.length - 1] == '.'), line.data);
        if (known[i].advice)
            error_advise(error, "%s", known[i].advice);
        else if (text_has_prefix(at, UNKNOWN_KEY))
            advise_on_unknown_key(client, error_text, error);
        return true;
    }
    return false;
}
