/* Runs a worker's steps on a thread of the idle class, which the kernel takes off the CPU the moment that
 * the data path wants it. The worker keeps its normal priority for links and heartbeats, and runs steps
 * itself only under the budget in cpu_budget.h. */
#pragma once

#include <pthread.h>
#include <semaphore.h>

#include "common/loop/loop.h"
#include "hagent/cpu_budget.h"
#include "hagent/work_queue.h"

/* How long steps run before their output is sent. A slice on the worker's thread delays the data path, so it
 * is short. A slice on the idle thread is longer, because each one wakes all three agents. The output of a
 * slice reaches the other agents in one burst, so the number of steps is bounded too. */
enum { OWN_SLICE_US = 1000, IDLE_SLICE_US = 3500, SLICE_STEPS = 6 };

struct executor { /* zero it */
    struct hagent_worker *core;
    struct loop *loop;
    struct deferred serve;
    struct event wake_event, window_over, own_slice;
    struct cpu_budget budget;
    size_t in_progress;
    uint64_t slept_us; /* how long the idle thread has slept, not counting its current sleep */
    pthread_t thread;
    clockid_t thread_clock;
    /* Shared with the idle thread: */
    struct work_queue queue;
    int wake_fd;
    sem_t wakeup;
    atomic_bool asleep, stopping;
    _Atomic uint64_t slept_at_us;
};

/* The worker's time must be clock_monotonic_us. If it fails, errno says why, and nothing needs stopping.
 */
MUST_CHECK bool executor_start(struct executor *executor, struct hagent_worker *core, struct loop *loop);
/* Tells the executor that a handshake can be dequeued. */
void executor_notify(struct executor *executor);
/* Ends the thread, and completes every dequeued handshake. */
void executor_stop(struct executor *executor);
