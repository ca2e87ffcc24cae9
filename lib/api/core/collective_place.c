#include "api/core/collective_place.h"

#include <stdio.h>

#include "base/format.h"

void collective_place_put(struct buffer *buffer, struct collective_place place)
{
    wire_put_u32(buffer, place.number);
    wire_put_u32(buffer, place.kind);
    wire_put_u32(buffer, (uint32_t)place.root);
}

struct collective_place collective_place_get(struct reader *reader)
{
    struct collective_place place = {.number = wire_get_u32(reader)};

    place.kind = wire_get_bounded(reader, COLLECTIVE_NONE, COLLECTIVE_BROADCAST);
    place.root = (int)wire_get_bounded(reader, 0, RELAYCP_RANKS_MAX - 1);
    return place;
}

bool collective_place_is_past(struct collective_place place, uint32_t number)
{
    return (int32_t)(place.number - number) > 0;
}

static struct phrase name_call(struct collective_place place)
{
    struct phrase name = {"a barrier or an allgather"};

    if (place.kind == COLLECTIVE_BROADCAST)
        snprintf(name.text, sizeof name.text, "a broadcast from rank %d", place.root);
    return name;
}

bool collective_place_check(int self, struct collective_place mine, int other,
                            struct collective_place theirs, struct api_error *failure)
{
    if (collective_place_is_past(theirs, mine.number))
        return api_error_set(failure, RELAYCP_INVALID, other,
                             "the ranks disagree on a call: rank %d has gone on, and rank %d is "
                             "still in %s",
                             other, self, name_call(mine).text);
    if (theirs.number != mine.number || theirs.kind == COLLECTIVE_NONE ||
        (theirs.kind == mine.kind && theirs.root == mine.root))
        return true;
    return api_error_set(failure, RELAYCP_INVALID, other,
                         "the ranks disagree on a call: rank %d is in %s, and rank %d in %s", other,
                         name_call(theirs).text, self, name_call(mine).text);
}
