/* Health checks over HTTP/2: what they send, and what they make of each answer. */
#include "tests/unit/support/unit.h"

#include "dagent/http2/check.h"
#include "tests/unit/support/http2_frames.h"

#define GRPC_HEAD ":status=200|content-type=application/grpc|"

static struct http2_check *check;
static struct buffer sent;

static struct http2_check_result server_sends(struct bytes data) {
    return http2_check_advance(check, data, &sent);
}

static void begin(enum http2_check_kind kind) {
    check = http2_check_new(&(struct http2_check_request){ kind, true, "a.test", "/up", "db" });
    assert_non_null(check);
    assert_false(server_sends(NO_PAYLOAD).done);
}

static void end(void) {
    http2_check_free(check);
    buffer_free(&sent);
}

static const char *frames_sent(void) {
    return transcribe(&(struct tape){ .len = buffer_len(&sent), .text = (char *)sent.data })->text;
}

static void test_settings(void **state UNUSED) {
    begin(HTTP2_CHECK_SETTINGS);
    struct http2_check_result result = server_sends(frame(NGHTTP2_SETTINGS, 0, 0, NO_PAYLOAD));
    assert_true(result.done && !result.fault);
    assert_string_equal(frames_sent(), "");
    end();
    begin(HTTP2_CHECK_SETTINGS);
    result = server_sends(BYTES_LITERAL("HTTP/1.1 400 Bad Request\r\n"));
    assert_true(result.done && result.fault);
    end();
}

static void test_get(void **state UNUSED) {
    begin(HTTP2_CHECK_GET);
    assert_string_equal(
        frames_sent(),
        "HEADERS 1 END :method=GET|:scheme=https|:authority=a.test|:path=/up|user-agent=cssl-check|\n");
    server_sends(frame(NGHTTP2_SETTINGS, 0, 0, NO_PAYLOAD));
    assert_false(server_sends(headers_frame(1, 0, ":status=103|")).done);
    struct http2_check_result result = server_sends(headers_frame(1, END_STREAM, ":status=503|"));
    assert_true(result.done && !result.fault && result.status == 503);
    end();
    begin(HTTP2_CHECK_GET);
    server_sends(frame(NGHTTP2_SETTINGS, 0, 0, NO_PAYLOAD));
    assert_non_null(server_sends(number_frame(NGHTTP2_RST_STREAM, 1, NGHTTP2_NO_ERROR)).fault);
    end();
}

static void test_grpc(void **state UNUSED) {
    const struct {
        struct bytes message;
        const char *trailers;
        int grpc_status, serving_status;
    } rows[] = {
        { BYTES_LITERAL("\0\0\0\0\2\x08\1"), "grpc-status=0|", 0, GRPC_SERVING },
        { BYTES_LITERAL("\0\0\0\0\2\x08\2"), "grpc-status=0|", 0, 2 },
        { BYTES_LITERAL("\0\0\0\0\0"), "grpc-status=0|", 0, 0 },
        { BYTES_LITERAL("\0\0\0\0\2\x08"), "grpc-status=0|", 0, -1 },
        { BYTES_LITERAL("\0\0\0\0\2\x08\1"), "other=0|", -1, GRPC_SERVING },
        { NO_PAYLOAD, GRPC_HEAD "grpc-status=12|", 12, -1 },
    };
    for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
        begin(HTTP2_CHECK_GRPC);
        assert_non_null(strstr(frames_sent(), ":path=/grpc.health.v1.Health/Check|"));
        assert_memory_equal(sent.data + buffer_len(&sent) - 9, "\0\0\0\0\4\x0a\2db", 9);
        server_sends(frame(NGHTTP2_SETTINGS, 0, 0, NO_PAYLOAD));
        if (rows[i].message.len > 0) {
            server_sends(headers_frame(1, 0, GRPC_HEAD));
            assert_false(server_sends(frame(NGHTTP2_DATA, 0, 1, rows[i].message)).done);
        }
        struct http2_check_result result = server_sends(headers_frame(1, END_STREAM, rows[i].trailers));
        assert_true(result.done && !result.fault);
        assert_int_equal(result.grpc_status, rows[i].grpc_status);
        assert_int_equal(result.serving_status, rows[i].serving_status);
        end();
    }
}

int main(void) {
    const struct CMUnitTest tests[] = { cmocka_unit_test(test_settings), cmocka_unit_test(test_get),
                                        cmocka_unit_test(test_grpc) };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
