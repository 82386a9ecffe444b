/* A flow at its DAgent: failover, what a DAgent may not say, and the limits of time and memory. */
#include "tests/unit/support/unit.h"

#include "tests/unit/gagent/rig.h"

static uint8_t large[RECORD_HEADER_LEN + 16384] = { 0x17, 3, 3, 0x40, 0 };

static void send_down(size_t client, enum stream_then then, uint64_t read, struct bytes records) {
    struct stub_channel *dagent = rig_agent_of(client);
    struct msg_records_down down = { .stream = client, .then = then, .cursor.read.count = read };
    msg_records_down_send(&dagent->script, &down, records);
    assert_true(rig_play(dagent));
}

static void give_credit(size_t client) {
    msg_credit_send(&rig_agent_of(client)->script, &(struct msg_credit){ client, WINDOW }, NO_PAYLOAD);
    assert_true(rig_play(rig_agent_of(client)));
}

/* One letter for each event of client 0. */
static void act(const char *events) {
    for (uint64_t sent = 0; *events; events++) {
        if (*events == 'q') { /* a request */
            rig_send(0, RIG_DATA);
            sent++;
        } else if (*events == 'U') { /* an upload too large to keep */
            give_credit(0);
            for (size_t i = 0; i < 5; i++, sent++)
                rig_send(0, bytes_of(large, sizeof large));
        } else if (*events == 'p' || *events == 'r') { /* part of a response, or the rest of it */
            send_down(0, *events == 'r' ? THEN_REST : THEN_MORE, sent, RIG_DATA);
        } else if (*events == 'f') {
            flow_on_input_end(rig.clients[0].flow, true);
        } else { /* it idles until it is asked to close */
            rig_wait(RIG_IDLE_MS + 500);
        }
    }
}

static void fails_over_only_where_no_nonce_can_repeat(void **state UNUSED) {
    enum { RESET = -1 };
    static const struct {
        const char *events;
        bool movable, exposed;
        int kind;
        uint32_t read, seen;
    } rows[] = {
        { "", true, false, ATTACH_PLAIN, 0, 0 },
        { "qr", true, false, ATTACH_PLAIN, 1, 0 },
        { "qrqq", true, false, ATTACH_PLAIN, 1, 2 },
        { "Ur", true, false, ATTACH_PLAIN, 5, 0 },
        { "U", true, false, ATTACH_INPUT_LOST, 0, 5 },
        { "qp", true, false, RESET, 0, 0 },
        { "qprq", true, false, ATTACH_PLAIN, 1, 1 },
        { "", false, false, RESET, 0, 0 },
        { "qr", true, true, ATTACH_PLAIN, 1, 0 },
        { "qrq", true, true, RESET, 0, 0 },
        { "qrf", true, true, RESET, 0, 0 },
        { "qri", true, true, RESET, 0, 0 },
    };
    for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
        rig_start();
        struct stub_channel *dagent = rig_establish(0, rows[i].movable);
        dagent->channel.records_exposed = rows[i].exposed;
        act(rows[i].events);
        stub_close(dagent);
        rig_wait(0);
        struct msg_attach attach;
        bool right = rows[i].kind == RESET
                         ? rig.clients[0].reset
                         : rig_agent_of(0) &&
                               msg_attach_decode(stub_next(rig_agent_of(0), MSG_ATTACH).fields, &attach) &&
                               attach.kind == rows[i].kind && attach.epoch == 2 &&
                               attach.cursor.read.count == rows[i].read && attach.seen == rows[i].seen;
        if (!right)
            fail_msg("row %zu, \"%s\"", i, rows[i].events);
        rig_stop();
    }
}

static void forwards_records_from_its_own_dagent_alone(void **state UNUSED) {
    rig_start();
    struct stub_channel *own = rig_establish(0, true);
    for (struct stub_channel *other = &rig.agents[D1]; other <= &rig.agents[D3]; other++) {
        msg_records_down_send(&other->script,
                              &(struct msg_records_down){ .then = other == own ? 0 : THEN_CUT },
                              other == own ? RIG_DATA : RIG_HELLO);
        assert_true(rig_play(other));
    }
    assert_true(bytes_equal(buffer_bytes(&rig.clients[0].got), RIG_DATA));
    assert_ptr_equal(rig_agent_of(0), own);
    rig_stop();
}

static void cuts_a_flow_whose_dagent_says_the_impossible(void **state UNUSED) {
    static const struct {
        const char *name;
        uint8_t type, kind;
        uint64_t read;
    } rows[] = {
        { "a cursor that goes back", MSG_RECORDS_DOWN, THEN_REST, 0 },
        { "a cursor past what was sent", MSG_RECORDS_DOWN, THEN_REST, 2 },
        { "a miss after records", MSG_ANSWER, ANSWER_MISS, 1 },
        { "detached unasked", MSG_ANSWER, ANSWER_DETACHED, 1 },
    };
    for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
        rig_start();
        struct stub_channel *dagent = rig_establish(0, true);
        act("qr");
        struct msg_answer answer = { .kind = rows[i].kind, .cursor.read.count = rows[i].read };
        if (rows[i].type == MSG_ANSWER)
            msg_answer_send(&dagent->script, &answer, NO_PAYLOAD);
        else
            send_down(0, rows[i].kind, rows[i].read, NO_PAYLOAD);
        if (!rig_play(dagent) || !rig.clients[0].reset)
            fail_msg("%s", rows[i].name);
        rig_stop();
    }
}

static void cuts_a_flow_whose_dagent_overruns_the_window(void **state UNUSED) {
    rig_start();
    rig_establish(0, false);
    rig.clients[0].room = 0;
    size_t held = 0;
    for (; rig.clients[0].flow; held += sizeof large)
        send_down(0, THEN_MORE, 0, bytes_of(large, sizeof large));
    assert_in_range(held, WINDOW + WINDOW_SLACK, WINDOW + WINDOW_SLACK + sizeof large);
    rig_stop();
}

static void evicts_the_client_that_has_stalled_longest(void **state UNUSED) {
    rig_start();
    rig.dispatcher->settings.buffered_max = 2 * sizeof large;
    for (size_t i = 0; i < 3; i++) {
        rig_establish(i, false);
        rig.clients[i].room = 0;
        if (i == 2) {
            rig.clients[0].room = 1;
            flow_on_writable(rig.clients[0].flow);
        }
        send_down(i, THEN_MORE, 0, bytes_of(large, sizeof large));
    }
    assert_true(rig.clients[0].flow && rig.clients[1].reset && rig.clients[2].flow);
    rig_stop();
}

static void expect_cut_after(uint64_t ms) {
    rig_wait(ms - 200);
    assert_non_null(rig.clients[0].flow);
    rig_wait(500);
    assert_true(rig.clients[0].reset);
    rig_stop();
}

static void bounds_every_wait(void **state UNUSED) {
    rig_start();
    rig_accept(0, 0, false);
    rig_send(0, RIG_HELLO);
    expect_cut_after(RIG_HANDSHAKE_MS);

    rig_start();
    rig_establish(0, true);
    for (size_t agent = D1; agent <= D3; agent++)
        stub_close(&rig.agents[agent]);
    expect_cut_after(RIG_LEASE_MS);

    rig_start();
    rig_establish(0, false);
    expect_cut_after(RIG_STREAM_MS);

    for (unsigned gone = 0; gone < 2; gone++) { /* it does not read, or is gone and we do not read */
        rig_start();
        rig_establish(0, false);
        rig.clients[0].room = 0;
        rig.clients[0].gone = gone;
        act("p");
        expect_cut_after(RIG_IDLE_MS);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(fails_over_only_where_no_nonce_can_repeat),
        cmocka_unit_test(forwards_records_from_its_own_dagent_alone),
        cmocka_unit_test(cuts_a_flow_whose_dagent_says_the_impossible),
        cmocka_unit_test(cuts_a_flow_whose_dagent_overruns_the_window),
        cmocka_unit_test(evicts_the_client_that_has_stalled_longest),
        cmocka_unit_test(bounds_every_wait),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
