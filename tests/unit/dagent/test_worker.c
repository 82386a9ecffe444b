/* Streams at a DAgent: how they start, wait, leave, and meet a GAgent that breaks the rules. */
#include "tests/unit/support/unit.h"

#include "tests/unit/dagent/worker_rig.h"

enum { STREAM = 5, SESSION = 1, NO_ANSWER = -1 };

static struct record_layer client;

static int set_up(void **state UNUSED) {
    rig_start();
    client = rig_client();
    return 0;
}

static int tear_down(void **state UNUSED) {
    rig_stop();
    return 0;
}

static bool attach_as(size_t peer, struct msg_attach message) {
    message.stream = message.stream ? message.stream : STREAM;
    message.id.bytes[0] = SESSION;
    msg_attach_send(&rig.peers[peer].script, &message, NO_PAYLOAD);
    return rig_play(peer);
}

static void attach(size_t peer, uint32_t epoch) {
    assert_true(attach_as(peer, (struct msg_attach){ .epoch = epoch, .movable = true }));
}

static void say(size_t peer, const char *text) {
    rig_say(peer, STREAM, &client, bytes_of_text(text));
    assert_true(rig_play(peer));
}

static void ask(enum request_kind kind) {
    msg_request_send(&rig.peers[G1].script, &(struct msg_request){ .stream = STREAM, .kind = kind },
                     NO_PAYLOAD);
    assert_true(rig_play(G1));
}

static int next_answer(size_t peer) {
    struct msg_answer answer;
    return msg_answer_decode(stub_next(&rig.peers[peer], MSG_ANSWER).fields, &answer) ? answer.kind
                                                                                      : NO_ANSWER;
}

static int next_then(size_t peer) {
    struct msg_records_down down;
    struct frame frame = stub_next(&rig.peers[peer], MSG_RECORDS_DOWN);
    return msg_records_down_decode(frame.fields, &down) ? down.then : NO_ANSWER;
}

static void starts_the_protocol_of_its_listener(void **state UNUSED) {
    static const struct {
        const char *listener, *alpn;
        bool movable;
        enum attach_kind kind;
        enum rig_protocol want;
    } rows[] = {
        { "web", "http/1.1", true, ATTACH_PLAIN, RIG_HTTP1 },
        { "web", "", true, ATTACH_INPUT_LOST, RIG_LOST_REQUEST },
        { "web", "h2", false, ATTACH_PLAIN, RIG_HTTP2 },
        { "raw", "h2", false, ATTACH_PLAIN, RIG_RELAY },
        { "web", "http/1.1", false, ATTACH_PLAIN, RIG_NONE }, /* a relay would bypass the header rules */
    };
    for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
        rig_start();
        rig_push(SESSION, rows[i].listener, rows[i].alpn);
        attach_as(G1, (struct msg_attach){ .epoch = 1, .movable = rows[i].movable, .kind = rows[i].kind });
        if (rig.protocol != rows[i].want || next_then(G1) != (rows[i].want ? NO_ANSWER : THEN_CUT))
            fail_msg("row %zu: protocol %d", i, rig.protocol);
        rig_stop();
    }
}

static void parks_records_and_their_end_until_the_push(void **state UNUSED) {
    attach(G1, 1);
    say(G1, "early\n");
    ask(REQUEST_INPUT_END);
    rig_wait(500);
    assert_int_equal(buffer_len(&rig.peers[G1].channel.out), 0);
    rig_push(SESSION, "web", "");
    assert_int_equal(rig.fresh, 6);
    assert_int_equal(next_then(G1), THEN_REST);
    assert_int_equal(next_then(G1), THEN_END);
}

static void misses_soon_unless_a_copy_is_under_way(void **state UNUSED) {
    attach(G1, 1);
    rig_wait(1200);
    assert_int_equal(next_answer(G1), ANSWER_MISS);
    rig.copying = true;
    attach(G1, 2);
    rig_wait(4000);
    assert_int_equal(next_answer(G1), NO_ANSWER);
    rig_wait(2000);
    assert_int_equal(next_answer(G1), ANSWER_MISS);
}

static void bounds_what_is_parked(void **state UNUSED) {
    static const uint8_t records[WINDOW];
    uint64_t stream = 1;
    for (; next_answer(G1) == NO_ANSWER; stream++) {
        assert_true(stream <= PARKED_BYTES_MAX / sizeof records + 1);
        attach_as(G1, (struct msg_attach){ .stream = stream, .epoch = 1 });
        msg_records_up_send(&rig.peers[G1].script, &(struct msg_records_up){ stream },
                            bytes_of(records, sizeof records));
        assert_true(rig_play(G1));
    }
    assert_in_range(rig.worker->parked_bytes, PARKED_BYTES_MAX / 2, PARKED_BYTES_MAX);
}

static void tells_replayed_input_from_fresh(void **state UNUSED) {
    rig_push(SESSION, "web", "");
    attach_as(G1, (struct msg_attach){ .epoch = 1, .movable = true, .seen = 1 });
    static uint8_t two_records[RECORD_PLAINTEXT_MAX + 3];
    rig_say(G1, STREAM, &client, bytes_of(two_records, sizeof two_records));
    assert_true(rig_play(G1));
    assert_true(rig.replayed == RECORD_PLAINTEXT_MAX && rig.fresh == 3);
}

static void detaches_only_at_rest(void **state UNUSED) {
    rig_push(SESSION, "web", "");
    attach(G1, 1);
    say(G1, "half");
    ask(REQUEST_DETACH);
    assert_int_equal(next_answer(G1), ANSWER_BUSY);
    say(G1, "whole\n");
    ask(REQUEST_DETACH);
    struct msg_answer answer;
    assert_true(msg_answer_decode(stub_next(&rig.peers[G1], MSG_ANSWER).fields, &answer));
    assert_true(answer.kind == ANSWER_DETACHED && answer.cursor.read.count == 2 &&
                answer.cursor.write.count == 2);
    assert_int_equal(rig.streams, 0);
}

static void a_newer_attach_waits_until_the_old_channel_is_gone(void **state UNUSED) {
    rig_push(SESSION, "web", "");
    attach(G1, 1);
    attach(G1_AGAIN, 2);
    say(G1_AGAIN, "request\n");
    assert_non_null(rig.peers[G1].channel.failure);
    assert_int_equal(rig.fresh, 0);
    stub_close(&rig.peers[G1]);
    rig_wait(0);
    assert_int_equal(next_then(G1_AGAIN), THEN_REST);
}

static void refuses_to_go_back_behind_a_record_that_it_has_sealed(void **state UNUSED) {
    rig_push(SESSION, "web", "");
    attach(G1, 1);
    say(G1, "request\n");
    stub_close(&rig.peers[G1]);
    attach(G1_AGAIN, 2);
    assert_int_equal(next_answer(G1_AGAIN), ANSWER_REFUSED);
}

static void ends_a_stream_for_bad_records_and_a_channel_for_bad_frames(void **state UNUSED) {
    rig_push(SESSION, "web", "");
    attach(G1, 1);
    msg_records_up_send(&rig.peers[G1].script, &(struct msg_records_up){ STREAM },
                        BYTES_LITERAL("\x17\3\3\0\x20"));
    assert_true(rig_play(G1));
    assert_int_equal(next_then(G1), THEN_FIN);
    assert_int_equal(next_then(G1), THEN_END);

    attach(G1, 2);
    static const uint8_t flood[WINDOW + WINDOW_SLACK];
    msg_records_up_send(&rig.peers[G1].script, &(struct msg_records_up){ STREAM },
                        bytes_of(flood, sizeof flood));
    assert_true(rig_play(G1));
    assert_int_equal(rig.streams, 0);

    assert_true(attach_as(G2, (struct msg_attach){ .kind = ATTACH_RELAY }));
    assert_false(attach_as(G2, (struct msg_attach){ .epoch = 9 })); /* the stream's number is in use */
    msg_release_send(&rig.peers[G1].script, &(struct msg_release){ BYTES_LITERAL("short") }, NO_PAYLOAD);
    assert_false(rig_play(G1));
}

static void renew(uint8_t number) {
    struct session_id id = { { number } };
    msg_renew_send(&rig.peers[G1].script, &(struct msg_renew){ bytes_of(&id, sizeof id) }, NO_PAYLOAD);
    assert_true(rig_play(G1));
}

static void copies_again_once_per_lease_for_a_live_session_that_it_lacks(void **state UNUSED) {
    rig_push(SESSION, "web", "");
    renew(SESSION);
    assert_int_equal(rig.copies_asked, 0);
    renew(2);
    renew(3);
    assert_int_equal(rig.copies_asked, 1);
    rig_wait(RIG_LEASE_MS);
    renew(2);
    assert_int_equal(rig.copies_asked, 2);
}

int main(void) {
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(starts_the_protocol_of_its_listener),
        TEST(parks_records_and_their_end_until_the_push),
        TEST(misses_soon_unless_a_copy_is_under_way),
        TEST(bounds_what_is_parked),
        TEST(tells_replayed_input_from_fresh),
        TEST(detaches_only_at_rest),
        TEST(a_newer_attach_waits_until_the_old_channel_is_gone),
        TEST(refuses_to_go_back_behind_a_record_that_it_has_sealed),
        TEST(ends_a_stream_for_bad_records_and_a_channel_for_bad_frames),
        TEST(copies_again_once_per_lease_for_a_live_session_that_it_lacks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
