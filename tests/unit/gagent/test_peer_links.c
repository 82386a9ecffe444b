/* The choice of agent. */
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

enum { SUSPECT = 0x40, CLOSED = 0x80, NONE = RIG_AGENTS };

static void put_in_state(size_t agent, unsigned state) {
    rig.agents[agent].channel.peer.duty = state & ~(unsigned)(SUSPECT | CLOSED);
    rig.agents[agent].channel.peer.suspect = state & SUSPECT;
    if (state & CLOSED)
        stub_close(&rig.agents[agent]);
}

static size_t agent_of(size_t client) {
    return rig_agent_of(client) ? (size_t)(rig_agent_of(client) - rig.agents) : NONE;
}

static void prefers_the_fittest(void **state UNUSED) {
    static const struct {
        const char *name;
        unsigned states[RIG_AGENTS];
        size_t hagent, dagent;
    } rows[] = {
        { "willing over standby", { DUTY_STANDBY, 0, DUTY_STANDBY, DUTY_STANDBY, 0 }, H2, D3 },
        { "standby over silent", { SUSPECT, DUTY_STANDBY, SUSPECT, DUTY_STANDBY, SUSPECT }, H2, D2 },
        { "silent over draining", { DUTY_DRAINING, SUSPECT, DUTY_DRAINING, CLOSED, SUSPECT }, H2, D3 },
        { "an unready DAgent as a reserve", { 0, CLOSED, DUTY_DRAINING, DUTY_UNREADY, CLOSED }, H1, D2 },
        { "no HAgent is ready", { DUTY_UNREADY, DUTY_DRAINING, 0, 0, 0 }, NONE, NONE },
        { "no DAgent stays", { 0, 0, DUTY_DRAINING, CLOSED, CLOSED }, NONE, NONE },
    };
    for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
        rig_start();
        for (size_t agent = 0; agent < RIG_AGENTS; agent++)
            put_in_state(agent, rows[i].states[agent]);
        rig_accept(0, 0, false);
        rig_send(0, RIG_HELLO);
        size_t hagent = agent_of(0);
        if (hagent != NONE)
            rig_hand_over(0, RIG_HELLO.len, true, NO_PAYLOAD);
        if (hagent != rows[i].hagent || agent_of(0) != rows[i].dagent ||
            rig.clients[0].fin != (hagent == NONE))
            fail_msg("%s: chose %zu and %zu", rows[i].name, hagent, agent_of(0));
        rig_stop();
    }
}

static void least_load_fills_the_emptiest(void **state UNUSED) {
    for (size_t i = 0; i < 9; i++)
        rig_establish(i, true);
    for (size_t i = 0; i < 9; i++)
        if (agent_of(i) == D2)
            flow_cut(rig.clients[i].flow, "test");
    assert_int_equal(rig.agents[D1].channel.streams, 3);
    for (size_t i = 9; i < 12; i++)
        assert_ptr_equal(rig_establish(i, true), &rig.agents[D2]);
}

static void round_robin_takes_turns_whatever_the_load(void **state UNUSED) {
    rig.dispatcher->settings.balance = AGENTS_ROUND_ROBIN;
    for (size_t i = 0; i < 9; i++) {
        assert_ptr_equal(rig_establish(i, true), &rig.agents[D1 + i % 3]);
        if (i % 3 == 0)
            flow_cut(rig.clients[i].flow, "test");
    }
}

static void source_moves_only_the_addresses_of_an_agent_that_left(void **state UNUSED) {
    rig.dispatcher->settings.balance = AGENTS_SOURCE;
    struct stub_channel *first[RIG_CLIENTS];
    for (size_t i = 0; i < RIG_CLIENTS; i++)
        first[i] = rig_establish(i, true);
    for (size_t agent = D1; agent <= D3; agent++)
        assert_true(rig.agents[agent].channel.streams > 0);
    dispatcher_cut_all(rig.dispatcher, "test");
    stub_close(&rig.agents[D2]);
    rig_wait(0);
    for (size_t i = RIG_CLIENTS; i-- > 0;)
        assert_true((rig_establish(i, true) == first[i]) == (first[i] != &rig.agents[D2]));
}

static void attaches_renews_and_releases_only_at_replicas(void **state UNUSED) {
    uint8_t replicas[8];
    struct writer out = writer_of(replicas, sizeof replicas);
    put_u64(&out, node_name_hash("d3"));
    rig_accept(0, 0, false);
    rig_send(0, RIG_HELLO);
    rig_hand_over(0, RIG_HELLO.len, true, bytes_of(replicas, sizeof replicas));
    assert_int_equal(agent_of(0), D3);
    rig_wait(RIG_LEASE_MS / 2);
    flow_cut(rig.clients[0].flow, "test");
    rig_wait(500);
    assert_true(stub_next(&rig.agents[D3], MSG_RENEW).type && stub_next(&rig.agents[D3], MSG_RELEASE).type);
    assert_int_equal(buffer_len(&rig.agents[D1].channel.out) + buffer_len(&rig.agents[D2].channel.out), 0);
}

static void retries_only_a_hello_that_was_not_answered(void **state UNUSED) {
    rig.agents[H2].channel.peer.duty = DUTY_STANDBY;
    for (size_t i = 0; i < 2; i++) {
        rig_accept(i, 0, false);
        rig_send(i, RIG_HELLO);
    }
    msg_handshake_down_send(&rig.agents[H1].script, &(struct msg_handshake_down){ 1, true }, RIG_HELLO);
    rig_play(&rig.agents[H1]);
    stub_close(&rig.agents[H1]);
    rig_wait(0);
    assert_true(bytes_equal(stub_next(&rig.agents[H2], MSG_HANDSHAKE_BEGIN).payload, RIG_HELLO));
    assert_int_equal(agent_of(0), H2);
    assert_true(rig.clients[1].reset);
}

static void answer(size_t client, enum answer_kind kind) {
    struct stub_channel *dagent = rig_agent_of(client);
    msg_answer_send(&dagent->script, &(struct msg_answer){ .stream = client, .kind = kind }, NO_PAYLOAD);
    assert_true(rig_play(dagent));
}

static void tries_each_dagent_once_after_a_miss(void **state UNUSED) {
    rig_establish(0, true);
    rig_send(0, RIG_DATA);
    for (uint32_t epoch = 1; epoch <= 3; epoch++) {
        struct msg_attach attach;
        assert_true(msg_attach_decode(stub_next(rig_agent_of(0), MSG_ATTACH).fields, &attach));
        assert_true(attach.epoch == epoch && attach.seen == 0);
        assert_true(bytes_equal(stub_next(rig_agent_of(0), MSG_RECORDS_UP).payload, RIG_DATA));
        answer(0, ANSWER_MISS);
    }
    assert_true(rig.clients[0].reset);
}

static void an_old_miss_does_not_bar_a_failover(void **state UNUSED) {
    stub_close(&rig.agents[D3]);
    struct stub_channel *missed = rig_establish(0, true);
    answer(0, ANSWER_MISS);
    stub_close(rig_agent_of(0));
    assert_ptr_equal(rig_agent_of(0), missed);
}

static void evens_out_sessions_at_rest_after_a_join(void **state UNUSED) {
    stub_close(&rig.agents[D2]);
    stub_close(&rig.agents[D3]);
    for (size_t i = 0; i < 20; i++)
        rig_establish(i, true);
    rig_link(D2);
    rig_wait(100);
    for (size_t i = 0; i < 20; i++)
        if (rig.clients[i].flow->detach == DETACH_PENDING)
            answer(i, ANSWER_DETACHED);
    assert_int_equal(rig.agents[D2].channel.streams, 10);
}

int main(void) {
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(prefers_the_fittest),
        TEST(least_load_fills_the_emptiest),
        TEST(round_robin_takes_turns_whatever_the_load),
        TEST(source_moves_only_the_addresses_of_an_agent_that_left),
        TEST(attaches_renews_and_releases_only_at_replicas),
        TEST(retries_only_a_hello_that_was_not_answered),
        TEST(tries_each_dagent_once_after_a_miss),
        TEST(an_old_miss_does_not_bar_a_failover),
        TEST(evens_out_sessions_at_rest_after_a_join),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
