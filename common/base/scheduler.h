/* One thread's timers and end-of-turn deferred callbacks. It reads no clock; a loop or a test drives it. */
#pragma once

#include "common/base/list.h"

enum { SCHEDULER_TICK_MS = 50, SCHEDULER_SLOTS = 1024 };

struct scheduler {
    uint64_t now_ms;   /* counts ticks, so it stands still while the process is stopped */
    uint64_t phase_ms; /* with now_ms, a time that all threads of the machine agree on */
    struct list deferred;
    struct list slots[SCHEDULER_SLOTS];
};

/* Zero it and set `fire`. It never fires early, and at most two ticks late. */
struct timer {
    struct list node;
    uint64_t due_ms;
    void (*fire)(struct timer *);
};

/* Work to do once at the end of the current loop turn. Zero it and set `run`. */
struct deferred {
    struct list node;
    void (*run)(struct deferred *);
};

void scheduler_init(struct scheduler *scheduler);
/* Lets SCHEDULER_TICK_MS pass. */
void scheduler_tick(struct scheduler *scheduler);
/* Runs deferred callbacks until none is left. */
void scheduler_run_deferred(struct scheduler *scheduler);

/* Arms the timer, or moves it if it is armed. */
void timer_set(struct scheduler *scheduler, struct timer *timer, uint64_t delay_ms);
/* Arms it for the next multiple of the period, which is whole ticks. Periodic timers of all threads and
 * processes then fire together, and wake the machine once. */
void timer_repeat(struct scheduler *scheduler, struct timer *timer, uint64_t period_ms);

static inline void timer_cancel(struct timer *timer) {
    list_remove(&timer->node);
}

static inline bool timer_armed(const struct timer *timer) {
    return list_linked(&timer->node);
}

static inline void deferred_schedule(struct scheduler *scheduler, struct deferred *deferred) {
    if (!list_linked(&deferred->node))
        list_append(&scheduler->deferred, &deferred->node);
}

/* The same, but ahead of those that wait already, such as the writing of links. */
static inline void deferred_schedule_first(struct scheduler *scheduler, struct deferred *deferred) {
    if (!list_linked(&deferred->node))
        list_append(scheduler->deferred.next, &deferred->node);
}

static inline void deferred_cancel(struct deferred *deferred) {
    list_remove(&deferred->node);
}
