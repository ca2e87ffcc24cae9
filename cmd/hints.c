#include "cmd/hints.h"

#include <errno.h>
#include <limits.h>
#include <string.h>

enum {
    FOR_COMMANDS = FOR_RUN | FOR_PIPE,
    FOR_ALL = INT_MAX,
};

/* The options of rsync, scp, sbcast, pdsh, clush and kubectl. docs/guide.md says the same. */
static const struct {
    unsigned commands;
    const char *words; /* Each has a space before it and after it. */
    const char *advice;
} foreign_options[] = {
    {FOR_RSYNC,
     " -p -o -g -D -A -X --perms --times --owner --group --links --hard-links --acls --xattrs "
     "--numeric-ids --preserve ",
     "leave it out, since links, modes, times and attributes are always kept"},
    {FOR_RSYNC, " -t ", "leave it out, since times are always kept; for sbcast's, use --timeout"},
    {FOR_RSYNC, " -f --force ", "leave it out, since a file that differs is always replaced"},
    {FOR_RSYNC, " --mkpath ", "leave it out, since missing folders are always made"},
    {FOR_RSYNC, " --human-readable ", "leave it out, since sizes are always readable"},
    {FOR_RSYNC, " --exclude-from ", "use --ignore-from"},
    {FOR_RSYNC, " --copy-links ", "use --follow-links"},
    {FOR_RSYNC, " --info ", "use --progress"},
    {FOR_RSYNC, " --rsync-path ", "to work as root on the hosts, use --sudo"},
    {FOR_RSYNC, " -C ", "to compress, use -z"},
    {FOR_RSYNC, " -i --itemize-changes ",
     "-n lists what would change, and -e 'ssh -i KEY' names a key"},
    {FOR_PUSH, " --delay-updates ", "use --atomic"},
    {FOR_PUSH, " --delete-after --delete-delay --delete-during ", "use --delete"},
    {FOR_PUSH, " -F --fanout -s --size ", "leave it out, or see --schedule and --block-size"},
    {FOR_PUSH, " -j --jobid ", "name the job's nodes: -w \"$(squeue -hj JOB -o %N)\""},
    {FOR_COMMANDS, " -S --maxrc ", "leave it out, since the status is 1 if any command fails"},
    {FOR_COMMANDS, " -f --fanout ", "leave it out, since all hosts run at once"},
    {FOR_COMMANDS, " -B --dshbak ", "use --fold"},
    {FOR_COMMANDS, " -N ", "each line always has its host in front; cut -d ' ' -f 2- removes that"},
    {FOR_COMMANDS, " -t ", "use --timeout"},
    {FOR_COMMANDS, " -u ", "to limit a command's time, put 'timeout SECONDS' in front of it"},
    {FOR_COMMANDS, " -o --options ", "use -e 'ssh OPTIONS'"},
    {FOR_COMMANDS, " -g -a --group --all ", "name a group's hosts: -w \"$(nodeset -f @GROUP)\""},
    {FOR_COMMANDS, " -c --dest ", "to copy files to the hosts, use relaycp push"},
    {FOR_COMMANDS, " --rcopy ", "to fetch files from the hosts, use relaycp gather"},
    {FOR_HOSTS, " -l ", "to list the pods that have some labels, use --selector"},
    {FOR_ALL, " --context --kubeconfig ", "give it to kubectl, as in -e 'kubectl --context NAME'"},
};

static bool has_word(const char *words, const char *word, size_t length)
{
    for (const char *at = words; (at = strchr(at, ' ')) && *++at;)
        if (strncmp(at, word, length) == 0 && at[length] == ' ')
            return true;
    return false;
}

bool hints_explain_option(enum command_bit command, const char *word, struct error *error)
{
    for (size_t i = 0; i < COUNT_OF(foreign_options); i++) {
        if (!(foreign_options[i].commands & command) ||
            !has_word(foreign_options[i].words, word, strcspn(word, "=")))
            continue;
        error_advise(error, "%s", foreign_options[i].advice);
        return true;
    }
    return false;
}

void hints_explain_hosts(const struct host_source *source, struct error *error)
{
    const char *text = source->text;

    if (source->is_file) {
        if (error->code == ENOENT && strpbrk(text, "[,"))
            error_advise(error, "-H names a file; for a list of hosts, use -w");
    } else if (*text == '^' || strcmp(text, "-") == 0) {
        error_advise(error, "for a file of hosts, use -H");
    } else if (*text == '@') {
        error_advise(error, "for a group of ClusterShell, write -w \"$(nodeset -f @GROUP)\"");
    } else if (strstr(text, ",-") || strchr(text, '!')) {
        error_advise(error, "to leave hosts out, use -x");
    }
}
