/* Streams that wait for a new link, and what a GAgent must say to get one back. */
#include "tests/unit/support/unit.h"

#include "tests/unit/dagent/worker_rig.h"

static struct record_layer client;

static void attach(size_t peer, uint8_t number, uint32_t epoch) {
    struct msg_attach message = { .stream = number, .id = { { number } }, .epoch = epoch, .movable = true };
    msg_attach_send(&rig.peers[peer].script, &message, NO_PAYLOAD);
    assert_true(rig_play(peer));
}

/* Stream 1 has read and written one record, and stream 2 none. Their link has ended. */
static int set_up(void **state UNUSED) {
    rig_start();
    client = rig_client();
    rig.peers[G1].channel.peer.features = rig.peers[G1_AGAIN].channel.peer.features = FEATURES_OWN;
    rig_push(1, "web", "");
    rig_push(2, "web", "");
    attach(G1, 2, 1);
    attach(G1, 1, 1);
    rig_say(G1, 1, &client, BYTES_LITERAL("hello"));
    assert_true(rig_play(G1));
    stub_close(&rig.peers[G1]);
    rig_wait(0);
    return 0;
}

static int tear_down(void **state UNUSED) {
    rig_stop();
    return 0;
}

static const struct msg_reattach truth = {
    .stream = 1, .id = { { 1 } }, .epoch = 2, .attach_epoch = 1, .kept_from = 1, .sent = 1, .received = 1
};

static bool reattach(size_t peer, struct msg_reattach message) {
    msg_reattach_send(&rig.peers[peer].script, &message, NO_PAYLOAD);
    assert_true(rig_play(peer));
    if (stub_next(&rig.peers[peer], MSG_REATTACHED).type != 0)
        return true;
    assert_int_equal(stub_next(&rig.peers[peer], MSG_ANSWER).type, MSG_ANSWER);
    return false;
}

static void goes_on_only_if_all_agrees(void **state UNUSED) {
    static const struct {
        const char *name;
        size_t peer;
        uint8_t id;
        uint32_t epoch, attach_epoch;
        uint64_t kept_from, sent, received;
        bool accepted;
        unsigned streams_left;
    } rows[] = {
        { "the truth", G1_AGAIN, 1, 2, 1, 1, 1, 1, true, 2 },
        { "lost input that is kept", G1_AGAIN, 1, 2, 1, 0, 3, 1, true, 2 },
        { "lost input", G1_AGAIN, 1, 2, 1, 2, 2, 1, false, 1 },
        { "less input than was read", G1_AGAIN, 1, 2, 1, 0, 0, 1, false, 1 },
        { "lost output", G1_AGAIN, 1, 2, 1, 1, 1, 0, false, 1 },
        { "more output than was sealed", G1_AGAIN, 1, 2, 1, 1, 1, 2, false, 1 },
        { "the stream of an earlier attach", G1_AGAIN, 1, 4, 3, 1, 1, 1, false, 1 },
        { "an old epoch", G1_AGAIN, 1, 1, 1, 1, 1, 1, false, 2 },
        { "another session", G1_AGAIN, 2, 2, 1, 1, 1, 1, false, 2 },
        { "another GAgent", G2, 1, 2, 1, 1, 1, 1, false, 2 },
    };
    for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
        set_up(NULL);
        struct msg_reattach message = { .stream = 1,
                                        .id = { { rows[i].id } },
                                        .epoch = rows[i].epoch,
                                        .attach_epoch = rows[i].attach_epoch,
                                        .kept_from = rows[i].kept_from,
                                        .sent = rows[i].sent,
                                        .received = rows[i].received };
        if (reattach(rows[i].peer, message) != rows[i].accepted || rig.streams != rows[i].streams_left)
            fail_msg("%s: the wrong answer, or %u streams left", rows[i].name, rig.streams);
        rig_stop();
    }
}

static void seals_what_was_written_meanwhile_only_on_the_new_link(void **state UNUSED) {
    assert_int_equal(client_stream_room(rig.stream), 0);
    client_stream_write(rig.stream, &BYTES_LITERAL("a head"), 1, WRITE_MORE);
    client_stream_write(rig.stream, &BYTES_LITERAL(", a body"), 1, WRITE_REST);
    client_stream_probe(rig.stream);
    assert_true(reattach(G1_AGAIN, truth));
    struct frame frame = stub_next(&rig.peers[G1_AGAIN], MSG_RECORDS_DOWN);
    struct msg_records_down down;
    assert_true(msg_records_down_decode(frame.fields, &down));
    assert_true(down.then == THEN_REST && down.cursor.write.count == 2);
    assert_int_equal(frame.payload.len, RECORD_HEADER_LEN + strlen("a head, a body") + 1 + AEAD_TAG_LEN);
}

static void keeps_what_was_written_meanwhile_if_the_new_link_fails_at_once(void **state UNUSED) {
    client_stream_write(rig.stream, &BYTES_LITERAL("a head"), 1, WRITE_MORE);
    struct buffer *queue = &rig.peers[G1_AGAIN].channel.out;
    assert_non_null(buffer_reserve(queue, CHANNEL_QUEUE_MAX + 1));
    buffer_commit(queue, CHANNEL_QUEUE_MAX + 1);
    msg_reattach_send(&rig.peers[G1_AGAIN].script, &truth, NO_PAYLOAD);
    assert_false(rig_play(G1_AGAIN));
    buffer_free(queue);
    stub_close(&rig.peers[G1_AGAIN]);

    rig_link(G1);
    struct msg_reattach again = truth;
    again.epoch++;
    assert_true(reattach(G1, again));
    assert_int_equal(stub_next(&rig.peers[G1], MSG_RECORDS_DOWN).payload.len,
                     RECORD_HEADER_LEN + strlen("a head") + 1 + AEAD_TAG_LEN);
}

static void ends_a_stream_that_writes_too_much_meanwhile(void **state UNUSED) {
    static const uint8_t much[CLIENT_STREAM_SLACK + 1];
    client_stream_write(rig.stream, &(struct bytes){ much, sizeof much }, 1, WRITE_MORE);
    assert_false(reattach(G1_AGAIN, truth));
}

static void a_new_attach_ends_only_its_own_sessions_stream(void **state UNUSED) {
    struct client_stream *first = rig.stream;
    attach(G1_AGAIN, 2, 2);
    assert_ptr_not_equal(rig.stream, first);
    assert_int_equal(rig.streams, 2);
    assert_true(reattach(G1_AGAIN, truth));
}

static void keeps_streams_for_a_bounded_time(void **state UNUSED) {
    rig_wait(2 * REATTACH_WAIT_MS - 100);
    assert_int_equal(rig.streams, 2);
    rig_wait(400);
    assert_int_equal(rig.streams, 0);
}

static void drops_what_its_own_gagent_no_longer_wants(void **state UNUSED) {
    assert_true(reattach(G1_AGAIN, truth));
    msg_reattach_end_send(&rig.peers[G2].script, &(struct msg_reattach_end){ 0 }, NO_PAYLOAD);
    assert_true(rig_play(G2));
    assert_int_equal(rig.streams, 2);
    msg_reattach_end_send(&rig.peers[G1_AGAIN].script, &(struct msg_reattach_end){ 0 }, NO_PAYLOAD);
    assert_true(rig_play(G1_AGAIN));
    assert_int_equal(rig.streams, 1);
}

#define WITH_RIG(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(goes_on_only_if_all_agrees),
        WITH_RIG(seals_what_was_written_meanwhile_only_on_the_new_link),
        WITH_RIG(keeps_what_was_written_meanwhile_if_the_new_link_fails_at_once),
        WITH_RIG(ends_a_stream_that_writes_too_much_meanwhile),
        WITH_RIG(a_new_attach_ends_only_its_own_sessions_stream),
        WITH_RIG(keeps_streams_for_a_bounded_time),
        WITH_RIG(drops_what_its_own_gagent_no_longer_wants),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
