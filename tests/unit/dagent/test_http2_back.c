/* HTTP/2 servers, frame by frame, behind clients of both versions. */
#include "tests/unit/support/unit.h"

#include "tests/unit/support/http2_frames.h"

#define GET "GET / HTTP/1.1\r\nHost: a\r\n\r\n"
#define POST_HEAD "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 4\r\n"
#define POST POST_HEAD "\r\nbody"
#define CALL ":method=POST|:scheme=http|:authority=a|:path=/|"
#define OURS "x-forwarded-for=192.0.2.1|x-forwarded-proto=https|"

static struct upstream *const first = &rig.servers[0], *const second = &rig.servers[1];
static const uint8_t zeroes[16384];

static void begin(bool (*serve)(struct client_stream *)) {
    rig_open(rig_config("", "protocol = h2\nresponse_timeout = 10s\npool_timeout = 20s"));
    assert_true(serve(&rig.client));
    if (serve == http2_serve)
        rig_client_greets();
}

static void client_says(const char *text) {
    rig_client_sends(bytes_of_text(text), false);
}

static void server_sends_data(uint32_t stream_id, uint8_t flags, const char *text) {
    rig_server_sends(first, frame(NGHTTP2_DATA, flags, stream_id, bytes_of_text(text)));
}

static void begin_with_used_connection(void) {
    begin(http1_serve);
    client_says(GET);
    rig_server_greets(first);
    rig_server_sends(first, headers_frame(1, END_STREAM, ":status=200|"));
    assert_int_equal(rig.client.then, WRITE_REST);
    tape_clear(&rig.client.got);
}

static void expect_frames(const struct tape *tape, const char *part) {
    if (!strstr(transcribe(tape)->text, part))
        fail_msg("no \"%s\" in\n%s", part, transcribe(tape)->text);
}

static void test_an_http1_client_rests_with_the_last_byte(void **state UNUSED) {
    begin_with_used_connection();
    client_says(POST);
    expect_frames(&first->got, "HEADERS 3 " CALL OURS "content-length=4|\nDATA 3 END body\n");
    rig_server_sends(first, headers_frame(3, 0, ":status=103|"));
    rig_server_sends(first, headers_frame(3, 0, ":status=200|content-length=2|"));
    server_sends_data(3, 0, "hi");
    assert_string_equal(rig.client.got.text,
                        "HTTP/1.1 103 \r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n");
    server_sends_data(3, END_STREAM, "");
    assert_non_null(strstr(rig.client.got.text, "\r\n\r\nhi"));
    assert_int_equal(rig.client.then, WRITE_REST);
    rig_wait(19900);
    assert_int_equal(first->fate, FATE_OPEN);
    rig_wait(200);
    assert_int_equal(first->fate, FATE_CLOSED);
    expect_frames(&first->got, "GOAWAY 0 NO_ERROR");
    rig_close();
}

static void test_calls_stream_both_ways_on_one_connection(void **state UNUSED) {
    begin(http2_serve);
    rig_client_sends(headers_frame(1, 0, CALL "te=trailers|"), false);
    rig_client_sends(headers_frame(3, END_STREAM, CALL), false);
    assert_null(strstr(transcribe(&first->got)->text, "HEADERS 3")); /* the server's limit is still unknown */
    rig_server_greets(first);
    rig_server_sends(first, headers_frame(3, END_STREAM, ":status=200|grpc-status=5|"));
    rig_client_sends(frame(NGHTTP2_DATA, 0, 1, BYTES_LITERAL("ping")), false);
    rig_server_sends(first, headers_frame(1, 0, ":status=200|"));
    server_sends_data(1, 0, "pong");
    rig_server_sends(first, headers_frame(1, END_STREAM, "grpc-status=0|"));
    rig_server_sends(first, number_frame(NGHTTP2_RST_STREAM, 1, NGHTTP2_NO_ERROR));
    rig_wait(2100);
    assert_string_equal(transcribe(&first->got)->text,
                        "HEADERS 1 " CALL OURS "te=trailers|\nHEADERS 3 END " CALL OURS "content-length=0|\n"
                        "DATA 1 ping\n");
    assert_string_equal(transcribe(&rig.client.got)->text,
                        "HEADERS 3 END :status=200|grpc-status=5|\nHEADERS 1 :status=200|\nDATA 1 pong\n"
                        "HEADERS 1 END grpc-status=0|\nRST 1 NO_ERROR\n");
    assert_int_equal(rig.server_count, 1);
    rig_close();
}

static void test_a_cancelled_call_is_cancelled_at_the_server(void **state UNUSED) {
    begin(http2_serve);
    rig_client_sends(headers_frame(1, END_STREAM, CALL), false);
    rig_client_sends(headers_frame(3, 0, CALL), false);
    rig_client_sends(frame(NGHTTP2_DATA, 0, 3, BYTES_LITERAL("never sent")), false);
    rig_client_sends(number_frame(NGHTTP2_RST_STREAM, 3, NGHTTP2_CANCEL), false);
    rig_server_greets(first);
    rig_client_sends(number_frame(NGHTTP2_RST_STREAM, 1, NGHTTP2_CANCEL), false);
    assert_string_equal(transcribe(&first->got)->text,
                        "HEADERS 1 END " CALL OURS "content-length=0|\nRST 1 CANCEL\n");
    rig_wait(20100);
    assert_int_equal(first->fate, FATE_CLOSED);
    rig_close();
}

static void test_a_complete_request_outlives_its_client(void **state UNUSED) {
    begin_with_used_connection();
    client_says(POST);
    rig_client_ends(INPUT_CUT);
    rig_wait(900);
    assert_null(strstr(transcribe(&first->got)->text, "RST"));
    rig_wait(200);
    expect_frames(&first->got, "DATA 3 END body\nRST 3 CANCEL\n");
    rig_close();
}

static void server_goes_away(void) {
    rig_server_sends(first, frame(NGHTTP2_GOAWAY, 0, 0, BYTES_LITERAL("\0\0\0\1\0\0\0\0")));
}

static void server_closes(void) {
    rig_server_ends(first, UPSTREAM_CLOSED);
}

static void test_only_what_is_safe_or_unprocessed_is_repeated(void **state UNUSED) {
    static const struct {
        const char *request;
        void (*fault)(void);
        bool leaves, repeated;
    } rows[] = { { GET, server_goes_away, true, true },   { GET, server_closes, true, true },
                 { POST, server_goes_away, true, true },  { POST, server_closes, true, false },
                 { POST, server_goes_away, false, true }, { POST, server_closes, false, true } };
    for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
        begin_with_used_connection();
        rig.client.protocol->on_data(rig.client.state, bytes_of_text(rows[i].request), false);
        if (rows[i].leaves)
            rig_turn();
        rows[i].fault();
        assert_int_equal(rig.server_count, 1 + rows[i].repeated);
        if (rows[i].repeated) {
            expect_frames(&second->got,
                          rows[i].request[0] == 'G' ? "HEADERS 1 END :method=GET" : "DATA 1 END body");
            rig_server_greets(second);
            rig_server_sends(second, headers_frame(1, END_STREAM, ":status=204|"));
        }
        assert_memory_equal(rig.client.got.text, rows[i].repeated ? "HTTP/1.1 204" : "HTTP/1.1 502", 12);
        assert_int_not_equal(first->fate, FATE_OPEN);
        rig_close();
    }
}

static void test_faults_of_the_server(void **state UNUSED) {
    begin_with_used_connection();
    client_says(GET);
    rig_server_sends(first, headers_frame(3, END_STREAM, ":status=200|a=1\r\nb: 2|"));
    assert_memory_equal(rig.client.got.text, "HTTP/1.1 502", 12);
    client_says(GET);
    rig_server_sends(first, headers_frame(5, 0, ":status=200|"));
    server_sends_data(5, 0, "some");
    rig_server_sends(first, number_frame(NGHTTP2_RST_STREAM, 5, NGHTTP2_NO_ERROR));
    assert_int_equal(rig.client.then, WRITE_CUT);
    rig_close();

    begin(http1_serve);
    client_says(GET);
    rig_server_sends(first, BYTES_LITERAL("HTTP/1.1 400 Bad Request\r\n\r\n"));
    assert_memory_equal(rig.client.got.text, "HTTP/1.1 502", 12);
    assert_int_equal(first->failures, 1);
    rig_close();

    begin_with_used_connection();
    client_says(GET);
    rig_wait(10100);
    assert_memory_equal(rig.client.got.text, "HTTP/1.1 504", 12);
    assert_int_equal(first->fate, FATE_CLOSED);
    rig_close();
}

static void test_a_stalled_client_is_not_held_against_the_server(void **state UNUSED) {
    for (int closes = 0; closes <= 1; closes++) {
        begin(http1_serve);
        client_says(POST_HEAD "Expect: 100-continue\r\n\r\n");
        rig_server_greets(first);
        if (closes)
            rig_server_ends(first, UPSTREAM_CLOSED);
        rig_wait(10100);
        assert_memory_equal(rig.client.got.text, closes ? "HTTP/1.1 502" : "HTTP/1.1 504", 12);
        assert_int_equal(first->failures, 0);
        rig_close();
    }
}

static void test_flow_control_reaches_from_end_to_end(void **state UNUSED) {
    begin_with_used_connection();
    client_says("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 98304\r\n\r\n");
    for (unsigned i = 0; i < 5; i++)
        rig_client_sends(bytes_of(zeroes, sizeof zeroes), false);
    assert_int_equal(transcribe(&first->got)->content[3], 65535);
    assert_true(rig.client.paused);
    rig_server_sends(first, number_frame(NGHTTP2_WINDOW_UPDATE, 0, 1 << 20));
    rig_server_sends(first, number_frame(NGHTTP2_WINDOW_UPDATE, 3, 1 << 20));
    assert_false(rig.client.paused);
    rig_client_sends(bytes_of(zeroes, sizeof zeroes), false);
    assert_int_equal(transcribe(&first->got)->content[3], 98304);

    rig_server_sends(first, headers_frame(3, 0, ":status=200|"));
    rig.client.room = 0;
    for (unsigned i = 0; i < 8; i++)
        rig_server_sends(first, frame(NGHTTP2_DATA, 0, 3, bytes_of(zeroes, sizeof zeroes)));
    assert_int_equal(transcribe(&first->got)->credit[3], 0);
    rig_client_reads();
    assert_int_equal(transcribe(&first->got)->credit[3], 8 * sizeof zeroes);

    rig.client.room = 0;
    server_sends_data(3, END_STREAM, "end");
    server_closes(); /* a complete response does not need its connection */
    rig_client_reads();
    assert_int_equal(rig.client.then, WRITE_REST);
    rig_close();
}

static void test_a_reset_reaches_the_client_as_far_as_it_means_something(void **state UNUSED) {
    static const struct {
        uint32_t code;
        const char *out;
    } rows[] = { { NGHTTP2_CANCEL, "RST 1 CANCEL\n" },
                 { NGHTTP2_ENHANCE_YOUR_CALM, "RST 1 ENHANCE_YOUR_CALM\n" },
                 { NGHTTP2_PROTOCOL_ERROR, ":status=502" },
                 { NGHTTP2_REFUSED_STREAM, "RST 1 REFUSED_STREAM\n" } };
    for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
        begin(http2_serve);
        rig_client_sends(headers_frame(1, END_STREAM, CALL "content-type=application/grpc|"), false);
        rig_server_greets(first);
        for (uint32_t id = 1; id < 20 && !*transcribe(&rig.client.got)->text; id += 2)
            rig_server_sends(first, number_frame(NGHTTP2_RST_STREAM, id, rows[i].code));
        expect_frames(&rig.client.got, rows[i].out);
        rig_close();
    }
}

static void test_an_unsafe_request_is_not_tried_again_without_a_link(void **state UNUSED) {
    for (int unlinked = 0; unlinked <= 1; unlinked++) {
        begin(http2_serve);
        rig_client_sends(headers_frame(1, END_STREAM, CALL), false);
        rig_server_greets(first);
        rig.client.unlinked = unlinked;
        size_t writes = first->got.writes;
        rig_server_sends(first, number_frame(NGHTTP2_RST_STREAM, 1, NGHTTP2_REFUSED_STREAM));
        assert_int_equal(first->got.writes == writes && rig.server_count == 1, unlinked);
        rig_close();
    }
}

static void test_an_untidy_head_is_passed_on_clean(void **state UNUSED) {
    static uint8_t block[100];
    struct bytes whole =
        bytes_after(headers_frame(1, 0, ":status=200|grpc-message= no such user: |grpc-status=5|"), 9);
    bytes_copy(block, whole);
    begin(http2_serve);
    rig_client_sends(headers_frame(1, END_STREAM, CALL), false);
    rig_server_greets(first);
    assert_true(whole.len > 45);
    for (size_t i = 0; i < whole.len; i++)
        rig_server_sends(first, frame(i == 0 ? NGHTTP2_HEADERS : NGHTTP2_CONTINUATION,
                                      i == 0               ? END_STREAM
                                      : i + 1 == whole.len ? END_HEADERS
                                                           : 0,
                                      1, bytes_of(block + i, 1)));
    assert_string_equal(transcribe(&rig.client.got)->text,
                        "HEADERS 1 END :status=200|grpc-message=no such user:|grpc-status=5|\n");
    rig_close();
}

static void test_never_indexed_fields_stay_so_both_ways(void **state UNUSED) {
#define LONG "a cookie that is long enough to be indexed"
    begin(http2_serve);
    rig_client_sends(frame(NGHTTP2_HEADERS, END_HEADERS | END_STREAM, 1,
                           BYTES_LITERAL("\x82\x87\x14\2/p\x11\1a\x10\1k\1v\0\1l\1w\0\6cookie\x2a" LONG
                                         "\x10\6cookie\1c")),
                     false);
    expect_frames(&first->got, "!:authority=a|!:path=/p|!k=v|l=w|!cookie=" LONG "; c|");
    rig_server_greets(first);
    rig_server_sends(first,
                     frame(NGHTTP2_HEADERS, END_HEADERS | END_STREAM, 1, BYTES_LITERAL("\x88\x10\1k\1v")));
    expect_frames(&rig.client.got, ":status=200|!k=v|");
    rig_close();
}

static void test_resets_retire_a_connection_before_its_server_would_close_it(void **state UNUSED) {
    begin(http2_serve);
    rig_client_sends(headers_frame(1, END_STREAM, CALL), false);
    rig_server_greets(first);
    uint32_t id = 3;
    for (; rig.server_count == 1 && id < 1000; id += 2) {
        rig_client_sends(headers_frame(id, END_STREAM, CALL), false);
        rig_client_sends(number_frame(NGHTTP2_RST_STREAM, id, NGHTTP2_CANCEL), false);
    }
    assert_in_range(id / 2, 60, 70);
    rig_server_sends(first, headers_frame(1, END_STREAM, ":status=200|"));
    expect_frames(&rig.client.got, "HEADERS 1 END :status=200|");
    assert_int_equal(first->fate, FATE_CLOSED);
    rig_close();
}

static void test_requests_beyond_the_servers_limit_get_another_connection(void **state UNUSED) {
    begin(http2_serve);
    rig_client_sends(headers_frame(1, 0, CALL), false);
    rig_client_sends(headers_frame(3, END_STREAM, CALL), false);
    rig_server_sends(first, frame(NGHTTP2_SETTINGS, 0, 0, BYTES_LITERAL("\0\3\0\0\0\1")));
    rig_wait(600);
    assert_null(strstr(transcribe(&first->got)->text, "HEADERS 3"));
    expect_frames(&second->got, "HEADERS 1 END " CALL);
    assert_int_equal(first->failures, 0);
    rig_close();
}

static void test_a_large_head_or_trailers_share_no_connection(void **state UNUSED) {
    static char large[6000];
    char *filler = stpcpy(large, CALL "a=");
    memset(filler, 'a', 5000);
    filler[5000] = '|';
    begin(http2_serve);
    rig_client_sends(headers_frame(1, 0, CALL), false);
    rig_server_greets(first);
    rig_client_sends(headers_frame(3, END_STREAM, large), false);
    rig_client_sends(headers_frame(5, 0, CALL "trailer=sum|"), false);
    rig_client_sends(headers_frame(7, 0, CALL), false);
    assert_int_equal(rig.server_count, 3);
    rig_client_sends(headers_frame(5, END_STREAM, "sum=1|"), false);
    rig_client_sends(headers_frame(7, END_STREAM, "sum=1|"), false);
    expect_frames(&rig.servers[2].got, "HEADERS 1 END sum=1|");
    expect_frames(&first->got, "DATA 3 END");
    rig_server_greets(second);
    rig_server_ends(second, UPSTREAM_CLOSED);
    assert_int_equal(second->failures, 0);
    rig_close();
}

static void test_a_control_byte_shares_no_connection(void **state UNUSED) {
    begin_with_used_connection();
    client_says("GET / HTTP/1.1\r\nHost: a\r\nA: a long value\twith a tab\r\n\r\n");
    rig_server_sends(first, headers_frame(3, END_STREAM, ":status=200|"));
    assert_int_equal(rig.server_count, 1);
    rig_close();

    begin(http2_serve);
    rig_client_sends(headers_frame(1, END_STREAM, CALL), false);
    rig_server_greets(first);
    rig_client_sends(headers_frame(3, END_STREAM, CALL "a=a long value with \1 in it|"), false);
    assert_int_equal(rig.server_count, 2);
    rig_close();
}

static void test_each_allocation_may_fail(void **state UNUSED) {
    bool struck = true;
    for (unsigned successes = 0; struck; successes++) {
        begin(http1_serve);
        allocation_fail_after(successes);
        client_says(
            "POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n0\r\nA: 1\r\n\r\n");
        rig_server_greets(first);
        rig_server_sends(first, headers_frame(1, 0, ":status=200|"));
        server_sends_data(1, 0, "y");
        rig_server_sends(first, headers_frame(1, END_STREAM, "b=2|"));
        struck = allocation_fail_stop();
        if (!struck || (rig.client.then != WRITE_CUT && !strstr(rig.client.got.text, "HTTP/1.1 503")))
            assert_string_equal(
                rig.client.got.text,
                "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\ny\r\n0\r\nb: 2\r\n\r\n");
        rig_close();
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_an_http1_client_rests_with_the_last_byte),
        cmocka_unit_test(test_calls_stream_both_ways_on_one_connection),
        cmocka_unit_test(test_a_cancelled_call_is_cancelled_at_the_server),
        cmocka_unit_test(test_a_complete_request_outlives_its_client),
        cmocka_unit_test(test_only_what_is_safe_or_unprocessed_is_repeated),
        cmocka_unit_test(test_faults_of_the_server),
        cmocka_unit_test(test_a_stalled_client_is_not_held_against_the_server),
        cmocka_unit_test(test_flow_control_reaches_from_end_to_end),
        cmocka_unit_test(test_a_reset_reaches_the_client_as_far_as_it_means_something),
        cmocka_unit_test(test_an_unsafe_request_is_not_tried_again_without_a_link),
        cmocka_unit_test(test_an_untidy_head_is_passed_on_clean),
        cmocka_unit_test(test_never_indexed_fields_stay_so_both_ways),
        cmocka_unit_test(test_resets_retire_a_connection_before_its_server_would_close_it),
        cmocka_unit_test(test_requests_beyond_the_servers_limit_get_another_connection),
        cmocka_unit_test(test_a_large_head_or_trailers_share_no_connection),
        cmocka_unit_test(test_a_control_byte_shares_no_connection),
        cmocka_unit_test(test_each_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
