/*
 * A queue of the items that have work to do, such as the pairs that a transport must poll. An item
 * is in it at most once, however often it is added.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/queue.h>

/* An item's place in the list. All zeros is an item that is not listed. */
struct busy_mark {
    bool listed;
    TAILQ_ENTRY(busy_mark) link;
};

/* The list needs TAILQ_INIT. */
TAILQ_HEAD(busy_list, busy_mark);

/* An item that is listed already keeps its place. */
static inline void busy_add(struct busy_list *list, struct busy_mark *mark)
{
    if (!mark->listed)
        TAILQ_INSERT_TAIL(list, mark, link);
    mark->listed = true;
}

static inline void busy_remove(struct busy_list *list, struct busy_mark *mark)
{
    if (mark->listed)
        TAILQ_REMOVE(list, mark, link);
    mark->listed = false;
}
