#include "tests/unit/support/unit.h"

#include "common/base/metrics.h"
#include "dagent/proxy/rate_limit.h"

static unsigned take_all(const char *name, struct ip_port client, struct token_rate rate, uint64_t now_ms) {
    unsigned taken = 0;
    while (rate_limit_take("route", name, &client, rate, now_ms))
        taken++;
    return taken;
}

static void counts_each_client_and_limit_apart(void **state UNUSED) {
    const struct token_rate rate = { 50, 100 };
    const struct ip_port v4 = { 4, { 10, 0, 0, 1 }, 1 }, v6 = { 6, { 0xfd, [15] = 1 }, 1 };
    assert_int_equal(take_all("a", v4, rate, 1000), 100);
    assert_int_equal(take_all("a", (struct ip_port){ 4, { 10, 0, 0, 1 }, 2 }, rate, 1000), 0);
    assert_int_equal(take_all("a", (struct ip_port){ 4, { 10, 0, 0, 2 }, 1 }, rate, 1000), 100);
    assert_int_equal(take_all("b", v4, rate, 1000), 100);
    assert_int_equal(take_all("a", v4, rate, 1100), 5);
    assert_int_equal(take_all("a", v6, rate, 1100), 100);
    assert_int_equal(take_all("a", (struct ip_port){ 6, { 0xfd, [8] = 1 }, 1 }, rate, 1100), 0);
    assert_int_equal(take_all("a", (struct ip_port){ 6, { 0xfd, [7] = 1 }, 1 }, rate, 1100), 100);
}

static void follows_a_lowered_limit_at_once(void **state UNUSED) {
    const struct ip_port client = { 4, { 10, 0, 0, 1 }, 1 };
    assert_int_equal(take_all("lowered", client, (struct token_rate){ 1000, 1000 }, 2000), 1000);
    assert_int_equal(take_all("lowered", client, (struct token_rate){ 1, 1 }, 2000), 0);
    assert_int_equal(take_all("lowered", client, (struct token_rate){ 1, 1 }, 3000), 1);
}

static void keeps_a_busy_client_while_a_flood_fills_the_table(void **state UNUSED) {
    const struct token_rate rate = { 1, 1 };
    const struct ip_port busy = { 4, { 192, 0, 2, 1 }, 1 };
    assert_int_equal(take_all("flood", busy, rate, 10000), 1);
    for (uint32_t i = 0; i < 2 * RATE_LIMIT_BUCKETS; i++) {
        uint64_t now_ms = 10000 + i / 1024;
        struct ip_port other = { 4, { 10, (uint8_t)(i >> 16), (uint8_t)(i >> 8), (uint8_t)i }, 1 };
        assert_true(rate_limit_take("route", "flood", &other, rate, now_ms));
        if (i % 1024 == 0)
            assert_false(rate_limit_take("route", "flood", &busy, rate, now_ms));
    }
    assert_true(metrics_total("cssl_limit_refusals_total") >= RATE_LIMIT_BUCKETS / 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(counts_each_client_and_limit_apart),
        cmocka_unit_test(follows_a_lowered_limit_at_once),
        cmocka_unit_test(keeps_a_busy_client_while_a_flood_fills_the_table),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
