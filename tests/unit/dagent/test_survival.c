/* What the next process makes of a DAgent's slots. A kill is a copy of the store, taken at that moment. */
#include "tests/unit/support/unit.h"

#include "tests/unit/dagent/worker_rig.h"

enum { STREAM = 5, SESSION = 1, NO_ANSWER = -1, CHUNKS = 4 };

static _Alignas(max_align_t) uint8_t region[CHUNKS * SLOTS_CHUNK_SIZE], at_kill[sizeof region];
static struct record_layer client;

static int set_up(void **state UNUSED) {
    memset(region, 0, sizeof region);
    rig_start();
    rig_use_slots(region, sizeof region);
    client = rig_client();
    return 0;
}

static bool holds_keys(void) {
    return memmem(region, sizeof region, "ssssssssssssssss", 16) != NULL;
}

static int tear_down(void **state UNUSED) {
    rig_stop();
    assert_false(holds_keys());
    return 0;
}

static void kill_now(void) {
    memcpy(at_kill, region, sizeof region);
}

static void restart(void) {
    rig_stop();
    memcpy(region, at_kill, sizeof region);
    rig_start();
    rig_use_slots(region, sizeof region);
}

static void crash(void) {
    kill_now();
    restart();
}

static int next_answer(void) {
    struct msg_answer answer;
    return msg_answer_decode(stub_next(&rig.peers[G1], MSG_ANSWER).fields, &answer) ? answer.kind : NO_ANSWER;
}

static int attach(struct msg_attach message) {
    message.stream = STREAM;
    message.id.bytes[0] = SESSION;
    msg_attach_send(&rig.peers[G1].script, &message, NO_PAYLOAD);
    assert_true(rig_play(G1));
    return next_answer();
}

static int attach_http(uint32_t epoch, uint64_t read, uint64_t written) {
    struct tls_cursor cursor = { .read = { 0, read, read }, .write = { 0, written, written } };
    return attach((struct msg_attach){ .epoch = epoch, .movable = true, .cursor = cursor });
}

static bool reattach(size_t peer, struct msg_reattach message) {
    message.stream = STREAM;
    message.id.bytes[0] = SESSION;
    msg_reattach_send(&rig.peers[peer].script, &message, NO_PAYLOAD);
    assert_true(rig_play(peer));
    return stub_next(&rig.peers[peer], MSG_REATTACHED).fields.len > 0;
}

static void say(const char *text) {
    rig_say(G1, STREAM, &client, bytes_of_text(text));
    assert_true(rig_play(G1));
}

static void expect_echo(const char *text) {
    say(text);
    struct bytes records = stub_next(&rig.peers[G1], MSG_RECORDS_DOWN).payload;
    struct record record;
    uint8_t room[64];
    struct writer out = writer_of(room, sizeof room);
    assert_int_equal(record_take(&records, &record), RECORD_WHOLE);
    assert_int_equal(record_layer_open(&client, &record, &out, &(struct tls_fault){ 0 }), OPENED);
    assert_true(bytes_equal(bytes_of(room, out.len), bytes_of_text(text)));
}

static void start_relay(void) {
    rig_push(SESSION, "raw", "");
    assert_int_equal(attach((struct msg_attach){ .epoch = 1 }), NO_ANSWER);
    expect_echo("one");
}

static void a_session_goes_on_at_a_higher_epoch(void **state UNUSED) {
    rig_push(SESSION, "web", "");
    assert_int_equal(attach_http(3, 0, 0), NO_ANSWER);
    expect_echo("one\n");
    crash();
    assert_int_equal(attach_http(3, 1, 1), ANSWER_REFUSED);
    assert_int_equal(attach_http(4, 1, 1), NO_ANSWER);
    expect_echo("two\n");
}

static void a_sole_replica_takes_only_the_cursor_of_the_dead_process(void **state UNUSED) {
    rig.session.exclusive = true;
    rig_push(SESSION, "web", "");
    attach_http(1, 0, 0);
    expect_echo("one\n");
    crash();
    assert_int_equal(attach_http(2, 0, 0), ANSWER_REFUSED);
    assert_int_equal(attach_http(3, 1, 0), ANSWER_REFUSED);
    assert_int_equal(attach_http(4, 2, 1), ANSWER_REFUSED);
    assert_int_equal(attach_http(5, 1, 1), NO_ANSWER);
    expect_echo("two\n");
}

static void a_sole_replica_knows_what_the_dead_process_may_have_acted_on(void **state UNUSED) {
    rig.session.exclusive = true;
    rig_push(SESSION, "web", "");
    attach_http(1, 0, 0);
    rig.before_echo = kill_now;
    say("POST");
    restart();
    client = rig_client();
    assert_int_equal(attach_http(2, 0, 0), NO_ANSWER); /* with `seen` 0, which is a lie */
    say("POST");
    assert_int_equal(rig.replayed, 4);
    assert_int_equal(rig.fresh, 0);
}

static void a_tombstone_and_a_lease_outlive_a_crash(void **state UNUSED) {
    rig_push(SESSION, "web", "");
    rig_push(SESSION + 1, "web", "");
    table_release(rig.table, (struct session_id){ { SESSION } }, node_name_hash("g1"));
    crash();
    rig_push(SESSION, "web", "");
    assert_int_equal(attach_http(1, 0, 0), ANSWER_MISS);
    rig_wait(RIG_LEASE_MS - 100);
    assert_int_equal(table_count(rig.table), 1);
    rig_wait(100);
    assert_int_equal(table_count(rig.table), 0);
    assert_false(holds_keys());
}

static void a_session_that_was_released_in_use_does_not_return(void **state UNUSED) {
    rig.session.exclusive = true;
    rig_push(SESSION, "web", "");
    attach_http(1, 0, 0);
    table_release(rig.table, (struct session_id){ { SESSION } }, node_name_hash("g1"));
    expect_echo("one\n");
    crash();
    assert_int_equal(table_count(rig.table), 0);
}

static void a_full_store_costs_only_the_survival(void **state UNUSED) {
    while (slot_new(rig.slots, SLOT_PART, SLOT_CONTENT_MAX))
        ;
    start_relay();
    crash();
    assert_int_equal(table_count(rig.table), 0);
}

static void a_relay_outlives_crash_after_crash(void **state UNUSED) {
    for (int exclusive = 0; exclusive <= 1; exclusive++) {
        tear_down(NULL);
        set_up(NULL);
        rig.session.exclusive = exclusive;
        start_relay();
        for (uint32_t count = 1; count <= 3; count++) {
            crash();
            crash(); /* before the GAgent has come back */
            assert_int_equal(rig.left.backend_fd, RIG_BACKEND_FD);
            assert_true(reattach(G1, (struct msg_reattach){ .epoch = 1 + count,
                                                            .attach_epoch = 1,
                                                            .kept_from = count,
                                                            .sent = count,
                                                            .received = count }));
            expect_echo("more");
            assert_int_equal(rig.replayed, 0);
        }
    }
}

static void a_relay_with_bytes_inside_is_not_found(void **state UNUSED) {
    start_relay();
    rig.holds_bytes = true;
    expect_echo("two");
    kill_now();
    rig.holds_bytes = false;
    restart();
    assert_null(rig.left.slot);

    tear_down(NULL);
    set_up(NULL);
    start_relay();
    rig.before_echo = kill_now;
    expect_echo("two");
    restart();
    assert_null(rig.left.slot);
    assert_int_equal(table_count(rig.table), 1);
}

static void a_relay_is_reset_unless_all_agrees(void **state UNUSED) {
    static const struct {
        const char *name;
        size_t peer;
        uint32_t epoch, attach_epoch;
        uint64_t kept_from, sent, received;
        bool goes_on;
    } rows[] = {
        { "the GAgent still has the next record", G1, 2, 1, 1, 2, 1, true },
        { "it has lost the next record", G1, 2, 1, 2, 2, 1, false },
        { "it claims to have sent less", G1, 2, 1, 0, 0, 1, false },
        { "it lacks a record", G1, 2, 1, 1, 1, 0, false },
        { "it has a record too many", G1, 2, 1, 1, 1, 2, false },
        { "the flow has been elsewhere", G1, 3, 2, 1, 1, 1, false },
        { "the epoch does not rise", G1, 1, 1, 1, 1, 1, false },
        { "another GAgent", G2, 2, 1, 1, 1, 1, false },
    };
    start_relay();
    kill_now();
    for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
        restart();
        bool went_on = reattach(rows[i].peer, (struct msg_reattach){ .epoch = rows[i].epoch,
                                                                     .attach_epoch = rows[i].attach_epoch,
                                                                     .kept_from = rows[i].kept_from,
                                                                     .sent = rows[i].sent,
                                                                     .received = rows[i].received });
        if (went_on != rows[i].goes_on || rig.relays_dropped != !went_on || rig.streams != went_on)
            fail_msg("%s: went on %d, dropped %u", rows[i].name, went_on, rig.relays_dropped);
    }
}

static void a_relay_takes_no_cursor_from_the_gagent(void **state UNUSED) {
    start_relay();
    crash();
    attach((struct msg_attach){ .epoch = 2, .kind = ATTACH_RELAY });
    assert_int_equal(rig.streams, 0);
    assert_int_equal(rig.relays_dropped, 1);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_session_goes_on_at_a_higher_epoch),
        TEST(a_sole_replica_takes_only_the_cursor_of_the_dead_process),
        TEST(a_sole_replica_knows_what_the_dead_process_may_have_acted_on),
        TEST(a_tombstone_and_a_lease_outlive_a_crash),
        TEST(a_session_that_was_released_in_use_does_not_return),
        TEST(a_full_store_costs_only_the_survival),
        TEST(a_relay_outlives_crash_after_crash),
        TEST(a_relay_with_bytes_inside_is_not_found),
        TEST(a_relay_is_reset_unless_all_agrees),
        TEST(a_relay_takes_no_cursor_from_the_gagent),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
