#include "archive/lookahead.h"

#include <string.h>

static bool read_from_supplier(struct lookahead *stream, struct span *bytes, struct error *error)
{
    *bytes = (struct span){0};
    if (!stream->ended && !stream->supply(stream->context, bytes, error))
        return false;
    stream->ended = bytes->length == 0;
    return true;
}

bool lookahead_open(struct lookahead *stream, byte_supplier *supply, void *context,
                    struct error *error)
{
    *stream = (struct lookahead){.supply = supply, .context = context};
    while (stream->start.length < LOOKAHEAD_SIZE && !stream->ended) {
        struct span bytes;

        if (!read_from_supplier(stream, &bytes, error))
            return false;
        buffer_append(&stream->start, bytes.data, bytes.length);
        if (stream->start.failed)
            return FAIL_MEMORY(error);
    }
    return true;
}

void lookahead_close(struct lookahead *stream)
{
    buffer_free(&stream->start);
}

bool lookahead_read(struct lookahead *stream, struct span *bytes, struct error *error)
{
    if (stream->start_was_read) {
        buffer_free(&stream->start);
        return read_from_supplier(stream, bytes, error);
    }
    stream->start_was_read = true;
    *bytes = buffer_span(&stream->start);
    return true;
}

bool has_signature(struct span start, struct signature signature)
{
    return start.length >= signature.offset + signature.length &&
           memcmp(start.data + signature.offset, signature.bytes, signature.length) == 0;
}
