#include "tests/unit/support/unit.h"

#include <pthread.h>
#include <sched.h>

#include "hagent/cpu_budget.h"
#include "hagent/work_queue.h"

struct world {
    struct cpu_budget budget;
    struct cpu_budget_sample sample;
};

/* Passes whole windows in which `demand` of every ten slices have work. The idle thread gets `percent` of the
 * time that it wants. Yields the worker's own share, in percent. */
static uint64_t pass_time(struct world *world, uint64_t span_us, int demand, uint64_t percent) {
    enum { SLICE_US = CPU_BUDGET_WINDOW_US / 10 };
    uint64_t own_us = 0;
    for (uint64_t window = 0; window < span_us / CPU_BUDGET_WINDOW_US; window++) {
        cpu_budget_begin_window(&world->budget, &world->sample);
        for (int slice = 0; slice < 10; slice++, world->sample.now_us += SLICE_US) {
            if (slice < demand && cpu_budget_is_due(&world->budget, world->sample.now_us)) {
                cpu_budget_spend(&world->budget, SLICE_US);
                own_us += SLICE_US;
                world->sample.awake_us += demand == 10 ? SLICE_US : 0;
            } else if (slice < demand) {
                world->sample.awake_us += SLICE_US;
                world->sample.cpu_us += SLICE_US * percent / 100;
            }
        }
        cpu_budget_end_window(&world->budget, &world->sample);
    }
    return own_us * 100 / span_us;
}

static void the_worker_leaves_a_storm_to_the_idle_thread_unless_that_starves(void **state UNUSED) {
    struct world world = { .sample.now_us = 5000000 };
    pass_time(&world, 2 * CPU_BUDGET_WINDOW_US, 10, 60);
    assert_int_equal(pass_time(&world, 1000000, 10, 60), 0);
    assert_in_range(pass_time(&world, 30000000, 10, 1), 49, 51);
    pass_time(&world, CPU_BUDGET_WINDOW_US, 10, 50);
    assert_int_equal(pass_time(&world, 1000000, 10, 50), 0);
}

static void the_worker_serves_a_trickle_and_more_only_beside_busy_neighbours(void **state UNUSED) {
    struct world world = { .sample.now_us = 5000000 };
    assert_int_equal(pass_time(&world, 1000000, 1, 100), 10);
    assert_in_range(pass_time(&world, 1000000, 3, 100), 10, 11);
    pass_time(&world, CPU_BUDGET_WINDOW_US, 5, 10);
    assert_in_range(pass_time(&world, CPU_BUDGET_STARVED_HOLD_US, 3, 100), 29, 30);
    assert_in_range(pass_time(&world, 1000000, 3, 100), 10, 11);
}

static struct handshake handshakes[2 * WORK_QUEUE_SLOTS];

static void the_work_queue_keeps_order_and_puts_handshakes_under_way_first(void **state UNUSED) {
    struct work_queue queue = { 0 };
    size_t pushed = 0;
    while (work_queue_has_room(&queue, STEP_HELLO))
        work_queue_push(&queue, STEP_HELLO, &handshakes[++pushed]);
    assert_int_equal(pushed, WORK_QUEUE_SLOTS);
    work_queue_push(&queue, STEP_UNDER_WAY, &handshakes[0]);
    while (work_queue_has_work(&queue))
        work_queue_return(&queue, work_queue_take(&queue));
    assert_null(work_queue_take(&queue));
    size_t collected = 0;
    for (struct handshake *handshake = work_queue_collect(&queue); handshake; handshake = handshake->next)
        assert_ptr_equal(handshake, &handshakes[collected++]);
    assert_int_equal(collected, pushed + 1);
}

static atomic_bool enough;

static bool step_one(struct work_queue *queue) {
    struct handshake *handshake = work_queue_take(queue);
    if (handshake) {
        handshake->consumed++;
        work_queue_return(queue, handshake);
    }
    return handshake != NULL;
}

static void *step_until_enough(void *queue) {
    while (!enough)
        if (!step_one(queue))
            sched_yield();
    return NULL;
}

static void two_threads_step_each_handshake_exactly_once(void **state UNUSED) {
    enum { ROUNDS = 2000 };
    struct work_queue queue = { 0 };
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, step_until_enough, &queue), 0);
    for (int round = 0; round < ROUNDS; round++) {
        for (size_t i = 0; i < ARRAY_LEN(handshakes); i++)
            work_queue_push(&queue, i % STEP_KINDS, &handshakes[i]);
        for (size_t back = 0; back < ARRAY_LEN(handshakes); step_one(&queue))
            for (struct handshake *handshake = work_queue_collect(&queue); handshake;
                 handshake = handshake->next)
                back++;
    }
    enough = true;
    pthread_join(thread, NULL);
    for (size_t i = 0; i < ARRAY_LEN(handshakes); i++)
        assert_int_equal(handshakes[i].consumed, ROUNDS);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_worker_leaves_a_storm_to_the_idle_thread_unless_that_starves),
        cmocka_unit_test(the_worker_serves_a_trickle_and_more_only_beside_busy_neighbours),
        cmocka_unit_test(the_work_queue_keeps_order_and_puts_handshakes_under_way_first),
        cmocka_unit_test(two_threads_step_each_handshake_exactly_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
