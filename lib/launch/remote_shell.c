#include "launch/remote_shell.h"

#include <string.h>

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

    shell->command = command;
    for (const char *at = command; out && *(at += strspn(at, " "));) {
        const char *word = out;

        if (!cut_word(&at, &out))
            return FAIL(error, "--rsh: a quote is never closed in: %s", command);
        if (!ARRAY_PUSH(&shell->words, word, error))
            return false;
    }
    return out && (shell->words.count > 0 || FAIL(error, "--rsh: the command is empty"));
}

void remote_shell_free(struct remote_shell *shell)
{
    free(shell->storage);
    free(shell->words.items);
}

void remote_shell_put(struct buffer *arguments, const struct remote_shell *shell)
{
    for (size_t i = 0; i < shell->words.count; i++)
        wire_put_string(arguments, shell->words.items[i]);
}
