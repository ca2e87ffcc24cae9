/* A program that has come as the payload, perhaps with librelaycp. Both run from memory. */
#pragma once

#include "base/format.h"
#include "base/wire.h"

struct sent_program {
    int image;   /* A file in memory that holds the program, or -1. */
    int library; /* Likewise. */
    /* The path of a temporary folder with a link to the library. It is empty if there is none. */
    struct buffer library_folder;
};

#define SENT_PROGRAM_NONE ((struct sent_program){.image = -1, .library = -1})

/* Opens `image` for the payload to be written to it. */
bool sent_program_open(struct sent_program *self, struct error *error);

/* Makes it ready to be run, once all `size` bytes are there. The last of them are the library. */
bool sent_program_finish(struct sent_program *self, uint64_t size, uint64_t library_size,
                         struct error *error);

/* Returns a path by which this process's children, and a script's interpreter, can open it. */
struct phrase sent_program_path(const struct sent_program *self);

void sent_program_free(struct sent_program *self);
