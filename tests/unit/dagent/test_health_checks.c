#include "tests/unit/dagent/backend_rig.h"

#include "common/net/socket.h"
#include "dagent/backend/report.h"
#include "dagent/health/check_protocol.h"

#define ROW(text) \
    { (const uint8_t *)(text), sizeof(text) - 1 }
#define SETTINGS "\0\0\0\4\0\0\0\0\0"
#define HEADERS(indexed_status) "\0\0\1\1\5\0\0\0\1" indexed_status

static void judges_answers_that_come_a_byte_at_a_time(void **state UNUSED) {
    static const struct {
        enum backend_protocol protocol;
        enum check_kind check;
        struct bytes answer;
        enum check_verdict verdict;
    } rows[] = {
        { BACKEND_HTTP1, CHECK_TCP, ROW(""), VERDICT_PASSED },
        { BACKEND_HTTP1, CHECK_HTTP, ROW("HTTP/1.1 200 Everything is in order\r\n\r\n"), VERDICT_PASSED },
        { BACKEND_HTTP1, CHECK_HTTP, ROW("HTTP/1.0 302\n\n"), VERDICT_PASSED },
        { BACKEND_HTTP1, CHECK_HTTP, ROW("HTTP/1.1 103 Hints\r\nLink: x\r\n\r\nHTTP/1.1 204 \r\n\r\n"),
          VERDICT_PASSED },
        { BACKEND_HTTP1, CHECK_HTTP, ROW("HTTP/1.1 200"), VERDICT_PENDING },
        { BACKEND_HTTP1, CHECK_HTTP, ROW("HTTP/1.1 2000 OK\r\n\r\n"), VERDICT_FAILED },
        { BACKEND_HTTP1, CHECK_HTTP, ROW("HTTP/1.1 503 Busy\r\n\r\n"), VERDICT_FAILED },
        { BACKEND_HTTP1, CHECK_HTTP, ROW("220 mail ready\r\n\r\n"), VERDICT_FAILED },
        { BACKEND_HTTP2, CHECK_TCP, ROW(SETTINGS), VERDICT_PASSED },
        { BACKEND_HTTP2, CHECK_TCP, ROW("HTTP/1.1 400 Bad Request\r\n"), VERDICT_FAILED },
        { BACKEND_HTTP2, CHECK_HTTP, ROW(SETTINGS), VERDICT_PENDING },
        { BACKEND_HTTP2, CHECK_HTTP, ROW(SETTINGS HEADERS("\x88")), VERDICT_PASSED }, /* 200: RFC 7541, A */
        { BACKEND_HTTP2, CHECK_HTTP, ROW(SETTINGS HEADERS("\x8e")), VERDICT_FAILED }, /* 500 */
        { BACKEND_HTTP2, CHECK_HTTP, ROW(SETTINGS "\0\0\4\3\0\0\0\0\1\0\0\0\2"), VERDICT_FAILED },
    };
    rig_configure(1, "", "");
    for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
        struct config_backend backend = rig.config->backends[0];
        backend.protocol = rows[i].protocol;
        backend.check = rows[i].check;
        struct check_protocol *check = check_protocol_new(&backend, &(struct server){ 0 });
        struct buffer reply = { 0 };
        struct error error;
        enum check_verdict verdict =
            check_protocol_advance(check, (struct bytes){ 0 }, false, &reply, &error);
        for (size_t at = 0; verdict == VERDICT_PENDING && at < rows[i].answer.len; at++)
            verdict =
                check_protocol_advance(check, bytes_of(rows[i].answer.at + at, 1), false, &reply, &error);
        if (verdict != rows[i].verdict)
            fail_msg("row %zu: got %d", i, verdict);
        buffer_free(&reply);
        check_protocol_free(check);
    }
}

static bool server_is_up(void) {
    json_t *pools = backends_describe(rig.backends);
    const char *state = NULL;
    assert_int_equal(json_unpack(pools, "[{s[{ss}]}]", "servers", "state", &state), 0);
    bool up = strcmp(state, "up") == 0;
    json_decref(pools);
    return up;
}

static void rises_and_falls_by_streaks_across_reloads(void **state UNUSED) {
    static const struct {
        const char *answer; /* NULL: silence */
        bool up;
    } checks[] = {
        { "HTTP/1.1 500 \r\n", false },
        { "HTTP/1.1 200 \r\n", false },
        { "HTTP/1.1 200 \r\n", true },
        { "", true },
        { NULL, true },
        { "HTTP/1.1 200 \r\n", true },
        { "HTTP/1.1 404 \r\n", true },
        { "", true },
        { NULL, false },
    };
    rig_listen(0);
    for (size_t i = 0; i < ARRAY_LEN(checks); i++) {
        rig_configure(
            1, "",
            "check = http\ncheck_path = /well\ncheck_host = app.test\ncheck_timeout = 1m\nsend_proxy = v1");
        rig_pass_time(2100);
        int server = rig_accept(0);
        rig_expect(server, "PROXY UNKNOWN\r\nGET /well HTTP/1.1\r\nHost: app.test\r\n");
        if (checks[i].answer) {
            rig_send(server, checks[i].answer);
            shutdown(server, SHUT_WR);
        } else {
            rig_pass_time(60100);
        }
        rig_read_to_end(server, true);
        if (server_is_up() != checks[i].up)
            fail_msg("after check %zu", i);
    }
    rig_configure(1, "", "");
    assert_true(server_is_up());
}

int main(void) {
    const struct CMUnitTest tests[] = {
        RIG_TEST(judges_answers_that_come_a_byte_at_a_time),
        RIG_TEST(rises_and_falls_by_streaks_across_reloads),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
