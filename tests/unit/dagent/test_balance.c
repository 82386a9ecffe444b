#include "tests/unit/support/unit.h"

#include <stdio.h>

#include "dagent/backend/balance.h"
#include "dagent/backend/cookie.h"

enum { LARGE = 15000, CLIENTS = 5000 };

static struct config_backend backend;
static struct pool pool;
static struct balancer balancer;

static int tear_down(void **state UNUSED) {
    balancer_free(&balancer);
    pool_free_members(&pool);
    balancer = (struct balancer){ 0 };
    pool = (struct pool){ 0 };
    return 0;
}

/* One server for each character, repeated up to `count`: a weight, 'b' for a backup or 'd' for `drain`. */
static void make_pool(enum server_balance balance, const char *kinds, size_t count) {
    tear_down(NULL);
    log_threshold = LEVEL_ERROR;
    backend =
        (struct config_backend){ .name = "app", .balance = balance, .eject_after = 2, .eject_for = 3600000 };
    pool.backend = &backend;
    assert_true(pool_reserve(&pool, count));
    for (size_t i = 0; i < count; i++) {
        struct address address = { .v4 = { .sin_family = AF_INET, .sin_port = htons((uint16_t)(80 + i)) } };
        struct pool_server *member = pool_add(&pool, server_new(&address, ""));
        char kind = kinds[i % strlen(kinds)];
        member->weight = kind <= '9' ? (uint32_t)(kind - '0') : 1;
        member->role = kind == 'b' ? SERVER_BACKUP : kind == 'd' ? SERVER_DRAIN : SERVER_PRIMARY;
    }
    pool_finish(&pool);
    assert_true(balancer_init(&balancer, &pool));
}

static struct server *server(size_t index) {
    return pool.members[index].server;
}

static size_t pick(struct balance_query query) {
    const struct pool_server *member = balancer_pick(&balancer, &query).member;
    assert_non_null(member);
    return (size_t)(member - pool.members);
}

/* One letter for each pick, sorted; '-' for none, and '+' for all full. Each stays in use. */
static void expect_picks(struct balance_query query, const char *expected) {
    char got[32] = "";
    for (size_t i = 0; i < strlen(expected); i++) {
        struct balance_choice choice = balancer_pick(&balancer, &query);
        char letter = (char)(choice.member ? 'a' + (choice.member - pool.members) : choice.full ? '+' : '-');
        size_t at = i;
        for (; at > 0 && got[at - 1] > letter; at--)
            got[at] = got[at - 1];
        got[at] = letter;
    }
    assert_string_equal(got, expected);
}

static const struct balance_query any;

static void round_robin_spreads_weights_evenly(void **state UNUSED) {
    make_pool(SERVERS_ROUND_ROBIN, "111", 3);
    for (size_t i = 0; i < 6; i++)
        assert_int_equal(pick(any), i % 3);
    make_pool(SERVERS_ROUND_ROBIN, "151", 3);
    expect_picks(any, "abb");
    expect_picks(any, "bbbc");
    expect_picks(any, "abbbbbc");
}

static void least_connections_levels_load_by_weight(void **state UNUSED) {
    make_pool(SERVERS_LEAST_CONNECTIONS, "112", 3);
    server(0)->active = server(1)->active = 3;
    expect_picks(any, "cccccc");
    server(1)->active = 2;
    expect_picks(any, "b");
}

static struct balance_query from_client(unsigned number) {
    static struct ip_port client;
    client = (struct ip_port){ .version = 4, .ip = { 10, 0, (uint8_t)(number >> 8), (uint8_t)number } };
    return (struct balance_query){ .client = &client };
}

static void source_follows_weights_and_moves_only_orphans(void **state UNUSED) {
    static const size_t sizes[] = { 3, 300, LARGE };
    static size_t before[CLIENTS];
    for (size_t row = 0; row < ARRAY_LEN(sizes); row++) {
        size_t shares[3] = { 0 };
        make_pool(SERVERS_SOURCE, "136", sizes[row]);
        for (unsigned i = 0; i < CLIENTS; i++) {
            before[i] = pick(from_client(i));
            shares[before[i] % 3]++;
        }
        assert_in_range(shares[0], 420, 580);
        assert_in_range(shares[1], 1380, 1620);
        for (size_t i = 1; i < pool.count; i += 3)
            server_set_down(server(i), true);
        for (unsigned i = 0; i < CLIENTS; i++)
            assert_int_equal(pick(from_client(i)) == before[i], before[i] % 3 != 1);
    }
}

static void a_large_pool_is_used_evenly(void **state UNUSED) {
    for (enum server_balance balance = SERVERS_ROUND_ROBIN; balance <= SERVERS_LEAST_CONNECTIONS; balance++) {
        make_pool(balance, "12", LARGE);
        for (size_t i = 0; i < LARGE / 2 * 3; i++)
            pick(any);
        for (size_t i = 0; i < LARGE; i++)
            assert_in_range(server(i)->active, balance == SERVERS_ROUND_ROBIN ? 1 + i % 2 : 1, 2 + i % 2);
        for (size_t i = 0; i < LARGE; i++)
            server_set_down(server(i), i != 7);
        assert_int_equal(pick(any), 7);
    }
}

static void an_ejected_server_is_the_last_resort(void **state UNUSED) {
    make_pool(SERVERS_ROUND_ROBIN, "111", 3);
    server_failed(server(0), &backend, true);
    server_succeeded(server(0), &backend);
    server_failed(server(0), &backend, true);
    assert_false(server_ejected(server(0)));
    server_failed(server(0), &backend, true);
    expect_picks(any, "bbcc");
    server_set_down(server(1), true);
    expect_picks((struct balance_query){ .tried = &server(2)->id, .tried_count = 1 }, "aa");
    server_succeeded(server(0), &backend);
    expect_picks(any, "aacc");
    server_set_down(server(0), true);
    server_set_down(server(2), true);
    expect_picks(any, "-");
}

static void a_request_may_prefer_or_avoid_a_server(void **state UNUSED) {
    make_pool(SERVERS_ROUND_ROBIN, "111b", 4);
    uint64_t second = server(1)->hash;
    expect_picks((struct balance_query){ .preferred = second }, "bbb");
    expect_picks((struct balance_query){ .avoided = second }, "aacc");
    server_set_down(server(0), true);
    server_set_down(server(2), true);
    expect_picks((struct balance_query){ .avoided = second }, "b");
    expect_picks((struct balance_query){ .preferred = server(0)->hash }, "b");
}

static void backups_and_draining_servers_get_no_new_clients(void **state UNUSED) {
    make_pool(SERVERS_COOKIE, "1bbd", 4);
    expect_picks(any, "aaa");
    expect_picks((struct balance_query){ .preferred = server(1)->hash }, "a");
    expect_picks((struct balance_query){ .preferred = server(3)->hash }, "dd");
    expect_picks(
        (struct balance_query){ .tried = &server(0)->id, .tried_count = 1, .avoided = server(1)->hash }, "c");
    server_set_down(server(0), true);
    expect_picks(any, "bbcc");
    expect_picks((struct balance_query){ .preferred = server(1)->hash }, "bb");
    pool.members[3].drained = true;
    server_set_down(server(1), true);
    expect_picks((struct balance_query){ .preferred = server(3)->hash }, "c");
}

static void full_servers_are_waited_for_and_not_replaced_by_a_backup(void **state UNUSED) {
    make_pool(SERVERS_ROUND_ROBIN, "91b", 3);
    backend.max_connections = 2;
    expect_picks((struct balance_query){ .preferred = server(1)->hash }, "+bb");
    expect_picks(any, "+aa");
    server_set_down(server(0), true);
    server_set_down(server(1), true);
    expect_picks(any, "+cc");
}

static void a_cookie_names_a_server_only_to_its_own_backend(void **state UNUSED) {
    struct config_backend app = { .name = "app" }, secret = { .name = "app", .cookie_secret.text = "s" };
    struct sticky_cookie cookie;
    assert_true(sticky_cookie_format(&app, 42, &cookie));
    assert_string_equal(cookie.text + strlen("cssl_app=") + 32, "; Path=/; Secure; HttpOnly; SameSite=Lax");
    char field[400];
    (void)snprintf(field, sizeof field, "a=b; cssl_app=; cssl_app2=1;%s", cookie.text);
    assert_int_equal(sticky_cookie_find(&app, bytes_of_text(field)), 42);
    assert_int_equal(sticky_cookie_find(&secret, bytes_of_text(field)), 0);
    cookie.text[20] = cookie.text[20] == '0' ? '1' : '0';
    assert_int_equal(sticky_cookie_find(&app, bytes_of_text(cookie.text)), 0);
}

#define TEST(name) cmocka_unit_test_teardown(name, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(round_robin_spreads_weights_evenly),
        TEST(least_connections_levels_load_by_weight),
        TEST(source_follows_weights_and_moves_only_orphans),
        TEST(a_large_pool_is_used_evenly),
        TEST(an_ejected_server_is_the_last_resort),
        TEST(a_request_may_prefer_or_avoid_a_server),
        TEST(backups_and_draining_servers_get_no_new_clients),
        TEST(full_servers_are_waited_for_and_not_replaced_by_a_backup),
        TEST(a_cookie_names_a_server_only_to_its_own_backend),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
