/* New clients are read in batches while hellos are unanswered, and at once otherwise. */
#include <sys/socket.h>
#include <unistd.h>

#include "gagent/deferred_reads.h"
#include "tests/unit/support/unit.h"

struct reader_end {
    int fds[2];
    struct event event;
    unsigned reads;
};

static struct dispatcher dispatcher;
static struct deferred_reads reads;
static struct reader_end newcomer, established;
static unsigned starts;

static void on_readable(evutil_socket_t fd, short what UNUSED, void *end) {
    char byte;
    ((struct reader_end *)end)->reads += read(fd, &byte, 1) == 1;
}

static void on_start(struct deferred_reads *started) {
    starts++;
    assert_true(deferred_reads_place(started, &newcomer.event, true));
    assert_true(deferred_reads_place(started, &established.event, false));
}

static int set_up(void **state UNUSED) {
    starts = 0;
    assert_true(deferred_reads_init(&reads, loop_new(), &dispatcher, on_start));
    struct reader_end *ends[] = { &newcomer, &established };
    for (size_t i = 0; i < ARRAY_LEN(ends); i++) {
        ends[i]->reads = 0;
        assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends[i]->fds), 0);
        event_assign(&ends[i]->event, reads.loop->base, ends[i]->fds[0], EV_READ | EV_PERSIST, on_readable,
                     ends[i]);
        assert_int_equal(event_add(&ends[i]->event, NULL), 0);
    }
    return 0;
}

static int tear_down(void **state UNUSED) {
    struct reader_end *ends[] = { &newcomer, &established };
    for (size_t i = 0; i < ARRAY_LEN(ends); i++) {
        event_del(&ends[i]->event);
        close(ends[i]->fds[0]);
        close(ends[i]->fds[1]);
    }
    deferred_reads_free(&reads);
    loop_free(reads.loop);
    return 0;
}

static void hagent_answers(uint32_t hellos_left) {
    dispatcher.unanswered_hellos = hellos_left;
    deferred_schedule(&reads.loop->scheduler, dispatcher.after_hagent);
    scheduler_run_deferred(&reads.loop->scheduler);
}

/* Only the sockets of the main base are served: a timer's effect is deferred. */
static void both_send(void) {
    assert_int_equal(write(newcomer.fds[1], "x", 1), 1);
    assert_int_equal(write(established.fds[1], "x", 1), 1);
    event_base_loop(reads.loop->base, EVLOOP_ONCE);
}

static void test_a_backlog_defers_new_clients_until_it_ends(void **state UNUSED) {
    hagent_answers(0);
    both_send();
    assert_int_equal(newcomer.reads, 1);

    hagent_answers(2);
    both_send();
    assert_int_equal(established.reads, 2);
    assert_int_equal(newcomer.reads, 1);
    hagent_answers(1);
    assert_int_equal(newcomer.reads, 2);
    assert_int_equal(starts, 1);

    hagent_answers(0);
    both_send();
    assert_int_equal(newcomer.reads, 3);
}

static void test_a_silent_hagent_holds_up_nobody_for_long(void **state UNUSED) {
    hagent_answers(1);
    both_send();
    while (newcomer.reads == 0) {
        event_base_loop(reads.loop->base, EVLOOP_ONCE);
        scheduler_run_deferred(&reads.loop->scheduler);
    }
    assert_int_equal(reads.state, DEFERRAL_ON);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(test_a_backlog_defers_new_clients_until_it_ends, set_up, tear_down),
        cmocka_unit_test_setup_teardown(test_a_silent_hagent_holds_up_nobody_for_long, set_up, tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
