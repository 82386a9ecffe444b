/* The counters of listeners, routes and backends. */
#include "tests/unit/support/unit.h"

#include <stdio.h>

#include "dagent/proxy/traffic.h"

static unsigned lines_with(const char *text) {
    struct buffer out = { 0 };
    assert_true(traffic_render_metrics(&out) && buffer_append(&out, bytes_of("", 1)));
    unsigned found = 0;
    for (const char *at = (const char *)buffer_bytes(&out).at; (at = strstr(at, text)); at++)
        found++;
    buffer_free(&out);
    return found;
}

static void test_labels_are_bounded_and_nothing_is_lost(void **state UNUSED) {
    static struct traffic *routes[1500];
    for (size_t i = 0; i < ARRAY_LEN(routes); i++) {
        char name[16];
        snprintf(name, sizeof name, "r%zu", i);
        routes[i] = traffic_acquire(TRAFFIC_ROUTE, name);
        if (i >= 100)
            traffic_count(routes[i], &(struct traffic_sample){ .kind = SAMPLE_FINISHED, .status = 999 });
    }
    assert_int_equal(lines_with("cssl_route_request_duration_seconds_count{"), 1001);
    assert_int_equal(lines_with("cssl_route_requests_total{route=\"(others)\",status=\"5xx\"} 400\n"), 1);
    for (size_t i = 0; i < ARRAY_LEN(routes); i++)
        traffic_release(routes[i]);
    assert_int_equal(lines_with("route=\""), 0);
}

static void test_a_name_that_no_config_has_is_not_counted(void **state UNUSED) {
    struct traffic *known = traffic_acquire(TRAFFIC_BACKEND, "app");
    traffic_count_by_name(TRAFFIC_BACKEND, BYTES_LITERAL("app"),
                          &(struct traffic_sample){ .kind = SAMPLE_RELAY });
    traffic_count_by_name(TRAFFIC_BACKEND, BYTES_LITERAL("gone"),
                          &(struct traffic_sample){ .kind = SAMPLE_RELAY });
    assert_int_equal(lines_with("cssl_backend_relays_total{"), 1);
    assert_int_equal(lines_with("cssl_backend_relays_total{backend=\"app\"} 1\n"), 1);
    traffic_release(known);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_labels_are_bounded_and_nothing_is_lost),
        cmocka_unit_test(test_a_name_that_no_config_has_is_not_counted),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
