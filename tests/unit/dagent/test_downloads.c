/* HTTP/1 downloads that another DAgent continues. */
#include "tests/unit/support/unit.h"

#include "tests/unit/support/proxy_rig.h"

#define GET "GET /f HTTP/1.1\r\nHost: a\r\n\r\n"
#define OK "HTTP/1.1 200 OK\r\n"
#define PART "HTTP/1.1 206 P\r\n"
#define TAG "ETag: \"1\"\r\n"
#define TEN "Content-Length: 10\r\n\r\n"
#define WHOLE OK TAG TEN "0123456789"
#define SIX "Content-Length: 6\r\n\r\n456789"
#define REST PART TAG "Content-Range: bytes 4-9/10\r\n" SIX

static struct upstream *const first = &rig.servers[0], *const second = &rig.servers[1];

static void server_says(struct upstream *server, const char *text) {
    rig_server_sends(server, bytes_of_text(text));
}

static void begin(const char *request, const char *response) {
    rig_open(rig_config("", ""));
    rig.gagent.keeps_checkpoints = true;
    assert_true(http1_serve(&rig.client));
    rig_client_sends(bytes_of_text(request), false);
    server_says(first, response);
}

static void fail_over(size_t piece, bool may_repeat) {
    rig_crash();
    assert_true(rig_resume(http1_serve, may_repeat));
    while (rig_replay(piece))
        ;
}

static void test_which_responses_can_be_continued(void **state UNUSED) {
    static const struct {
        const char *request, *response;
        bool can;
    } rows[] = {
        { GET, OK TAG TEN, true },
        { GET, PART TAG "Content-Range: bytes 5-14/20\r\n" TEN, true },
        { GET, OK TEN, false },
        { GET, OK "ETag: W/\"1\"\r\n" TEN, false },
        { GET, OK "ETag: 1\r\n" TEN, false },
        { GET, OK TAG "ETag: \"2\"\r\n" TEN, false },
        { GET, OK "Last-Modified: Thu, 01 Jan 2026 00:00:00 GMT\r\n" TEN, false },
        { GET, OK TAG "Transfer-Encoding: chunked\r\n\r\n", false },
        { GET, "HTTP/1.1 404 N\r\n" TAG TEN, false },
        { GET, PART TAG "Content-Type: multipart/byteranges; boundary=a\r\n" TEN, false },
        { GET, PART TAG "Content-Range: bytes 5-14/*\r\n" TEN, false },
        { GET, PART TAG "Content-Range: bytes 5-15/20\r\n" TEN, false },
        { "POST /f HTTP/1.1\r\nHost: a\r\n\r\n", OK TAG TEN, false },
        { "GET /f HTTP/1.1\r\nHost: a\r\nContent-Length: 1\r\n\r\nx", OK TAG TEN, false },
    };
    for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
        begin(rows[i].request, rows[i].response);
        if (rig.gagent.exact != rows[i].can)
            fail_msg("wrong for %s", rows[i].response);
        rig_close();
    }
}

static void test_the_client_gets_the_same_bytes_or_a_cut(void **state UNUSED) {
    static const struct {
        const char *answer;
        bool continues;
    } rows[] = {
        { REST, true },
        { "HTTP/1.1 103 E\r\n\r\n" REST, true },
        { WHOLE, true },
        { PART TAG
          "Content-Range: bytes 4-9/10\r\nTransfer-Encoding: chunked\r\n\r\n6\r\n456789\r\n0\r\n\r\n",
          true },
        { PART TAG "Content-Range: bytes 4-9/10\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n", false },
        { PART TAG "Content-Range: bytes 3-8/10\r\n" SIX, false },
        { PART TAG "Content-Range: bytes 4-9/11\r\n" SIX, false },
        { PART TAG "Content-Range: bytes 4-8/10\r\nContent-Length: 5\r\n\r\n45678", false },
        { PART TAG "Content-Encoding: br\r\nContent-Range: bytes 4-9/10\r\n" SIX, false },
        { PART "ETag: \"2\"\r\nContent-Range: bytes 4-9/10\r\n" SIX, false },
        { PART "Content-Range: bytes 4-9/10\r\n" SIX, false },
        { OK TAG SIX, false },
        { "HTTP/1.1 304 N\r\n" TAG "\r\n", false },
        { "HTTP/1.1 416 R\r\n" TAG TEN "0123456789", false },
        { "garbage\r\n\r\n", false },
        { "", false },
    };
    for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
        for (size_t piece = 1; piece < 200; piece *= 3) {
            begin(GET, OK TAG TEN "0123");
            fail_over(piece, true);
            assert_non_null(strstr(second->got.text, "Range: bytes=4-9\r\n"));
            assert_int_equal(second->preferred, 1);
            for (struct bytes in = bytes_of_text(rows[i].answer); in.len > 0; in = bytes_after(in, piece))
                rig_server_sends(second, bytes_first(in, piece));
            rig_server_ends(second, UPSTREAM_CLOSED);
            assert_string_equal(rig.client.got.text, rows[i].continues ? WHOLE : OK TAG TEN "0123");
            assert_int_equal(rig.client.then, rows[i].continues ? WRITE_REST : WRITE_CUT);
            rig_close();
        }
    }
}

static void test_a_long_tag_counts_to_its_last_byte(void **state UNUSED) {
#define LONG_TAG(end) "ETag: \"d41d8cd98f00b204e9800998ecf8427" end "\"\r\n"
    for (int same = 0; same <= 1; same++) {
        begin(GET, OK LONG_TAG("e") TEN "0123");
        fail_over(SIZE_MAX, true);
        server_says(second, same ? OK LONG_TAG("e") TEN "0123456789" : OK LONG_TAG("f") TEN "0123456789");
        assert_int_equal(rig.client.then, same ? WRITE_REST : WRITE_CUT);
        rig_close();
    }
}

/* The next release must read what this one wrote. */
static void test_the_checkpoint_keeps_its_format(void **state UNUSED) {
    static const uint8_t golden[] = { 1, 1, [17] = 4, 1, 2, '"', '1', '"', [51] = 10, [67] = 10, [75] = 1 };
    begin(GET, OK TAG "Accept-Ranges: bytes\r\n" TEN "0123");
    assert_int_equal(rig.gagent.state.len, sizeof golden);
    assert_memory_equal(rig.gagent.state.text, golden, sizeof golden);
    rig_close();
}

static void test_a_part_is_taken_out_of_a_whole_answer(void **state UNUSED) {
    begin(GET, PART TAG "Content-Range: bytes 2-6/10\r\nContent-Length: 5\r\n\r\n23");
    fail_over(SIZE_MAX, true);
    server_says(second, OK TAG TEN "01234567");
    assert_string_equal(strstr(rig.client.got.text, "\r\n\r\n"), "\r\n\r\n23456");
    assert_int_equal(second->fate, FATE_CLOSED_BY_RESET); /* the rest of its body would pass for a response */
    rig_close();
}

static void test_only_so_much_is_discarded(void **state UNUSED) {
    for (unsigned over = 0; over <= 1; over++) {
        begin(GET, PART TAG "Content-Range: bytes 268435456-268435465/999999999\r\n" TEN);
        server_says(first, over ? "0" : "");
        fail_over(SIZE_MAX, true);
        server_says(second, OK TAG "Content-Length: 999999999\r\n\r\n");
        assert_int_equal(rig.client.ended, over);
        rig_close();
    }
}

static void test_earlier_requests_are_skipped_and_crashes_may_repeat(void **state UNUSED) {
    begin("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 1\r\n\r\nx\r\n" GET, "HTTP/1.1 204 N\r\n\r\n");
    tape_clear(&rig.client.got);
    server_says(first, OK TAG TEN "0123");
    fail_over(7, true);
    assert_memory_equal(second->got.text, "GET /f ", 7);
    server_says(second, PART TAG "Content-Range: bytes 4-9/10\r\nContent-Length: 6\r\n\r\n45");
    fail_over(7, true);
    server_says(&rig.servers[2], WHOLE);
    assert_string_equal(rig.client.got.text, WHOLE);
    rig_close();
}

static void test_no_page_lands_in_a_body(void **state UNUSED) {
    for (int cause = 0; cause < 3; cause++) {
        begin(GET, OK TAG TEN "0123");
        rig_crash();
        config_unref(rig.worker_context.config);
        rig.worker_context.config = rig_config(cause == 0 ? "mode = tcp" : "header_timeout = 1s", "");
        assert_true(rig_resume(http1_serve, cause != 1));
        rig_replay(cause == 2 ? 5 : SIZE_MAX);
        rig_wait(1200);
        assert_string_equal(rig.client.got.text, OK TAG TEN "0123");
        assert_int_equal(rig.client.then, WRITE_CUT);
        assert_int_equal(rig.server_count, 1);
        rig_close();
    }
}

static void test_only_a_drain_moves_and_only_a_long_download(void **state UNUSED) {
    static const struct {
        const char *request, *response;
        enum move_reason reason;
        bool moves;
    } rows[] = {
        { GET, OK TAG "Accept-Ranges: bytes\r\nContent-Length: 9999999\r\n\r\n", MOVE_DRAIN, true },
        { GET, OK TAG "Accept-Ranges: bytes\r\nContent-Length: 9999999\r\n\r\n", MOVE_BALANCE, false },
        { GET GET, OK TAG "Accept-Ranges: bytes\r\nContent-Length: 9999999\r\n\r\n", MOVE_DRAIN, false },
        { GET, OK TAG "Accept-Ranges: bytes\r\n" TEN, MOVE_DRAIN, false },
        { GET, OK TAG "Content-Length: 9999999\r\n\r\n", MOVE_DRAIN, false },
        { GET, "", MOVE_DRAIN, false },
    };
    for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
        begin(rows[i].request, rows[i].response);
        assert_int_equal(rig.client.protocol->suspend(rig.client.state, rows[i].reason), rows[i].moves);
        rig_close();
        assert_string_equal(rig.outcome, rows[i].moves ? "moved" : "proxy_cut");
    }
}

static void test_tunnel_bytes_are_never_sent_twice(void **state UNUSED) {
    static const char input[] = "GET / HTTP/1.1\r\nHost: a\r\nConnection: upgrade\r\nUpgrade: x\r\n\r\nearly";
    for (size_t piece = 1; piece < sizeof input; piece++) {
        begin(input, "");
        fail_over(piece, true);
        assert_memory_equal(rig.client.got.text, "HTTP/1.1 502", 12);
        assert_true(rig.server_count == 1 || second->fate == FATE_ABORTED);
        rig_close();
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_which_responses_can_be_continued),
        cmocka_unit_test(test_the_client_gets_the_same_bytes_or_a_cut),
        cmocka_unit_test(test_a_long_tag_counts_to_its_last_byte),
        cmocka_unit_test(test_the_checkpoint_keeps_its_format),
        cmocka_unit_test(test_a_part_is_taken_out_of_a_whole_answer),
        cmocka_unit_test(test_only_so_much_is_discarded),
        cmocka_unit_test(test_earlier_requests_are_skipped_and_crashes_may_repeat),
        cmocka_unit_test(test_no_page_lands_in_a_body),
        cmocka_unit_test(test_only_a_drain_moves_and_only_a_long_download),
        cmocka_unit_test(test_tunnel_bytes_are_never_sent_twice),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
