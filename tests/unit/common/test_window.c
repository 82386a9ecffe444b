/* Windows that follow a stream's rate, and the total that they share. */
#include "tests/unit/support/unit.h"

#include "common/wire/window.h"
#include "tests/unit/support/stub_channel.h"

static struct buffer_total total;
static struct windows windows;
static struct channel channel;
static struct window window;
static int32_t credit; /* at the sender */
static uint64_t now_ms;

static void start(uint32_t features, uint32_t round_trip_ms, uint64_t max) {
    if (windows.total)
        window_stop(&window, &windows);
    assert_int_equal(total.granted, 0);
    total.max = max;
    windows.total = &total;
    list_init(&windows.grown);
    channel =
        (struct channel){ .peer = { .role = ROLE_DAGENT, .features = features }, .wake = stub_stay_asleep };
    channel.peer.round_trip_us = round_trip_ms * 1000;
    window_start(&window, &windows, &channel);
    credit = (int32_t)window.size;
}

static void update(size_t backlog) {
    window_update(&window, &windows, &channel, 1, backlog, now_ms);
    struct bytes sent = buffer_bytes(&channel.out);
    for (struct frame frame; frame_take(&sent, &frame) == FRAME_WHOLE;) {
        struct msg_credit message; /* a revocation has the same shape */
        assert_true(msg_credit_decode(frame.fields, &message));
        credit = credit_add(credit, frame.type == MSG_CREDIT ? message.bytes : -(int64_t)message.bytes);
    }
    buffer_free(&channel.out);
}

/* One round trip, in which the sender uses all its credit, as far as the consumer takes it. */
static size_t transfer(size_t consumer_takes, uint32_t round_trip_ms) {
    size_t len = MIN((size_t)MAX(credit, 0), consumer_takes);
    credit -= (int32_t)len;
    now_ms += round_trip_ms;
    if (window_count(&window, len) || list_linked(&window.grown))
        update(0);
    assert_int_equal(credit + window.owed, window.size);
    assert_true(credit >= (int32_t)(WINDOW_MIN / 2)); /* or the stream would hang */
    return len;
}

static void a_window_settles_at_what_its_stream_needs(void **state UNUSED) {
    static const struct {
        const char *name;
        uint32_t features, round_trip_ms;
        size_t takes, max_buffered, least, most;
    } rows[] = {
        { "small requests", FEATURES_OWN, 20, 300, 1024 * MIB, WINDOW_MIN, WINDOW_MIN },
        { "1 MB/s", FEATURES_OWN, 20, 20000, 1024 * MIB, 128 * KIB, 320 * KIB },
        { "fast and near", FEATURES_OWN, 0, SIZE_MAX, 1024 * MIB, WINDOW, WINDOW },
        { "fast and far", FEATURES_OWN, 20, SIZE_MAX, 1024 * MIB, WINDOW_MAX, WINDOW_MAX },
        { "fast and very far", FEATURES_OWN, 300, SIZE_MAX, 1024 * MIB, WINDOW_MAX, WINDOW_MAX },
        { "a small total", FEATURES_OWN, 20, SIZE_MAX, 4 * MIB, 2 * MIB, 2 * MIB + WINDOW_MIN },
        { "release 0.1.0", 0, 20, SIZE_MAX, 1024 * MIB, WINDOW, WINDOW },
    };
    for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
        start(rows[i].features, rows[i].round_trip_ms, rows[i].max_buffered);
        for (int round = 0; round < 200; round++) {
            transfer(rows[i].takes, rows[i].round_trip_ms);
            if (round >= 10 && (window.size < rows[i].least || window.size > rows[i].most))
                fail_msg("%s: %u bytes in round %d", rows[i].name, window.size, round);
        }
    }
}

static void an_idle_stream_gives_its_credit_back(void **state UNUSED) {
    start(FEATURES_OWN, 20, 1024 * MIB);
    while (window.size < WINDOW_MAX)
        transfer(SIZE_MAX, 20);
    for (int tick = 0; tick < 2; tick++)
        transfer(0, 200);
    assert_true(credit == (int32_t)WINDOW_MIN && total.granted == 0 && list_empty(&windows.grown));
}

static void bytes_that_only_fill_a_socket_do_not_grow_it(void **state UNUSED) {
    start(FEATURES_OWN, 20, 1024 * MIB);
    for (size_t in_socket = WINDOW_MIN; in_socket < 4 * MIB; in_socket += WINDOW_MIN) {
        assert_true(window_count(&window, WINDOW_MIN));
        update(in_socket);
        assert_int_equal(window.size, WINDOW_MIN);
    }
}

static void the_longest_stalled_of_all_workers_is_the_victim(void **state UNUSED) {
    struct buffer_total shared = { .max = 1000 };
    struct buffer_account workers[2];
    struct buffer_holder stalled = { 0 }, slow = { 0 }, bystander = { 0 };
    for (size_t i = 0; i < 2; i++)
        buffer_account_open(&workers[i], &shared);
    buffer_account_set(&workers[0], &slow, 500, 1000);
    buffer_account_set(&workers[0], &stalled, 400, 2000);
    buffer_account_set(&workers[0], &slow, 450, 3000);
    assert_null(buffer_account_victim(&workers[0], 3000));
    buffer_account_set(&workers[1], &bystander, 300, 3000);
    assert_null(buffer_account_victim(&workers[1], 3050));
    assert_ptr_equal(buffer_account_victim(&workers[0], 3050), &stalled);

    buffer_account_set(&workers[1], &bystander, 1500, 3050); /* far beyond the total, nobody is spared */
    assert_ptr_equal(buffer_account_victim(&workers[1], 3050), &bystander);
    buffer_account_set(&workers[1], &bystander, 0, 3050);
    assert_true(shared.held == 850 && !buffer_account_victim(&workers[0], 3050));
    for (size_t i = 0; i < 2; i++)
        buffer_account_close(&workers[i]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_window_settles_at_what_its_stream_needs),
        cmocka_unit_test(an_idle_stream_gives_its_credit_back),
        cmocka_unit_test(bytes_that_only_fill_a_socket_do_not_grow_it),
        cmocka_unit_test(the_longest_stalled_of_all_workers_is_the_victim),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
