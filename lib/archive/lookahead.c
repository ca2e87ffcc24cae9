#include "archive/lookahead.h"

static bool read_next(struct lookahead *stream, struct span *bytes, struct error *error)
{
    *bytes = (struct span){0};
    if (!stream->failed && !stream->ended)
        stream->failed = !stream->read_bytes(stream->context, bytes, &stream->failure);
    if (stream->failed) {
        *bytes = (struct span){0};
        *error = stream->failure;
    }
    stream->ended = bytes->length == 0;
    return !stream->failed;
}

bool lookahead_open(struct lookahead *stream, byte_reader *read_bytes, void *context,
                    struct error *error)
{
    *stream = (struct lookahead){.read_bytes = read_bytes, .context = context};
    while (stream->start.length < LOOKAHEAD_SIZE && !stream->ended) {
        struct span bytes;

        if (!read_next(stream, &bytes, error))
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
        return read_next(stream, bytes, error);
    }
    stream->start_was_read = true;
    *bytes = buffer_span(&stream->start);
    return true;
}
