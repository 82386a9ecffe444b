/* One thread's timers and end-of-turn chores. It reads no clock: an event loop or a test drives it. */
#pragma once

#include "common/base/list.h"

enum { AGENDA_TICK_MS = 50, AGENDA_SLOTS = 1024 };

struct agenda {
    uint64_t now_ms;   /* counts ticks, so it stands still while the process is stopped */
    uint64_t phase_ms; /* with now_ms, a time that all threads of the machine agree on */
    struct list chores;
    struct list slots[AGENDA_SLOTS];
};

/* Zero it and set `fire`. It never fires early, and at most two ticks late. */
struct timer {
    struct list node;
    uint64_t due_ms;
    void (*fire)(struct timer *);
};

/* Work to do once at the end of the current loop turn. Zero it and set `run`. */
struct chore {
    struct list node;
    void (*run)(struct chore *);
};

void agenda_init(struct agenda *agenda);
/* Lets AGENDA_TICK_MS pass. */
void agenda_tick(struct agenda *agenda);
/* Runs chores until none is left. */
void agenda_finish_turn(struct agenda *agenda);

/* Arms the timer, or moves it if it is armed. */
void timer_set(struct agenda *agenda, struct timer *timer, uint64_t delay_ms);
/* Arms it for the next multiple of the period, which is whole ticks. So all that recurs on a machine costs
 * it one wake-up. */
void timer_repeat(struct agenda *agenda, struct timer *timer, uint64_t period_ms);

static inline void timer_cancel(struct timer *timer) {
    list_remove(&timer->node);
}

static inline bool timer_armed(const struct timer *timer) {
    return list_linked(&timer->node);
}

static inline void chore_schedule(struct agenda *agenda, struct chore *chore) {
    if (!list_linked(&chore->node))
        list_append(&agenda->chores, &chore->node);
}

static inline void chore_cancel(struct chore *chore) {
    list_remove(&chore->node);
}
