/* buffer_request, max_body_size, and bodies that are held for another attempt. */
#include "tests/unit/support/unit.h"

#include "common/base/metrics.h"
#include "dagent/proxy/held_request.h"
#include "tests/unit/support/proxy_rig.h"

#define POST "POST / HTTP/1.1\r\nHost: a\r\n"
#define CHUNKED "Transfer-Encoding: chunked\r\n\r\n"
#define OURS "X-Forwarded-For: 192.0.2.1\r\nX-Forwarded-Proto: https\r\n"
#define OK "HTTP/1.1 204 N\r\n\r\n"

static struct upstream *const first = &rig.servers[0], *const second = &rig.servers[1];
static uint8_t large[900 * 1024];

static void begin(const char *listener) {
    rig_open(rig_config(listener, "response_timeout = 1s"));
    assert_true(http1_serve(&rig.client));
}

static void end(void) {
    rig_close();
    assert_int_equal(metrics_total("cssl_held_body_bytes"), 0);
}

static void client_says(const char *text) {
    rig_client_sends(bytes_of_text(text), false);
}

static struct bytes body_of(const struct upstream *server) {
    return bytes_after(tape_bytes(&server->got),
                       (size_t)(strstr(server->got.text, "\r\n\r\n") + 4 - server->got.text));
}

static void test_a_buffered_body_is_sent_at_once_with_a_length(void **state UNUSED) {
    static const char *const rows[] = {
        POST "Content-Length: 4\r\n\r\nbody",
        POST CHUNKED "1\r\nb\r\n3\r\nody\r\n0\r\n\r\n",
        POST CHUNKED "4\r\nbody\r\n0\r\nSum: 1\r\n\r\n",
    };
    for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
        struct bytes in = bytes_of_text(rows[i]);
        for (size_t split = 0; split < in.len; split++) {
            begin("buffer_request = 4");
            rig_client_sends(bytes_first(in, split), false);
            rig_wait(2000);
            assert_int_equal(rig.server_count, 0);
            rig_client_sends(bytes_after(in, split), false);
            assert_string_equal(first->got.text, POST OURS "Content-Length: 4\r\n\r\nbody");
            end();
        }
    }
}

static void test_a_larger_body_goes_on_as_it_arrives(void **state UNUSED) {
    begin("buffer_request = 4");
    client_says(POST CHUNKED "4\r\nbody\r\n");
    assert_int_equal(rig.server_count, 0);
    client_says("1\r\n!\r\n");
    client_says("1\r\n?\r\n0\r\nSum: 1\r\n\r\n");
    assert_string_equal(first->got.text, POST OURS CHUNKED "5\r\nbody!\r\n1\r\n?\r\n0\r\nSum: 1\r\n\r\n");
    end();
}

static void test_we_invite_the_body_that_we_buffer(void **state UNUSED) {
    begin("buffer_request = 1k");
    client_says(POST "Expect: 100-continue\r\nContent-Length: 1\r\n\r\n");
    assert_string_equal(rig.client.got.text, "HTTP/1.1 100 Continue\r\n\r\n");
    client_says("x");
    assert_null(strstr(first->got.text, "Expect"));
    end();
}

static void test_a_client_that_leaves_early_costs_no_backend(void **state UNUSED) {
    for (enum input_end way = INPUT_CLOSED; way <= INPUT_CUT; way++) {
        begin("buffer_request = 1k");
        client_says(POST "Content-Length: 4\r\n\r\nbo");
        rig_client_ends(way);
        assert_int_equal(rig.server_count, 0);
        assert_string_equal(rig.outcome, "client_cut");
        end();
    }
}

static void test_a_large_buffered_body_arrives_even_if_its_client_leaves(void **state UNUSED) {
    for (int leaves = 0; leaves <= 1; leaves++) {
        begin("buffer_request = 1m");
        client_says(POST "Content-Length: 0\r\n\r\n");
        rig_server_sends(first, BYTES_LITERAL(OK));
        tape_clear(&first->got);
        client_says(POST "Content-Length: 921600\r\n\r\n");
        rig_client_sends(bytes_of(large, sizeof large - 1), false);
        assert_false(rig.client.paused);
        rig.client.protocol->on_data(rig.client.state, bytes_of(large + sizeof large - 1, 1), false);
        if (leaves)
            rig_client_ends(INPUT_CUT);
        assert_true(bytes_equal(body_of(first), bytes_of(large, sizeof large)));
        assert_int_equal(first->fate, leaves ? FATE_CLOSED : FATE_OPEN);
        end();
    }
}

static void test_a_retry_gets_what_came_before_and_after_the_failure(void **state UNUSED) {
    begin("");
    client_says(POST "\r\n");
    rig_server_sends(first, BYTES_LITERAL(OK));
    client_says("GET / HTTP/1.1\r\nHost: a\r\nContent-Length: 921600\r\n\r\n");
    rig_client_sends(bytes_of(large, 600000), false);
    first->ended = true;
    first->handler->on_end(first->owner, UPSTREAM_RESET);
    rig_client_sends(bytes_of(large + 600000, 1000), false); /* in the same turn */
    rig_client_sends(bytes_after(bytes_of(large, sizeof large), 601000), false);
    assert_true(bytes_equal(body_of(second), bytes_of(large, sizeof large)));
    assert_false(rig.client.paused);
    end();
}

static void test_with_the_total_used_up_bodies_pass_as_they_arrive(void **state UNUSED) {
    struct held_request others = { 0 };
    struct body nothing;
    body_clear(&nothing, false);
    assert_non_null(buffer_reserve(&others.body, 512 * MIB)); /* never touched, so it takes no memory */
    buffer_commit(&others.body, 512 * MIB);
    assert_true(held_add(&others, &nothing));
    begin("buffer_request = 1k");
    client_says(POST "Content-Length: 4\r\n\r\nbo");
    assert_true(bytes_equal(body_of(first), BYTES_LITERAL("bo")));
    client_says("dy");
    assert_true(bytes_equal(body_of(first), BYTES_LITERAL("body")));
    held_free(&others);
    end();
}

static void test_a_body_past_the_limit_gets_413(void **state UNUSED) {
    static const struct {
        const char *request;
        bool passes;
    } rows[] = {
        { POST "Content-Length: 4\r\n\r\nbody", true },
        { POST CHUNKED "1\r\nb\r\n3\r\nody\r\n0\r\n\r\n", true },
        { POST "Expect: 100-continue\r\nContent-Length: 5\r\n\r\n", false },
        { POST CHUNKED "2\r\nbo\r\n3\r\ndy!\r\n0\r\n\r\n", false },
    };
    for (size_t i = 0; i < 2 * ARRAY_LEN(rows); i++) {
        struct bytes in = bytes_of_text(rows[i / 2].request);
        for (size_t split = 0; split < in.len; split++) {
            begin(i % 2 ? "max_body_size = 4\nbuffer_request = 4" : "max_body_size = 4");
            rig_client_sends(bytes_first(in, split), false);
            rig_client_sends(bytes_after(in, split), false);
            assert_int_equal(strncmp(rig.client.got.text, "HTTP/1.1 413", 12) != 0, rows[i / 2].passes);
            assert_int_equal(rig.server_count > 0 && first->fate == FATE_OPEN, rows[i / 2].passes);
            assert_int_equal(first->failures, 0);
            end();
        }
    }
}

static void test_each_allocation_may_fail(void **state UNUSED) {
    bool struck = true;
    for (unsigned successes = 0; struck; successes++) {
        begin("buffer_request = 1k");
        allocation_fail_after(successes);
        client_says(POST "A: 1\r\n b\r\n" CHUNKED "1\r\nx\r\n");
        client_says("0\r\nSum: 1\r\n\r\n");
        struck = allocation_fail_stop();
        if (rig.client.then != WRITE_CUT && !strstr(rig.client.got.text, "HTTP/1.1 503"))
            assert_string_equal(first->got.text, POST "A: 1 b\r\n" OURS "Content-Length: 1\r\n\r\nx");
        end();
    }
}

int main(void) {
    for (size_t i = 0; i < sizeof large; i++)
        large[i] = (uint8_t)(1 + i % 251);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_buffered_body_is_sent_at_once_with_a_length),
        cmocka_unit_test(test_a_larger_body_goes_on_as_it_arrives),
        cmocka_unit_test(test_we_invite_the_body_that_we_buffer),
        cmocka_unit_test(test_a_client_that_leaves_early_costs_no_backend),
        cmocka_unit_test(test_a_large_buffered_body_arrives_even_if_its_client_leaves),
        cmocka_unit_test(test_a_retry_gets_what_came_before_and_after_the_failure),
        cmocka_unit_test(test_with_the_total_used_up_bodies_pass_as_they_arrive),
        cmocka_unit_test(test_a_body_past_the_limit_gets_413),
        cmocka_unit_test(test_each_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
