/* HTTP/2 clients, frame by frame, in front of HTTP/1.1 servers. */
#include "tests/unit/support/unit.h"

#include "common/base/metrics.h"
#include "tests/unit/support/http2_frames.h"

#define WHERE ":scheme=https|:authority=a|:path=/|"
#define GET ":method=GET|" WHERE
#define POST ":method=POST|" WHERE
#define OURS "X-Forwarded-For: 192.0.2.1\r\nX-Forwarded-Proto: https\r\n"
#define OK "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi"
#define OK_ON(id) "HEADERS " id " :status=200|content-length=2|\nDATA " id " END hi\n"

static struct upstream *const first = &rig.servers[0], *const second = &rig.servers[1];
static const uint8_t zeroes[600 * 1024];

static void begin(const char *listener) {
    rig_open(rig_config(listener, ""));
    assert_true(http2_serve(&rig.client));
    rig_client_greets();
}

static void client_sends(struct bytes data) {
    rig_client_sends(data, false);
}

static void client_sends_data(uint32_t stream_id, uint8_t flags, const char *text) {
    client_sends(frame(NGHTTP2_DATA, flags, stream_id, bytes_of_text(text)));
}

static void server_says(struct upstream *server, const char *text) {
    rig_server_sends(server, bytes_of_text(text));
}

static const char *client_got(void) {
    return transcribe(&rig.client.got)->text;
}

static void expect_client_got(const char *part) {
    if (!strstr(client_got(), part))
        fail_msg("no \"%s\" in\n%s", part, client_got());
}

static void test_requests_in_http1(void **state UNUSED) {
    static const struct {
        const char *fields, *content, *trailers, *out;
    } rows[] = {
        { GET "cookie=a=1|b=2|cookie=c=3|host=A|x-real-ip=1|x_forwarded_for=1|", NULL, NULL,
          "GET / HTTP/1.1\r\nHost: a\r\nb: 2\r\ncookie: a=1; c=3\r\n" OURS "\r\n" },
        { ":method=GET|:scheme=https|:path=/|host=b|transfer_encoding=chunked|", NULL, NULL,
          "GET / HTTP/1.1\r\nHost: b\r\n" OURS "\r\n" },
        { POST, NULL, NULL, "POST / HTTP/1.1\r\nHost: a\r\n" OURS "Content-Length: 0\r\n\r\n" },
        { POST "content-length=1|", "x", NULL,
          "POST / HTTP/1.1\r\nHost: a\r\n" OURS "Content-Length: 1\r\n\r\nx" },
        { GET, "x", "sum=1|x-real-ip=1|",
          "GET / HTTP/1.1\r\nHost: a\r\n" OURS
          "Transfer-Encoding: chunked\r\n\r\n1\r\nx\r\n0\r\nsum: 1\r\n\r\n" },
    };
    for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
        uint8_t room[512];
        struct writer in = writer_of(room, sizeof room);
        put_bytes(&in, headers_frame(1, rows[i].content ? 0 : END_STREAM, rows[i].fields));
        if (rows[i].content)
            put_bytes(&in, frame(NGHTTP2_DATA, rows[i].trailers ? 0 : END_STREAM, 1,
                                 bytes_of_text(rows[i].content)));
        if (rows[i].trailers)
            put_bytes(&in, headers_frame(1, END_STREAM, rows[i].trailers));
        for (size_t split = 0; split < in.len; split++) {
            begin("");
            client_sends(bytes_of(room, split));
            client_sends(bytes_of(room + split, in.len - split));
            assert_string_equal(first->got.text, rows[i].out);
            size_t writes = rig.client.got.writes;
            server_says(first, OK);
            assert_string_equal(client_got(), OK_ON("1"));
            assert_int_equal(rig.client.got.writes, writes + 1);
            assert_int_equal(first->fate, FATE_POOLED);
            rig_close();
        }
    }
}

static void test_nothing_can_change_the_framing(void **state UNUSED) {
    static const char *const rows[] = {
        GET "a=1\r\nb: 2|",
        GET "a=1\nb: 2|",
        GET "a: 1\r\nb=2|",
        GET "a b=1|",
        GET "A=1|",
        GET "cookie=a\r\nb: 2|",
        GET "transfer-encoding=chunked|",
        GET "connection=close|",
        GET "upgrade=websocket|",
        GET "te=gzip|",
        GET "host=b|",
        GET "content-length=1|",
        GET "content-length=0|content-length=1|",
        GET "content-length=-0|",
        GET ":path=/other|",
        ":method=GET / HTTP/1.1\r\nA:|" WHERE,
        ":method=GET|:scheme=https|:authority=a|:path=/ HTTP/1.0|",
        ":method=GET|:scheme=other|:authority=a|:path=http://b/|",
        ":method=GET|:scheme=https|:authority=a|:path=*|",
        ":method=GET|:scheme=https|:authority=a@b|:path=/|",
        ":method=GET|:scheme=https|:path=/|",
        ":method=CONNECT|:authority=a:1|",
        ":method=CONNECT|:protocol=websocket|" WHERE,
    };
    for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
        begin("");
        client_sends(headers_frame(1, END_STREAM, rows[i]));
        const char *got = client_got();
        if (rig.server_count > 0 || !(strstr(got, "RST 1 PROTOCOL_ERROR") || strstr(got, ":status=400") ||
                                      strstr(got, ":status=501")))
            fail_msg("%s: got\n%s", rows[i], got);
        client_sends(headers_frame(3, END_STREAM, GET));
        server_says(first, OK);
        expect_client_got(OK_ON("3"));
        rig_close();
    }
}

static void test_content_must_match_its_length(void **state UNUSED) {
    static const char *const rows[] = { "a", "abGET /" };
    for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
        begin("");
        client_sends(headers_frame(1, 0, POST "content-length=2|"));
        client_sends_data(1, END_STREAM, rows[i]);
        expect_client_got("PROTOCOL_ERROR");
        assert_null(strstr(first->got.text, "GET"));
        assert_int_equal(first->fate, FATE_ABORTED);
        rig_close();
    }
}

static void test_responses_in_http2(void **state UNUSED) {
    static const struct {
        const char *in, *out;
    } rows[] = {
        { "HTTP/1.1 103 E\r\nLink: a\r\n\r\nHTTP/1.1 204 N\r\nConnection: a\r\nA: 1\r\nUpgrade: b\r\n\r\n",
          "HEADERS 1 :status=103|link=a|\nHEADERS 1 END :status=204|\n" },
        { "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n1\r\nb\r\n0\r\nSum: 1\r\n\r\n",
          "HEADERS 1 :status=200|\nDATA 1 ab\nHEADERS 1 END sum=1|\n" },
        { "HTTP/1.0 200 OK\r\n\r\nall", "HEADERS 1 :status=200|\nDATA 1 all\nDATA 1 END \n" },
        { "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nshort",
          "HEADERS 1 :status=200|content-length=9|\nDATA 1 short\nRST 1 INTERNAL_ERROR\n" },
    };
    for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
        begin("");
        client_sends(headers_frame(1, END_STREAM, GET));
        server_says(first, rows[i].in);
        rig_server_ends(first, UPSTREAM_CLOSED);
        assert_string_equal(client_got(), rows[i].out);
        rig_close();
    }
}

static void test_a_refused_upload_is_stopped(void **state UNUSED) {
    begin("");
    client_sends(headers_frame(1, 0, POST));
    server_says(first, "HTTP/1.1 413 Large\r\nContent-Length: 0\r\n\r\n");
    assert_int_equal(first->fate, FATE_ABORTED);
    for (unsigned waited = 0; waited < 1900; waited += 100) {
        client_sends(frame(NGHTTP2_DATA, 0, 1, bytes_of(zeroes, 16384)));
        rig_wait(100);
    }
    assert_string_equal(client_got(), "HEADERS 1 END :status=413|content-length=0|\n");
    rig_wait(200);
    expect_client_got("RST 1 NO_ERROR");
    rig_close();
}

static void test_a_refused_upload_may_end_short(void **state UNUSED) {
    begin("");
    client_sends(headers_frame(1, 0, POST "content-length=9|"));
    server_says(first, "HTTP/1.1 401 No\r\nContent-Length: 2\r\n\r\n");
    client_sends_data(1, END_STREAM, "x");
    server_says(first, "no");
    assert_string_equal(client_got(), "HEADERS 1 :status=401|content-length=2|\nDATA 1 END no\n");
    assert_int_equal(first->fate, FATE_ABORTED);
    rig_close();
}

static void test_a_fast_upload_earns_a_larger_window(void **state UNUSED) {
    enum { SENT = 32 << 20 };
    begin("");
    client_sends(headers_frame(1, 0, POST));
    for (unsigned i = 0; i < SENT / 16384; i++)
        client_sends(frame(NGHTTP2_DATA, 0, 1, bytes_of(zeroes, 16384)));
    for (size_t id = 0; id < 2; id++)
        assert_in_range(transcribe(&rig.client.got)->credit[id], SENT + (1 << 20), SENT + (4 << 20));
    rig_close();
}

static void test_a_stalled_download_holds_up_nothing_else(void **state UNUSED) {
    begin("");
    client_sends(number_frame(NGHTTP2_WINDOW_UPDATE, 0, 1 << 30));
    client_sends(headers_frame(1, END_STREAM, GET));
    server_says(first, "HTTP/1.1 200 OK\r\nContent-Length: 614400\r\n\r\n");
    struct bytes rest = rig_server_sends(first, bytes_of(zeroes, sizeof zeroes));
    assert_in_range(sizeof zeroes - rest.len, 65535, 65535 + 32 * 1024);
    client_sends(headers_frame(3, END_STREAM, GET));
    server_says(second, OK);
    expect_client_got(OK_ON("3"));
    client_sends(number_frame(NGHTTP2_WINDOW_UPDATE, 1, 1 << 30));
    while (rest.len > 0) {
        rest = rig_server_sends(first, rest);
        rig_client_reads();
    }
    assert_int_equal(transcribe(&rig.client.got)->content[1], sizeof zeroes);
    expect_client_got("DATA 1 END");
    rig_close();
}

static void test_a_stalled_upload_holds_up_nothing_else(void **state UNUSED) {
    begin("");
    client_sends(headers_frame(1, 0, POST));
    client_sends(headers_frame(3, 0, POST));
    first->stalled = true;
    for (unsigned i = 0; i < 16; i++)
        client_sends(frame(NGHTTP2_DATA, 0, 1, bytes_of(zeroes, 16384)));
    for (unsigned i = 0; i < 256; i++)
        client_sends(frame(NGHTTP2_DATA, 0, 3, bytes_of(zeroes, 16384)));
    assert_string_equal(client_got(), "");
    assert_int_equal(transcribe(&rig.client.got)->credit[1], 0);
    rig_server_reads(first);
    assert_int_equal(transcribe(&rig.client.got)->credit[1], 16 * 16384);
    rig_close();
}

static void client_answers_ping(bool answers, const char *ping, unsigned timeout_ms) {
    if (answers)
        client_sends(frame(NGHTTP2_PING, NGHTTP2_FLAG_ACK, 0, bytes_of_text(ping)));
    else
        rig_wait(timeout_ms + 100);
}

static void test_goaway_takes_two_steps_and_follows_no_response(void **state UNUSED) {
    for (int answers = 0; answers < 2; answers++) {
        begin("");
        client_sends(headers_frame(1, END_STREAM, GET));
        rig.client.protocol->on_drain(rig.client.state);
        rig.client.protocol->on_drain(rig.client.state);
        rig_turn();
        server_says(first, "HTTP/1.1 204 N\r\n\r\n");
        assert_string_equal(client_got(), "PING goaway 1\n");
        client_answers_ping(answers, "goaway 1", 1000);
        client_sends(headers_frame(3, END_STREAM, POST)); /* it crosses the first GOAWAY */
        client_answers_ping(answers, "goaway 2", 5000);
        assert_false(rig.client.ended);
        server_says(first, OK);
        assert_string_equal(client_got(), "PING goaway 1\nGOAWAY 2147483647 NO_ERROR\nPING goaway 2\n"
                                          "HEADERS 1 END :status=204|\nGOAWAY 3 NO_ERROR\n" OK_ON("3"));
        assert_int_equal(rig.client.then, WRITE_CLOSE);
        rig_close();
    }
}

static void test_a_client_that_leaves(void **state UNUSED) {
    for (enum input_end end = INPUT_CLOSED; end <= INPUT_CUT; end++) {
        begin("");
        client_sends(headers_frame(1, END_STREAM, POST));
        client_sends(headers_frame(3, 0, POST));
        rig_client_ends(end);
        assert_int_equal(second->fate, FATE_ABORTED);
        server_says(first, OK);
        assert_int_equal(first->fate, end == INPUT_CUT ? FATE_CLOSED : FATE_POOLED);
        assert_int_equal(rig.client.then, end == INPUT_CUT ? WRITE_CUT : WRITE_CLOSE);
        rig_close();
    }
}

static void test_timeouts(void **state UNUSED) {
    begin("header_timeout = 1s");
    client_sends(bytes_first(headers_frame(1, END_STREAM, GET), 12));
    rig_wait(1100);
    assert_int_equal(rig.client.then, WRITE_CLOSE);
    rig_close();

    begin("stream_timeout = 3s\nidle_timeout = 1s");
    client_sends(headers_frame(1, 0, POST));
    rig_wait(2900);
    assert_string_equal(client_got(), "");
    rig_wait(200);
    assert_string_equal(client_got(), "RST 1 CANCEL\n");
    assert_int_equal(first->fate, FATE_ABORTED);
    rig_wait(2200);
    expect_client_got("GOAWAY");
    rig_close();
}

static void flood_resets(uint32_t n) {
    client_sends(headers_frame(2 * n + 1, END_STREAM, GET));
    client_sends(number_frame(NGHTTP2_RST_STREAM, 2 * n + 1, NGHTTP2_CANCEL));
    rig.server_count = 0;
}

static void flood_stream_errors(uint32_t n) {
    client_sends(headers_frame(2 * n + 1, END_STREAM, GET "connection=x|"));
}

static void flood_refused_trailers(uint32_t n) {
    uint8_t block[3000];
    memset(block, 0x80 | 16, sizeof block); /* accept-encoding, from the static table */
    client_sends(headers_frame(2 * n + 1, 0, GET "content-length=0|"));
    client_sends(frame(NGHTTP2_HEADERS, END_HEADERS | END_STREAM, 2 * n + 1, bytes_of(block, sizeof block)));
    rig.server_count = 0;
}

static void flood_resets_between_pages(uint32_t n) {
    client_sends(headers_frame(4 * n + 1, END_STREAM, GET "host=b|"));
    flood_resets(2 * n + 1);
}

static void flood_resets_after_saving(uint32_t n) {
    if (n >= 1000) {
        flood_resets(n);
        return;
    }
    client_sends(headers_frame(2 * n + 1, END_STREAM, GET));
    server_says(first, OK);
}

static void flood_pings(uint32_t n UNUSED) {
    client_sends(frame(NGHTTP2_PING, 0, 0, BYTES_LITERAL("12345678")));
}

static void flood_empty_data(uint32_t n) {
    client_sends(n == 0 ? headers_frame(1, 0, POST) : frame(NGHTTP2_DATA, 0, 1, NO_PAYLOAD));
}

static void flood_continuations(uint32_t n) {
    client_sends(frame(n == 0 ? NGHTTP2_HEADERS : NGHTTP2_CONTINUATION, 0, 1, NO_PAYLOAD));
}

static void flood_streams(uint32_t n) {
    client_sends(headers_frame(2 * n + 1, END_STREAM, GET));
}

static void flood_hpack(uint32_t n UNUSED) { /* one large entry in the table, then references to it */
    static uint8_t block[16384];
    memset(block, 'a', sizeof block);
    memcpy(block, "\x40\x01n\x7f\x81\x1e", 6);
    memset(block + 6 + 3968, 0x80 | 62, sizeof block - 6 - 3968);
    client_sends(frame(NGHTTP2_HEADERS, END_HEADERS, 1, bytes_of(block, sizeof block)));
}

static void test_floods_end_the_connection(void **state UNUSED) {
    static const struct {
        void (*send)(uint32_t);
        uint32_t min, max;
    } rows[] = { { flood_resets, 501, 501 },
                 { flood_stream_errors, 450, 501 },
                 { flood_pings, 990, 1001 },
                 { flood_empty_data, 990, 1020 },
                 { flood_continuations, 9, 9 },
                 { flood_streams, 505, 505 },
                 { flood_hpack, 1, 1 },
                 { flood_refused_trailers, 501, 501 },
                 { flood_resets_between_pages, 501, 501 },
                 { flood_resets_after_saving, 1501, 1501 } };
    for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
        begin("max_streams = 4");
        int64_t refusals = metrics_total("cssl_limit_refusals_total");
        uint32_t sent = 0;
        while (!rig.client.ended && sent < 2000)
            rows[i].send(sent++);
        if (sent < rows[i].min || sent > rows[i].max ||
            metrics_total("cssl_limit_refusals_total") == refusals)
            fail_msg("row %zu: ended after %u, or was not counted", i, sent);
        expect_client_got("GOAWAY");
        rig_close();
    }
}

static void test_a_patient_or_useful_client_stays_within_limits(void **state UNUSED) {
    begin("");
    for (uint32_t n = 0; n < 3000; n++) {
        client_sends(headers_frame(2 * n + 1, END_STREAM, GET));
        flood_pings(n);
        server_says(first, OK);
    }
    rig_close();
    assert_int_equal(rig.log_lines, 3000);
    begin("");
    for (uint32_t n = 0; n < 3000; n++) {
        flood_pings(n);
        rig_wait(50);
    }
    assert_false(rig.client.ended);
    rig_close();
}

static void test_calls_that_are_cancelled_after_their_first_message_are_no_flood(void **state UNUSED) {
    begin("");
    for (uint32_t id = 1; id < 6000; id += 2) {
        client_sends(headers_frame(id, END_STREAM, POST));
        server_says(first, "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n");
        client_sends(number_frame(NGHTTP2_RST_STREAM, id, NGHTTP2_CANCEL));
        rig.server_count = 0;
    }
    assert_false(rig.client.ended);
    rig_close();
}

static void test_a_client_that_reads_nothing_cannot_fill_our_memory(void **state UNUSED) {
    begin("max_streams = 4");
    int64_t refusals = metrics_total("cssl_limit_refusals_total");
    rig.client.room = 0;
    uint32_t sent = 0;
    while (!rig.client.ended && sent < 2000)
        client_sends(headers_frame(2 * sent++ + 1, END_STREAM, GET "host=b|"));
    assert_in_range(sent, 500, 1017);
    assert_true(metrics_total("cssl_limit_refusals_total") > refusals);
    rig_close();
}

static void test_only_size_limits_the_continuations_of_a_head(void **state UNUSED) {
    static uint8_t block[3000];
    static char fields[2000];
    char *filler = stpcpy(fields, GET "a=");
    memset(filler, 'a', 1800);
    filler[1800] = '|';
    struct bytes whole = bytes_after(headers_frame(1, 0, fields), 9);
    bytes_copy(block, whole);
    begin("");
    for (size_t i = 0; i < whole.len; i++)
        client_sends(frame(i == 0 ? NGHTTP2_HEADERS : NGHTTP2_CONTINUATION,
                           i + 1 == whole.len ? END_HEADERS : 0, 1, bytes_of(block + i, 1)));
    server_says(first, OK);
    assert_string_equal(client_got(), OK_ON("1"));
    rig_close();
}

static void test_many_large_heads_wait_for_room(void **state UNUSED) {
    static char head[60000];
    char *filler = stpcpy(head, "HTTP/1.1 204 N\r\nA: ");
    memset(filler, '~', 59000);
    strcpy(filler + 59000, "\r\n\r\n");
    struct bytes rests[RIG_SERVERS_MAX];
    begin("");
    for (uint32_t i = 0; i < RIG_SERVERS_MAX; i++) {
        client_sends(headers_frame(2 * i + 1, END_STREAM, GET));
        rests[i] = bytes_of_text(head);
    }
    for (unsigned round = 0; round < RIG_SERVERS_MAX; round++) {
        rig.client.room = 0;
        for (size_t i = 0; i < RIG_SERVERS_MAX; i++)
            rests[i] = rig_server_sends(&rig.servers[i], rests[i]);
        assert_true(round > 0 || rests[RIG_SERVERS_MAX - 1].len > 0);
        rig.client.room = 20000;
        rig.client.protocol->on_room(rig.client.state);
        rig_turn();
        rig_client_reads();
    }
    assert_int_equal(rig.log_lines, RIG_SERVERS_MAX);
    assert_true(rig.client.got.len > RIG_SERVERS_MAX * 59000);
    rig_close();
}

static void test_a_half_closed_client_is_probed_and_served(void **state UNUSED) {
    begin("");
    client_sends(headers_frame(1, END_STREAM, GET));
    rig_client_ends(INPUT_FIN);
    assert_string_equal(client_got(), "PING reading?\n");
    rig_wait(20000);
    server_says(first, OK);
    expect_client_got(OK_ON("1"));
    assert_int_equal(rig.client.then, WRITE_CLOSE);
    rig_close();

    begin(""); /* it can give no more credit */
    client_sends(headers_frame(1, END_STREAM, GET));
    rig_client_ends(INPUT_FIN);
    server_says(first, "HTTP/1.1 200 OK\r\nContent-Length: 614400\r\n\r\n");
    rig_server_sends(first, bytes_of(zeroes, sizeof zeroes));
    rig_wait(1100);
    expect_client_got("RST 1 CANCEL");
    assert_int_equal(first->fate, FATE_ABORTED);
    rig_close();
}

static void test_heads_of_many_tiny_fields_cannot_fill_our_memory(void **state UNUSED) {
    static const char start[] = "\x83\x87\x84\1\1a\x40\1a\0"; /* a POST, and a field for the table */
    uint8_t block[12000];
    memset(block, 0xbe, sizeof block); /* each byte repeats that field */
    memcpy(block, start, sizeof start - 1);
    begin("buffer_request = 1k");
    for (uint32_t id = 1; id < 40; id += 2)
        client_sends(frame(NGHTTP2_HEADERS, END_HEADERS, id, bytes_of(block, sizeof block)));
    expect_client_got("RST 39 REFUSED_STREAM");
    assert_null(strstr(client_got(), "RST 19 "));
    client_sends(number_frame(NGHTTP2_RST_STREAM, 1, NGHTTP2_CANCEL));
    client_sends(frame(NGHTTP2_HEADERS, END_HEADERS, 41, bytes_of(block, sizeof block)));
    assert_null(strstr(client_got(), "RST 41 "));
    rig_close();
}

static void test_a_large_head_gets_431(void **state UNUSED) {
    static char fields[10000];
    char *filler = stpcpy(fields, GET "a=");
    memset(filler, 'a', 9000);
    filler[9000] = '|';
    begin("max_header_size = 8k");
    client_sends(headers_frame(1, END_STREAM, fields));
    expect_client_got(":status=431");
    assert_false(rig.client.ended);
    rig_close();
}

static void test_each_allocation_may_fail(void **state UNUSED) {
    bool struck = true;
    for (unsigned successes = 0; struck; successes++) {
        rig_open(rig_config("", ""));
        allocation_fail_after(successes);
        bool served = http2_serve(&rig.client);
        rig_client_greets();
        client_sends(headers_frame(1, 0, POST "cookie=a|"));
        client_sends(headers_frame(1, END_STREAM, "sum=1|"));
        server_says(first,
                    "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\nSum: 1\r\n\r\n");
        struck = allocation_fail_stop();
        if (!struck || (served && rig.client.then != WRITE_CUT && !strstr(client_got(), "RST 1") &&
                        !strstr(client_got(), ":status=503")))
            assert_string_equal(client_got(), "HEADERS 1 :status=200|\nDATA 1 a\nHEADERS 1 END sum=1|\n");
        rig_close();
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_requests_in_http1),
        cmocka_unit_test(test_nothing_can_change_the_framing),
        cmocka_unit_test(test_content_must_match_its_length),
        cmocka_unit_test(test_responses_in_http2),
        cmocka_unit_test(test_a_refused_upload_is_stopped),
        cmocka_unit_test(test_a_stalled_download_holds_up_nothing_else),
        cmocka_unit_test(test_a_stalled_upload_holds_up_nothing_else),
        cmocka_unit_test(test_goaway_takes_two_steps_and_follows_no_response),
        cmocka_unit_test(test_a_client_that_leaves),
        cmocka_unit_test(test_timeouts),
        cmocka_unit_test(test_floods_end_the_connection),
        cmocka_unit_test(test_a_patient_or_useful_client_stays_within_limits),
        cmocka_unit_test(test_a_refused_upload_may_end_short),
        cmocka_unit_test(test_a_fast_upload_earns_a_larger_window),
        cmocka_unit_test(test_calls_that_are_cancelled_after_their_first_message_are_no_flood),
        cmocka_unit_test(test_a_client_that_reads_nothing_cannot_fill_our_memory),
        cmocka_unit_test(test_only_size_limits_the_continuations_of_a_head),
        cmocka_unit_test(test_many_large_heads_wait_for_room),
        cmocka_unit_test(test_a_half_closed_client_is_probed_and_served),
        cmocka_unit_test(test_heads_of_many_tiny_fields_cannot_fill_our_memory),
        cmocka_unit_test(test_a_large_head_gets_431),
        cmocka_unit_test(test_each_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
