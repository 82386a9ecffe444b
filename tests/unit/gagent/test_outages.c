/* Which DAgent a flow goes to while some links are silent, lost or returning. */
#include "tests/unit/support/unit.h"

#include "tests/unit/gagent/rig.h"

static int set_up(void **state UNUSED) {
    rig_start();
    return 0;
}

static int tear_down(void **state UNUSED) {
    rig_stop();
    return 0;
}

enum { NONE = RIG_AGENTS };

static size_t agent_of(size_t client) {
    return rig_agent_of(client) ? (size_t)(rig_agent_of(client) - rig.agents) : NONE;
}

static void answer(size_t client, enum answer_kind kind) {
    struct stub_channel *dagent = rig_agent_of(client);
    msg_answer_send(&dagent->script, &(struct msg_answer){ .stream = client, .kind = kind }, NO_PAYLOAD);
    assert_true(rig_play(dagent));
}

static void a_miss_is_not_retried_on_another_link_to_the_same_process(void **state UNUSED) {
    for (size_t i = D1; i <= D3; i++) {
        stub_close(&rig.agents[i]);
        stub_init(&rig.agents[i], ROLE_GAGENT, ROLE_DAGENT, "d1");
        rig.agents[i].channel.peer.instance = 1000;
        stub_open(&rig.agents[i], &dispatcher_channels, rig.dispatcher);
    }
    rig_establish(0, true);
    answer(0, ANSWER_MISS);
    assert_true(rig.clients[0].reset);
}

static void avoids_a_dagent_that_was_not_sent_the_session(void **state UNUSED) {
    uint8_t hash[sizeof(uint64_t)];
    struct writer out = writer_of(hash, sizeof hash);
    put_u64(&out, node_name_hash("d2"));
    for (size_t i = 0; i < 20; i++) {
        rig_accept(i, 0, false);
        rig_send(i, RIG_HELLO);
        struct msg_handshake_done done = {
            .stream = i, .consumed = RIG_HELLO.len, .movable = true, .pushed_to = bytes_of(hash, sizeof hash)
        };
        msg_handshake_done_send(&rig_agent_of(i)->script, &done, NO_PAYLOAD);
        rig_play(rig_agent_of(i));
        assert_int_equal(agent_of(i), D2);
    }
    rig_wait(1000);
    assert_int_equal(stub_next(&rig.agents[D2], MSG_REQUEST).type, 0); /* nor does rebalancing move one */
    stub_close(&rig.agents[D2]);
    assert_int_not_equal(agent_of(0), NONE); /* but it may have a copy by now */
}

static void set_suspect(size_t agent, bool suspect) {
    rig.agents[agent].channel.peer.suspect = suspect;
    dispatcher_channels.on_peer_change(rig.dispatcher, &rig.agents[agent].channel);
    rig_wait(0);
}

static void fails_over_only_to_a_dagent_that_answers(void **state UNUSED) {
    assert_ptr_equal(rig_establish(0, true), &rig.agents[D1]);
    set_suspect(D1, true);
    set_suspect(D2, true);
    assert_false(rig.agents[D1].channel.indispensable);
    set_suspect(D3, true);
    assert_true(rig.agents[D1].channel.indispensable);
    stub_close(&rig.agents[D1]);
    rig_wait(1000);
    assert_true(agent_of(0) == NONE && !rig.clients[0].reset);
    set_suspect(D3, false);
    assert_int_equal(agent_of(0), D3);
}

static void a_refused_request_waits_for_the_links_that_return_later(void **state UNUSED) {
    for (int returns = 0; returns < 2; returns++) {
        rig_start();
        rig_establish(0, true);
        rig_send(0, RIG_DATA);
        for (size_t i = D3; i >= D1; i--)
            stub_close(&rig.agents[i]);
        rig_link(D1);
        rig_wait(0);
        answer(0, ANSWER_REFUSED); /* it has sealed a response that never arrived */
        rig_wait(RIG_LEASE_MS / 2);
        assert_false(rig.clients[0].reset);
        if (returns)
            rig_link(D2);
        rig_wait(RIG_LEASE_MS);
        assert_true(returns ? bytes_equal(stub_next(&rig.agents[D2], MSG_RECORDS_UP).payload, RIG_DATA)
                            : rig.clients[0].reset);
        rig_stop();
    }
}

static void a_drain_waits_for_the_successor_of_the_only_other_dagent(void **state UNUSED) {
    stub_close(&rig.agents[D2]);
    stub_close(&rig.agents[D3]);
    rig_establish(0, true);
    rig_link(D2);
    rig.agents[D2].channel.peer.duty = DUTY_REPLACED;
    rig.agents[D1].channel.peer.duty = DUTY_DRAINING;
    rig_wait(300);
    assert_int_not_equal(stub_next(&rig.agents[D1], MSG_REQUEST).type, MSG_REQUEST);
    rig_link(D3);
    rig_wait(300);
    struct msg_request request;
    assert_true(msg_request_decode(stub_next(&rig.agents[D1], MSG_REQUEST).fields, &request));
    assert_int_equal(request.kind, REQUEST_DETACH);
}

int main(void) {
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        TEST(a_miss_is_not_retried_on_another_link_to_the_same_process),
        TEST(avoids_a_dagent_that_was_not_sent_the_session),
        TEST(a_drain_waits_for_the_successor_of_the_only_other_dagent),
        TEST(fails_over_only_to_a_dagent_that_answers),
        cmocka_unit_test(a_refused_request_waits_for_the_links_that_return_later),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
