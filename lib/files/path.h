/* Paths on a host. */
#pragma once

#include <limits.h>
#include <string.h>

/* Returns a path without a leading `~/`, since a relative one starts at home anyway. */
static inline const char *path_strip_home(const char *path)
{
    if (path[0] == '~' && (!path[1] || path[1] == '/'))
        path += 1 + strspn(path + 1, "/");
    return *path ? path : ".";
}

/* Removes the slashes at the end of a path, unless it is "/". */
static inline void path_trim_slashes(char *path)
{
    for (size_t length = strlen(path); length > 1 && path[length - 1] == '/';)
        path[--length] = '\0';
}

/* A relative path that is built from its last component to its first, as parents are looked up. */
struct path {
    char storage[PATH_MAX]; /* It is filled from the end. */
    char *text;             /* The path so far, within `storage`. */
};

static inline void path_clear(struct path *path)
{
    path->text = path->storage + sizeof path->storage - 1;
    *path->text = '\0';
}

/* The caller makes sure that the result fits. */
static inline void path_prepend(struct path *path, const char *component)
{
    size_t length = strlen(component);

    if (*path->text)
        *--path->text = '/';
    path->text -= length;
    memcpy(path->text, component, length); /* NOLINT(bugprone-not-null-terminated-result) */
}
