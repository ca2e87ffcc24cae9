/* What `run --copy` sends: the program, and behind it librelaycp if the program names that. */
#pragma once

#include "base/wire.h"

struct copied_program {
    struct buffer path;    /* The file to send. */
    uint64_t library_size; /* So many bytes at its end are the library. */
    int joined;            /* A nameless file that has both, or -1. */
};

/* Looks in PATH as the shell would, and then in the working folder. Free it even if this fails. */
bool copied_program_find(struct copied_program *self, const char *name, struct error *error);
void copied_program_free(struct copied_program *self);
