#include "tests/unit/support/unit.h"

#include "common/base/scheduler.h"

static struct scheduler scheduler;
static struct timer timers[2];
static struct deferred callbacks[2];
static unsigned calls;

static int set_up(void **state UNUSED) {
    scheduler_init(&scheduler);
    calls = 0;
    return 0;
}

static void count(struct timer *timer UNUSED) {
    calls++;
}

static void tick(unsigned ticks) {
    while (ticks-- > 0)
        scheduler_tick(&scheduler);
}

static void fires_once_never_early_and_at_most_two_ticks_late(void **state UNUSED) {
    enum { WHEEL_MS = SCHEDULER_SLOTS * SCHEDULER_TICK_MS };
    static const uint64_t delays[] = { 0, 1, 49, 50, 51, WHEEL_MS - 50, WHEEL_MS, WHEEL_MS + 1, 3600 * 1000 };
    for (size_t i = 0; i < ARRAY_LEN(delays); i++) {
        struct timer timer = { .fire = count };
        uint64_t set_ms = scheduler.now_ms;
        timer_set(&scheduler, &timer, delays[i]);
        while (timer_armed(&timer))
            tick(1);
        /* It may have been set at the very end of its tick. */
        assert_in_range(scheduler.now_ms - set_ms, delays[i] + SCHEDULER_TICK_MS,
                        delays[i] + 2 * SCHEDULER_TICK_MS);
        tick(SCHEDULER_SLOTS);
        assert_int_equal(calls, i + 1);
    }
}

static void repeats_fall_on_the_same_ticks_whenever_they_begin(void **state UNUSED) {
    enum { PERIOD_MS = 5 * SCHEDULER_TICK_MS };
    scheduler.phase_ms = 2 * SCHEDULER_TICK_MS;
    for (unsigned start = 0; start <= 5; start++) {
        struct timer timer = { .fire = count };
        tick(start);
        uint64_t set_ms = scheduler.now_ms;
        timer_repeat(&scheduler, &timer, PERIOD_MS);
        while (timer_armed(&timer))
            tick(1);
        assert_int_equal((scheduler.now_ms + scheduler.phase_ms) % PERIOD_MS, 0);
        assert_in_range(scheduler.now_ms - set_ms, SCHEDULER_TICK_MS, PERIOD_MS);
    }
}

static void setting_again_moves_it(void **state UNUSED) {
    struct timer timer = { .fire = count };
    timer_set(&scheduler, &timer, 100);
    timer_set(&scheduler, &timer, 1000);
    tick(10);
    assert_int_equal(calls, 0);
    timer_set(&scheduler, &timer, 0);
    tick(30);
    assert_int_equal(calls, 1);
}

static void cancel_other_and_rearm(struct timer *timer) {
    calls++;
    timer_cancel(&timers[timer == timers]);
    timer_set(&scheduler, timer, 0);
}

static void a_timer_may_cancel_its_neighbour_and_arm_itself(void **state UNUSED) {
    for (size_t i = 0; i < 2; i++) {
        timers[i].fire = cancel_other_and_rearm;
        timer_set(&scheduler, &timers[i], 0);
    }
    tick(3);
    assert_int_equal(calls, 3);
    assert_false(timer_armed(&timers[1]));
}

static void schedule_second(struct deferred *deferred) {
    calls++;
    if (deferred == callbacks)
        deferred_schedule(&scheduler, &callbacks[1]);
}

static void a_turn_ends_with_each_deferred_callback_once_and_those_that_they_add(void **state UNUSED) {
    callbacks[0].run = callbacks[1].run = schedule_second;
    deferred_schedule(&scheduler, &callbacks[0]);
    deferred_schedule(&scheduler, &callbacks[0]);
    scheduler_run_deferred(&scheduler);
    assert_int_equal(calls, 2);
    deferred_schedule(&scheduler, &callbacks[0]);
    deferred_cancel(&callbacks[0]);
    scheduler_run_deferred(&scheduler);
    assert_int_equal(calls, 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(fires_once_never_early_and_at_most_two_ticks_late, set_up),
        cmocka_unit_test_setup(repeats_fall_on_the_same_ticks_whenever_they_begin, set_up),
        cmocka_unit_test_setup(setting_again_moves_it, set_up),
        cmocka_unit_test_setup(a_timer_may_cancel_its_neighbour_and_arm_itself, set_up),
        cmocka_unit_test_setup(a_turn_ends_with_each_deferred_callback_once_and_those_that_they_add, set_up),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
