/*
 * librelaycp: broadcasts and messages between the processes of a job. See librelaycp(3).
 *
 *     relaycp_context *job;
 *
 *     if (relaycp_join(NULL, &job) || relaycp_broadcast(job, 0, data, size))
 *         fprintf(stderr, "%s\n", relaycp_error());
 *     relaycp_leave(job);
 *
 * Threads. Any thread may make any call, also at the same time, with these exceptions: a request
 * is waited for by one thread; a context's collective calls are made one at a time; and nothing may
 * run beside the call that ends a handle. A child process must not use its parent's context.
 *
 * Memory. A buffer may be on the host or on a CUDA device. A call that is given one on a device
 * first waits for all work that has been queued in its CUDA context. Once the operation has ended,
 * work on any stream sees the result.
 *
 * The library never exits or touches signal handlers, and prints only if its log is turned on.
 */
#ifndef RELAYCP_H
#define RELAYCP_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define RELAYCP_VERSION "0.2.0"

#define RELAYCP_RANKS_MAX 16384
#define RELAYCP_ANY_RANK (-1)
#define RELAYCP_ANY_SIZE SIZE_MAX

typedef struct relaycp_context relaycp_context;
typedef struct relaycp_group relaycp_group;
typedef struct relaycp_request relaycp_request;
typedef struct relaycp_region relaycp_region;
typedef struct relaycp_slot relaycp_slot;

/* Results */

typedef enum relaycp_status {
    RELAYCP_OK = 0,
    RELAYCP_PENDING = 1,   /* A call that does not wait has no result yet. */
    RELAYCP_PARTIAL = 2,   /* A broadcast is complete here, but some rank has dropped out. */
    RELAYCP_INVALID = 3,   /* An argument or a setting is wrong, or the ranks disagree. */
    RELAYCP_TOO_SMALL = 4, /* The memory cannot hold the message. */
    RELAYCP_LOST = 5,      /* A rank has died, left or been cut off. */
    RELAYCP_TIMEOUT = 6,   /* A wait has timed out. The context can now only be left. */
    RELAYCP_FAILED = 7,    /* Memory has run out, or the network or the store has failed. */
} relaycp_status;

/* These give the cause of this thread's last result above RELAYCP_PENDING, and its rank or -1. */
const char *relaycp_error(void);
int relaycp_error_rank(void);

const char *relaycp_version(void);

/* Contexts */

/* A key-value store through which ranks find each other. Each call returns 0, or an errno value. */
typedef struct relaycp_store {
    /* Rank 0 puts its key twice: with a value, and with an empty one when joining has ended. */
    int (*put)(void *user, const char *key, const void *value, size_t length);
    /*
     * `*length` is the size of `value` on entry, and the value's length on return. It must not
     * wait: a missing key is ENOENT.
     */
    int (*get)(void *user, const char *key, void *value, size_t *length);
    void *user;
} relaycp_store;

/* Whatever is zero, NULL or "" comes from the environment, or has a default. */
typedef struct relaycp_options {
    int rank; /* This is used only if `size` is set. */
    int size;
    const char *meeting_point;  /* The "HOST:PORT" where rank 0 listens. */
    const char *secret;         /* At least 16 characters, the same in all ranks. */
    const relaycp_store *store; /* Replaces `meeting_point` and `secret`. Its readers can join. */
    const char *folder;         /* A folder that all ranks see, to be used as the store. */
    const char *transport;      /* A value of --transport in relaycp(1). */
    const char *interface;      /* A value of --interface in relaycp(1). */
    const char *ports;          /* A value of --ports in relaycp(1). */
    int timeout_ms;             /* How long a wait may make no progress. See librelaycp(3). */
    int busy_poll;              /* Waits spin instead of sleeping. */
    int no_encrypt; /* Bulk data from this rank is checked, but readable on the network. */
    /*
     * Points to a descriptor, or is NULL. Once that is readable, joining or else the context fails,
     * and every wait ends. It must stay open until the context has been left.
     */
    const int *abort_fd;
    void *reserved[7];
} relaycp_options;

/* Waits until all ranks have joined. `options` may be NULL, and is not needed afterwards. */
relaycp_status relaycp_join(const relaycp_options *options, relaycp_context **joined);

/*
 * Waits until completed sends have been delivered, fails what is pending, and frees the context
 * with all its handles. A process that ends without it counts as dead. `context` may be NULL.
 */
void relaycp_leave(relaycp_context *context);

int relaycp_rank(const relaycp_context *context);
int relaycp_size(const relaycp_context *context);

/* Returns this rank's number among those on its host, from 0. */
int relaycp_local_rank(const relaycp_context *context);

/* Returns one line for people, which lasts as long as the context. */
const char *relaycp_describe(const relaycp_context *context);

/* Connects to every rank now. Otherwise two ranks connect when they first talk. */
relaycp_status relaycp_connect_all(relaycp_context *context);

/* Writes up to `capacity` of the ranks known to have died or been cut off. Returns their number. */
int relaycp_lost(relaycp_context *context, int *ranks, int capacity);

/* Collective calls: every rank makes them, in the same order, with the same root and size. */

relaycp_status relaycp_broadcast(relaycp_context *context, int root, void *data, size_t size);

typedef struct relaycp_buffer {
    void *data;
    size_t size;
} relaycp_buffer;

/* Broadcasts the buffers as if they were one. All ranks must have the same total size. */
relaycp_status relaycp_broadcast_buffers(relaycp_context *context, int root,
                                         const relaycp_buffer *buffers, size_t count);

/*
 * Takes the place of a broadcast that this rank finds to be wrong. No data moves, and every rank's
 * call gives RELAYCP_INVALID, with the `cause` of a rank that has refused.
 */
relaycp_status relaycp_refuse_broadcast(relaycp_context *context, int root, const char *cause);

relaycp_status relaycp_barrier(relaycp_context *context);

/* `all` gets `size` bytes from each rank in turn. `mine` may be this rank's part of it. */
relaycp_status relaycp_allgather(relaycp_context *context, const void *mine, size_t size,
                                 void *all);

/* Groups: one rank sends message after message to the others. */

/*
 * The callbacks come one at a time, on a thread of the library's. They may call it, but not to
 * close a group or to leave.
 */
typedef struct relaycp_group_options {
    const int *ranks; /* The sender comes first. Every member gives the same list. */
    int count;
    uint32_t id;       /* Groups of one sender and id are matched in the order of opening. */
    size_t block_size; /* From 4 KiB to 16 MiB, or 0 to choose. Only the sender's is used. */
    /* "chain", "tree", "binomial", "sequential", or NULL to choose. Only the sender's is used. */
    const char *schedule;

    /* A receiver returns room for the next message here. NULL takes this rank out of the group. */
    void *(*incoming)(void *user, size_t size);

    /*
     * This is called once for each message, in order: `data` is the caller's again. After
     * RELAYCP_OK and RELAYCP_PARTIAL it is whole in every remaining member. relaycp_error has any
     * cause.
     */
    void (*complete)(void *user, void *data, size_t size, relaycp_status status);
    void *user;
    void *reserved[4];
} relaycp_group_options;

/* Every member calls it. It does not wait, and messages flow once all have. */
relaycp_status relaycp_group_open(relaycp_context *context, const relaycp_group_options *options,
                                  relaycp_group **group);

/* Only the sender calls it. The bytes must stay as they are until `complete`. */
relaycp_status relaycp_group_send(relaycp_group *group, const void *buffer, size_t offset,
                                  size_t length);

/* Waits for the sender's close and the last callback, frees the group, and tells how it fared. */
relaycp_status relaycp_group_close(relaycp_group *group);

/* Messages between ranks. Those of one sender and tag are received in the order of sending. */

typedef struct relaycp_message {
    int rank; /* The rank at the other end. */
    uint64_t tag;
    size_t length; /* It is also set by RELAYCP_TOO_SMALL, which leaves the message waiting. */
    void *data;
} relaycp_message;

/* These put a tag together from two halves, and take it apart again. */
uint64_t relaycp_tag(uint32_t operation, uint32_t stage);
uint32_t relaycp_tag_operation(uint64_t tag);
uint32_t relaycp_tag_stage(uint64_t tag);

/* None of these waits. The buffer is the library's until the request has ended. */
relaycp_status relaycp_send(relaycp_context *context, int rank, uint64_t tag, const void *buffer,
                            size_t offset, size_t length, relaycp_request **request);

/*
 * `rank` may be RELAYCP_ANY_RANK. With no buffer and RELAYCP_ANY_SIZE, the message's `data` is
 * allocated, for the caller to free().
 */
relaycp_status relaycp_receive(relaycp_context *context, int rank, uint64_t tag, void *buffer,
                               size_t offset, size_t length, relaycp_request **request);
relaycp_status relaycp_receive_from(relaycp_context *context, const int *ranks, int count,
                                    uint64_t tag, void *buffer, size_t offset, size_t length,
                                    relaycp_request **request);

/* Describes the message that a receive would get now, or gives RELAYCP_PENDING. */
relaycp_status relaycp_poll(relaycp_context *context, int rank, uint64_t tag,
                            relaycp_message *message);

/*
 * Requests. These give the result of one that has ended, free it, and set its pointer to NULL.
 * `message` may be NULL. A `timeout_ms` of 0 is the context's, and counts from the last progress.
 */
relaycp_status relaycp_test(relaycp_request **request, relaycp_message *message);
relaycp_status relaycp_wait(relaycp_request **request, int timeout_ms, relaycp_message *message);

/*
 * These write the indexes of the requests that have ended, all of one context, and return how many.
 * relaycp_test then gives each result. NULL requests are skipped.
 */
size_t relaycp_test_some(relaycp_request *const *requests, size_t count, size_t *indexes);
size_t relaycp_wait_some(relaycp_request *const *requests, size_t count, int timeout_ms,
                         size_t *indexes);

/*
 * Registered memory. A slot binds a region to another rank and a number, and that rank binds a
 * region of its own to this rank and the same number. With `no_encrypt`, a slot's large messages
 * are remote writes, with no copy.
 */
relaycp_status relaycp_register(relaycp_context *context, void *memory, size_t size,
                                relaycp_region **registered);
relaycp_status relaycp_bind(relaycp_region *region, int rank, uint64_t number, relaycp_slot **slot);
relaycp_status relaycp_slot_send(relaycp_slot *slot, size_t offset, size_t length,
                                 relaycp_request **request);
relaycp_status relaycp_slot_receive(relaycp_slot *slot, size_t offset, size_t length,
                                    relaycp_request **request);

/* Frees the region and its slots. Unless the result is RELAYCP_OK, the memory must stay mapped. */
relaycp_status relaycp_deregister(relaycp_region *region);

/* The log, which all contexts share. */

typedef enum relaycp_log_level {
    RELAYCP_LOG_NONE = 0,
    RELAYCP_LOG_PRINT = 1, /* Only the program's own lines are logged. */
    RELAYCP_LOG_WARN = 2,
    RELAYCP_LOG_INFO = 3,
    RELAYCP_LOG_DEBUG = 4,
    RELAYCP_LOG_TRACE = 5,
} relaycp_log_level;

typedef struct relaycp_log_record {
    relaycp_log_level level;
    int rank;             /* The rank that logs, or -1. */
    int thread;           /* The kernel's id of the thread. */
    int64_t microseconds; /* The time since the start of 1970. */
    const char *text;
} relaycp_log_record;

/* A sink is called from any thread, one call at a time. It must not call the library. */
typedef void relaycp_log_sink(void *user, const relaycp_log_record *record);

/* Overrides RELAYCP_LOG. The default is none. */
void relaycp_set_log_level(relaycp_log_level level);

/* NULL restores the default, which writes to standard error. */
void relaycp_set_log_sink(relaycp_log_sink *sink, void *user);

/* Adds a line of the program's own. `context` may be NULL. */
void relaycp_log(const relaycp_context *context, relaycp_log_level level, const char *text);

#ifdef __cplusplus
}
#endif

#endif
