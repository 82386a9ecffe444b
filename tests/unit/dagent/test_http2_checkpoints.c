/* What an HTTP/2 connection saves and when, and how it moves. test_http2_survival.c crashes it at random. */
#include "tests/unit/support/unit.h"

#include <malloc.h>

#include "common/base/metrics.h"
#include "tests/unit/support/http2_frames.h"

#define WHERE ":scheme=https|:authority=a|:path=/|"
#define GET ":method=GET|" WHERE
#define POST ":method=POST|" WHERE
#define OK "HTTP/1.1 204 N\r\n\r\n"
#define FILE_HEAD \
    "HTTP/1.1 200 OK\r\nETag: \"1\"\r\nAccept-Ranges: bytes\r\nContent-Length: 999999999\r\n\r\n"

static void begin(const char *listener) {
    rig_open(rig_config(listener, ""));
    rig.gagent.keeps_checkpoints = true;
    assert_true(http2_serve(&rig.client));
    rig_client_greets();
}

static void client_sends(struct bytes data) {
    rig_client_sends(data, false);
}

static void server_says(size_t index, const char *text) {
    rig_server_sends(&rig.servers[index], bytes_of_text(text));
}

static const char *client_got(void) {
    return transcribe(&rig.client.got)->text;
}

static void expect_client_got(const char *part) {
    if (!strstr(client_got(), part))
        fail_msg("no \"%s\" in\n%s", part, client_got());
}

static void fail_over(bool may_repeat) {
    rig_crash();
    rig.server_count = 0;
    assert_true(rig_resume(http2_serve, may_repeat));
    rig_replay(SIZE_MAX);
}

static bool suspend(enum move_reason reason) {
    return rig.client.protocol->suspend(rig.client.state, reason);
}

/* Release 0.2.0 wrote these, with a GET on stream 1, a POST on 3, and half of a frame's header. */
#define GOLDEN_BASE                                                                                    \
    "\x01\x91\x80\x01\x00\x00\x00\x00\x00\x00\x00\x04\x00\x00\x04\x01\x00\x11\x3f\xe1\x1f\x40\x0a\x3a" \
    "\x61\x75\x74\x68\x6f\x72\x69\x74\x79\x01\x61\x01\x06\x82\x87\x84\x41\x01\x61\x03\x04\x83\x87\x84" \
    "\xbe\x00"
#define GOLDEN_STATE                                                                                   \
    "\x01\x91\x80\x01\x00\x01\x00\x80\x01\x80\x80\x04\x80\x80\x10\x80\x80\x40\xff\xff\x03\x80\x20\x00" \
    "\x00\x03\x00\x00\x00\x00\x00\x00\x00\x00\x03\x00\xd0\x0f\x1e\x02\x01\x01\x00\x00\x02\x02\x01\x00" \
    "\x00\x02"

static void test_the_released_format_is_read(void **state UNUSED) {
    rig_open(rig_config("", ""));
    rig.gagent.keeps_checkpoints = true;
    rig_keep(&rig.gagent.base, BYTES_LITERAL(GOLDEN_BASE), SIZE_MAX);
    rig_keep(&rig.gagent.state, BYTES_LITERAL(GOLDEN_STATE), SIZE_MAX);
    assert_true(rig_resume(http2_serve, true));
    client_sends(BYTES_LITERAL("\5\0\0\0\5\x82\x87\x84\xbe")); /* :authority is in the table */
    assert_int_equal(rig.server_count, 2);
    assert_memory_equal(rig.servers[1].got.text, "GET / HTTP/1.1\r\nHost: a\r\n", 25);
    server_says(0, OK);
    expect_client_got("HEADERS 3 :status=502|");
    expect_client_got("HEADERS 1 END :status=204|");
    rig_close();
}

static void test_a_request_that_was_seen_but_never_saved_is_not_repeated(void **state UNUSED) {
    begin("max_streams = 2");
    rig.gagent.link_lost = true;
    client_sends(headers_frame(1, END_STREAM, POST));
    client_sends(headers_frame(3, END_STREAM, GET));
    client_sends(headers_frame(5, END_STREAM, POST));
    fail_over(true);
    assert_int_equal(rig.server_count, 1);
    assert_memory_equal(rig.servers[0].got.text, "GET", 3);
    expect_client_got("HEADERS 1 :status=502|");
    expect_client_got("RST 5 INTERNAL_ERROR"); /* not REFUSED_STREAM */
    client_sends(headers_frame(7, END_STREAM, POST));
    assert_int_equal(rig.server_count, 2);
    rig_close();
}

static void test_a_goaway_during_a_replay_excludes_no_stream(void **state UNUSED) {
    begin("");
    rig.gagent.link_lost = true;
    client_sends(number_frame(NGHTTP2_WINDOW_UPDATE, 0, 0));
    fail_over(true);
    assert_string_equal(client_got(), "GOAWAY 2147483647 PROTOCOL_ERROR\n");
    rig_close();
}

static void test_what_cannot_be_sent_again_gets_502(void **state UNUSED) {
    for (int may_repeat = 0; may_repeat < 2; may_repeat++) {
        begin("");
        client_sends(headers_frame(1, may_repeat ? 0 : END_STREAM, GET));
        if (may_repeat)
            client_sends(frame(NGHTTP2_DATA, END_STREAM, 1, BYTES_LITERAL("a body that is lost")));
        client_sends(frame(NGHTTP2_PING, 0, 0, BYTES_LITERAL("12345678")));
        fail_over(may_repeat);
        expect_client_got("HEADERS 1 :status=502|");
        assert_int_equal(rig.server_count, 0);
        rig_close();
    }
}

static void test_a_lost_upload_is_reset_even_after_its_response(void **state UNUSED) {
    begin("");
    client_sends(headers_frame(1, 0, POST));
    server_says(0, OK);
    fail_over(true);
    assert_string_equal(client_got(), "HEADERS 1 END :status=204|\nRST 1 INTERNAL_ERROR\n");
    rig_close();
}

static void test_flood_limits_go_along(void **state UNUSED) {
    begin("");
    unsigned sent = 0;
    for (; !rig.client.ended && sent < 2000; sent++) {
        if (sent % 100 == 0)
            fail_over(true);
        client_sends(frame(NGHTTP2_PING, 0, 0, BYTES_LITERAL("12345678")));
    }
    assert_in_range(sent, 990, 1001);
    rig_close();
}

static void test_without_checkpoints_a_replay_ends_the_connection(void **state UNUSED) {
    rig_open(rig_config("", ""));
    assert_true(http2_serve(&rig.client));
    rig_client_sends(BYTES_LITERAL(NGHTTP2_CLIENT_MAGIC), true);
    assert_int_equal(rig.client.then, WRITE_CUT);
    rig_close();
}

static void test_a_quiet_connection_comes_to_rest_and_is_small(void **state UNUSED) {
    static uint8_t block[3000];
    struct writer out = writer_of(block, sizeof block);
    put_bytes(&out, BYTES_LITERAL("\x82\x87\x84\x41\1a"));
    for (char name = 'a'; name <= 'z'; name++) { /* a browser's table */
        put_u8(&out, 0x40);
        put_hpack_string(&out, bytes_of(&name, 1));
        put_hpack_string(
            &out, BYTES_LITERAL("a value of about the length that a browser's fields have, on average"));
    }
    begin("");
    client_sends(frame(NGHTTP2_HEADERS, END_HEADERS | END_STREAM, 1, bytes_of(block, out.len)));
    rig_wait(5000);
    assert_false(rig.gagent.idle);
    server_says(0, OK);
    rig_wait(1100);
    assert_true(rig.gagent.idle);
    assert_int_equal(rig.gagent.input.len, 0);
    assert_in_range(rig.gagent.base.len + rig.gagent.state.len, 1800, 2100);
    assert_true(malloc_usable_size(rig.client.state) < 1024);
    rig_close();
}

static void test_heavy_input_is_not_kept(void **state UNUSED) {
    static const uint8_t zeroes[10000];
    begin("");
    client_sends(headers_frame(1, 0, POST));
    for (unsigned i = 0; i < 50; i++) {
        struct bytes data = frame(NGHTTP2_DATA, 0, 1, bytes_of(zeroes, sizeof zeroes));
        client_sends(bytes_first(data, 9000));
        assert_true(rig.gagent.input.len < 16384 && rig.gagent.base.len < 100);
        client_sends(bytes_after(data, 9000));
    }
    rig_close();
}

static void test_what_moves_for_which_reason(void **state UNUSED) {
    static const struct {
        const char *request, *response;
        bool moves[MOVE_DRAIN + 1];
    } rows[] = {
        { GET, OK, { [MOVE_LEAVE] = true, [MOVE_BALANCE] = true, [MOVE_DRAIN] = true } },
        { GET, FILE_HEAD "some", { [MOVE_DRAIN] = true } },
        { GET, "HTTP/1.1 200 OK\r\nContent-Length: 999999999\r\n\r\nsome", { 0 } },
        { GET, "", { 0 } },
        { POST, FILE_HEAD "some", { 0 } },
    };
    for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
        for (enum move_reason reason = 0; reason <= MOVE_DRAIN; reason++) {
            begin("");
            client_sends(headers_frame(1, END_STREAM, rows[i].request));
            server_says(0, rows[i].response);
            assert_int_equal(suspend(reason), rows[i].moves[reason]);
            if (rows[i].moves[reason])
                fail_over(true);
            if (i == 1 && reason == MOVE_DRAIN)
                assert_non_null(strstr(rig.servers[0].got.text, "Range: bytes=4-999999998\r\n"));
            assert_null(strstr(client_got(), "RST"));
            rig_close();
        }
    }
}

static void test_a_wanted_move_waits_for_a_gap_and_then_sends_goaway(void **state UNUSED) {
    begin("");
    client_sends(headers_frame(1, END_STREAM, GET));
    rig.client.protocol->on_move_wanted(rig.client.state);
    rig_wait(1900);
    server_says(0, OK);
    assert_true(rig.gagent.idle);
    client_sends(headers_frame(3, END_STREAM, GET));
    assert_null(strstr(client_got(), "PING"));
    rig_wait(200);
    expect_client_got("PING goaway 1");
    rig_close();
}

static void test_a_goaway_is_completed_by_the_next_dagent(void **state UNUSED) {
    for (unsigned crash_at = 0; crash_at <= 7000; crash_at += 500) {
        begin("");
        client_sends(headers_frame(1, END_STREAM, GET));
        rig.client.protocol->on_drain(rig.client.state);
        rig_turn();
        rig_wait(crash_at);
        fail_over(true);
        rig_wait(6500);
        server_says(0, OK);
        expect_client_got("GOAWAY 2147483647 NO_ERROR");
        expect_client_got("HEADERS 1 END :status=204|");
        assert_int_equal(rig.client.then, WRITE_CLOSE);
        rig_close();
    }
}

static void test_the_final_goaway_excludes_streams_only_once_the_replay_is_over(void **state UNUSED) {
    enum { REPLAYED, REPLAYED_WITH_ANSWER, REPLAY_STALLS, ROWS };
    for (int row = REPLAYED; row < ROWS; row++) {
        begin("");
        client_sends(headers_frame(1, END_STREAM, GET));
        rig.client.protocol->on_drain(rig.client.state);
        rig_turn();
        rig_wait(1500);
        expect_client_got("PING goaway 2");
        size_t known = rig.gagent.input.len;
        rig.gagent.link_lost = true;
        client_sends(headers_frame(3, END_STREAM, POST));
        if (row == REPLAYED_WITH_ANSWER)
            client_sends(frame(NGHTTP2_PING, NGHTTP2_FLAG_ACK, 0, BYTES_LITERAL("goaway 2")));
        rig_crash();
        assert_true(rig_resume(http2_serve, true));
        rig_replay(row == REPLAY_STALLS ? known : SIZE_MAX);
        rig_wait(row == REPLAYED_WITH_ANSWER ? 500 : 5500);
        expect_client_got(row == REPLAY_STALLS ? "PING goaway 2\nGOAWAY 2147483647" : "GOAWAY 3 NO_ERROR");
        rig_close();
    }
}

static void test_heads_that_do_not_fit_cost_only_their_own_requests(void **state UNUSED) {
    static uint8_t bulk[16384];
    memset(bulk, '~', sizeof bulk);
    begin("");
    int64_t refusals = metrics_total("cssl_limit_refusals_total");
    for (uint32_t id = 1; id < 16; id += 2) { /* eight heads, each with a field of 48 KiB */
        client_sends(
            frame(NGHTTP2_HEADERS, END_STREAM, id, BYTES_LITERAL("\x82\x87\x84\1\1a\0\1k\x7f\x81\xff\2")));
        for (unsigned i = 1; i <= 3; i++)
            client_sends(
                frame(NGHTTP2_CONTINUATION, i == 3 ? END_HEADERS : 0, id, bytes_of(bulk, sizeof bulk)));
    }
    for (unsigned i = 0; i < 8; i++) /* enough input for another base */
        client_sends(frame(0x77, 0, 0, bytes_of(bulk, sizeof bulk)));
    assert_true(metrics_total("cssl_limit_refusals_total") > refusals);
    fail_over(true);
    assert_int_equal(rig.server_count, 5);
    expect_client_got("HEADERS 11 :status=502|");
    assert_false(rig.client.ended);
    rig_close();
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_released_format_is_read),
        cmocka_unit_test(test_a_request_that_was_seen_but_never_saved_is_not_repeated),
        cmocka_unit_test(test_a_goaway_during_a_replay_excludes_no_stream),
        cmocka_unit_test(test_what_cannot_be_sent_again_gets_502),
        cmocka_unit_test(test_a_lost_upload_is_reset_even_after_its_response),
        cmocka_unit_test(test_flood_limits_go_along),
        cmocka_unit_test(test_without_checkpoints_a_replay_ends_the_connection),
        cmocka_unit_test(test_a_quiet_connection_comes_to_rest_and_is_small),
        cmocka_unit_test(test_heavy_input_is_not_kept),
        cmocka_unit_test(test_what_moves_for_which_reason),
        cmocka_unit_test(test_a_wanted_move_waits_for_a_gap_and_then_sends_goaway),
        cmocka_unit_test(test_a_goaway_is_completed_by_the_next_dagent),
        cmocka_unit_test(test_the_final_goaway_excludes_streams_only_once_the_replay_is_over),
        cmocka_unit_test(test_heads_that_do_not_fit_cost_only_their_own_requests),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
