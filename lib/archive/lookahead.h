/* A stream of bytes whose start can be looked at before it is read, to tell its format. */
#pragma once

#include "base/memory.h"
#include "base/wire.h"

/* This reaches the signature of an ISO image, which lies furthest in. */
#define LOOKAHEAD_SIZE (33 * KIB)

/* Gives the next bytes of a stream, which last until the next call, or none at its end. */
typedef bool byte_reader(void *context, struct span *bytes, struct error *error);

struct lookahead {
    byte_reader *read_bytes;
    void *context;
    struct buffer start; /* The first LOOKAHEAD_SIZE bytes or more, or all of a shorter stream. */
    bool start_was_read;
    bool ended;

    /* The first failure is kept, because libarchive cannot pass on why its input failed. */
    bool failed;
    struct error failure;
};

/* Reads until `start` is filled. The stream must be closed even if this fails. */
bool lookahead_open(struct lookahead *stream, byte_reader *read_bytes, void *context,
                    struct error *error);
void lookahead_close(struct lookahead *stream);

/* Reads as a byte_reader does, from the first byte on. The first call makes `start` invalid. */
bool lookahead_read(struct lookahead *stream, struct span *bytes, struct error *error);
