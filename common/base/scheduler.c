#include "common/base/scheduler.h"

static struct list *slot_at(struct agenda *agenda, uint64_t ms) {
    return &agenda->slots[ms / AGENDA_TICK_MS % AGENDA_SLOTS];
}

void agenda_init(struct agenda *agenda) {
    agenda->now_ms = agenda->phase_ms = 0;
    list_init(&agenda->chores);
    for (size_t i = 0; i < AGENDA_SLOTS; i++)
        list_init(&agenda->slots[i]);
}

void timer_set(struct agenda *agenda, struct timer *timer, uint64_t delay_ms) {
    /* One tick more, because part of the current one has passed already. */
    uint64_t ticks = (delay_ms + AGENDA_TICK_MS - 1) / AGENDA_TICK_MS + 1;
    uint64_t due_ms = agenda->now_ms + ticks * AGENDA_TICK_MS;
    if (timer_armed(timer) && timer->due_ms == due_ms)
        return;
    timer->due_ms = due_ms;
    list_append(slot_at(agenda, due_ms), &timer->node);
}

void timer_repeat(struct agenda *agenda, struct timer *timer, uint64_t period_ms) {
    timer_set(agenda, timer, period_ms - (agenda->now_ms + agenda->phase_ms) % period_ms - AGENDA_TICK_MS);
}

void agenda_tick(struct agenda *agenda) {
    agenda->now_ms += AGENDA_TICK_MS;
    struct list *slot = slot_at(agenda, agenda->now_ms);
    struct list candidates;
    list_take_all(&candidates, slot);
    for (struct list *node; (node = list_pop(&candidates));) {
        struct timer *timer = CONTAINER_OF(node, struct timer, node);
        if (timer->due_ms > agenda->now_ms)
            list_append(slot, node);
        else
            timer->fire(timer);
    }
}

void agenda_finish_turn(struct agenda *agenda) {
    for (struct list *node; (node = list_pop(&agenda->chores));) {
        struct chore *chore = CONTAINER_OF(node, struct chore, node);
        chore->run(chore);
    }
}
