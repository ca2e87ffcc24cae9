/* A group's messages that are not yet complete. The transfer reads and writes them as blocks. */
#pragma once

#include <pthread.h>
#include <sys/queue.h>

#include "relay/block_io.h"

/* Each message begins a new block. */
struct group_message {
    uint64_t number;
    size_t size;
    uint8_t *data; /* The caller's memory. Set it before a worker gets any of the blocks. */
    uint64_t first_block;
    uint64_t end_block;
    STAILQ_ENTRY(group_message) link;
};

struct message_list {
    struct block_io io;
    pthread_mutex_t lock; /* It keeps the workers off the list while that changes. */
    STAILQ_HEAD(, group_message) list;
    uint32_t block_size; /* Set it before the first message is added. */
    uint64_t count;      /* How many messages have ever been added. */
    uint64_t blocks;     /* How many blocks those messages have. */
};

void message_list_init(struct message_list *messages);
bool message_list_add(struct message_list *messages, const void *data, size_t size,
                      struct error *error);

/* Returns NULL if that message has been dropped, or is yet to come. */
struct group_message *message_list_find(const struct message_list *messages, uint64_t number);

/* No worker may be using the first message. */
void message_list_drop_first(struct message_list *messages);
