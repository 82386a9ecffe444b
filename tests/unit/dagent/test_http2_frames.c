/* The rules of RFC 9113 for frames, streams and fields, a row for each. */
#include "tests/unit/support/unit.h"

#include "tests/unit/support/http2_frames.h"

#define WHERE ":scheme=https|:authority=a|:path=/|"
#define GET ":method=GET|" WHERE
#define POST ":method=POST|" WHERE
#define OK "HTTP/1.1 204 N\r\n\r\n"

/* A frame's header. The length, type, flags and stream are each one byte of a string. */
#define HEAD(len, type, flags, stream) "\0\0" len type flags "\0\0\0" stream
#define DATA(len, flags, stream) HEAD(len, "\0", flags, stream)
#define HEADERS(len, flags, stream) HEAD(len, "\1", flags, stream)
#define PRIORITY(len, stream) HEAD(len, "\2", "\0", stream)
#define RESET(stream) HEAD("\4", "\3", "\0", stream) "\0\0\0\x08"
#define SETTING(id, value) HEAD("\6", "\4", "\0", "\0") "\0" id value
#define PING(len, flags, stream) HEAD(len, "\6", flags, stream)
#define WINDOW_UPDATE(stream, increment) HEAD("\4", "\x08", "\0", stream) increment
#define CONTINUATION(len, flags, stream) HEAD(len, "\x09", flags, stream)
#define BLOCK "\x82\x87\x84\1\1a" /* GET https://a/, in six bytes */
#define OPEN(stream) HEADERS("\6", "\4", stream) BLOCK
#define WHOLE(stream) HEADERS("\6", "\5", stream) BLOCK
#define TRAILERS(flags, stream) HEADERS("\5", flags, stream) "\0\1k\1v"

struct row {
    const char *rule;
    struct bytes in;
    const char *out;
    size_t requests; /* that reach a backend */
};

static void begin(void) {
    rig_open(rig_config("max_streams = 4", ""));
    assert_true(http2_serve(&rig.client));
}

static const char *client_got(void) {
    return transcribe(&rig.client.got)->text;
}

/* Each row is sent whole, and then byte by byte. */
static void run_rows(const struct row *rows, size_t count, bool greets) {
    for (const struct row *row = rows; row < rows + count; row++) {
        for (size_t step = row->in.len; step > 0; step = step > 1) {
            begin();
            if (greets)
                rig_client_greets();
            for (size_t at = 0; at < row->in.len; at += step)
                rig_client_sends(bytes_of(row->in.at + at, step), false);
            if (strcmp(client_got(), row->out) != 0 || rig.server_count != row->requests ||
                rig.client.ended != (strstr(row->out, "GOAWAY") != NULL))
                fail_msg("%s: %zu requests, and got\n%s", row->rule, rig.server_count, client_got());
            rig_close();
        }
    }
}

/* clang-format off */
#define ROW(rule, in, out, requests) { rule, BYTES_LITERAL(in), out, requests }
#define FATAL(last, error) "GOAWAY " #last " " #error "_ERROR\n"

static void test_the_preface(void **state UNUSED) {
    const struct row rows[] = {
        ROW("3.4 HTTP/1.1", "GET / HTTP/1.1\r\n", FATAL(0, PROTOCOL), 0),
        ROW("3.4 no SETTINGS", NGHTTP2_CLIENT_MAGIC WHOLE("\1"), FATAL(0, PROTOCOL), 0),
        ROW("3.4 an ACK for SETTINGS", NGHTTP2_CLIENT_MAGIC HEAD("\0", "\4", "\1", "\0"), FATAL(0, PROTOCOL), 0),
    };
    run_rows(rows, ARRAY_LEN(rows), false);
}

static void test_frames(void **state UNUSED) {
    const struct row rows[] = {
        ROW("4.1 unknown flags, reserved bit", "\0\0\6\1\xd7\x80\0\0\1" BLOCK, "", 1),
        ROW("4.2 too long", "\0\x40\1\0\0\0\0\0\1", FATAL(0, FRAME_SIZE), 0),
        ROW("4.3 bad index", HEADERS("\1", "\5", "\1") "\x80", FATAL(0, COMPRESSION), 0),
        ROW("4.3 block cut short", HEADERS("\2", "\5", "\1") "\1\5", FATAL(0, COMPRESSION), 0),
        ROW("4.3 table too large", HEADERS("\3", "\5", "\1") "\x3f\xe2\x1f", FATAL(0, COMPRESSION), 0),
        ROW("4.3 PING within a block", HEADERS("\0", "\0", "\1") PING("\x08", "\0", "\0"), FATAL(0, PROTOCOL), 0),
        ROW("5.5 unknown type", HEAD("\1", "\x77", "\0", "\0") "x" WHOLE("\1"), "", 1),
        ROW("5.5 unknown type within a block", HEADERS("\0", "\0", "\1") HEAD("\0", "\x77", "\0", "\1"), FATAL(0, PROTOCOL), 0),
        ROW("6.1 stream 0", DATA("\0", "\0", "\0"), FATAL(0, PROTOCOL), 0),
        ROW("6.1 padded", OPEN("\1") DATA("\4", "\x09", "\1") "\2x\0\0" WHOLE("\3"), "", 2),
        ROW("6.1 padding too long", OPEN("\1") DATA("\2", "\x08", "\1") "\2x", FATAL(1, PROTOCOL), 1),
        ROW("6.1 no pad length", OPEN("\1") DATA("\0", "\x08", "\1"), FATAL(1, FRAME_SIZE), 1),
        ROW("6.2 stream 0", WHOLE("\0"), FATAL(0, PROTOCOL), 0),
        ROW("6.2 padding and priority", HEADERS("\x0d", "\x2d", "\1") "\1\0\0\0\0\7" BLOCK "\0", "", 1),
        ROW("6.2 padding too long", HEADERS("\7", "\x0d", "\1") "\7" BLOCK, FATAL(0, PROTOCOL), 0),
        ROW("6.2 priority cut short", HEADERS("\2", "\x25", "\1") "\0\0", FATAL(0, FRAME_SIZE), 0),
        ROW("6.2 depends on itself", HEADERS("\x0b", "\x25", "\1") "\0\0\0\1\7" BLOCK, FATAL(0, PROTOCOL), 0),
        ROW("6.3 on an idle stream", PRIORITY("\5", "\5") "\0\0\0\0\7" WHOLE("\1"), "", 1),
        ROW("6.3 stream 0", PRIORITY("\5", "\0") "\0\0\0\1\7", FATAL(0, PROTOCOL), 0),
        ROW("6.3 length", PRIORITY("\4", "\1") "\0\0\0\0", FATAL(0, FRAME_SIZE), 0),
        ROW("6.4 stream 0", RESET("\0"), FATAL(0, PROTOCOL), 0),
        ROW("6.4 length", OPEN("\1") HEAD("\3", "\3", "\0", "\1") "\0\0\0", FATAL(1, FRAME_SIZE), 1),
        ROW("6.5 on a stream", HEAD("\0", "\4", "\0", "\1"), FATAL(0, PROTOCOL), 0),
        ROW("6.5 length", HEAD("\3", "\4", "\0", "\0") "\0\0\0", FATAL(0, FRAME_SIZE), 0),
        ROW("6.5 ACK with settings", HEAD("\6", "\4", "\1", "\0") "\0\3\0\0\0\1", FATAL(0, FRAME_SIZE), 0),
        ROW("6.5.2 push", SETTING("\2", "\0\0\0\2"), FATAL(0, PROTOCOL), 0),
        ROW("6.5.2 window", SETTING("\4", "\x80\0\0\0"), FATAL(0, FLOW_CONTROL), 0),
        ROW("6.5.2 small frames", SETTING("\5", "\0\0\x3f\xff"), FATAL(0, PROTOCOL), 0),
        ROW("6.5.2 large frames", SETTING("\5", "\1\0\0\0"), FATAL(0, PROTOCOL), 0),
        ROW("6.5.2 unknown", SETTING("\x77", "\0\0\0\1") WHOLE("\1"), "", 1),
        ROW("6.6 from a client", OPEN("\1") HEAD("\4", "\5", "\4", "\1") "\0\0\0\2", FATAL(1, PROTOCOL), 1),
        ROW("6.7 answered", PING("\x08", "\0", "\0") "12345678", "PING 12345678\n", 0),
        ROW("6.7 an answer", PING("\x08", "\1", "\0") "12345678", "", 0),
        ROW("6.7 on a stream", PING("\x08", "\0", "\1") "12345678", FATAL(0, PROTOCOL), 0),
        ROW("6.7 length", PING("\1", "\0", "\0") "1", FATAL(0, FRAME_SIZE), 0),
        ROW("6.8 on a stream", HEAD("\x08", "\7", "\0", "\1") "\0\0\0\0\0\0\0\0", FATAL(0, PROTOCOL), 0),
        ROW("6.8 length", HEAD("\4", "\7", "\0", "\0") "\0\0\0\0", FATAL(0, FRAME_SIZE), 0),
        ROW("6.8 streams go on", WHOLE("\1") HEAD("\x08", "\7", "\0", "\0") "\0\0\0\0\0\0\0\x77", "", 1),
        ROW("6.9 zero", WINDOW_UPDATE("\0", "\0\0\0\0"), FATAL(0, PROTOCOL), 0),
        ROW("6.9 zero on a stream", OPEN("\1") WINDOW_UPDATE("\1", "\0\0\0\0"), "RST 1 PROTOCOL_ERROR\n", 1),
        ROW("6.9 length", HEAD("\3", "\x08", "\0", "\0") "\0\0\1", FATAL(0, FRAME_SIZE), 0),
        ROW("6.9.1 overflow", WINDOW_UPDATE("\0", "\x7f\xff\0\1"), FATAL(0, FLOW_CONTROL), 0),
        ROW("6.9.1 overflow of a stream", OPEN("\1") WINDOW_UPDATE("\1", "\x7f\xff\0\1"), "RST 1 FLOW_CONTROL_ERROR\n", 1),
        ROW("6.9.2 overflow by SETTINGS", OPEN("\1") WINDOW_UPDATE("\1", "\x7f\xff\0\0") SETTING("\4", "\0\1\0\0"), FATAL(1, FLOW_CONTROL), 1),
        ROW("6.10 in pieces", HEADERS("\1", "\1", "\1") "\x82" CONTINUATION("\0", "\0", "\1") CONTINUATION("\5", "\4", "\1") "\x87\x84\1\1a", "", 1),
        ROW("6.10 without HEADERS", WHOLE("\1") CONTINUATION("\0", "\4", "\1"), FATAL(1, PROTOCOL), 1),
        ROW("6.10 on another stream", HEADERS("\0", "\0", "\1") CONTINUATION("\0", "\4", "\3"), FATAL(0, PROTOCOL), 0),
    };
    run_rows(rows, ARRAY_LEN(rows), true);
}

static void test_stream_states(void **state UNUSED) {
    const struct row rows[] = {
        ROW("5.1 idle: DATA", DATA("\0", "\0", "\1"), FATAL(0, PROTOCOL), 0),
        ROW("5.1 idle: RST_STREAM", RESET("\1"), FATAL(0, PROTOCOL), 0),
        ROW("5.1 idle: WINDOW_UPDATE", WINDOW_UPDATE("\1", "\0\0\0\1"), FATAL(0, PROTOCOL), 0),
        ROW("5.1 half-closed: DATA", WHOLE("\1") DATA("\1", "\0", "\1") "x", "RST 1 STREAM_CLOSED\n", 1),
        ROW("5.1 half-closed: HEADERS", WHOLE("\1") TRAILERS("\5", "\1"), "RST 1 STREAM_CLOSED\n", 1),
        ROW("5.1 half-closed: WINDOW_UPDATE", WHOLE("\1") WINDOW_UPDATE("\1", "\0\0\0\1"), "", 1),
        ROW("5.1 reset: DATA", OPEN("\1") RESET("\1") DATA("\1", "\0", "\1") "x", "RST 1 STREAM_CLOSED\n", 1),
        ROW("5.1 reset: HEADERS", OPEN("\1") RESET("\1") TRAILERS("\5", "\1"), "GOAWAY 1 STREAM_CLOSED\n", 1),
        ROW("5.1 reset: what may still come", OPEN("\1") RESET("\1") RESET("\1") WINDOW_UPDATE("\1", "\0\0\0\1"), "", 1),
        ROW("5.1 reset by us", OPEN("\1") WINDOW_UPDATE("\1", "\0\0\0\0") DATA("\1", "\0", "\1") "x" TRAILERS("\5", "\1"), "RST 1 PROTOCOL_ERROR\n", 1),
        ROW("5.1.1 even", WHOLE("\2"), FATAL(0, PROTOCOL), 0),
        ROW("5.1.1 lower", WHOLE("\5") WHOLE("\3"), FATAL(5, PROTOCOL), 1),
        ROW("5.1.1 far lower", WHOLE("\xff") WHOLE("\3"), FATAL(255, PROTOCOL), 1),
        ROW("5.1.2 too many", WHOLE("\1") WHOLE("\3") WHOLE("\5") WHOLE("\7") OPEN("\x09") DATA("\1", "\1", "\x09") "x", "RST 9 REFUSED_STREAM\n", 4),
        ROW("8.1 trailers", OPEN("\1") TRAILERS("\5", "\1"), "", 1),
        ROW("8.1 trailers that do not end", OPEN("\1") TRAILERS("\4", "\1"), "RST 1 PROTOCOL_ERROR\n", 1),
        ROW("8.1 pseudo-fields in trailers", OPEN("\1") WHOLE("\1"), "RST 1 PROTOCOL_ERROR\n", 1),
    };
    run_rows(rows, ARRAY_LEN(rows), true);
}
/* clang-format on */

static void test_frames_after_the_response(void **state UNUSED) {
    const struct row rows[] = {
        ROW("DATA", DATA("\1", "\0", "\1") "x", "RST 1 STREAM_CLOSED\n", 0),
        ROW("HEADERS", WHOLE("\1"), "GOAWAY 3 STREAM_CLOSED\n", 0),
        ROW("others", RESET("\1") WINDOW_UPDATE("\1", "\0\0\0\1") PRIORITY("\5", "\1") "\0\0\0\0\7", "", 0),
    };
    for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
        begin();
        rig_client_greets();
        rig_client_sends(BYTES_LITERAL(WHOLE("\1") WHOLE("\3")), false);
        rig_server_sends(&rig.servers[0], BYTES_LITERAL(OK));
        tape_clear(&rig.client.got);
        rig_client_sends(rows[i].in, false);
        assert_string_equal(client_got(), rows[i].out);
        rig_close();
    }
}

static void test_malformed_requests_are_stream_errors(void **state UNUSED) {
    static const char *const rows[] = {
        GET "A=1|",
        GET "a b=1|",
        GET "a:b=1|",
        GET "=1|",
        GET "a=1\r|",
        GET "a=1\nb: 2|",
        GET "connection=close|",
        GET "keep-alive=1|",
        GET "proxy-connection=close|",
        GET "transfer-encoding=chunked|",
        GET "upgrade=websocket|",
        GET "te=gzip|",
        GET "content-length=1|",
        GET ":path=/|",
        GET ":status=200|",
        GET ":protocol=websocket|",
        ":method=GET|a=1|" WHERE,
        WHERE,
        ":method=GET|:authority=a|:path=/|",
        ":method=GET|:scheme=1|:authority=a|:path=/|",
        ":method=GET|:scheme=https|:authority=a|",
        ":method=GET|:scheme=https|:authority=a|:path=|",
    };
    for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
        begin();
        rig_client_greets();
        rig_client_sends(headers_frame(1, END_STREAM, rows[i]), false);
        if (strcmp(client_got(), "RST 1 PROTOCOL_ERROR\n") != 0 || rig.server_count > 0)
            fail_msg("%s: got\n%s", rows[i], client_got());
        rig_close();
    }
}

static void test_we_keep_to_the_clients_windows(void **state UNUSED) {
    begin();
    rig_client_greets();
    rig_client_sends(BYTES_LITERAL(SETTING("\4", "\0\0\0\3") WHOLE("\1")), false);
    rig_server_sends(&rig.servers[0], BYTES_LITERAL("HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\nabcdef"));
    rig_client_sends(BYTES_LITERAL(SETTING("\4", "\0\0\0\1") WINDOW_UPDATE("\1", "\0\0\0\2")), false);
    rig_client_sends(BYTES_LITERAL(WINDOW_UPDATE("\1", "\0\0\0\1")), false);
    rig_client_sends(BYTES_LITERAL(SETTING("\4", "\0\0\0\3")), false);
    assert_string_equal(client_got(),
                        "HEADERS 1 :status=200|content-length=6|\nDATA 1 abc\nDATA 1 d\nDATA 1 END ef\n");
    rig_close();
}

static void test_a_client_must_keep_to_our_windows(void **state UNUSED) {
    static const uint8_t zeroes[16384];
    begin();
    rig_client_greets();
    rig_client_sends(headers_frame(1, 0, POST), false);
    rig.servers[0].stalled = true;
    for (unsigned i = 0; i < 17; i++) {
        assert_string_equal(client_got(), "");
        rig_client_sends(frame(NGHTTP2_DATA, 0, 1, bytes_of(zeroes, sizeof zeroes)), false);
    }
    assert_string_equal(client_got(), "RST 1 FLOW_CONTROL_ERROR\n");
    rig_close();
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_preface),
        cmocka_unit_test(test_frames),
        cmocka_unit_test(test_stream_states),
        cmocka_unit_test(test_frames_after_the_response),
        cmocka_unit_test(test_malformed_requests_are_stream_errors),
        cmocka_unit_test(test_we_keep_to_the_clients_windows),
        cmocka_unit_test(test_a_client_must_keep_to_our_windows),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
