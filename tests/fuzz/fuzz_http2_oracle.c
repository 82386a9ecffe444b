/* Gives the same frames to our HTTP/2 server and to nghttp2's. Whenever we accept a head, content, trailers
 * or the end of a request, nghttp2 must read the same from that frame. We may refuse more than it does. The
 * input is what a client sends after its preface, except that a frame's length takes two bytes and its stream
 * ID one. */
#include <nghttp2/nghttp2.h>
#include <stdio.h>
#include <stdlib.h>

#include "dagent/http2/connection.h"
#include "dagent/http2/translate.h"
#include "dagent/proxy/syntax.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

enum { STREAMS_MAX = 128, HEAD_MAX = 16 * 1024 };

struct reading { /* what one frame meant to one side */
    struct buffer fields, method, target, content;
    bool has_block, ended;
};

static struct run {
    struct http2_connection http2;
    struct http2_stream streams[STREAMS_MAX];
    struct reading ours, theirs;
    bool lenient; /* we accepted on purpose what nghttp2 refuses */
} run;

static void require(bool condition, const char *what) {
    if (!condition) {
        fprintf(stderr, "%s\n", what);
        abort();
    }
}

static void append(struct buffer *buffer, struct bytes bytes) {
    require(buffer_append(buffer, bytes), "out of memory");
}

static void note_field(struct reading *reading, struct bytes name, struct bytes value, bool never_indexed) {
    require(buffer_printf(&reading->fields, "%zu %zu %d ", name.len, value.len, never_indexed),
            "out of memory");
    append(&reading->fields, name);
    append(&reading->fields, value);
}

static void forget(struct reading *reading) {
    buffer_free(&reading->fields);
    buffer_free(&reading->method);
    buffer_free(&reading->target);
    buffer_free(&reading->content);
    *reading = (struct reading){ 0 };
}

/* We write Host and Content-Length afresh, so we take them repeated, and drop them from trailers. */
static void note_list(const struct header_list *list, bool is_trailers) {
    unsigned lengths = is_trailers, hosts = is_trailers;
    uint64_t number;
    struct reader in = header_list_reader(list);
    for (struct header header; header_list_next(&in, &header);) {
        note_field(&run.ours, header.name, header.value, header.never_indexed);
        if (bytes_equal(header.name, BYTES_LITERAL("content-length")))
            run.lenient |= ++lengths > 1 || !decimal_parse(header.value, &number);
        if (bytes_equal(header.name, BYTES_LITERAL("host")))
            run.lenient |= ++hosts > 1 || authority_host(header.value).len == 0;
    }
    run.ours.has_block = true;
}

static void on_request(struct http2_connection *connection, uint32_t id, struct header_list *head,
                       bool ended) {
    LOCAL_FIELDS(fields);
    struct request request = { .fields = &fields };
    if (request_from_headers(head, ended, &request) != PARSE_OK) {
        http2_refuse(connection, id, H2_PROTOCOL_ERROR);
        return;
    }
    uint64_t length = request.framing == FRAMING_LENGTH ? request.length : CONTENT_UNLIMITED;
    require(http2_accept(connection, &run.streams[id / 2], id, ended, length), "out of memory");
    note_list(head, false);
    append(&run.ours.method, request.method);
    append(&run.ours.target, request.target);
    run.ours.ended = ended;
}

static void on_content(struct http2_stream *stream, struct bytes content, bool ended) {
    append(&run.ours.content, content);
    run.ours.ended = ended;
    http2_consume(&run.http2, stream, content.len);
}

static void on_trailers(struct http2_stream *stream, struct header_list *list) {
    LOCAL_FIELDS(trailers);
    if (trailers_from_headers(list, &trailers) != PARSE_OK) {
        http2_reject(&run.http2, stream, H2_PROTOCOL_ERROR);
        return;
    }
    note_list(list, true);
    run.ours.ended = true;
}

static void on_close(struct http2_stream *stream UNUSED, enum stream_closer closer UNUSED,
                     uint32_t error UNUSED) {
}

static size_t room(struct http2_connection *connection UNUSED) {
    return MIB;
}

static void discard(struct http2_connection *connection UNUSED, const struct bytes *parts UNUSED,
                    size_t count UNUSED, bool complete UNUSED) {
}

/* It is also the callback for values with blanks at an end or with control bytes, which RFC 9110 lets us
 * take. */
static int on_their_field(nghttp2_session *session UNUSED, const nghttp2_frame *frame UNUSED,
                          const uint8_t *name, size_t name_len, const uint8_t *value, size_t value_len,
                          uint8_t flags, void *context UNUSED) {
    struct bytes key = bytes_of(name, name_len), text = bytes_of(value, value_len);
    if (!nghttp2_check_header_name(name, name_len) || memchr(value, '\r', value_len) ||
        memchr(value, '\n', value_len) || memchr(value, '\0', value_len))
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    note_field(&run.theirs, key, text, flags & NGHTTP2_NV_FLAG_NO_INDEX);
    if (bytes_equal(key, BYTES_LITERAL(":method")))
        append(&run.theirs.method, text);
    if (bytes_equal(key, BYTES_LITERAL(":path")))
        append(&run.theirs.target, text);
    return 0;
}

static int on_their_content(nghttp2_session *session UNUSED, uint8_t flags UNUSED, int32_t id UNUSED,
                            const uint8_t *data, size_t len, void *context UNUSED) {
    append(&run.theirs.content, bytes_of(data, len));
    return 0;
}

static int on_their_frame(nghttp2_session *session UNUSED, const nghttp2_frame *frame, void *context UNUSED) {
    run.theirs.has_block = frame->hd.type == NGHTTP2_HEADERS;
    run.theirs.ended = frame->hd.type <= NGHTTP2_HEADERS && (frame->hd.flags & NGHTTP2_FLAG_END_STREAM);
    return 0;
}

static nghttp2_session *oracle_new(void) {
    nghttp2_session_callbacks *callbacks;
    nghttp2_session *session;
    require(nghttp2_session_callbacks_new(&callbacks) == 0, "out of memory");
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_their_field);
    nghttp2_session_callbacks_set_on_invalid_header_callback(callbacks, on_their_field);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_their_content);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_their_frame);
    require(nghttp2_session_server_new(&session, callbacks, NULL) == 0 &&
                nghttp2_submit_settings(session, NGHTTP2_FLAG_NONE, NULL, 0) == 0,
            "out of memory");
    nghttp2_session_callbacks_del(callbacks);
    return session;
}

static bool same(const struct buffer *a, const struct buffer *b) {
    return bytes_equal(buffer_bytes(a), buffer_bytes(b));
}

/* We get the frame in two pieces. False once either side has ended the connection. */
static bool compare(nghttp2_session *oracle, struct bytes frame, size_t split) {
    const struct reading *ours = &run.ours, *theirs = &run.theirs;
    const uint8_t *output;
    http2_receive(&run.http2, bytes_first(frame, split), 0);
    http2_receive(&run.http2, bytes_after(frame, split), 0);
    http2_flush(&run.http2);
    if (nghttp2_session_mem_recv(oracle, frame.at, frame.len) < 0 ||
        run.lenient) /* a flood limit of its own */
        return false;
    while (nghttp2_session_mem_send(oracle, &output) > 0)
        continue;
    if (ours->has_block || ours->ended || buffer_len(&ours->content) > 0) {
        require(ours->has_block == theirs->has_block && same(&ours->fields, &theirs->fields),
                "the fields differ");
        require(same(&ours->method, &theirs->method) && same(&ours->target, &theirs->target),
                "the heads differ");
        require(same(&ours->content, &theirs->content), "the content differs");
        require(ours->ended == theirs->ended, "the ends differ");
    }
    forget(&run.ours);
    if (!frame_reader_in_block(&run.http2.reader))
        forget(&run.theirs);
    return !run.http2.fault && nghttp2_session_want_read(oracle);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const struct http2_handler handler = { .room = room,
                                                  .write = discard,
                                                  .on_request = on_request,
                                                  .on_content = on_content,
                                                  .on_trailers = on_trailers,
                                                  .on_close = on_close };
    static uint8_t frame[H2_HEADER_LEN + UINT16_MAX];
    nghttp2_session *oracle = oracle_new();
    memset(&run, 0, sizeof run);
    http2_init(&run.http2, &handler, true,
               (struct http2_settings){ STREAMS_MAX, HEAD_MAX, FLOW_WINDOW_INITIAL }, FLOW_WINDOW_INITIAL);
    http2_start(&run.http2);
    bool alive = compare(oracle, BYTES_LITERAL(CLIENT_PREFACE "\0\0\0\4\0\0\0\0\0"), 0);
    require(alive, "the preface was refused");
    for (struct reader in = reader_of(bytes_of(data, size)); alive && in.rest.len > 0;) {
        uint16_t len = take_u16(&in);
        uint8_t type = take_u8(&in), flags = take_u8(&in), id = take_u8(&in);
        struct bytes payload = take_bytes(&in, MIN(len, in.rest.len));
        struct writer out = writer_of(frame, sizeof frame);
        put_frame_header(&out, payload.len, type, flags, id);
        put_bytes(&out, payload);
        alive = !in.overrun && compare(oracle, bytes_of(frame, out.len), in.rest.len % out.len);
    }
    http2_free(&run.http2);
    nghttp2_session_del(oracle);
    forget(&run.ours);
    forget(&run.theirs);
    return 0;
}
