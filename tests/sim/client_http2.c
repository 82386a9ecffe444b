/* A client that speaks HTTP/2 through nghttp2, which also judges the frames, windows and header blocks it is
 * sent. */
#include <nghttp2/nghttp2.h>

#include "tests/sim/sim.h"

enum { WRITE_MAX = 32 * 1024, PINGS_MAX = 3 };

struct stream {
    size_t sent;
    unsigned status;
    bool open, cancels, ended;
};

struct http2_client {
    nghttp2_session *session;
    struct stream streams[REQUESTS_MAX];
    struct bytes unsent; /* of what nghttp2 has handed out */
    unsigned pings_left, pings_open;
    bool told_to_leave;
};

/* Request N is stream 2N + 1. */
static unsigned index_of(const struct client *client, int32_t id) {
    if (id % 2 == 0 || (unsigned)id / 2 >= client->written)
        violation("client %u gets a corrupt stream: a frame on stream %d", client->index, id);
    return (unsigned)id / 2;
}

static int on_header(nghttp2_session *session UNUSED, const nghttp2_frame *frame, const uint8_t *name,
                     size_t name_len UNUSED, const uint8_t *value, size_t value_len UNUSED,
                     uint8_t flags UNUSED, void *context) {
    struct client *client = context;
    unsigned index = index_of(client, frame->hd.stream_id);
    if (strcmp((const char *)name, ":status") == 0)
        client->http2->streams[index].status = (unsigned)atoi((const char *)value);
    else if (strcmp((const char *)name, "etag") == 0)
        client->requests[index].received_version = (unsigned)atoi((const char *)value + 1);
    return 0;
}

static int on_data(nghttp2_session *session, uint8_t flags UNUSED, int32_t id, const uint8_t *data,
                   size_t len, void *context) {
    struct client *client = context;
    unsigned index = index_of(client, id);
    struct stream *stream = &client->http2->streams[index];
    if (stream->status == 200)
        client_check_body(client, &client->requests[index], bytes_of(data, len));
    if (stream->cancels && !client->requests[index].may_fail && one_in(2)) {
        client->requests[index].may_fail = true;
        nghttp2_submit_rst_stream(session, 0, id, NGHTTP2_CANCEL);
    }
    return 0;
}

static void on_goaway(struct client *client, const nghttp2_goaway *goaway) {
    trace("client %u gets GOAWAY with code %u after stream %d", client->index, goaway->error_code,
          goaway->last_stream_id);
    if (goaway->error_code != NGHTTP2_NO_ERROR && !world.short_of_memory)
        violation("client %u gets a corrupt stream: GOAWAY blames it with code %u", client->index,
                  goaway->error_code);
    if (!world.has_asked_to_move && !world.old_members && !client->may_fail &&
        client->answered < client->request_count)
        violation("client %u is sent away without cause", client->index);
    client->http2->told_to_leave = true;
    client->request_count = client->written; /* a browser makes the others on a new connection */
}

static int on_frame(nghttp2_session *session UNUSED, const nghttp2_frame *frame, void *context) {
    struct client *client = context;
    if (frame->hd.type == NGHTTP2_GOAWAY)
        on_goaway(client, &frame->goaway);
    else if (frame->hd.type == NGHTTP2_PING && frame->hd.flags & NGHTTP2_FLAG_ACK &&
             client->http2->pings_open-- == 0)
        violation("client %u gets a corrupt stream: one PING is answered twice", client->index);
    else if (frame->hd.type <= NGHTTP2_HEADERS && frame->hd.flags & NGHTTP2_FLAG_END_STREAM)
        client->http2->streams[index_of(client, frame->hd.stream_id)].ended = true;
    return 0;
}

/* Whatever nghttp2 objects to, it answers with one of these two. */
static int on_frame_sent(nghttp2_session *session UNUSED, const nghttp2_frame *frame, void *context) {
    if (frame->hd.type == NGHTTP2_GOAWAY ||
        (frame->hd.type == NGHTTP2_RST_STREAM && frame->rst_stream.error_code != NGHTTP2_CANCEL))
        violation("client %u gets a corrupt stream: nghttp2 rejects a frame on stream %d",
                  ((struct client *)context)->index, frame->hd.stream_id);
    return 0;
}

static int on_invalid_frame(nghttp2_session *session UNUSED, const nghttp2_frame *frame, int error,
                            void *context) {
    violation("client %u gets a corrupt stream: frame of type %u: %s", ((struct client *)context)->index,
              frame->hd.type, nghttp2_strerror(error));
}

static int on_stream_close(nghttp2_session *session UNUSED, int32_t id, uint32_t code, void *context) {
    struct client *client = context;
    struct request *request = &client->requests[index_of(client, id)];
    struct stream *stream = &client->http2->streams[index_of(client, id)];
    trace("client %u ends stream %d with status %u and code %u", client->index, id, stream->status, code);
    stream->open = false;
    client->answered++;
    client_think(client);
    if (code == NGHTTP2_REFUSED_STREAM && request->type == POST && request->arrivals > 0)
        violation("client %u is invited to repeat a request that the backend has had", client->index);
    if (stream->ended && stream->status == 200) {
        if (request->received < request->down)
            violation("client %u is shown a cut as a clean end", client->index);
        coverage[SAW_STREAM_SURVIVED] += request->interrupted;
        return 0;
    }
    bool gets_502 = stream->status == 502 && request->interrupted && request->type == POST;
    bool is_unprocessed = code == NGHTTP2_REFUSED_STREAM && client->http2->told_to_leave;
    bool is_cut = code == NGHTTP2_INTERNAL_ERROR && stream->status != 0 && request->interrupted &&
                  request->type != DOWNLOAD;
    if (!gets_502 && !is_unprocessed && !is_cut && !request->may_fail && !client->may_fail)
        violation("client %u is refused without cause: stream %d, status %u, code %u", client->index, id,
                  stream->status, code);
    coverage[SAW_REFUSED_502] += gets_502;
    coverage[SAW_STREAM_CUT] += is_cut;
    request->may_fail = true;
    return 0;
}

static ssize_t read_body(nghttp2_session *session UNUSED, int32_t id, uint8_t *out, size_t max,
                         uint32_t *flags, nghttp2_data_source *source UNUSED, void *context) {
    struct client *client = context;
    const struct request *request = &client->requests[index_of(client, id)];
    size_t *sent = &client->http2->streams[index_of(client, id)].sent;
    size_t len = random_piece(MIN(max, request->up - *sent));
    memcpy(out, request_body(client, request) + *sent, len);
    *sent += len;
    *flags |= *sent == request->up ? NGHTTP2_DATA_FLAG_EOF : 0;
    return (ssize_t)len;
}

static void plan(struct client *client) {
    struct http2_client *http2 = client->http2 = OPENSSL_zalloc(sizeof *http2);
    SSL_set_alpn_protos(client->ssl, (const uint8_t *)"\2h2", 3);
    client->pipelines = !one_in(3);
    client->ending = client->ending == ENDS_BY_IDLING ? ENDS_BY_IDLING : ENDS_AFTER_REPLY;
    http2->pings_left = one_in(2) ? PINGS_MAX : 0;
    nghttp2_session_callbacks *callbacks;
    nghttp2_session_callbacks_new(&callbacks);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
    nghttp2_session_callbacks_set_on_frame_send_callback(callbacks, on_frame_sent);
    nghttp2_session_callbacks_set_on_invalid_frame_recv_callback(callbacks, on_invalid_frame);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_stream_close);
    nghttp2_session_client_new(&http2->session, callbacks, client);
    nghttp2_session_callbacks_del(callbacks);
    static const uint32_t table_sizes[] = { 0, 100, 4096, 65536 };
    nghttp2_settings_entry settings[] = {
        { NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, 8192U << random_below(9) },
        { NGHTTP2_SETTINGS_HEADER_TABLE_SIZE, table_sizes[random_below(ARRAY_LEN(table_sizes))] },
    };
    nghttp2_submit_settings(http2->session, 0, settings, ARRAY_LEN(settings));
    if (one_in(2))
        nghttp2_session_set_local_window_size(http2->session, 0, 0, 4 * MIB);
}

static nghttp2_nv field(const char *name, const char *value) {
    return (nghttp2_nv){ (uint8_t *)(uintptr_t)name, (uint8_t *)(uintptr_t)value, strlen(name), strlen(value),
                         0 };
}

/* Each request repeats the fields of those before it, which a DAgent can read only with the whole header
 * table. */
static void submit_request(struct client *client) {
    unsigned index = client->written++;
    const struct request *request = &client->requests[index];
    char path[16], length[24], earlier[REQUESTS_MAX][16];
    snprintf(path, sizeof path, "/%u", index);
    snprintf(length, sizeof length, "%zu", request->type == POST ? request->up : 0);
    nghttp2_nv fields[5 + REQUESTS_MAX] = { field(":method", request->type == POST ? "POST" : "GET"),
                                            field(":scheme", "https"), field(":authority", "site.test"),
                                            field(":path", path), field("content-length", length) };
    for (unsigned i = 0; i <= index; i++) {
        snprintf(earlier[i], sizeof earlier[i], "x-request-%u", i);
        fields[5 + i] = field(earlier[i], "sent");
    }
    client->http2->streams[index] = (struct stream){ .open = true, .cancels = one_in(12) };
    nghttp2_data_provider body = { .read_callback = read_body };
    if (nghttp2_submit_request(client->http2->session, NULL, fields, 6 + index,
                               request->type == POST ? &body : NULL, NULL) < 0)
        violation("client %u cannot make a request", client->index);
    client_think(client);
}

static bool has_frames(const struct client *client) {
    return client->http2->unsent.len > 0 || nghttp2_session_want_write(client->http2->session);
}

static bool wants_to_request(const struct client *client) {
    return client->written < client->request_count && world.now_ms >= client->writes_at_ms &&
           (client->pipelines || client->answered == client->written);
}

/* It waits for its PINGs, since a failover must lose no acknowledgement. */
static bool wants_to_close(const struct client *client) {
    return client->ending == ENDS_AFTER_REPLY && client->answered == client->request_count &&
           client->http2->pings_open == 0 && world.now_ms >= client->writes_at_ms;
}

static bool wants_to_write(const struct client *client) {
    return has_frames(client) || wants_to_request(client) || wants_to_close(client);
}

/* Records end anywhere in a frame, and may hold several. */
static void send_frames(struct client *client) {
    struct http2_client *http2 = client->http2;
    uint8_t plaintext[WRITE_MAX];
    struct writer out = writer_of(plaintext, sizeof plaintext);
    do {
        if (http2->unsent.len == 0)
            http2->unsent.len = (size_t)nghttp2_session_mem_send(http2->session, &http2->unsent.at);
        struct bytes piece =
            bytes_first(http2->unsent, random_piece(MIN(http2->unsent.len, out.size - out.len)));
        put_bytes(&out, piece);
        http2->unsent = bytes_after(http2->unsent, piece.len);
    } while (http2->unsent.len == 0 && has_frames(client) && one_in(2));
    client_send(client, bytes_of(plaintext, out.len));
}

static void write_some(struct client *client) {
    if (!has_frames(client) && !wants_to_request(client)) {
        client_send_close_notify(client);
        return;
    }
    client_maybe_update_key(client, true);
    if (wants_to_request(client))
        submit_request(client);
    if (client->http2->pings_left > 0 && one_in(4)) {
        client->http2->pings_left--;
        client->http2->pings_open++;
        nghttp2_submit_ping(client->http2->session, 0, NULL);
    }
    send_frames(client);
}

static void on_plaintext(struct client *client, struct bytes plaintext) {
    ssize_t result = nghttp2_session_mem_recv(client->http2->session, plaintext.at, plaintext.len);
    if (result < 0)
        violation("client %u gets a corrupt stream: %s", client->index, nghttp2_strerror((int)result));
}

static void on_close_notify(struct client *client) {
    /* A request that has not left nghttp2's queue when GOAWAY comes is refused only at the next write. */
    for (const uint8_t *ignored;
         client->http2->told_to_leave && nghttp2_session_mem_send(client->http2->session, &ignored) > 0;)
        ;
    if (client->answered == client->request_count)
        client_on_served(client);
    else if (!client->may_fail)
        violation("client %u is lost without cause, by close_notify", client->index);
    client->closed = true;
}

static void on_dagent_lost(struct client *client, bool exposed) {
    client->interrupted = true;
    client->may_fail |= exposed || client->sent_close || world.old_members;
    for (unsigned i = 0; i < client->written; i++)
        client->requests[i].interrupted |= client->http2->streams[i].open;
    coverage[SAW_HTTP2_FAILOVER] += !client->may_fail;
}

static void release(struct client *client) {
    nghttp2_session_del(client->http2->session);
    OPENSSL_free(client->http2);
}

const struct client_protocol http2_client = { .plan = plan,
                                              .wants_to_write = wants_to_write,
                                              .write_some = write_some,
                                              .on_plaintext = on_plaintext,
                                              .on_close_notify = on_close_notify,
                                              .on_dagent_lost = on_dagent_lost,
                                              .release = release };
