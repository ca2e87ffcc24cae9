#include "launch/container.h"

#include <string.h>

#include "base/capture.h"
#include "base/text_file.h"

/* Joined to its option in one word, a value cannot be taken for another option. */
static void put_option(struct buffer *arguments, const char *name, const char *value)
{
    if (value)
        buffer_printf(arguments, "%s=%s%c", name, value, '\0');
}

/* A pod that has yet to start is listed, so that the job fails rather than leave it out. */
static void put_pod_query(struct buffer *arguments, const struct launch_options *options)
{
    wire_put_string(arguments, "get");
    wire_put_string(arguments, "pods");
    put_option(arguments, "--namespace", options->namespace);
    put_option(arguments, "--selector", options->selector);
    wire_put_string(arguments, "--field-selector=status.phase!=Succeeded,status.phase!=Failed");
    wire_put_string(arguments, "--output=go-template={{range .items}}"
                               "{{if not .metadata.deletionTimestamp}}{{println .metadata.name}}"
                               "{{end}}{{end}}");
}

static void put_container_query(struct buffer *arguments, const char *selector)
{
    wire_put_string(arguments, "ps");
    wire_put_string(arguments, "--format={{.Names}}");
    for (const char *label = selector; *label; label += strspn(label, ",")) {
        size_t length = strcspn(label, ",");

        buffer_printf(arguments, "--filter=label=%.*s%c", (int)length, label, '\0');
        label += length;
    }
}

static bool add_name(void *context, char *name, struct error *error)
{
    struct host host;

    return !*name || (host_parse(name, &host, error) && hostlist_add(context, host, error));
}

bool container_add_selected(const struct launch_options *options, struct hostlist *hosts,
                            struct error *error)
{
    bool pods = options->method == LAUNCH_KUBECTL;
    struct buffer arguments = {0}, names = {0};
    struct remote_shell shell = {0};
    bool ok = remote_shell_parse(&shell, launch_command(options), error);

    remote_shell_put(&arguments, &shell);
    if (pods)
        put_pod_query(&arguments, options);
    else
        put_container_query(&arguments, options->selector);
    ok = ok && capture_output(&arguments, options->timeout, &names, error) &&
         (*buffer_text(&names) || FAIL(error, "no %s matches", pods ? "pod" : "container")) &&
         text_file_visit((char *)names.data, add_name, hosts, error);
    remote_shell_free(&shell);
    buffer_free(&arguments);
    buffer_free(&names);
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
