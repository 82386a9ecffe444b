#include "tests/unit/support/unit.h"

#include "common/base/scheduler.h"

static struct agenda agenda;
static struct timer timers[2];
static struct chore chores[2];
static unsigned calls;

static int set_up(void **state UNUSED) {
    agenda_init(&agenda);
    calls = 0;
    return 0;
}

static void count(struct timer *timer UNUSED) {
    calls++;
}

static void tick(unsigned ticks) {
    while (ticks-- > 0)
        agenda_tick(&agenda);
}

static void fires_once_never_early_and_at_most_two_ticks_late(void **state UNUSED) {
    enum { WHEEL_MS = AGENDA_SLOTS * AGENDA_TICK_MS };
    static const uint64_t delays[] = { 0, 1, 49, 50, 51, WHEEL_MS - 50, WHEEL_MS, WHEEL_MS + 1, 3600 * 1000 };
    for (size_t i = 0; i < ARRAY_LEN(delays); i++) {
        struct timer timer = { .fire = count };
        uint64_t set_ms = agenda.now_ms;
        timer_set(&agenda, &timer, delays[i]);
        while (timer_armed(&timer))
            tick(1);
        /* It may have been set at the very end of its tick. */
        assert_in_range(agenda.now_ms - set_ms, delays[i] + AGENDA_TICK_MS, delays[i] + 2 * AGENDA_TICK_MS);
        tick(AGENDA_SLOTS);
        assert_int_equal(calls, i + 1);
    }
}

static void repeats_fall_on_the_same_ticks_whenever_they_begin(void **state UNUSED) {
    enum { PERIOD_MS = 5 * AGENDA_TICK_MS };
    agenda.phase_ms = 2 * AGENDA_TICK_MS;
    for (unsigned start = 0; start <= 5; start++) {
        struct timer timer = { .fire = count };
        tick(start);
        uint64_t set_ms = agenda.now_ms;
        timer_repeat(&agenda, &timer, PERIOD_MS);
        while (timer_armed(&timer))
            tick(1);
        assert_int_equal((agenda.now_ms + agenda.phase_ms) % PERIOD_MS, 0);
        assert_in_range(agenda.now_ms - set_ms, AGENDA_TICK_MS, PERIOD_MS);
    }
}

static void setting_again_moves_it(void **state UNUSED) {
    struct timer timer = { .fire = count };
    timer_set(&agenda, &timer, 100);
    timer_set(&agenda, &timer, 1000);
    tick(10);
    assert_int_equal(calls, 0);
    timer_set(&agenda, &timer, 0);
    tick(30);
    assert_int_equal(calls, 1);
}

static void cancel_other_and_rearm(struct timer *timer) {
    calls++;
    timer_cancel(&timers[timer == timers]);
    timer_set(&agenda, timer, 0);
}

static void a_timer_may_cancel_its_neighbour_and_arm_itself(void **state UNUSED) {
    for (size_t i = 0; i < 2; i++) {
        timers[i].fire = cancel_other_and_rearm;
        timer_set(&agenda, &timers[i], 0);
    }
    tick(3);
    assert_int_equal(calls, 3);
    assert_false(timer_armed(&timers[1]));
}

static void schedule_second(struct chore *chore) {
    calls++;
    if (chore == chores)
        chore_schedule(&agenda, &chores[1]);
}

static void a_turn_ends_with_each_chore_once_and_those_that_they_add(void **state UNUSED) {
    chores[0].run = chores[1].run = schedule_second;
    chore_schedule(&agenda, &chores[0]);
    chore_schedule(&agenda, &chores[0]);
    agenda_finish_turn(&agenda);
    assert_int_equal(calls, 2);
    chore_schedule(&agenda, &chores[0]);
    chore_cancel(&chores[0]);
    agenda_finish_turn(&agenda);
    assert_int_equal(calls, 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(fires_once_never_early_and_at_most_two_ticks_late, set_up),
        cmocka_unit_test_setup(repeats_fall_on_the_same_ticks_whenever_they_begin, set_up),
        cmocka_unit_test_setup(setting_again_moves_it, set_up),
        cmocka_unit_test_setup(a_timer_may_cancel_its_neighbour_and_arm_itself, set_up),
        cmocka_unit_test_setup(a_turn_ends_with_each_chore_once_and_those_that_they_add, set_up),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
