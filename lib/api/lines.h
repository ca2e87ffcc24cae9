/*
 * Notes between two ranks, in order, over a line that opens on first use. A rank has one to itself
 * too. A line that breaks is not made again: its rank is gone for good.
 */
#pragma once

#include "api/verdict.h"
#include "links/links.h"

enum {
    NOTE_HEAD_MAX = 1024,
    NOTE_BODY_MAX = 8000, /* after a head of up to 64 bytes */
};

/* A note's first byte. The values are fixed. */
enum note_topic {
    TOPIC_FAREWELL = 1,
    TOPIC_CALL_BACK,
    TOPIC_ENVELOPE,
    TOPIC_CREDIT,
    TOPIC_BULK,
    TOPIC_GROUP,
};

struct note {
    struct buffer head;
    struct span body; /* follows the head; most notes have none */
    uint8_t storage[NOTE_HEAD_MAX];
};

/* Called from the loop. The first two are false if the line is to be dropped. */
struct lines_listener {
    bool (*heard)(relaycp_context *context, int rank, enum note_topic topic, struct reader *note);
    bool (*moved)(relaycp_context *context, int rank, const struct pair_event *event);
    void (*closed)(relaycp_context *context, int rank); /* its buffers are free again */
    void (*review)(relaycp_context *context); /* after a batch of those, or the context's failure */
};

/* Also makes the context's peers. Call lines_destroy even if this fails. */
bool lines_create(relaycp_context *context, const struct lines_listener *listener,
                  struct error *error);
void lines_destroy(relaycp_context *context);

/* Returns the head, to be written on. */
struct buffer *note_begin(struct note *note, enum note_topic topic);

void line_open(relaycp_context *context, int rank);

/* A note to a rank that is gone is dropped. */
void line_say(relaycp_context *context, int rank, const struct note *note);

/* NULL unless the line is up, and leads to another rank. */
struct pair *line_pair(relaycp_context *context, int rank);

/* Takes `rank` for dead. `cause` names it. */
void line_cut(relaycp_context *context, int rank, const char *cause);

/* Why a rank is gone, or NULL. The verdict lasts as long as the context. */
const struct verdict *line_loss(const relaycp_context *context, int rank);
bool line_is_dead(const relaycp_context *context, int rank); /* and has not just left */

/* The same for the first rank that died, and for the last other rank once all are gone. */
const struct verdict *lines_first_death(const relaycp_context *context);
const struct verdict *lines_last_loss(const relaycp_context *context);

/* Says farewell, and waits until the others have read all that came before. */
void lines_take_leave(relaycp_context *context);

/* For a context that has failed. Unless it has taken leave, the others are told the cause. */
void lines_abandon(relaycp_context *context);
