/* A seeded property test. nghttp2 is the client, and the DAgent loses all its state at random writes, again
 * and again. The client must never see an error of the connection; each download must arrive whole; no POST
 * may run twice or be refused; and no credit may be lost, so every request ends. */
#include "tests/unit/support/unit.h"

#include "tests/unit/support/http2_frames.h"

enum { SEEDS = 40, REQUESTS = 60, CONCURRENT = 4, STEPS_MAX = 200000, BODY_MAX = 300000 };

enum kind { DOWNLOAD, PLAIN_GET, HEAD_REQUEST, UPLOAD, KINDS };

struct request_record {
    enum kind kind;
    int32_t stream_id;
    size_t size, sent, received; /* of the larger body */
    unsigned runs, status;
    bool cancelled;
};

struct origin { /* one backend connection */
    struct request_record *request;
    size_t head_len, offset;
    bool head_sent;
};

static struct world {
    unsigned seed, random;
    nghttp2_session *client;
    struct request_record requests[REQUESTS];
    struct origin origins[RIG_SERVERS_MAX];
    struct buffer network; /* from the client, not yet at the GAgent */
    unsigned started, finished;
} world;

static struct { unsigned crashes, continued, repeated, lost_uploads, rebased; } totals;

static uint8_t content[BODY_MAX + REQUESTS];

#define EXPECT(condition) \
    ((condition) ? (void)0 : (print_error("seed %u: %s\n", world.seed, #condition), fail()))

static size_t below(size_t limit) {
    return (size_t)rand_r(&world.random) % limit;
}

static const uint8_t *content_of(const struct request_record *request) {
    return content + (request - world.requests);
}

/* Fields that recur, so that a wrong header table shows, and a long one now and then. */
static void write_token(char *text, size_t size, size_t number) {
    snprintf(text, size, "%0*zu", number % 17 == 0 ? 20000 : (int)(number % 7 * 90 + 1), number % 11);
}

static ssize_t read_upload(nghttp2_session *session UNUSED, int32_t id UNUSED, uint8_t *room, size_t max,
                           uint32_t *flags, nghttp2_data_source *source, void *context UNUSED) {
    struct request_record *request = source->ptr;
    size_t len = MIN(max, request->size - request->sent);
    memcpy(room, content_of(request) + request->sent, len);
    request->sent += len;
    *flags |= request->sent == request->size ? NGHTTP2_DATA_FLAG_EOF : 0;
    return (ssize_t)len;
}

static nghttp2_nv pair(const char *name, const char *value) {
    return (nghttp2_nv){ (uint8_t *)name, (uint8_t *)value, strlen(name), strlen(value), 0 };
}

static void client_starts_request(void) {
    static const char *const methods[] = { "GET", "GET", "HEAD", "POST" };
    static char path[32], length[32], token[20001];
    struct request_record *request = &world.requests[world.started];
    *request = (struct request_record){ .kind = below(KINDS), .size = 1 + below(below(2) ? 50 : BODY_MAX) };
    snprintf(path, sizeof path, "/%u", world.started);
    snprintf(length, sizeof length, "%zu", request->size);
    write_token(token, sizeof token, world.started++);
    nghttp2_nv head[] = { pair(":method", methods[request->kind]),
                          pair(":scheme", "https"),
                          pair(":authority", "a"),
                          pair(":path", path),
                          pair("token", token),
                          pair("content-length", length) };
    nghttp2_data_provider body = { .source.ptr = request, .read_callback = read_upload };
    bool uploads = request->kind == UPLOAD;
    request->stream_id = nghttp2_submit_request(world.client, NULL, head, ARRAY_LEN(head) - !uploads,
                                                uploads ? &body : NULL, request);
    EXPECT(request->stream_id > 0);
}

static int on_field(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name,
                    size_t name_len UNUSED, const uint8_t *value, size_t value_len UNUSED,
                    uint8_t flags UNUSED, void *context UNUSED) {
    struct request_record *request = nghttp2_session_get_stream_user_data(session, frame->hd.stream_id);
    if (strcmp((const char *)name, ":status") == 0)
        request->status = (unsigned)strtoul((const char *)value, NULL, 10);
    if (strcmp((const char *)name, "group") == 0)
        EXPECT(value[0] == '0' + (request - world.requests) % 5);
    return 0;
}

static int on_content(nghttp2_session *session, uint8_t flags UNUSED, int32_t id, const uint8_t *data,
                      size_t len, void *context UNUSED) {
    struct request_record *request = nghttp2_session_get_stream_user_data(session, id);
    if (request->kind != UPLOAD)
        EXPECT(request->status == 200 && memcmp(data, content_of(request) + request->received, len) == 0);
    request->received += len;
    return 0;
}

static int on_stream_close(nghttp2_session *session, int32_t id, uint32_t error, void *context UNUSED) {
    struct request_record *request = nghttp2_session_get_stream_user_data(session, id);
    world.finished++;
    if (request->cancelled)
        return 0;
    EXPECT(request->status == 200 || (request->status == 502 && request->kind == UPLOAD));
    EXPECT(error == NGHTTP2_NO_ERROR || (error == NGHTTP2_INTERNAL_ERROR && request->kind != DOWNLOAD));
    if (request->kind <= PLAIN_GET && error == NGHTTP2_NO_ERROR)
        EXPECT(request->received == request->size);
    totals.lost_uploads += request->status == 502;
    return 0;
}

static int on_invalid_frame(nghttp2_session *session UNUSED, const nghttp2_frame *frame UNUSED, int error,
                            void *context UNUSED) {
    fail_msg("seed %u: %s", world.seed, nghttp2_strerror(error));
    return 0;
}

static void client_begin(void) {
    nghttp2_session_callbacks *callbacks;
    EXPECT(nghttp2_session_callbacks_new(&callbacks) == 0);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_field);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_content);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_stream_close);
    nghttp2_session_callbacks_set_on_invalid_frame_recv_callback(callbacks, on_invalid_frame);
    EXPECT(nghttp2_session_client_new(&world.client, callbacks, NULL) == 0);
    nghttp2_session_callbacks_del(callbacks);
    const nghttp2_settings_entry settings[] = {
        { NGHTTP2_SETTINGS_HEADER_TABLE_SIZE, (uint32_t[]){ 0, 100, 4096, 65536 }[below(4)] },
        { NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, (uint32_t[]){ 9000, 65535, 1 << 24 }[below(3)] },
    };
    EXPECT(nghttp2_submit_settings(world.client, 0, settings, ARRAY_LEN(settings)) == 0);
    if (below(2))
        EXPECT(nghttp2_session_set_local_window_size(world.client, 0, 0, 1 << 24) == 0);
}

static void client_acts(void) {
    struct request_record *some = &world.requests[below(REQUESTS)];
    struct bytes got = tape_bytes(&rig.client.got);
    const uint8_t *output;
    EXPECT(nghttp2_session_mem_recv(world.client, got.at, got.len) == (ssize_t)got.len);
    tape_clear(&rig.client.got);
    if (world.started < REQUESTS && world.started - world.finished < CONCURRENT && below(2))
        client_starts_request();
    else if (below(50) == 0)
        EXPECT(nghttp2_submit_ping(world.client, 0, NULL) == 0);
    else if (below(8) == 0 && some->runs > 0 && nghttp2_session_find_stream(world.client, some->stream_id))
        some->cancelled = nghttp2_submit_rst_stream(world.client, 0, some->stream_id, NGHTTP2_CANCEL) == 0;
    for (ssize_t len; (len = nghttp2_session_mem_send(world.client, &output)) > 0;)
        EXPECT(buffer_append(&world.network, bytes_of(output, (size_t)len)));
    EXPECT(nghttp2_session_check_request_allowed(world.client)); /* no GOAWAY, either way */
}

static void network_delivers(void) {
    struct bytes piece = bytes_first(buffer_bytes(&world.network), 1 + below(below(3) ? 60000 : 20));
    rig_client_sends(piece, false);
    buffer_consume(&world.network, piece.len);
}

static void origin_reads_head(struct origin *origin, const struct upstream *server) {
    static char token[20001];
    const char *text = server->got.text, *end = strstr(text, "\r\n\r\n");
    if (origin->request || !end)
        return;
    size_t number = strtoul(strchr(text, '/') + 1, NULL, 10);
    const char *range = memmem(text, (size_t)(end - text), "Range: bytes=", 13);
    const char *value = strstr(text, "token: ") + 7;
    write_token(token, sizeof token, number);
    EXPECT(number < world.started &&
           bytes_equal(bytes_of(value, strcspn(value, "\r")), bytes_of_text(token)));
    *origin = (struct origin){ &world.requests[number], (size_t)(end + 4 - text),
                               range ? strtoul(range + 13, NULL, 10) : 0, false };
    EXPECT(++origin->request->runs == 1 || origin->request->kind != UPLOAD);
    totals.continued += range != NULL;
    totals.repeated += !range && origin->request->runs > 1;
}

static void origin_forgets(struct origin *origin, struct upstream *server) {
    *origin = (struct origin){ 0 };
    tape_clear(&server->got);
}

/* The rig has few connections, so those that were closed go back to its pool. */
static void origins_read(void) {
    for (size_t i = 0; i < rig.server_count; i++) {
        origin_reads_head(&world.origins[i], &rig.servers[i]);
        if (rig.servers[i].fate != FATE_OPEN) {
            origin_forgets(&world.origins[i], &rig.servers[i]);
            rig.servers[i].fate = FATE_POOLED;
        }
    }
}

static struct bytes response_head(const struct origin *origin) {
    static char text[256];
    const struct request_record *request = origin->request;
    char range[80] = "";
    if (origin->offset > 0)
        snprintf(range, sizeof range, "Content-Range: bytes %zu-%zu/%zu\r\n", origin->offset,
                 request->size - 1, request->size);
    snprintf(text, sizeof text, "HTTP/1.1 %u OK\r\nGroup: %u\r\n%s%sContent-Length: %zu\r\n\r\n",
             origin->offset > 0 ? 206 : 200, (unsigned)(request - world.requests) % 5,
             request->kind == DOWNLOAD ? "ETag: \"1\"\r\n" : "", range,
             request->kind == UPLOAD ? 0 : request->size - origin->offset);
    return bytes_of_text(text);
}

static void origin_writes(struct origin *origin, struct upstream *server) {
    const struct request_record *request = origin->request;
    if (!request || server->paused || server->handler->room(server->owner) == 0)
        return;
    if (request->kind == UPLOAD) {
        struct bytes body = bytes_after(tape_bytes(&server->got), origin->head_len);
        if (body.len < request->size)
            return;
        EXPECT(bytes_equal(body, bytes_of(content_of(request), request->size)));
    }
    size_t left = request->kind <= PLAIN_GET ? request->size - origin->offset : 0;
    struct bytes piece = origin->head_sent ? bytes_of(content_of(request) + origin->offset, 1 + below(left))
                                           : response_head(origin);
    piece = bytes_first(piece, server->handler->room(server->owner));
    origin->offset += origin->head_sent ? piece.len : 0;
    bool ends = origin->head_sent ? piece.len == left : left == 0;
    origin->head_sent = true;
    if (ends)
        origin_forgets(origin, server);
    EXPECT(rig_server_sends(server, piece).len == 0);
}

static void fail_over(void) {
    totals.crashes++;
    totals.rebased += rig.gagent.base.len > 0;
    rig_crash();
    origins_read();
    EXPECT(rig_resume(http2_serve, true));
    rig.gagent.writes_left = 1 + (unsigned)below(12); /* the next crash may come during the replay */
    while (rig_replay(1 + below(below(2) ? 30 : 100000)))
        origins_read();
}

static void step(void) {
    size_t slot = below(RIG_SERVERS_MAX), choice = below(100);
    if (rig.gagent.link_lost && below(3) == 0) /* until then, the DAgent works on unheard */
        fail_over();
    else if (choice < 20)
        client_acts();
    else if (choice < 40)
        network_delivers();
    else if (choice < 85)
        origin_writes(&world.origins[slot], &rig.servers[slot]);
    else if (choice < 95)
        rig_client_reads();
    else if (choice < 97)
        rig.client.room = rig.client.room > 0 ? 1 + below(rig.client.room) : 0;
    else if (choice < 98)
        rig_wait(1100);
    else if (choice < 99 && below(4) == 0)
        rig.gagent.link_lost = true;
    origins_read();
    EXPECT(!rig.client.ended);
}

static void test_the_connection_survives_any_crash(void **state UNUSED) {
    for (size_t i = 0; i < sizeof content; i++)
        content[i] = (uint8_t)(i * 2654435761U >> 13);
    for (unsigned seed = 1; seed <= SEEDS; seed++) {
        world = (struct world){ .seed = seed, .random = seed };
        rig_open(rig_config("header_timeout = 1h", "response_timeout = 1h"));
        rig.gagent.keeps_checkpoints = true;
        rig.gagent.writes_left = 1 + (unsigned)below(4);
        EXPECT(http2_serve(&rig.client));
        client_begin();
        for (unsigned steps = 0; world.finished < REQUESTS; steps++) {
            EXPECT(steps < STEPS_MAX);
            step();
        }
        rig_close();
        nghttp2_session_del(world.client);
        buffer_free(&world.network);
    }
    print_message(
        "%u crashes (%u with a base): %u GETs repeated, %u downloads continued, %u uploads got 502\n",
        totals.crashes, totals.rebased, totals.repeated, totals.continued, totals.lost_uploads);
    assert_true(MIN(MIN(totals.rebased, totals.repeated), MIN(totals.continued, totals.lost_uploads)) >
                SEEDS);
}

int main(void) {
    const struct CMUnitTest tests[] = { cmocka_unit_test(test_the_connection_survives_any_crash) };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
