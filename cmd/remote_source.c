#include "cmd/remote_source.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/text.h"
#include "hosts/expression.h"

const char *remote_source_find_colon(const char *text)
{
    for (; *text && *text != '/' && *text != ':'; text++)
        if (*text == '[' && strchr(text, ']'))
            text = strchr(text, ']');
    return *text == ':' ? text : NULL;
}

/* Returns the path on `host`, or NULL if the source is on this machine. */
static const char *split(const char *source, struct host *host)
{
    const char *colon = remote_source_find_colon(source);
    char name[HOST_NAME_LENGTH_MAX + 1];
    struct error ignored; /* What is no host's name is a file's, and will not be found. */
    struct stat status;

    if (!colon || colon == source || text_has_prefix(colon, "://") ||
        colon - source > HOST_NAME_LENGTH_MAX || lstat(source, &status) == 0 ||
        (errno != ENOENT && errno != ENOTDIR && errno != ENAMETOOLONG))
        return NULL;
    snprintf(name, sizeof name, "%.*s", (int)(colon - source), source);
    if (!host_parse(name, host, &ignored))
        return NULL;
    return colon[1] ? colon + 1 : ".";
}

bool remote_source_is_named(const char *argument)
{
    struct host host = {0};
    bool is_named = split(argument, &host) != NULL;

    host_free(&host);
    return is_named;
}

/* NAME cannot give a port, so it stands for a listed host of that name, with its user and port. */
static bool find_listed(const struct options *options, const struct host *named,
                        const struct host **found, struct error *error)
{
    const struct hostlist *list = &options->hosts;

    if ((*found = hostlist_find(list, named)))
        return true;
    for (size_t i = 0; i < list->hosts.count; i++) {
        const struct host *host = &list->hosts.items[i];

        if (strcasecmp(host->machine, named->machine) != 0 ||
            (*named->user && strcmp(host->user, named->user) != 0))
            continue;
        if (*found)
            return FAIL(error, "%s: could be %s or %s; give one of them an alias in ssh's settings",
                        named->label, (*found)->label, host->label);
        *found = host;
    }
    if (!*found)
        *found = named;
    return true;
}

static bool add_source(struct options *options, size_t index, struct error *error)
{
    const char *const *sources = options->job.sources.items;
    struct host host = {0}, *first = &options->source_host;
    const char *path = split(sources[index], &host);

    if (index == 0) {
        *first = host;
        host = (struct host){0};
    }

    bool fits = index == 0 ||
                (path ? first->label && strcasecmp(first->label, host.label) == 0 : !first->label);
    host_free(&host);
    if (!fits)
        return FAIL(error,
                    "%s and %s are on different machines; give each its own command, or name "
                    "several hosts to copy to as 'node[1-4]:PATH'",
                    *sources, sources[index]);
    return !path || ARRAY_PUSH(&options->source_paths, path, error);
}

bool remote_source_find(struct options *options, struct error *error)
{
    struct job_request *job = &options->job;

    for (size_t i = 0; i < job->sources.count; i++)
        if (!add_source(options, i, error))
            return false;
    if (!options->source_host.label)
        return true;
    job->sources = (struct strings){options->source_paths.items, options->source_paths.count};
    return find_listed(options, &options->source_host, &job->source_host, error);
}
