#include "common/loop/loop.h"

#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "common/base/buffer.h"
#include "common/base/clock.h"

/* A longer gap means that the process was stopped, which says nothing about its peers or clients. */
enum { CATCH_UP_TICKS_MAX = 5 };

struct posted_call {
    struct list node;
    void (*function)(void *);
    void *argument;
    sem_t *delivered; /* set if the sender waits, and so owns the call */
};

struct post_queue {
    pthread_mutex_t lock;
    struct list calls;
    int wake_fd;
    struct event wake_event;
};

struct background_job {
    struct posted_call reply; /* first, so that freeing the call frees the job */
    struct loop *loop;
    void (*work)(void *);
    void (*done)(void *);
    void *argument;
    pthread_t thread;
};

static void on_tick(evutil_socket_t fd, short what UNUSED, void *argument) {
    struct loop *loop = argument;
    uint64_t ticks = 0;
    if (read(fd, &ticks, sizeof ticks) != sizeof ticks)
        return;
    loop->scheduler.phase_ms += (ticks - MIN(ticks, CATCH_UP_TICKS_MAX)) * SCHEDULER_TICK_MS;
    for (uint64_t i = 0; i < MIN(ticks, CATCH_UP_TICKS_MAX); i++)
        scheduler_tick(&loop->scheduler);
}

static struct timespec timespec_of(uint64_t ms) {
    return (struct timespec){ .tv_sec = (time_t)(ms / 1000), .tv_nsec = (long)(ms % 1000) * 1000 * 1000 };
}

static bool start_ticking(struct loop *loop) {
    loop->scheduler.phase_ms = clock_monotonic_ms() / SCHEDULER_TICK_MS * SCHEDULER_TICK_MS;
    struct itimerspec ticks = { .it_value = timespec_of(loop->scheduler.phase_ms + SCHEDULER_TICK_MS),
                                .it_interval = timespec_of(SCHEDULER_TICK_MS) };
    event_assign(&loop->tick, loop->base, loop->ticker, EV_READ | EV_PERSIST, on_tick, loop);
    return timerfd_settime(loop->ticker, TFD_TIMER_ABSTIME, &ticks, NULL) == 0 &&
           event_add(&loop->tick, NULL) == 0;
}

void loop_run_posted(struct loop *loop) {
    struct post_queue *queue = loop->queue;
    struct list calls;
    pthread_mutex_lock(&queue->lock);
    list_take_all(&calls, &queue->calls);
    pthread_mutex_unlock(&queue->lock);
    for (struct list *node; (node = list_pop(&calls));) {
        struct posted_call *call = CONTAINER_OF(node, struct posted_call, node);
        call->function(call->argument);
        if (call->delivered)
            sem_post(call->delivered);
        else
            free(call);
    }
}

static void on_wake(evutil_socket_t fd, short what UNUSED, void *loop) {
    eventfd_t wakes;
    eventfd_read(fd, &wakes);
    loop_run_posted(loop);
}

static void post_queue_put(struct post_queue *queue, struct posted_call *call) {
    pthread_mutex_lock(&queue->lock);
    bool first = list_empty(&queue->calls);
    list_append(&queue->calls, &call->node);
    pthread_mutex_unlock(&queue->lock);
    if (first)
        eventfd_write(queue->wake_fd, 1);
}

struct event_base *loop_base_new(void) {
    struct event_config *config = event_config_new();
    if (!config)
        return NULL;
    event_config_set_flag(config, EVENT_BASE_FLAG_NOLOCK | EVENT_BASE_FLAG_IGNORE_ENV);
    struct event_base *base = event_base_new_with_config(config);
    event_config_free(config);
    return base;
}

struct loop *loop_new(void) {
    struct loop *loop = calloc(1, sizeof *loop);
    struct post_queue *queue = calloc(1, sizeof *queue);
    if (!loop || !queue) {
        free(loop);
        free(queue);
        return NULL;
    }
    scheduler_init(&loop->scheduler);
    loop->ticker = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
    loop->queue = queue;
    pthread_mutex_init(&queue->lock, NULL);
    list_init(&queue->calls);
    queue->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    loop->base = loop_base_new();
    if (loop->base && queue->wake_fd >= 0 && loop->ticker >= 0) {
        event_assign(&queue->wake_event, loop->base, queue->wake_fd, EV_READ | EV_PERSIST, on_wake, loop);
        if (start_ticking(loop) && event_add(&queue->wake_event, NULL) == 0)
            return loop;
    }
    loop_free(loop);
    return NULL;
}

void loop_free(struct loop *loop) {
    if (!loop)
        return;
    if (loop->base)
        event_base_free(loop->base);
    if (loop->ticker >= 0)
        close(loop->ticker);
    if (loop->queue->wake_fd >= 0)
        close(loop->queue->wake_fd);
    for (struct list *node; (node = list_pop(&loop->queue->calls));)
        free(CONTAINER_OF(node, struct posted_call, node));
    pthread_mutex_destroy(&loop->queue->lock);
    free(loop->queue);
    free(loop);
}

void loop_run(struct loop *loop) {
    scheduler_run_deferred(&loop->scheduler);
    while (!loop->stopping) {
        event_base_loop(loop->base, EVLOOP_ONCE);
        scheduler_run_deferred(&loop->scheduler);
    }
    loop->stopping = false;
}

void loop_stop(struct loop *loop) {
    loop->stopping = true;
}

bool loop_post(struct loop *loop, void (*function)(void *), void *argument) {
    struct posted_call *call = malloc(sizeof *call);
    if (!call)
        return false;
    *call = (struct posted_call){ .function = function, .argument = argument };
    post_queue_put(loop->queue, call);
    return true;
}

void loop_call(struct loop *loop, void (*function)(void *), void *argument) {
    sem_t delivered;
    sem_init(&delivered, 0, 0);
    struct posted_call call = { .function = function, .argument = argument, .delivered = &delivered };
    post_queue_put(loop->queue, &call);
    while (sem_wait(&delivered) != 0 && errno == EINTR)
        ;
    sem_destroy(&delivered);
}

static void *job_run(void *argument) {
    struct background_job *job = argument;
    job->work(job->argument);
    buffer_cache_clear();
    post_queue_put(job->loop->queue, &job->reply);
    return NULL;
}

static void job_finish(void *argument) {
    struct background_job *job = argument;
    pthread_join(job->thread, NULL);
    job->done(job->argument);
}

bool loop_offload(struct loop *loop, void (*work)(void *), void (*done)(void *), void *argument) {
    struct background_job *job = malloc(sizeof *job);
    if (!job)
        return false;
    *job = (struct background_job){ .reply = { .function = job_finish, .argument = job },
                                    .loop = loop,
                                    .work = work,
                                    .done = done,
                                    .argument = argument };
    if (pthread_create(&job->thread, NULL, job_run, job) == 0)
        return true;
    free(job);
    return false;
}
