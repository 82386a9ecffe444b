/* The course of HTTP/1 exchanges: rest, retries, cuts, timeouts and back pressure. */
#include "tests/unit/support/unit.h"

#include "tests/unit/support/proxy_rig.h"

#define GET "GET / HTTP/1.1\r\nHost: a\r\n\r\n"
#define POST_HEAD "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 4\r\n"
#define POST POST_HEAD "\r\nbody"
#define OK "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi"

static struct upstream *const first = &rig.servers[0], *const second = &rig.servers[1];
static const uint8_t zeroes[600 * 1024];

static void begin(const char *listener, const char *backend) {
    rig_open(rig_config(listener, backend));
    assert_true(http1_serve(&rig.client));
}

static void client_says(const char *text) {
    rig_client_sends(bytes_of_text(text), false);
}

static void server_says(struct upstream *server, const char *text) {
    rig_server_sends(server, bytes_of_text(text));
}

static void begin_with_pooled_connection(void) {
    begin("", "");
    client_says(GET);
    server_says(first, OK);
    tape_clear(&rig.client.got);
    tape_clear(&first->got);
}

static unsigned count(const struct tape *tape, const char *text) {
    unsigned found = 0;
    for (const char *at = tape->text; (at = strstr(at, text)); at++)
        found++;
    return found;
}

static void expect_page(const char *status, enum write_end then, const char *outcome) {
    assert_memory_equal(rig.client.got.text + strlen("HTTP/1.1 "), status, 3);
    assert_int_equal(rig.client.then, then);
    assert_string_equal(rig.outcome, outcome);
}

static void test_a_small_request_costs_one_write_each_way(void **state UNUSED) {
    begin_with_pooled_connection();
    client_says(POST "\r\n");
    server_says(first, OK);
    assert_int_equal(first->got.writes, 1);
    assert_int_equal(first->reuse, REUSE_RECENT);
    assert_int_equal(rig.client.got.writes, 1);
    assert_int_equal(rig.client.then, WRITE_REST);
    client_says("\r\n");
    assert_int_equal(rig.client.got.writes, 2);
    assert_int_equal(rig.client.then, WRITE_REST);
    rig_close();
}

static void test_pipelined_requests_go_one_by_one(void **state UNUSED) {
    begin("", "");
    client_says(GET POST "GET / HT");
    for (unsigned done = 0; done < 2; done++) {
        assert_int_equal(count(&first->got, "HTTP/1.1"), done + 1);
        server_says(first, OK);
        assert_int_equal(rig.client.then, WRITE_MORE);
    }
    client_says("TP/1.1\r\nHost: a\r\n\r\n");
    rig_client_ends(INPUT_FIN);
    server_says(first, OK);
    assert_string_equal(rig.client.got.text, OK OK OK);
    assert_int_equal(rig.client.then, WRITE_CLOSE);
    rig_close();
}

static void test_bytes_behind_a_response_spoil_the_connection(void **state UNUSED) {
    begin("", "");
    client_says(GET GET);
    server_says(first, OK OK);
    assert_string_equal(rig.client.got.text, OK);
    assert_int_equal(first->fate, FATE_CLOSED);
    assert_int_equal(count(&second->got, "GET"), 1);
    rig_close();
}

static void test_a_connection_that_was_logged_in_is_not_pooled(void **state UNUSED) {
    static const struct {
        const char *field;
        enum fate fate;
    } rows[] = { { "Authorization: Basic YTpi", FATE_POOLED },
                 { "Authorization: Negotiate YQ==", FATE_CLOSED },
                 { "authorization: ntlm YQ==", FATE_CLOSED },
                 { "Proxy-Authorization: NTLM YQ==", FATE_CLOSED } };
    for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
        begin("", "");
        client_says("GET / HTTP/1.1\r\nHost: a\r\n");
        client_says(rows[i].field);
        client_says("\r\n\r\n");
        server_says(first, OK);
        assert_string_equal(rig.client.got.text, OK);
        assert_int_equal(first->fate, rows[i].fate);
        rig_close();
    }
}

static void test_only_a_safe_request_is_repeated(void **state UNUSED) {
    static const struct {
        const char *request, *heard;
        bool repeated;
    } rows[] = {
        { GET, "", true },
        { "GET / HTTP/1.1\r\nHost: a\r\nContent-Length: 4\r\n\r\nbody", "", true },
        { GET, "HTTP/1.1 408 Idle\r\n\r\n", true },
        { GET, "HTTP/1.1 2", false },
        { POST, "", false },
        { "PUT / HTTP/1.1\r\nHost: a\r\n\r\n", "", false },
        { "get / HTTP/1.1\r\nHost: a\r\n\r\n", "", false },
    };
    for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
        begin_with_pooled_connection();
        client_says(rows[i].request);
        server_says(first, rows[i].heard);
        rig_server_ends(first, UPSTREAM_CLOSED);
        assert_int_equal(rig.server_count, 1 + rows[i].repeated);
        if (rows[i].repeated) {
            assert_string_equal(second->got.text, first->got.text);
            assert_int_equal(first->failures, 0);
            rig_server_ends(second, UPSTREAM_RESET); /* and only once */
        }
        expect_page("502", WRITE_REST, "backend_cut");
        rig_close();
    }
}

static void test_replayed_requests(void **state UNUSED) {
    for (size_t split = 1; split <= strlen(POST); split++) {
        begin("", "");
        rig_client_sends(BYTES_LITERAL(GET), true);
        rig_client_sends(bytes_of(POST, split), true);
        client_says(&POST[split]);
        tape_clear(&first->got);
        server_says(first, OK);
        assert_int_equal(first->got.len, 0);
        assert_int_equal(count(&rig.client.got, OK "HTTP/1.1 502 "), 1);
        assert_int_equal(rig.client.then, WRITE_CLOSE);
        rig_close();
    }
    begin("", "");
    rig_client_sends(BYTES_LITERAL(GET "\r\n"), true);
    client_says(POST);
    server_says(first, OK);
    assert_int_equal(count(&first->got, "body"), 1);
    rig_close();

    rig_open(rig_config("", ""));
    http1_answer_lost_request(&rig.client);
    expect_page("502", WRITE_CLOSE, "not_repeated");
    assert_int_equal(rig.server_count, 0);
    rig_close();
}

static void test_a_failed_connect_names_its_cause(void **state UNUSED) {
    static const struct {
        enum upstream_end end;
        const char *status, *outcome;
    } rows[] = { { UPSTREAM_NO_SERVER, "503", "no_server" },
                 { UPSTREAM_CONNECT_FAILED, "502", "connect_failed" },
                 { UPSTREAM_CONNECT_TIMEOUT, "504", "connect_timeout" } };
    for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
        begin("", "response_timeout = 1s");
        rig.refuses_connections = true;
        client_says("HEAD / HTTP/1.1\r\nHost: a\r\n\r\n");
        rig_wait(2000);
        rig_server_ends(first, rows[i].end);
        expect_page(rows[i].status, WRITE_REST, rows[i].outcome);
        assert_string_equal(strstr(rig.client.got.text, "\r\n\r\n"), "\r\n\r\n");
        rig_close();
    }
}

static void test_a_backend_cut_is_never_a_clean_end(void **state UNUSED) {
    for (enum upstream_end end = UPSTREAM_TRUNCATED; end <= UPSTREAM_RESET; end++) {
        begin("", "");
        client_says(GET);
        server_says(first, "HTTP/1.1 200 OK\r\n\r\nsome");
        rig_server_ends(first, end);
        expect_page("200", WRITE_CUT, "backend_cut");
        rig_close();
    }
}

static void test_a_client_cut_is_never_a_clean_end(void **state UNUSED) {
    for (enum input_end end = INPUT_CLOSED; end <= INPUT_CUT; end++) {
        begin("", "");
        client_says(POST_HEAD "\r\nbo");
        rig_client_ends(end);
        assert_int_equal(first->fate, FATE_ABORTED);
        assert_true(rig.client.ended);
        rig_close();
    }
    begin("", "");
    client_says(GET);
    server_says(first, "HTTP/1.1 200 OK\r\n\r\nsome");
    rig_client_ends(INPUT_CUT);
    assert_int_equal(first->fate, FATE_CLOSED_BY_RESET);
    rig_close();
}

static void test_what_a_client_sent_before_leaving_is_delivered(void **state UNUSED) {
    begin("", "");
    client_says(POST POST);
    rig.client.room = 0;
    rig_client_ends(INPUT_CUT);
    server_says(first, OK);
    assert_int_equal(count(&first->got, "body"), 2);
    assert_int_equal(first->fate, FATE_CLOSED);
    assert_true(rig.client.ended);
    rig_close();

    begin("header_timeout = 1s", "");
    client_says(GET POST);
    rig_client_ends(INPUT_CUT);
    server_says(first, "HTTP/1.1 200 OK\r\n\r\nwithout end");
    rig_wait(1100);
    assert_true(rig.client.ended);
    rig_close();
}

static void test_early_responses(void **state UNUSED) {
    begin("", "");
    client_says(POST_HEAD "Expect: 100-continue\r\n\r\n");
    server_says(first, OK);
    expect_page("200", WRITE_CLOSE, "ok"); /* nobody knows whether the body will follow */
    assert_int_equal(first->fate, FATE_ABORTED);
    rig_close();

    begin("", "");
    client_says(POST_HEAD "\r\nbo");
    server_says(first, "HTTP/1.1 413 Large\r\nContent-Length: 0\r\n\r\n");
    expect_page("413", WRITE_CLOSE, "ok");
    assert_int_equal(count(&rig.client.got, "Connection: close"), 1);
    rig_close();

    begin("", "");
    client_says(POST_HEAD "\r\nbo");
    server_says(first, OK);
    assert_int_equal(rig.client.then, WRITE_MORE);
    client_says("dy");
    expect_page("200", WRITE_REST, "ok");
    assert_int_equal(count(&first->got, "body"), 1);
    assert_int_equal(first->fate, FATE_CLOSED);
    rig_close();

    begin("", "");
    client_says(POST_HEAD "Connection: close\r\n\r\nbo");
    server_says(first, OK);
    assert_int_equal(rig.client.then, WRITE_SHUT);
    rig_server_ends(first, UPSTREAM_RESET);
    expect_page("200", WRITE_CLOSE, "ok");
    rig_close();
}

static void test_timeouts(void **state UNUSED) {
    begin("header_timeout = 1s", "");
    rig_wait(2000);
    for (size_t i = 0; i < 4; i++) {
        assert_false(rig.client.ended);
        rig_client_sends(bytes_of(&GET[i], 1), false);
        rig_wait(300);
    }
    expect_page("408", WRITE_CLOSE, "header_timeout");
    rig_close();

    begin("header_timeout = 1s", "response_timeout = 1s");
    client_says(POST_HEAD "\r\nbo");
    rig_wait(2000); /* a slow upload is no fault of the server's */
    client_says("dy");
    rig_wait(950);
    assert_int_equal(rig.client.got.len, 0);
    rig_wait(150);
    expect_page("504", WRITE_REST, "response_timeout");
    assert_int_equal(first->fate, FATE_ABORTED);

    tape_clear(&rig.client.got);
    client_says(POST_HEAD "\r\nb");
    second->stalled = true;
    client_says("o");
    rig_wait(1100);
    expect_page("504", WRITE_CLOSE, "response_timeout");
    rig_close();
}

static void test_a_stalled_client_is_not_held_against_the_server(void **state UNUSED) {
    static const struct {
        const char *request;
        bool server_closes;
        unsigned failures;
    } rows[] = { { POST, true, 1 },
                 { POST, false, 1 },
                 { POST_HEAD "\r\nbo", true, 0 },
                 { POST_HEAD "Expect: 100-continue\r\n\r\n", false, 0 } };
    for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
        begin("", "response_timeout = 10s");
        client_says(rows[i].request);
        if (rows[i].server_closes)
            rig_server_ends(first, UPSTREAM_CLOSED);
        rig_wait(10100);
        assert_memory_equal(rig.client.got.text, rows[i].server_closes ? "HTTP/1.1 502" : "HTTP/1.1 504", 12);
        assert_int_equal(first->failures, rows[i].failures);
        rig_close();
    }
}

static void test_back_pressure_both_ways(void **state UNUSED) {
    begin("", "");
    client_says("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\n");
    first->stalled = true;
    client_says("a");
    assert_true(rig.client.paused);
    rig_server_reads(first);
    assert_false(rig.client.paused);
    client_says("b");
    server_says(first, "HTTP/1.1 200 OK\r\nContent-Length: 614400\r\n\r\n");
    tape_clear(&rig.client.got);
    struct bytes rest = rig_server_sends(first, bytes_of(zeroes, sizeof zeroes));
    assert_true(first->paused);
    assert_in_range(rig.client.got.len, RIG_ROOM / 2, RIG_ROOM + 16 * 1024);
    for (; rest.len > 0; rest = rig_server_sends(first, rest))
        rig_client_reads();
    assert_int_equal(rig.client.got.len, sizeof zeroes);
    assert_int_equal(rig.client.then, WRITE_REST);
    rig_close();
}

static void test_a_client_that_does_not_read_gets_no_more_pages(void **state UNUSED) {
    begin("", "[route admin]\nhost = a\nclient_auth = required\nclient_ca = ca.pem");
    rig.client.room = 1;
    for (unsigned i = 0; i < 1000; i++)
        client_says(GET);
    assert_int_equal(count(&rig.client.got, "HTTP/1.1 421 "), 1);
    assert_true(rig.client.paused);
    rig_client_reads();
    assert_int_equal(count(&rig.client.got, "HTTP/1.1 421 "), 1000);
    assert_int_equal(rig.client.then, WRITE_REST);
    assert_false(rig.client.paused);
    assert_int_equal(rig.server_count, 0);
    rig_close();
}

static void test_a_reload_takes_effect_between_exchanges(void **state UNUSED) {
    begin("", "");
    client_says(GET GET);
    config_unref(rig.worker_context.config);
    rig.worker_context.config = rig_config("mode = tcp", "");
    server_says(first, OK);
    assert_int_equal(count(&rig.client.got, OK "HTTP/1.1 503 "), 1);
    assert_int_equal(rig.client.then, WRITE_CLOSE);
    rig_close();
}

static void test_no_tunnel_carries_http(void **state UNUSED) {
    begin("", "");
    client_says("GET / HTTP/1.1\r\nHost: a\r\nConnection: upgrade\r\nUpgrade: x h2c\r\n\r\n");
    server_says(first, "HTTP/1.1 101 S\r\nConnection: Upgrade\r\nUpgrade: h2c\r\n\r\n");
    expect_page("502", WRITE_REST, "bad_response");
    assert_int_equal(first->fate, FATE_ABORTED);
    rig_close();
}

static void test_an_upgrade_loses_no_early_byte(void **state UNUSED) {
    begin("", "");
    client_says("GET / HTTP/1.1\r\nHost: a\r\nConnection: upgrade\r\nUpgrade: x\r\n\r\n\r\nearly");
    assert_int_equal(count(&first->got, "early"), 0);
    server_says(first, "HTTP/1.1 101 S\r\nConnection: Upgrade\r\nUpgrade: x\r\n\r\ngreeting");
    assert_string_equal(rig.client.got.text,
                        "HTTP/1.1 101 S\r\nConnection: Upgrade\r\nUpgrade: x\r\n\r\ngreeting");
    assert_int_equal(count(&first->got, "Upgrade: x\r\n\r\n\r\nearly"), 1);
    assert_int_equal(first->fate, FATE_RELAYED);
    rig_close();
}

static void test_a_tunnel_begins_after_the_body(void **state UNUSED) {
    begin("", "");
    client_says(POST_HEAD "Connection: upgrade\r\nUpgrade: tcp\r\n\r\nbo");
    server_says(first, "HTTP/1.1 101 S\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n\r\ngreeting");
    assert_int_equal(rig.client.got.len, 0);
    client_says("dyearly");
    assert_int_equal(count(&rig.client.got, "tcp\r\n\r\ngreeting"), 1);
    assert_int_equal(count(&first->got, "\r\n\r\nbodyearly"), 1);
    assert_int_equal(first->fate, FATE_RELAYED);
    rig_close();
}

static void test_a_client_that_has_stopped_sending_is_probed_a_few_times(void **state UNUSED) {
    begin("", "response_timeout = 5m");
    client_says(GET);
    rig_client_ends(INPUT_CLOSED);
    rig_wait(1000);
    assert_int_equal(rig.client.probes, 2);
    rig_wait(298000);
    assert_in_range(rig.client.probes, 10, 15);
    assert_int_equal(first->fate, FATE_OPEN);
    rig_wait(2000);
    expect_page("504", WRITE_CLOSE, "response_timeout");
    assert_int_equal(first->failures, 0);
    rig_close();
}

static void give_certificate(void) {
    rig.info.session.client_subject = BYTES_LITERAL("CN=a\\,b\r\n\\ ");
    rig.info.session.client_issuer = BYTES_LITERAL("CN=ca");
    rig.info.session.client_common_name = BYTES_LITERAL(" \\\xc3\xa9\n");
    rig.info.session.client_serial = BYTES_LITERAL("0A");
    rig.info.session.client_sha256 = BYTES_LITERAL("\x01\xfe");
}

static void test_identity_is_escaped(void **state UNUSED) {
    begin("client_auth = optional\nclient_ca = ca.pem", "");
    rig.info.client = (struct ip_port){ 6, { 0x20, 0x01, 0x0d, 0xb8, [15] = 1 }, 1 };
    client_says(GET);
    server_says(first, OK);
    assert_int_equal(count(&first->got, "X-SSL-Client-Verify: NONE\r\n"), 1);
    tape_clear(&first->got);
    give_certificate();
    client_says(GET);
    assert_string_equal(first->got.text, "GET / HTTP/1.1\r\nHost: a\r\n"
                                         "X-Forwarded-For: 2001:db8::1\r\nX-Forwarded-Proto: https\r\n"
                                         "X-SSL-Client-Verify: SUCCESS\r\n"
                                         "X-SSL-Client-Subject: CN=a\\,b\\0D\\0A\\20\r\n"
                                         "X-SSL-Client-Issuer: CN=ca\r\n"
                                         "X-SSL-Client-CN: \\20\\5C\\C3\\A9\\0A\r\n"
                                         "X-SSL-Client-Serial: 0A\r\nX-SSL-Client-SHA256: 01fe\r\n\r\n");
    rig_close();
}

static void test_identity_stays_with_the_policy_that_checked_it(void **state UNUSED) {
    static const struct {
        const char *route, *backend;
        bool shown;
    } rows[] = { { "host = a.test", "app", false },
                 { "host = a.test, a", "own", true },
                 { "sni = a.test", "own", true } };
    for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
        char sections[256];
        snprintf(sections, sizeof sections,
                 "[backend own]\nserver = 192.0.2.81:80\n"
                 "[route own]\n%s\nbackend = own\nclient_auth = required\nclient_ca = ca.pem",
                 rows[i].route);
        begin("", sections);
        give_certificate();
        client_says(GET);
        assert_string_equal(first->backend, rows[i].backend);
        assert_int_equal(count(&first->got, "X-SSL-Client") > 0, rows[i].shown);
        rig_close();
    }
}

static void test_a_trusted_client_speaks_for_its_own(void **state UNUSED) {
    begin("trust_forwarded = 192.0.2.0/24", "");
    give_certificate();
    client_says("GET / HTTP/1.1\r\nHost: a\r\nX-Forwarded-For: 1, 2\r\nX-Forwarded-Proto: http\r\n"
                "X-Forwarded-For: 3\r\nX_Forwarded_For: 4\r\nX-SSL-Client-CN: b\r\n\r\n");
    assert_string_equal(first->got.text, "GET / HTTP/1.1\r\nHost: a\r\nX-Forwarded-Proto: http\r\n"
                                         "X-SSL-Client-CN: b\r\nX-Forwarded-For: 1, 2, 3, 192.0.2.1\r\n\r\n");
    rig_close();
}

static void test_each_allocation_may_fail(void **state UNUSED) {
    static const char whole[] =
        "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n0\r\nA: 1\r\n\r\n";
    bool struck = true;
    for (unsigned successes = 0; struck; successes++) {
        begin_with_pooled_connection();
        give_certificate();
        allocation_fail_after(successes);
        client_says("GET http://a?q HTTP/1.1\r\nHo");
        client_says("st: a\r\nTransfer-Encoding: chunked\r\n\r\n0\r\nA: 1\r\n\r\n");
        rig_server_ends(first, UPSTREAM_RESET);
        rig_server_sends(second, bytes_of(whole, 20));
        server_says(second, whole + 20);
        struck = allocation_fail_stop();
        bool visibly_failed = rig.client.then == WRITE_CUT || count(&rig.client.got, "HTTP/1.1 50") == 1;
        if (!struck || !visibly_failed)
            assert_string_equal(rig.client.got.text, whole);
        rig_close();
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_small_request_costs_one_write_each_way),
        cmocka_unit_test(test_pipelined_requests_go_one_by_one),
        cmocka_unit_test(test_bytes_behind_a_response_spoil_the_connection),
        cmocka_unit_test(test_a_connection_that_was_logged_in_is_not_pooled),
        cmocka_unit_test(test_only_a_safe_request_is_repeated),
        cmocka_unit_test(test_replayed_requests),
        cmocka_unit_test(test_a_failed_connect_names_its_cause),
        cmocka_unit_test(test_a_backend_cut_is_never_a_clean_end),
        cmocka_unit_test(test_a_client_cut_is_never_a_clean_end),
        cmocka_unit_test(test_what_a_client_sent_before_leaving_is_delivered),
        cmocka_unit_test(test_early_responses),
        cmocka_unit_test(test_timeouts),
        cmocka_unit_test(test_a_stalled_client_is_not_held_against_the_server),
        cmocka_unit_test(test_back_pressure_both_ways),
        cmocka_unit_test(test_a_client_that_does_not_read_gets_no_more_pages),
        cmocka_unit_test(test_a_reload_takes_effect_between_exchanges),
        cmocka_unit_test(test_no_tunnel_carries_http),
        cmocka_unit_test(test_an_upgrade_loses_no_early_byte),
        cmocka_unit_test(test_a_tunnel_begins_after_the_body),
        cmocka_unit_test(test_a_client_that_has_stopped_sending_is_probed_a_few_times),
        cmocka_unit_test(test_identity_is_escaped),
        cmocka_unit_test(test_identity_stays_with_the_policy_that_checked_it),
        cmocka_unit_test(test_a_trusted_client_speaks_for_its_own),
        cmocka_unit_test(test_each_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
