/* Which way each of a client's records goes, and what becomes of input that is not records. */
#include "tests/unit/support/unit.h"

#include "tests/unit/gagent/rig.h"

enum stage { FIRST, HANDSHAKE_12, HANDSHAKE_13, ESTABLISHED };

static void reach(enum stage stage) {
    rig_start();
    rig_accept(0, 0, false);
    if (stage == FIRST)
        return;
    rig_send(0, RIG_HELLO);
    struct stub_channel *hagent = rig_agent_of(0);
    msg_handshake_down_send(&hagent->script, &(struct msg_handshake_down){ 0, stage == HANDSHAKE_13 },
                            RIG_HELLO);
    assert_true(rig_play(hagent));
    if (stage == ESTABLISHED)
        rig_hand_over(0, RIG_HELLO.len, true, NO_PAYLOAD);
    for (size_t i = 0; i < RIG_AGENTS; i++)
        stub_drain(&rig.agents[i]);
}

static bool agents_got(size_t first, size_t end, uint8_t type, struct bytes records) {
    struct buffer got = { 0 };
    for (size_t i = first; i < end; i++)
        for (struct frame frame; (frame = stub_next(&rig.agents[i], type)).type;)
            assert_true(buffer_append(&got, frame.payload));
    bool equal = bytes_equal(buffer_bytes(&got), records);
    buffer_free(&got);
    return equal;
}

static enum destination destination_of(enum stage stage, struct bytes record) {
    if (agents_got(H1, D1, stage == FIRST ? MSG_HANDSHAKE_BEGIN : MSG_HANDSHAKE_UP, record))
        return TO_HAGENT;
    if (agents_got(D1, RIG_AGENTS, MSG_RECORDS_UP, record))
        return TO_DAGENT;
    return rig.clients[0].reset || rig.clients[0].fin || rig.clients[0].flow->input == CLIENT_GONE ? REFUSE
                                                                                                   : HOLD;
}

static void routes_each_type_at_each_stage_however_it_is_split(void **state UNUSED) {
    static const struct {
        uint8_t type;
        enum destination want[4];
    } rows[] = {
        { 0x13, { REFUSE, REFUSE, REFUSE, REFUSE } },
        { 0x14, { REFUSE, TO_HAGENT, TO_HAGENT, REFUSE } },
        { 0x15, { REFUSE, TO_HAGENT, TO_HAGENT, TO_DAGENT } },
        { 0x16, { TO_HAGENT, TO_HAGENT, TO_HAGENT, TO_DAGENT } },
        { 0x17, { REFUSE, HOLD, TO_HAGENT, TO_DAGENT } },
        { 0x18, { REFUSE, REFUSE, REFUSE, REFUSE } },
    };
    for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
        const uint8_t text[] = { rows[i].type, 3, 3, 0, 2, 'a', 'b' };
        struct bytes record = bytes_of(text, sizeof text);
        for (enum stage stage = FIRST; stage <= ESTABLISHED; stage++) {
            for (size_t split = 0; split < record.len; split++) {
                reach(stage);
                rig_send(0, bytes_first(record, split));
                rig_send(0, bytes_after(record, split));
                enum destination got = destination_of(stage, record);
                if (got != rows[i].want[stage])
                    fail_msg("type %#x at stage %d, split at %zu: went to %d", text[0], stage, split, got);
                rig_stop();
            }
        }
    }
}

static void ends_a_client_whose_first_bytes_are_no_record(void **state UNUSED) {
    const struct {
        const char *name;
        struct bytes input;
        const char *answer; /* NULL for a reset */
    } rows[] = {
        { "plain HTTP", BYTES_LITERAL("GET / HTTP/1.1\r\n"), "HTTP/1.1 400 " },
        { "SSL 2", BYTES_LITERAL("\x80\x2e\1"), NULL },
        { "another version", BYTES_LITERAL("\x16\2\0"), NULL },
        { "one byte too long", BYTES_LITERAL("\x16\3\3\x41\1"), "\x15\3\3" },
    };
    for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
        reach(FIRST);
        rig_send(0, rows[i].input);
        const struct rig_client *client = &rig.clients[0];
        struct bytes want = bytes_of_text(rows[i].answer), got = buffer_bytes(&client->got);
        if (rows[i].answer ? !client->fin || !bytes_equal(bytes_first(got, want.len), want)
                           : !client->reset || got.len > 0)
            fail_msg("%s", rows[i].name);
        rig_stop();
    }
}

static void gives_the_dagent_what_the_handshake_left_and_then_the_fin(void **state UNUSED) {
    for (enum stage stage = HANDSHAKE_12; stage <= HANDSHAKE_13; stage++) {
        reach(stage);
        rig_send(0, BYTES_LITERAL("\x16\3\3\0\1F\x17\3\3\0\1a\x17\3\3\0\1b\x15\3\3\0\1c"));
        flow_on_input_end(rig.clients[0].flow, true);
        rig_hand_over(0, RIG_HELLO.len + 6, true, NO_PAYLOAD);
        assert_true(agents_got(D1, RIG_AGENTS, MSG_RECORDS_UP,
                               BYTES_LITERAL("\x17\3\3\0\1a\x17\3\3\0\1b\x15\3\3\0\1c")));
        struct msg_request request;
        assert_true(msg_request_decode(stub_next(rig_agent_of(0), MSG_REQUEST).fields, &request));
        assert_int_equal(request.kind, REQUEST_INPUT_END);
        rig_stop();
    }
}

static void passes_on_a_fin_inside_a_record_as_a_cut(void **state UNUSED) {
    reach(ESTABLISHED);
    rig_send(0, bytes_first(RIG_DATA, 7));
    flow_on_input_end(rig.clients[0].flow, true);
    struct msg_request request;
    assert_true(msg_request_decode(stub_next(rig_agent_of(0), MSG_REQUEST).fields, &request));
    assert_int_equal(request.kind, REQUEST_INPUT_CUT);
    rig_stop();
}

static void refuses_a_handover_off_a_boundary(void **state UNUSED) {
    const size_t rows[] = { 1, RIG_HELLO.len - 1, RIG_HELLO.len + 1, UINT32_MAX };
    for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
        reach(HANDSHAKE_13);
        rig_hand_over(0, rows[i], true, NO_PAYLOAD);
        assert_true(rig.clients[0].reset);
        rig_stop();
    }
}

static void bounds_what_it_takes_from_a_client_in_each_stage(void **state UNUSED) {
    static uint8_t record[RECORD_HEADER_LEN + 4096] = { 0, 3, 3, 0x10, 0 };
    for (enum stage stage = HANDSHAKE_12; stage <= ESTABLISHED; stage++) {
        for (record[0] = CONTENT_HANDSHAKE; record[0] <= CONTENT_APPLICATION_DATA; record[0]++) {
            reach(stage);
            size_t taken = 0;
            while (taken < MIB && rig_send(0, bytes_of(record, sizeof record)) == 0)
                taken += sizeof record;
            assert_in_range(taken, 60 * KIB, 192 * KIB);
            assert_true(rig.clients[0].reset || !rig.clients[0].readable);
            rig_stop();
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(routes_each_type_at_each_stage_however_it_is_split),
        cmocka_unit_test(ends_a_client_whose_first_bytes_are_no_record),
        cmocka_unit_test(gives_the_dagent_what_the_handshake_left_and_then_the_fin),
        cmocka_unit_test(passes_on_a_fin_inside_a_record_as_a_cut),
        cmocka_unit_test(refuses_a_handover_off_a_boundary),
        cmocka_unit_test(bounds_what_it_takes_from_a_client_in_each_stage),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
