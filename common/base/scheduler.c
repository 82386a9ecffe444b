#include "common/base/scheduler.h"

static struct list *slot_at(struct scheduler *scheduler, uint64_t ms) {
    return &scheduler->slots[ms / SCHEDULER_TICK_MS % SCHEDULER_SLOTS];
}

void scheduler_init(struct scheduler *scheduler) {
    scheduler->now_ms = scheduler->phase_ms = 0;
    list_init(&scheduler->deferred);
    for (size_t i = 0; i < SCHEDULER_SLOTS; i++)
        list_init(&scheduler->slots[i]);
}

void timer_set(struct scheduler *scheduler, struct timer *timer, uint64_t delay_ms) {
    /* One tick more, because part of the current one has passed already. */
    uint64_t ticks = (delay_ms + SCHEDULER_TICK_MS - 1) / SCHEDULER_TICK_MS + 1;
    uint64_t due_ms = scheduler->now_ms + ticks * SCHEDULER_TICK_MS;
    if (timer_armed(timer) && timer->due_ms == due_ms)
        return;
    timer->due_ms = due_ms;
    list_append(slot_at(scheduler, due_ms), &timer->node);
}

void timer_repeat(struct scheduler *scheduler, struct timer *timer, uint64_t period_ms) {
    timer_set(scheduler, timer,
              period_ms - (scheduler->now_ms + scheduler->phase_ms) % period_ms - SCHEDULER_TICK_MS);
}

void scheduler_tick(struct scheduler *scheduler) {
    scheduler->now_ms += SCHEDULER_TICK_MS;
    struct list *slot = slot_at(scheduler, scheduler->now_ms);
    struct list candidates;
    list_take_all(&candidates, slot);
    for (struct list *node; (node = list_pop(&candidates));) {
        struct timer *timer = CONTAINER_OF(node, struct timer, node);
        if (timer->due_ms > scheduler->now_ms)
            list_append(slot, node);
        else
            timer->fire(timer);
    }
}

void scheduler_run_deferred(struct scheduler *scheduler) {
    for (struct list *node; (node = list_pop(&scheduler->deferred));) {
        struct deferred *deferred = CONTAINER_OF(node, struct deferred, node);
        deferred->run(deferred);
    }
}
