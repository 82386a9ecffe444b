/* What a flow does when its link ends: how long it waits for a new one, and what it asks there. */
#include "tests/unit/support/unit.h"

#include "tests/unit/gagent/rig.h"

enum { LINK_INDEX = 1 };

static void link_dagent(size_t agent, uint16_t index) {
    rig_link(agent);
    rig.agents[agent].channel.peer.features = FEATURES_OWN;
    rig.agents[agent].channel.peer.workers = 2;
    rig.agents[agent].channel.index = index;
}

static void start(void) {
    rig_start();
    stub_close(&rig.agents[D1]);
    stub_close(&rig.agents[D2]);
    stub_close(&rig.agents[D3]);
    link_dagent(D1, LINK_INDEX);
}

static int set_up(void **state UNUSED) {
    start();
    return 0;
}

static int tear_down(void **state UNUSED) {
    rig_stop();
    return 0;
}

static void fails_over_as_soon_as_waiting_is_pointless(void **state UNUSED) {
    static const struct {
        const char *name;
        bool at_rest, is_local, silent, unreachable;
        uint64_t wait_ms;
    } rows[] = {
        { "at rest", .at_rest = true },
        { "a Unix socket", .is_local = true },
        { "a silent peer", .silent = true },
        { "the redial fails", .unreachable = true },
        { "the redial takes too long", .wait_ms = 300 },
    };
    for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
        start();
        struct stub_channel *dagent = rig_establish(0, true);
        link_dagent(D2, 0);
        if (!rows[i].at_rest)
            rig_send(0, RIG_DATA);
        dagent->channel.is_local = rows[i].is_local;
        dagent->channel.peer.suspect = rows[i].silent;
        stub_close(dagent);
        if (rows[i].unreachable)
            dispatcher_channels.on_unreachable(rig.dispatcher, ROLE_DAGENT, node_name_hash("d1"));
        rig_wait(rows[i].wait_ms);
        if (rig_agent_of(0) != &rig.agents[D2])
            fail_msg("%s: it has not failed over", rows[i].name);
        rig_stop();
    }
}

static void an_open_request_waits_for_the_redial_and_sends_again_what_was_lost(void **state UNUSED) {
    struct stub_channel *dagent = rig_establish(0, true);
    link_dagent(D2, 0);
    rig_send(0, RIG_DATA);
    rig_send(0, RIG_DATA);
    stub_close(dagent);
    rig_wait(100);
    link_dagent(D1, LINK_INDEX);
    rig_wait(0);

    struct msg_reattach asked;
    assert_true(msg_reattach_decode(stub_next(dagent, MSG_REATTACH).fields, &asked));
    assert_true(asked.epoch == 2 && asked.attach_epoch == 1 && asked.kept_from == 0 && asked.sent == 2);
    assert_int_equal(stub_next(dagent, MSG_REATTACH_END).type, MSG_REATTACH_END);
    msg_reattached_send(&dagent->script, &(struct msg_reattached){ .taken = 1, .credit = WINDOW_MIN },
                        NO_PAYLOAD);
    assert_true(rig_play(dagent));
    assert_true(bytes_equal(stub_next(dagent, MSG_RECORDS_UP).payload, RIG_DATA));
    assert_int_equal(stub_next(&rig.agents[D2], MSG_ATTACH).type, 0);
}

static void a_relay_waits_only_so_long_and_only_for_its_own_worker(void **state UNUSED) {
    stub_close(rig_establish(0, false));
    link_dagent(D2, LINK_INDEX);
    link_dagent(D1, LINK_INDEX - 1);
    rig_wait(REATTACH_WAIT_MS - 100);
    assert_non_null(rig.clients[0].flow);
    assert_null(rig_agent_of(0));
    rig_wait(400);
    assert_true(rig.clients[0].reset);
}

static void what_a_lost_link_exposed_still_counts_after_a_refusal(void **state UNUSED) {
    struct stub_channel *dagent = rig_establish(0, true);
    rig_send(0, RIG_DATA);
    dagent->channel.records_exposed = true;
    stub_close(dagent);
    link_dagent(D1, LINK_INDEX);
    rig_wait(0);
    msg_answer_send(&dagent->script, &(struct msg_answer){ .kind = ANSWER_MISS }, NO_PAYLOAD);
    assert_true(rig_play(dagent));
    assert_true(rig.clients[0].reset);
}

static void set_duty(struct stub_channel *agent, uint8_t duty) {
    agent->channel.peer.duty = duty;
    dispatcher_channels.on_peer_change(rig.dispatcher, &agent->channel);
}

static void a_hello_waits_for_hagents_to_link_to_an_upgraded_dagent(void **state UNUSED) {
    set_duty(&rig.agents[D1], DUTY_REPLACED);
    set_duty(&rig.agents[H1], DUTY_UNREADY);
    set_duty(&rig.agents[H2], DUTY_UNREADY);
    rig_accept(0, 0, false);
    rig_send(0, RIG_HELLO);
    rig_wait(500);
    set_duty(&rig.agents[H1], 0);
    rig_wait(0);
    assert_ptr_equal(rig_agent_of(0), &rig.agents[H1]);
    assert_int_equal(buffer_len(&rig.clients[0].got), 0);
}

static void a_hello_waits_a_moment_for_the_only_dagent(void **state UNUSED) {
    stub_close(&rig.agents[D1]);
    rig_accept(0, 0, false);
    rig_send(0, RIG_HELLO);
    rig_wait(500);
    link_dagent(D1, LINK_INDEX);
    rig_wait(0);
    for (size_t i = 0; i < 2; i++) { /* neither HAgent has its link yet */
        struct stub_channel *hagent = rig_agent_of(0);
        assert_non_null(hagent);
        msg_handshake_failed_send(&hagent->script, &(struct msg_handshake_failed){ 0, true }, NO_PAYLOAD);
        assert_true(rig_play(hagent));
    }
    rig_wait(200);
    assert_non_null(rig_agent_of(0));
    assert_int_equal(buffer_len(&rig.clients[0].got), 0);

    stub_close(&rig.agents[D1]);
    rig_wait(1000);
    rig_accept(1, 1, false);
    rig_send(1, RIG_HELLO);
    rig_wait(1200);
    assert_int_equal(buffer_bytes(&rig.clients[1].got).at[0], CONTENT_ALERT);
}

#define WITH_RIG(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(fails_over_as_soon_as_waiting_is_pointless),
        WITH_RIG(an_open_request_waits_for_the_redial_and_sends_again_what_was_lost),
        WITH_RIG(a_relay_waits_only_so_long_and_only_for_its_own_worker),
        WITH_RIG(what_a_lost_link_exposed_still_counts_after_a_refusal),
        WITH_RIG(a_hello_waits_for_hagents_to_link_to_an_upgraded_dagent),
        WITH_RIG(a_hello_waits_a_moment_for_the_only_dagent),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
