/* A stream of bytes whose start can be looked at before it is read, to tell its format. */
#pragma once

#include "base/memory.h"
#include "base/wire.h"

/* Enough to reach the signature of an ISO image, which lies furthest in. */
#define LOOKAHEAD_SIZE (33 * KIB)

/* Gives the next bytes, which last until the next call, or none at the end. */
typedef bool byte_supplier(void *context, struct span *bytes, struct error *error);

struct lookahead {
    byte_supplier *supply;
    void *context;
    struct buffer start; /* LOOKAHEAD_SIZE bytes or more, unless the stream is shorter */
    bool start_was_read;
    bool ended;
};

/* Fills `start`. The stream must be closed even if this fails. */
bool lookahead_open(struct lookahead *stream, byte_supplier *supply, void *context,
                    struct error *error);
void lookahead_close(struct lookahead *stream);

/* Like a byte_supplier, from the first byte. Once it has been called, `start` is not valid. */
bool lookahead_read(struct lookahead *stream, struct span *bytes, struct error *error);

/* The bytes by which a format is known. */
struct signature {
    const char *bytes;
    size_t length;
    size_t offset;
};

/* clang-format off */
#define SIGNATURE_AT(offset, literal) {literal, sizeof(literal) - 1, offset}
/* clang-format on */
#define SIGNATURE(literal) SIGNATURE_AT(0, literal)

bool has_signature(struct span start, struct signature signature);
