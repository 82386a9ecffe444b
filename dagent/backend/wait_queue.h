/* The requests that wait because a backend's servers are all at max_connections. All workers share a
 * backend's queue, so a place that comes free on one thread goes to the longest waiting on any other. */
#pragma once

#include "common/loop/loop.h"
#include "dagent/backend/pool.h"

struct wait_queue;

struct wait_inbox { /* one worker's waiters that have been given a place */
    struct list waiters;
    int wake_fd;
    struct event wake;
};

struct waiter { /* zero it, and set the first two */
    struct wait_inbox *inbox;
    void (*on_granted)(struct waiter *waiter); /* from the inbox's loop; it must call waiter_leave */
    struct wait_queue *queue;                  /* NULL unless it has joined one */
    struct list node;
    enum server_rank rank;
    uint64_t only;
    struct server *granted;
};

struct wait_queue *wait_queue_new(void); /* NULL without memory */
struct wait_queue *wait_queue_ref(struct wait_queue *queue);
void wait_queue_unref(struct wait_queue *queue); /* accepts NULL */
uint32_t wait_queue_length(const struct wait_queue *queue);

MUST_CHECK bool wait_inbox_open(struct wait_inbox *inbox, struct loop *loop); /* false without descriptors */
void wait_inbox_close(struct wait_inbox *inbox);                              /* also after that failed */

/* Waits for the server whose hash is `only`, or if that is 0 for any of at least that rank. One that already
 * waits keeps its turn. False if the pool's queue is full. */
MUST_CHECK bool waiter_join(struct waiter *waiter, const struct pool *pool, enum server_rank rank,
                            uint64_t only);
/* Returns the server on which it was given a place, or NULL. The place and a reference are the caller's. */
struct server *waiter_leave(struct waiter *waiter);
/* Call it after lowering a server's `active`. */
void wait_queue_offer(const struct pool *pool, const struct pool_server *member);
