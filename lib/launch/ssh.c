#include "launch/ssh.h"

#include <inttypes.h>
#include <string.h>

#include "base/text.h"
#include "launch/bootstrap.h"

/*
 * Copies one word, and advances both pointers. Spaces separate words, and quotes of either kind
 * group them. A doubled quote inside its own kind is literal. Returns false if a quote stays open.
 */
static bool cut_word(const char **at, char **out)
{
    char quote = '\0';

    for (; **at && (quote || **at != ' '); ++*at) {
        if (quote && **at == quote && (*at)[1] == quote)
            *(*out)++ = *(*at)++;
        else if (quote ? **at == quote : **at == '\'' || **at == '"')
            quote = (char)(quote ? '\0' : **at);
        else
            *(*out)++ = **at;
    }
    *(*out)++ = '\0';
    return !quote;
}

bool remote_shell_parse(struct remote_shell *shell, const char *command, struct error *error)
{
    char *out = shell->storage = memory_allocate(strlen(command) + 1, 1, error);

    for (const char *at = command; out && *(at += strspn(at, " "));) {
        const char *word = out;

        if (!cut_word(&at, &out))
            return FAIL(error, "--rsh: a quote is never closed in: %s", command);
        if (!ARRAY_PUSH(&shell->words, word, error))
            return false;
        shell->is_ssh |= strcmp(word, "ssh") == 0 || text_has_suffix(word, "/ssh");
    }
    return out && (shell->words.count > 0 || FAIL(error, "--rsh: the command is empty"));
}

void remote_shell_free(struct remote_shell *shell)
{
    free(shell->storage);
    free(shell->words.items);
}

/* ssh keeps the first value that it gets, so the user's own options in -e win over these. */
static void put_ssh_options(struct buffer *arguments, const struct remote_shell *shell,
                            const struct ssh_request *request)
{
    /* Each undoes a setting that is common in ~/.ssh/config and would break the channel. */
    static const char *const always[] = {"-T", "-x", "-oRemoteCommand=none",
                                         "-oPermitLocalCommand=no", "-oStdinNull=no"};

    for (size_t i = 0; i < COUNT_OF(always); i++)
        wire_put_string(arguments, always[i]);
    wire_put_string(arguments,
                    request->forwarding ? "-oClearAllForwardings=no" : "-oClearAllForwardings=yes");
    /* Through a master connection the forwarding would outlive the job. */
    if (request->forwarding)
        wire_put_string(arguments, "-oControlPath=none");
    /* A wrapper such as sshpass is there to answer prompts. */
    if (!request->may_prompt && !strstr(shell->words.items[0], "sshpass"))
        wire_put_string(arguments, "-oBatchMode=yes");
    buffer_printf(arguments, "-oConnectTimeout=%" PRId64, MAX(request->timeout / SECOND, 1));
    wire_put_u8(arguments, 0);
}

void ssh_put_arguments(struct buffer *arguments, const struct remote_shell *shell,
                       const struct ssh_request *request)
{
    const struct host *host = request->host;
    const char *user = *host->user ? host->user : request->user;

    for (size_t i = 0; i < shell->words.count; i++)
        wire_put_string(arguments, shell->words.items[i]);
    if (shell->is_ssh)
        put_ssh_options(arguments, shell, request);
    if (request->forwarding) {
        wire_put_string(arguments, "-R");
        wire_put_string(arguments, request->forwarding);
    }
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
    wire_put_string(arguments, bootstrap_command);
}

bool ssh_server_was_busy(const char *error_text)
{
    return strstr(error_text, "_exchange_identification") && !strstr(error_text, "open failed") &&
           !strstr(error_text, "Permission denied") && !strstr(error_text, "verification failed") &&
           !strstr(error_text, "ssh: ");
}

static struct span line_around(const char *text, const char *at)
{
    while (at > text && at[-1] != '\n')
        at--;
    return (struct span){(const uint8_t *)at, strcspn(at, "\r\n")};
}

bool ssh_explain(const char *error_text, struct error *error)
{
    /* The most telling come first. Behind a jump host, ssh's last line says the least. */
    static const struct {
        const char *symptom;
        const char *advice;
    } known[] = {
        {"has changed and you have requested strict",
         "if the change is expected, run ssh-keygen -R on it"},
        {"Host key verification failed",
         "log in once with ssh, or add its key to ~/.ssh/known_hosts"},
        {"Permission denied (", "logins must need no prompt: see ssh-copy-id and ssh-add"},
        {"open failed", NULL},
        {"ssh: ", NULL},
    };
    const char *end = error_text + strlen(error_text), *at = NULL, *advice = NULL;

    for (size_t i = 0; !at && i < COUNT_OF(known); i++)
        if ((at = strstr(error_text, known[i].symptom)))
            advice = known[i].advice;
    while (!at && end > error_text)
        if (!strchr("\r\n ", *--end))
            at = end;
    if (!at)
        return false;

    struct span line = line_around(error_text, at);
    error_set(error, "%.*s", (int)line.length - (advice && line.data[line.length - 1] == '.'),
              line.data);
    if (advice)
        error_advise(error, "%s", advice);
    return true;
}
