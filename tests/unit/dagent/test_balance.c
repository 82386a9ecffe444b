#include "tests/unit/support/unit.h"

#include "dagent/backend/balance.h"

enum { COUNT = 3 };

static struct candidate candidates[COUNT], *listed[COUNT];
static const struct config_backend backend = { .name = "app", .eject_after = 2, .eject_for = 3600000 };

static int set_up(void **state UNUSED) {
    log_threshold = LEVEL_ERROR;
    for (size_t i = 0; i < COUNT; i++) {
        struct address address = { .v4 = { .sin_family = AF_INET, .sin_port = htons((uint16_t)(80 + i)) } };
        candidates[i] = (struct candidate){ .server = server_new(&address, ""), .weight = 1 };
        listed[i] = &candidates[i];
    }
    return 0;
}

static int tear_down(void **state UNUSED) {
    for (size_t i = 0; i < COUNT; i++)
        server_unref(candidates[i].server);
    return 0;
}

/* One letter for each pick, or '-' for none. Under least connections each stays open. */
static void expect_picks(struct balance_query query, const char *expected) {
    char got[32] = "";
    for (size_t i = 0; i < strlen(expected); i++) {
        struct candidate *picked = balance_pick(listed, COUNT, &query);
        got[i] = picked ? (char)('a' + (picked - candidates)) : '-';
        if (picked && query.balance == SERVERS_LEAST_CONNECTIONS)
            picked->server->active++;
    }
    assert_string_equal(got, expected);
}

static void round_robin_spreads_weights_evenly(void **state UNUSED) {
    expect_picks((struct balance_query){ 0 }, "abcabc");
    candidates[0].weight = 5;
    expect_picks((struct balance_query){ 0 }, "aabacaaaabacaa");
}

static void least_connections_levels_load_by_weight(void **state UNUSED) {
    candidates[0].server->active = 3;
    candidates[1].server->active = 3;
    candidates[2].weight = 2;
    expect_picks((struct balance_query){ .balance = SERVERS_LEAST_CONNECTIONS }, "cccccc");
    candidates[1].server->active = 2;
    expect_picks((struct balance_query){ .balance = SERVERS_LEAST_CONNECTIONS }, "b");
}

static void source_follows_weights_and_moves_only_orphans(void **state UNUSED) {
    size_t shares[COUNT] = { 0 };
    candidates[1].weight = 3;
    candidates[2].weight = 6;
    for (unsigned i = 0; i < 20000; i++) {
        struct ip_port client = { .version = 4, .ip = { 10, 0, (uint8_t)(i >> 8), (uint8_t)i } };
        struct balance_query query = { .balance = SERVERS_SOURCE, .client = &client };
        candidates[1].server->down = false;
        struct candidate *before = balance_pick(listed, COUNT, &query);
        shares[before - candidates]++;
        candidates[1].server->down = true;
        client.port++;
        assert_int_equal(balance_pick(listed, COUNT, &query) == before, before != &candidates[1]);
    }
    assert_in_range(shares[0], 1800, 2200);
    assert_in_range(shares[1], 5700, 6300);
}

static void an_ejected_server_is_the_last_resort(void **state UNUSED) {
    struct server *flaky = candidates[0].server;
    server_failed(flaky, &backend);
    server_succeeded(flaky, &backend);
    server_failed(flaky, &backend);
    assert_false(server_ejected(flaky));
    server_failed(flaky, &backend);
    expect_picks((struct balance_query){ 0 }, "bcbc");
    candidates[1].server->down = true;
    expect_picks((struct balance_query){ .tried = &candidates[2].server->id, .tried_count = 1 }, "aa");
    server_succeeded(flaky, &backend);
    expect_picks((struct balance_query){ 0 }, "acac");
    flaky->down = candidates[2].server->down = true;
    expect_picks((struct balance_query){ 0 }, "-");
}

static void a_request_may_prefer_or_avoid_a_server(void **state UNUSED) {
    uint64_t second = candidates[1].server->hash;
    expect_picks((struct balance_query){ .preferred = second }, "bbb");
    expect_picks((struct balance_query){ .avoided = second }, "acac");
    candidates[0].server->down = candidates[2].server->down = true;
    expect_picks((struct balance_query){ .avoided = second }, "b");
    expect_picks((struct balance_query){ .preferred = candidates[0].server->hash }, "b");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(round_robin_spreads_weights_evenly, set_up, tear_down),
        cmocka_unit_test_setup_teardown(least_connections_levels_load_by_weight, set_up, tear_down),
        cmocka_unit_test_setup_teardown(source_follows_weights_and_moves_only_orphans, set_up, tear_down),
        cmocka_unit_test_setup_teardown(an_ejected_server_is_the_last_resort, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_request_may_prefer_or_avoid_a_server, set_up, tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
