#include "launch/launch.h"

#include <string.h>

#include "base/memory.h"

#define METHOD(name) (1U << LAUNCH_##name)
#define ENGINES (METHOD(DOCKER) | METHOD(PODMAN))
#define CONTAINERS (METHOD(KUBECTL) | ENGINES)

static const char *const names[] = {
    [LAUNCH_AUTO] = "auto",       [LAUNCH_SSH] = "ssh",       [LAUNCH_SLURM] = "slurm",
    [LAUNCH_KUBECTL] = "kubectl", [LAUNCH_DOCKER] = "docker", [LAUNCH_PODMAN] = "podman",
    [LAUNCH_LOCAL] = "local"};

const char *launch_method_name(enum launch_method method)
{
    return names[method];
}

bool launch_parse_method(const char *name, enum launch_method *method, struct error *error)
{
    for (*method = LAUNCH_AUTO; *method < LAUNCH_LOCAL; ++*method)
        if (strcmp(name, names[*method]) == 0)
            return true;
    return FAIL(error, "'%s' is not auto, ssh, slurm, kubectl, docker or podman", name);
}

const char *launch_command(const struct launch_options *options)
{
    return options->remote_shell ? options->remote_shell : names[options->method];
}

bool launch_enters_containers(enum launch_method method)
{
    return CONTAINERS & (1U << method);
}

bool launch_settle_options(struct launch_options *options, struct error *error)
{
    /* Where several options imply a method, the first decides. */
    const struct {
        const char *name;
        bool is_given;
        enum launch_method implied;
        unsigned allowed; /* The bits of the methods that it goes with. */
    } rules[] = {
        {"--local", options->local_folder, LAUNCH_LOCAL, METHOD(LOCAL)},
        {"--selector", options->selector, LAUNCH_KUBECTL, CONTAINERS},
        {"--namespace", options->namespace, LAUNCH_KUBECTL, METHOD(KUBECTL)},
        {"--container", options->container, LAUNCH_KUBECTL, METHOD(KUBECTL)},
        {"--rsh", options->remote_shell, LAUNCH_SSH, METHOD(SSH) | METHOD(LOCAL) | CONTAINERS},
        {"--user", options->user, LAUNCH_SSH, METHOD(SSH) | METHOD(LOCAL) | ENGINES},
        {"--control forward", options->control == CONTROL_FORWARD, LAUNCH_SSH,
         METHOD(SSH) | METHOD(LOCAL)},
        {"--sudo", options->sudo, LAUNCH_AUTO, ~METHOD(LOCAL)},
    };

    /* --local stands in for ssh, so that a command line for a cluster can be tried with it. */
    if (options->local_folder && options->method == LAUNCH_SSH)
        options->method = LAUNCH_LOCAL;
    for (size_t i = 0; i < COUNT_OF(rules); i++) {
        if (!rules[i].is_given)
            continue;
        if (options->method == LAUNCH_AUTO)
            options->method = rules[i].implied;
        if (rules[i].allowed & (1U << options->method))
            continue;
        if (options->method == LAUNCH_LOCAL)
            return FAIL(error, "%s does not go with --local", rules[i].name);
        return FAIL(error, "%s does not go with --launcher %s", rules[i].name,
                    names[options->method]);
    }
    return true;
}
