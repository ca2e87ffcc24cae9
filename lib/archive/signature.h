/* Recognises the format of a stream by fixed bytes near its start. */
#pragma once

#include "base/wire.h"

struct signature {
    const char *bytes;
    size_t length;
    size_t offset; /* Where the bytes stand in the stream. */
};

/* clang-format off */
#define SIGNATURE_AT(offset, literal) {literal, sizeof(literal) - 1, offset}
/* clang-format on */
#define SIGNATURE(literal) SIGNATURE_AT(0, literal)

bool signature_matches(struct span start, struct signature signature);

/* Returns whether a tar begins with the rest of a file from an earlier volume. */
bool signature_is_later_volume(struct span start);

/* Names a well-known format that cannot be unpacked, such as "a 7z archive", or returns NULL. */
const char *signature_foreign_format(struct span start);
