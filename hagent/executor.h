/* Runs a handshaker's steps on a thread of the idle class, which the kernel takes off the CPU the moment that
 * the data path wants it. The worker keeps its normal priority for links and heartbeats, and runs steps
 * itself only under the budget in relief.h. */
#pragma once

#include <pthread.h>
#include <semaphore.h>

#include "common/loop/loop.h"
#include "hagent/cpu_budget.h"
#include "hagent/work_queue.h"

/* How long steps run before their output is sent. The worker's own delay the data path, so they are brief.
 * The idle thread's do not, and each costs a round of wake-ups in all three agents; but what one slice
 * finishes reaches the others as a convoy, so its number of steps is bounded too. */
enum { OWN_SLICE_US = 1000, IDLE_SLICE_US = 3500, SLICE_STEPS = 16 };

struct scheduler { /* zero it */
    struct handshaker *handshaker;
    struct loop *loop;
    struct chore serve;
    struct event rung, window_over, own_slice;
    struct relief relief;
    size_t lent;
    uint64_t slept_us; /* the idle thread's, without a nap that it is still taking */
    pthread_t thread;
    clockid_t thread_clock;
    /* Shared with the idle thread: */
    struct tray tray;
    int bell;
    sem_t alarm;
    atomic_bool asleep, stopping;
    _Atomic uint64_t dozed_off_at_us;
};

/* The handshaker's time must be clock_monotonic_us. If it fails, errno says why, and nothing needs stopping.
 */
MUST_CHECK bool scheduler_start(struct scheduler *scheduler, struct handshaker *handshaker,
                                struct loop *loop);
/* The handshaker has something to lend. */
void scheduler_notify(struct scheduler *scheduler);
/* Ends the thread, and gives back all that is lent. */
void scheduler_stop(struct scheduler *scheduler);
