/* What the proxy makes of each request and response, wherever its bytes are split. */
#include "tests/unit/support/unit.h"

#include "common/base/metrics.h"
#include "dagent/proxy/message.h"
#include "dagent/proxy/syntax.h"
#include "tests/unit/support/proxy_rig.h"

#define GET "GET / HTTP/1.1\r\nHost: a\r\n"
#define POST "POST / HTTP/1.1\r\nHost: a\r\n"
#define OURS "X-Forwarded-For: 192.0.2.1\r\nX-Forwarded-Proto: https\r\n"
#define CHUNKED "Transfer-Encoding: chunked\r\n"
#define X "1\r\nx\r\n0\r\n\r\n"
#define OK "HTTP/1.1 200 OK\r\n"

static const struct config *config;

static void begin(void) {
    rig_open(config_ref(config));
    assert_true(http1_serve(&rig.client));
}

static void client_sends_split(struct bytes data, size_t at) {
    rig_client_sends(bytes_first(data, at), false);
    rig_client_sends(bytes_after(data, at), false);
}

static void expect_text(const char *name, size_t split, const struct tape *got, const char *want) {
    if (strcmp(got->text, want) != 0)
        fail_msg("%s, split at %zu: got\n%s", name, split, got->text);
}

/* Chunks hold one byte each, so that a split cannot change how they are framed again. */
static void test_requests_that_pass(void **state UNUSED) {
    static const struct {
        const char *name, *in, *out;
    } rows[] = {
        { "plain", GET "Accept:  */* \t\r\nEmpty:\r\n\r\n", GET "Accept: */*\r\nEmpty: \r\n" OURS "\r\n" },
        { "empty lines first", "\r\n\n" GET "\r\n", GET OURS "\r\n" },
        { "typed by hand", "GET / HTTP/1.1\nhost:a\n\n", GET OURS "\r\n" },
        { "later minor version", "GET / HTTP/1.7\r\nHost: a\r\n\r\n", GET OURS "\r\n" },
        { "bytes above ASCII", "GET /\xc3\xa9 HTTP/1.1\r\nHost: a\r\nN: 12345678\xff\t9\r\n\r\n",
          "GET /\xc3\xa9 HTTP/1.1\r\nHost: a\r\nN: 12345678\xff\t9\r\n" OURS "\r\n" },
        { "length", POST "content-length: 003\r\n\r\nabc", POST OURS "Content-Length: 3\r\n\r\nabc" },
        { "chunk", POST "Transfer-Encoding: Chunked\r\n\r\n01 ;a=\"b\"\r\nx\r\n0;c\r\n\r\n",
          POST OURS CHUNKED "\r\n1\r\nx\r\n0\r\n\r\n" },
        { "trailers", POST CHUNKED "\r\n0\r\nSum: 1\r\nHost: b\r\nContent-Length: 1\r\nX-Real-IP: c\r\n\r\n",
          POST OURS CHUNKED "\r\n0\r\nSum: 1\r\n\r\n" },
        { "hop-by-hop",
          GET "A: 1\r\nConnection: a, close\r\nKeep-Alive: 1\r\nProxy-Connection: x\r\nB: 2\r\n\r\n",
          GET "B: 2\r\n" OURS "\r\n" },
        { "Connection names what must stay",
          POST "Connection: host, content-length, x-forwarded-for\r\nContent-Length: 1\r\n\r\nx",
          POST OURS "Content-Length: 1\r\n\r\nx" },
        { "TE", GET "TE: gzip, trailers\r\n\r\n", GET OURS "Connection: TE\r\nTE: trailers\r\n\r\n" },
        { "lookalikes of framing", GET "Transfer_Encoding: chunked\r\nContent.Length: 5\r\n\r\n",
          GET OURS "\r\n" },
        { "claims",
          GET "X-Forwarded-For: 1\r\nx_forwarded_for: 1\r\nX-FORWARDED-HOST: 1\r\nForwarded: for=1\r\n"
              "X-Real-IP: 1\r\nX.Real_IP: 1\r\nX-SSL-Client-CN: 1\r\nX_SSL_Client_Verify: 1\r\n"
              "X-Forwarded-Proto: http\r\nClient-Cert: 1\r\nX-Request-Id: 7\r\n\r\n",
          GET "X-Request-Id: 7\r\n" OURS "\r\n" },
        { "absolute", "GET HTTPS://b:1/p?q HTTP/1.1\r\nHost: a\r\n\r\n",
          "GET /p?q HTTP/1.1\r\nHost: b:1\r\n" OURS "\r\n" },
        { "absolute without a path", "GET http://a?q HTTP/1.1\r\nHost: a\r\n\r\n",
          "GET /?q HTTP/1.1\r\nHost: a\r\n" OURS "\r\n" },
        { "asterisk", "OPTIONS * HTTP/1.1\r\nHost: [::1]:1\r\n\r\n",
          "OPTIONS * HTTP/1.1\r\nHost: [::1]:1\r\n" OURS "\r\n" },
        { "HTTP/1.0", "GET / HTTP/1.0\r\nExpect: 100-continue\r\nConnection: upgrade\r\nUpgrade: x\r\n\r\n",
          "GET / HTTP/1.1\r\nHost: a.test\r\n" OURS "\r\n" },
        { "upgrade", GET "Connection: keep-alive, Upgrade\r\nUpgrade: websocket\r\n\r\n",
          GET OURS "Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n" },
        { "upgrade with a body", POST "Connection: Upgrade\r\nUpgrade: tcp\r\nContent-Length: 1\r\n\r\nx",
          POST OURS "Content-Length: 1\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n\r\nx" },
        { "equal lengths", POST "Content-Length: 1, 01\r\nContent-Length: 1\r\n\r\nx",
          POST OURS "Content-Length: 1\r\n\r\nx" },
        { "folded", GET "A: 1 \r\n\t b\r\n c\r\nB:\r\n d\r\n\r\n", GET "A: 1 b c\r\nB: d\r\n" OURS "\r\n" },
        { "control bytes", GET "A: 1\x01\x7f 2\r\n\r\n", GET "A: 1\x01\x7f 2\r\n" OURS "\r\n" },
        { "more blanks", "GET  /\t HTTP/1.1 \r\nHost: a\r\n\r\n", GET OURS "\r\n" },
        { "empty host", "GET / HTTP/1.1\r\nHost:\r\n\r\n", "GET / HTTP/1.1\r\nHost: a.test\r\n" OURS "\r\n" },
        { "upgrade to h2c", GET "Connection: Upgrade\r\nUpgrade: x, H2C\r\nHTTP2-Settings: A\r\n\r\n",
          GET OURS "\r\n" },
    };
    for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
        for (size_t split = 0; split < strlen(rows[i].in); split++) {
            begin();
            client_sends_split(bytes_of_text(rows[i].in), split);
            expect_text(rows[i].name, split, &rig.client.got, "");
            expect_text(rows[i].name, split, &rig.servers[0].got, rows[i].out);
            rig_close();
        }
    }
}

static void expect_refusal(const char *name, struct bytes in, size_t split, unsigned status) {
    begin();
    client_sends_split(in, split);
    char line[32];
    snprintf(line, sizeof line, "HTTP/1.1 %u ", status);
    if (strncmp(rig.client.got.text, line, strlen(line)) != 0 || rig.client.then != WRITE_CLOSE ||
        !strstr(rig.client.got.text, "Connection: close"))
        fail_msg("%s, split at %zu: got\n%s", name, split, rig.client.got.text);
    bool head_was_sound = memmem(in.at, in.len, POST CHUNKED "\r\n", sizeof(POST CHUNKED "\r\n") - 1);
    if (rig.server_count > 0 && !(head_was_sound && split > 0 && rig.servers[0].fate == FATE_ABORTED))
        fail_msg("%s, split at %zu: it reached the backend", name, split);
    rig_close();
}

#define ROW(name, text, status) \
    { name, { (const uint8_t *)(text), sizeof(text) - 1 }, status }

static void test_requests_that_are_refused(void **state UNUSED) {
    static const struct {
        const char *name;
        struct bytes in;
        unsigned status;
    } rows[] = {
        ROW("length and chunks", POST "Content-Length: 5\r\n" CHUNKED "\r\n0\r\n\r\n", 400),
        ROW("two lengths", POST "Content-Length: 1\r\nContent-Length: 2\r\n\r\nab", 400),
        ROW("signed length", POST "Content-Length: +1\r\n\r\na", 400),
        ROW("empty length", POST "Content-Length:\r\n\r\n", 400),
        ROW("length that wraps", POST "Content-Length: 18446744073709551617\r\n\r\na", 400),
        ROW("chunked twice", POST CHUNKED CHUNKED "\r\n0\r\n\r\n", 400),
        ROW("chunked not last", POST "Transfer-Encoding: chunked, gzip\r\n\r\n", 400),
        ROW("not chunked", POST "Transfer-Encoding: xchunked\r\n\r\n", 400),
        ROW("empty coding", POST "Transfer-Encoding:\r\n" CHUNKED "\r\n", 400),
        ROW("stray comma", POST "Transfer-Encoding: ,chunked\r\n\r\n", 400),
        ROW("other coding", POST "Transfer-Encoding: gzip, chunked\r\n\r\n", 501),
        ROW("chunks in HTTP/1.0", "POST / HTTP/1.0\r\n" CHUNKED "\r\n0\r\n\r\n", 400),
        ROW("blank before colon", POST "Content-Length : 1\r\n\r\na", 400),
        ROW("folded coding", POST "Transfer-Encoding:\r\n chunked\r\n\r\n0\r\n\r\n", 400),
        ROW("length within a fold", POST "A: 1\r\n Content-Length: 1\r\n\r\na", 400),
        ROW("blank fold", GET "A: 1\r\n \r\nB: 2\r\n\r\n", 400),
        ROW("fold of nothing", "GET / HTTP/1.1\r\n Host: a\r\n\r\n", 400),
        ROW("list of two lengths", POST "Content-Length: 1, 2\r\n\r\na", 400),
        ROW("control before chunked", POST "Transfer-Encoding: \vchunked\r\n\r\n0\r\n\r\n", 400),
        ROW("blank in target", "GET /a b HTTP/1.1\r\nHost: a\r\n\r\n", 400),
        ROW("no name", GET ": 1\r\n\r\n", 400),
        ROW("no colon", GET "A\r\n\r\n", 400),
        ROW("bare CR", GET "A: 1\rB: 2\r\n\r\n", 400),
        ROW("mixed line ends", GET "A: 1\nB: 2\r\n\r\n", 400),
        ROW("NUL in a value", GET "A: 123456789\0\r\n\r\n", 400),
        ROW("no host", "GET / HTTP/1.1\r\n\r\n", 400),
        ROW("two hosts", GET "Host: a\r\n\r\n", 400),
        ROW("list of hosts", "GET / HTTP/1.1\r\nHost: a,b\r\n\r\n", 400),
        ROW("escape in host", "GET / HTTP/1.1\r\nHost: %61\r\n\r\n", 400),
        ROW("empty label", "GET / HTTP/1.1\r\nHost: a..\r\n\r\n", 400),
        ROW("bad port", "GET / HTTP/1.1\r\nHost: a:1@b\r\n\r\n", 400),
        ROW("user in target", "GET http://a@b/ HTTP/1.1\r\nHost: a\r\n\r\n", 400),
        ROW("other scheme", "GET ftp://a/ HTTP/1.1\r\nHost: a\r\n\r\n", 400),
        ROW("relative target", "GET a HTTP/1.1\r\nHost: a\r\n\r\n", 400),
        ROW("asterisk", "GET * HTTP/1.1\r\nHost: a\r\n\r\n", 400),
        ROW("fragment", "GET /#a HTTP/1.1\r\nHost: a\r\n\r\n", 400),
        ROW("HTTP/0.9", "GET /\r\n\r\n", 400),
        ROW("HTTP/2 without ALPN", "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", 505),
        ROW("CONNECT", "CONNECT a:1 HTTP/1.1\r\nHost: a:1\r\n\r\n", 501),
        ROW("prefixed size", POST CHUNKED "\r\n0x1\r\na\r\n0\r\n\r\n", 400),
        ROW("no size", POST CHUNKED "\r\n;a\r\n\r\n", 400),
        ROW("size that wraps", POST CHUNKED "\r\n10000000000000000\r\n\r\n", 400),
        ROW("size ended by LF", POST CHUNKED "\r\n1\na\r\n0\r\n\r\n", 400),
        ROW("CR in an extension", POST CHUNKED "\r\n1;a\rb\r\na\r\n0\r\n\r\n", 400),
        ROW("overlong chunk", POST CHUNKED "\r\n1\r\nab\r\n0\r\n\r\n", 400),
        ROW("chunk ended by LF", POST CHUNKED "\r\n1\r\na\n0\r\n\r\n", 400),
        ROW("trailers ended by LF", POST CHUNKED "\r\n0\r\n\n", 400),
        ROW("request as a trailer", POST CHUNKED "\r\n0\r\n" GET "\r\n", 400),
    };
    for (size_t i = 0; i < ARRAY_LEN(rows); i++)
        for (size_t split = 0; split < rows[i].in.len; split++)
            expect_refusal(rows[i].name, rows[i].in, split, rows[i].status);
}

static void test_limits_hold_to_the_byte(void **state UNUSED) {
    static const struct {
        const char *name, *start, *filler, *end;
        size_t max;
        unsigned status;
    } rows[] = {
        { "head", GET "A: ", "a", "\r\n\r\n", 8192 - sizeof(GET "A: \r\n\r\n") + 1, 431 },
        { "fields", GET, "A:\r\n", "\r\n", (8192 - sizeof(GET "\r\n") + 1) / 4, 431 },
        { "options", GET "Connection: ", "a,", "\r\n\r\n", 32, 400 },
        { "chunk line", POST CHUNKED "\r\n0;", "a", "\r\n\r\n", 4092, 400 },
        { "trailers", POST CHUNKED "\r\n0\r\nA:", "a", "\r\n\r\n", 8192 - 6, 431 },
    };
    static char text[16384];
    for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
        char *end = stpcpy(text, rows[i].start);
        for (size_t n = 0; n < rows[i].max; n++)
            end = stpcpy(end, rows[i].filler);
        stpcpy(end, rows[i].end);
        begin();
        for (const char *at = text; *at; at++)
            rig_client_sends(bytes_of(at, 1), false);
        expect_text(rows[i].name, 1, &rig.client.got, "");
        assert_int_equal(rig.server_count, 1);
        rig_close();
        stpcpy(stpcpy(end, rows[i].filler), rows[i].end);
        for (size_t split = 0; split < strlen(text); split += 61) {
            int64_t refusals = metrics_total("cssl_limit_refusals_total");
            expect_refusal(rows[i].name, bytes_of_text(text), split, rows[i].status);
            assert_int_equal(metrics_total("cssl_limit_refusals_total"), refusals + 1);
        }
    }
    memset(stpcpy(text, "GET /"), 'a', 8192);
    expect_refusal("target", bytes_of(text, 8197), 100, 414);
}

static void test_responses(void **state UNUSED) {
    static const char get[] = GET "\r\n", head[] = "HEAD / HTTP/1.1\r\nHost: a\r\n\r\n";
    static const char old[] = "GET / HTTP/1.0\r\nConnection: keep-alive\r\n\r\n";
    static const struct {
        const char *name, *request, *in, *out;
        enum write_end then;
        enum fate fate;
    } rows[] = {
        { "length", get, OK "content-length:2\r\nA: 1\r\nA: 2\r\n\r\nhi",
          OK "A: 1\r\nA: 2\r\nContent-Length: 2\r\n\r\nhi", WRITE_REST, FATE_POOLED },
        { "sloppy", get, "HTTP/1.1 200\nA : 1\r\nContent-Length: 0\nContent-Length: 0\n\n",
          "HTTP/1.1 200 \r\nA: 1\r\nContent-Length: 0\r\n\r\n", WRITE_REST, FATE_POOLED },
        { "chunks and trailers", get, OK CHUNKED "\r\n1;e\r\nx\r\n0\r\nSum: 1\r\n\r\n",
          OK CHUNKED "\r\n1\r\nx\r\n0\r\nSum: 1\r\n\r\n", WRITE_REST, FATE_POOLED },
        { "server closes", get,
          OK "Connection: close, a\r\nA: 1\r\nKeep-Alive: 1\r\nContent-Length: 0\r\n\r\n",
          OK "Content-Length: 0\r\n\r\n", WRITE_REST, FATE_CLOSED },
        { "HTTP/1.0 server", get, "HTTP/1.0 200 OK\r\nContent-Length: 0\r\n\r\n",
          OK "Content-Length: 0\r\n\r\n", WRITE_REST, FATE_CLOSED },
        { "ended by closing", get, OK "\r\nx", OK CHUNKED "\r\n1\r\nx\r\n0\r\n\r\n", WRITE_REST,
          FATE_CLOSED },
        { "old client, ended by closing", old, OK "\r\nall", OK "Connection: close\r\n\r\nall", WRITE_CLOSE,
          FATE_CLOSED },
        { "chunks and a length", get, OK "Content-Length: 5\r\n" CHUNKED "\r\n" X, OK CHUNKED "\r\n" X,
          WRITE_REST, FATE_CLOSED },
        { "chunks and a bad length", get, OK CHUNKED "Content-Length: x\r\n\r\n" X, OK CHUNKED "\r\n" X,
          WRITE_REST, FATE_CLOSED },
        { "chunked twice", get, OK CHUNKED CHUNKED "\r\n" X, OK CHUNKED "\r\n" X, WRITE_REST, FATE_CLOSED },
        { "chunks in HTTP/1.0", get, "HTTP/1.0 200 OK\r\nConnection: keep-alive\r\n" CHUNKED "\r\n" X,
          OK CHUNKED "\r\n" X, WRITE_REST, FATE_CLOSED },
        { "identity", get, OK "Transfer-Encoding: identity\r\nContent-Length: 1\r\n\r\nx",
          OK "Content-Length: 1\r\n\r\nx", WRITE_REST, FATE_CLOSED },
        { "HEAD with two lengths", head, OK "Content-Length: 1\r\nContent-Length: 2\r\n\r\n", OK "\r\n",
          WRITE_REST, FATE_CLOSED },
        { "304 with odd framing", get,
          "HTTP/1.1 304 N\r\nContent-Length: -1\r\nTransfer-Encoding: gzip\r\n\r\n", "HTTP/1.1 304 N\r\n\r\n",
          WRITE_REST, FATE_CLOSED },
        { "untidy lines", get,
          "\r\nHTTP/1.1  200  OK\r\nA: 1\r\n b\r\nX/Y: 1\r\n c\r\nno colon\r\nContent-Length: 0\r\n\r\n",
          OK "A: 1 b\r\nContent-Length: 0\r\n\r\n", WRITE_REST, FATE_POOLED },
        { "trailers ended by LF", get, OK CHUNKED "\r\n1\r\nx\r\n0\r\n\n", OK CHUNKED "\r\n" X, WRITE_REST,
          FATE_POOLED },
        { "client closes", GET "Connection: close\r\n\r\n", OK "Content-Length: 0\r\n\r\n",
          OK "Content-Length: 0\r\nConnection: close\r\n\r\n", WRITE_CLOSE, FATE_POOLED },
        { "HEAD", head, OK "Content-Length: 9\r\n\r\n", OK "Content-Length: 9\r\n\r\n", WRITE_REST,
          FATE_POOLED },
        { "HEAD of chunks", head, OK CHUNKED "\r\n", OK "\r\n", WRITE_REST, FATE_POOLED },
        { "304", get, "HTTP/1.1 304 N\r\nContent-Length: 9\r\n\r\n",
          "HTTP/1.1 304 N\r\nContent-Length: 9\r\n\r\n", WRITE_REST, FATE_POOLED },
        { "204 with a length", get, "HTTP/1.1 204 N\r\nContent-Length: 9\r\n\r\n", "HTTP/1.1 204 N\r\n\r\n",
          WRITE_REST, FATE_CLOSED },
        { "interim", get, "HTTP/1.1 103 E\r\nLink: a\r\n\r\nHTTP/1.1 204 N\r\n\r\n",
          "HTTP/1.1 103 E\r\nLink: a\r\n\r\nHTTP/1.1 204 N\r\n\r\n", WRITE_REST, FATE_POOLED },
        { "old client, kept alive", old, "HTTP/1.1 103 E\r\n\r\n" OK "Content-Length: 0\r\n\r\n",
          OK "Content-Length: 0\r\nConnection: keep-alive\r\n\r\n", WRITE_REST, FATE_POOLED },
        { "old client, chunks", old, OK CHUNKED "\r\n2\r\nab\r\n1\r\nc\r\n0\r\nSum: 1\r\n\r\n",
          OK "Connection: close\r\n\r\nabc", WRITE_CLOSE, FATE_POOLED },
        { "short body", get, OK "Content-Length: 3\r\n\r\nab", OK "Content-Length: 3\r\n\r\nab", WRITE_CUT,
          FATE_ABORTED },
        { "no last chunk", get, OK CHUNKED "\r\n1\r\nx\r\n", OK CHUNKED "\r\n1\r\nx\r\n", WRITE_CUT,
          FATE_ABORTED },
    };
    for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
        struct bytes in = bytes_of_text(rows[i].in);
        for (size_t split = 0; split < in.len; split++) {
            begin();
            rig_client_sends(bytes_of_text(rows[i].request), false);
            rig_server_sends(&rig.servers[0], bytes_first(in, split));
            rig_server_sends(&rig.servers[0], bytes_after(in, split));
            rig_server_ends(&rig.servers[0], UPSTREAM_CLOSED);
            expect_text(rows[i].name, split, &rig.client.got, rows[i].out);
            if (rig.client.then != rows[i].then || rig.servers[0].fate != rows[i].fate)
                fail_msg("%s, split at %zu: then %d, fate %d", rows[i].name, split, rig.client.then,
                         rig.servers[0].fate);
            rig_close();
        }
    }
}

static void test_bad_responses_give_502(void **state UNUSED) {
    static const char *const rows[] = {
        "SSH-2.0-x\r\n\r\n",
        "HTTP/2.0 200 OK\r\n\r\n",
        "HTTP/1.1 099 Low\r\n\r\n",
        "HTTP/1.1 2000 Long\r\n\r\n",
        "HTTP/1.1 101 Unasked\r\nUpgrade: x\r\n\r\n",
        OK "Content-Length: 1\r\nContent-Length: 2\r\n\r\n",
        OK "Content-Length\v: 5\r\n\r\n",
        OK "Transfer-Encoding: gzip\r\n\r\n",
        OK "Content-Length: 1\r\n 0\r\n\r\n",
        OK "A: 1\rB: 2\r\n\r\n",
    };
    for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
        struct bytes in = bytes_of_text(rows[i]);
        for (size_t split = 0; split < in.len; split++) {
            begin();
            rig_client_sends(BYTES_LITERAL(GET "\r\n"), false);
            rig_server_sends(&rig.servers[0], bytes_first(in, split));
            rig_server_sends(&rig.servers[0], bytes_after(in, split));
            if (strncmp(rig.client.got.text, "HTTP/1.1 502 ", 13) != 0 || rig.servers[0].fate != FATE_ABORTED)
                fail_msg("%s, split at %zu: got\n%s", rows[i], split, rig.client.got.text);
            assert_int_equal(rig.servers[0].failures, 1);
            rig_close();
        }
    }
}

/* Values are scanned a word at a time, where a byte may affect its neighbours. */
static void test_every_byte_at_every_place_of_a_value(void **state UNUSED) {
    static const uint8_t fillers[] = { 'a', ' ', '\t', '~', 0x80, 0xff };
    uint8_t text[20];
    for (size_t filler = 0; filler < ARRAY_LEN(fillers); filler++) {
        for (size_t i = 0; i < sizeof text * 256; i++) {
            size_t place = i / 256;
            uint8_t c = (uint8_t)i;
            memset(text, fillers[filler], sizeof text);
            text[place] = c;
            bool ends_value = c == 0 || c == '\n' || c == '\v' || c == '\f' || c == '\r';
            bool is_control = (c < ' ' && c != '\t') || c == 0x7f;
            if (span_value(bytes_of(text, sizeof text)) != (ends_value ? place : sizeof text) ||
                text_has_control(bytes_of(text, sizeof text)) != is_control)
                fail_msg("byte %u at %zu, among %u", c, place, fillers[filler]);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_requests_that_pass),
        cmocka_unit_test(test_requests_that_are_refused),
        cmocka_unit_test(test_limits_hold_to_the_byte),
        cmocka_unit_test(test_responses),
        cmocka_unit_test(test_bad_responses_give_502),
        cmocka_unit_test(test_every_byte_at_every_place_of_a_value),
    };
    config = rig_config("max_header_size = 8k", "");
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    config_unref(config);
    return failures;
}
