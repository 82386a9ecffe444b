#include "dagent/backend/wait_queue.h"

#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

struct wait_queue {
    _Atomic uint32_t references, length;
    struct list waiters;
};

/* For every queue, inbox and waiter. It is taken only while something waits. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

struct wait_queue *wait_queue_new(void) {
    struct wait_queue *queue = calloc(1, sizeof *queue);
    if (!queue)
        return NULL;
    list_init(&queue->waiters);
    return wait_queue_ref(queue);
}

struct wait_queue *wait_queue_ref(struct wait_queue *queue) {
    queue->references++;
    return queue;
}

void wait_queue_unref(struct wait_queue *queue) {
    if (queue && --queue->references == 0)
        free(queue);
}

uint32_t wait_queue_length(const struct wait_queue *queue) {
    return queue->length;
}

static void on_wake(evutil_socket_t fd, short what UNUSED, void *argument) {
    struct wait_inbox *inbox = argument;
    eventfd_read(fd, &(eventfd_t){ 0 });
    for (;;) {
        pthread_mutex_lock(&lock);
        struct list *node = list_pop(&inbox->waiters);
        pthread_mutex_unlock(&lock);
        if (!node)
            return;
        struct waiter *waiter = CONTAINER_OF(node, struct waiter, node);
        waiter->on_granted(waiter);
    }
}

bool wait_inbox_open(struct wait_inbox *inbox, struct loop *loop) {
    list_init(&inbox->waiters);
    inbox->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    event_assign(&inbox->wake, loop->base, inbox->wake_fd, EV_READ | EV_PERSIST, on_wake, inbox);
    return inbox->wake_fd >= 0 && event_add(&inbox->wake, NULL) == 0;
}

void wait_inbox_close(struct wait_inbox *inbox) {
    event_del(&inbox->wake);
    if (inbox->wake_fd >= 0)
        close(inbox->wake_fd);
}

bool waiter_join(struct waiter *waiter, const struct pool *pool, enum server_rank rank, uint64_t only) {
    pthread_mutex_lock(&lock);
    waiter->rank = rank;
    waiter->only = only;
    if (!waiter->queue && pool->queue->length < pool->backend->max_queue) {
        waiter->queue = wait_queue_ref(pool->queue);
        list_append(&pool->queue->waiters, &waiter->node);
        pool->queue->length++;
    }
    pthread_mutex_unlock(&lock);
    return waiter->queue != NULL;
}

struct server *waiter_leave(struct waiter *waiter) {
    if (!waiter->queue)
        return NULL;
    pthread_mutex_lock(&lock);
    struct server *granted = waiter->granted;
    list_remove(&waiter->node);
    waiter->queue->length -= !granted;
    waiter->granted = NULL;
    pthread_mutex_unlock(&lock);
    wait_queue_unref(waiter->queue);
    waiter->queue = NULL;
    return granted;
}

void wait_queue_offer(const struct pool *pool, const struct pool_server *member) {
    struct wait_queue *queue = pool->queue;
    struct server *server = member->server;
    if (queue->length == 0 || member->drained || server->down)
        return;
    enum server_rank rank = pool_server_rank(member);
    pthread_mutex_lock(&lock);
    LIST_EACH (node, &queue->waiters) {
        struct waiter *waiter = CONTAINER_OF(node, struct waiter, node);
        if (waiter->only ? waiter->only != server->hash : rank > waiter->rank)
            continue;
        if (!server_acquire(server, pool->backend->max_connections))
            break;
        waiter->granted = server_ref(server);
        queue->length--;
        list_append(&waiter->inbox->waiters, node);
        eventfd_write(waiter->inbox->wake_fd, 1);
    }
    pthread_mutex_unlock(&lock);
}
