#include "launch/container.h"

#include <string.h>

#include "base/capture.h"
#include "base/text.h"
#include "base/text_file.h"

#define LABEL_SEPARATORS ", \t\n"

enum {
    ENDED_NAMES_MAX = 5 /* A finished batch job may have left thousands of pods. */
};

/* What a selector has matched. */
struct selection {
    const struct launch_options *options;
    struct hostlist *hosts;
    struct buffer *warnings;
    bool has_warned_of_choice;
    size_t ended; /* The number that are left out. */
    struct buffer ended_names;
};

/* Joined to its option in one word, a value cannot be taken for another option. */
static void put_option(struct buffer *arguments, const char *name, const char *value)
{
    if (value)
        buffer_printf(arguments, "%s=%s%c", name, value, '\0');
}

/*
 * Both queries print a line for each match, which begins with its name and its state. If a pod has
 * several containers and names no default, its line ends in the first, which kubectl then enters.
 */
static void put_pod_query(struct buffer *arguments, const struct launch_options *options)
{
    wire_put_string(arguments, "get");
    wire_put_string(arguments, "pods");
    put_option(arguments, "--namespace", options->namespace);
    put_option(arguments, "--selector", options->selector);
    wire_put_string(arguments, "--output=go-template={{range .items}}{{.metadata.name}} "
                               "{{if .metadata.deletionTimestamp}}Terminating"
                               "{{else}}{{.status.phase}}{{end}}"
                               "{{$unclear := gt (len .spec.containers) 1}}"
                               "{{range $key, $value := .metadata.annotations}}"
                               "{{if eq $key \"kubectl.kubernetes.io/default-container\"}}"
                               "{{$unclear = false}}{{end}}{{end}}"
                               "{{if $unclear}} {{(index .spec.containers 0).name}}{{end}}"
                               "{{println}}{{end}}");
}

static void put_container_query(struct buffer *arguments, const struct launch_options *options)
{
    wire_put_string(arguments, "ps");
    wire_put_string(arguments, "--all");
    /* A Podman pod has a container of its own, which bears its labels and only holds it open. */
    wire_put_string(arguments, options->method == LAUNCH_PODMAN
                                   ? "--format={{if not .IsInfra}}{{.Names}} {{.Status}}{{end}}"
                                   : "--format={{.Names}} {{.Status}}");
    for (const char *label = options->selector; *(label += strspn(label, LABEL_SEPARATORS));) {
        size_t length = strcspn(label, ",");

        buffer_printf(arguments, "--filter=label=%.*s%c", (int)length, label, '\0');
        label += length;
    }
}

/*
 * Any other state, even an unknown one, makes a host. So one that has yet to start, or is paused,
 * fails the job rather than be left without a copy.
 */
static bool has_ended(const char *state)
{
    static const char *const of_pods_and_containers[] = {
        "Succeeded", "Failed", "Terminating", "Exited", "Dead", "Removal", "Removing", "Stopping"};

    for (size_t i = 0; i < COUNT_OF(of_pods_and_containers); i++)
        if (text_has_prefix(state, of_pods_and_containers[i]))
            return true;
    return false;
}

/* A copy in a sidecar is of no use, and `verify` would look in the same wrong place. */
static void warn_of_choice(struct selection *selection, const char *pod, const char *state)
{
    const char *gap = strchr(state, ' ');

    if (!gap || selection->options->method != LAUNCH_KUBECTL || selection->options->container ||
        selection->has_warned_of_choice)
        return;
    selection->has_warned_of_choice = true;
    buffer_printf(
        selection->warnings,
        "%s has several containers, and the first, %s, is entered; --container names one%c", pod,
        gap + 1, '\0');
}

static bool take_match(void *context, char *line, struct error *error)
{
    struct selection *selection = context;
    const char *name = strsep(&line, " "), *state = line;
    struct host host;

    if (!state)
        return !*name || FAIL(error, "'%s' is not a name and a state", name);
    if (has_ended(state)) {
        if (++selection->ended <= ENDED_NAMES_MAX)
            buffer_printf(&selection->ended_names, "%s%s", selection->ended > 1 ? ", " : "", name);
        return true;
    }
    warn_of_choice(selection, name, state);
    if (!host_parse(name, &host, error))
        return false;
    /* Unlike a container's name, a host's is the same in either case, and a list holds it once. */
    if (!hostlist_has(selection->hosts, &host))
        return hostlist_add(selection->hosts, host, error);
    host_free(&host);
    return FAIL(error, "'%s' and another name differ only in letter case", name);
}

static bool fail_unmatched(const struct launch_options *options, struct error *error)
{
    if (options->method != LAUNCH_KUBECTL)
        return FAIL(error, "no container matches");
    if (options->namespace)
        return FAIL(error, "no pod matches in the namespace %s", options->namespace);
    return FAIL(error, "no pod matches in kubectl's current namespace; --namespace names another");
}

static bool report_selection(struct selection *selection, const char *kind, struct error *error)
{
    struct buffer *names = &selection->ended_names;

    if (selection->ended == 0)
        return selection->hosts->hosts.count > 0 || fail_unmatched(selection->options, error);
    if (selection->ended > ENDED_NAMES_MAX)
        buffer_printf(names, " and %zu more", selection->ended - ENDED_NAMES_MAX);
    if (selection->hosts->hosts.count == 0)
        return FAIL(error, "every %s that matches has ended or is ending: %s", kind,
                    buffer_text(names));
    buffer_printf(selection->warnings,
                  "--selector leaves out %ss that have ended or are ending: %s%c", kind,
                  buffer_text(names), '\0');
    return !names->failed || FAIL_MEMORY(error);
}

bool container_add_selected(const struct launch_options *options, struct hostlist *hosts,
                            struct buffer *warnings, struct error *error)
{
    /* This is what is left of "$A,$B" if neither is set, and it would match everything. */
    if (!options->selector[strspn(options->selector, LABEL_SEPARATORS)])
        return FAIL(error, "--selector names no label");

    bool pods = options->method == LAUNCH_KUBECTL;
    struct selection selection = {.options = options, .hosts = hosts, .warnings = warnings};
    struct buffer arguments = {0}, matches = {0};
    struct remote_shell shell = {0};
    bool ok = remote_shell_parse(&shell, launch_command(options), error);

    remote_shell_put(&arguments, &shell);
    if (pods)
        put_pod_query(&arguments, options);
    else
        put_container_query(&arguments, options);
    ok = ok && capture_output(&arguments, options->timeout, &matches, error) &&
         (!*buffer_text(&matches) ||
          text_file_visit((char *)matches.data, take_match, &selection, error)) &&
         (!matches.failed || FAIL_MEMORY(error)) &&
         report_selection(&selection, pods ? "pod" : "container", error) &&
         (!warnings->failed || FAIL_MEMORY(error));
    remote_shell_free(&shell);
    buffer_free(&arguments);
    buffer_free(&matches);
    buffer_free(&selection.ended_names);
    return ok || FAIL_WITHIN(error, "--selector %s", options->selector);
}

bool container_check_hosts(const struct launch_options *options, const struct host *hosts,
                           size_t count, struct error *error)
{
    for (size_t i = 0; i < count; i++)
        if (hosts[i].port || (*hosts[i].user && options->method == LAUNCH_KUBECTL))
            return FAIL(error, "%s: a %s does not go with --launcher %s", hosts[i].label,
                        hosts[i].port ? "port" : "user", launch_method_name(options->method));
    return true;
}

void container_put_arguments(struct buffer *arguments, const struct remote_shell *shell,
                             const struct launch_options *options, const struct host *host,
                             const char *command)
{
    remote_shell_put(arguments, shell);
    wire_put_string(arguments, "exec");
    wire_put_string(arguments, "-i");
    /* Its note on which container it chose would be taken for the cause of a failure. */
    if (options->method == LAUNCH_KUBECTL)
        wire_put_string(arguments, "--quiet");
    /* Even without a terminal, Podman holds back a lone Ctrl-P, and leaves if Ctrl-Q follows. */
    if (options->method == LAUNCH_PODMAN)
        wire_put_string(arguments, "--detach-keys=");
    put_option(arguments, "--namespace", options->namespace);
    put_option(arguments, "--container", options->container);
    put_option(arguments, "--user", *host->user ? host->user : options->user);
    wire_put_string(arguments, host->machine);
    if (options->method == LAUNCH_KUBECTL)
        wire_put_string(arguments, "--");
    wire_put_string(arguments, "sh");
    wire_put_string(arguments, "-c");
    wire_put_string(arguments, command);
}

void container_drop_chatter(struct buffer *error_text)
{
    const char *text = buffer_text(error_text);
    const char *last = (const char *)text_last_line(text).data;

    if (last && last > text + strspn(text, " \r\n") &&
        text_has_prefix(last, "command terminated with exit code"))
        error_text->length = (size_t)(last - text);
}

bool container_explain(const char *error_text, struct error *error)
{
    /* The engines' own words are long, and hold ids that would give each host a line of its own. */
    static const char no_shell[] = "the container has no sh, which relaycp needs to start there";
    static const char not_running[] = "the container is not running";
    static const struct {
        const char *symptom;
        const char *meaning;
    } known[] = {
        {"\"sh\": executable file not found", no_shell}, /* runc */
        {"executable file `sh` not found", no_shell},    /* crun */
        {"does not have a host assigned", "the pod is Pending, and has no node yet"},
        {"container not found (", not_running},               /* kubelet */
        {"container is in CONTAINER_", not_running},          /* containerd */
        {" is not running\n", not_running},                   /* Docker */
        {"exec sessions on running containers", not_running}, /* Podman */
    };
    const char *no_folder = strstr(error_text, "no private folder can hold");

    for (size_t i = 0; i < COUNT_OF(known); i++) {
        if (strstr(error_text, known[i].symptom)) {
            error_set(error, "%s", known[i].meaning);
            return true;
        }
    }
    if (!no_folder)
        return false;

    struct span line = text_line_around(error_text, no_folder);
    error_set(error, "%.*s", (int)line.length, line.data);
    error_advise(error, "mount a volume at /tmp, or set XDG_CACHE_HOME to one in the container");
    return true;
}
