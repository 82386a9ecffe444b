/* HTTP/2 through nghttp2. A response must be a 200 with the expected body. */
#include <nghttp2/nghttp2.h>

#include "bench/load/load.h"

enum { CONNECTION_WINDOW = 16 * MIB }; /* about what browsers give */

static void check(long result) {
    if (result < 0)
        die("HTTP/2: %s", nghttp2_strerror((int)result));
}

static int on_header(UNUSED nghttp2_session *session, UNUSED const nghttp2_frame *frame, const uint8_t *name,
                     size_t name_len, const uint8_t *value, size_t value_len, UNUSED uint8_t flags,
                     UNUSED void *user) {
    if (bytes_equal(bytes_of(name, name_len), BYTES_LITERAL(":status")) &&
        !bytes_equal(bytes_of(value, value_len), BYTES_LITERAL("200")))
        die("an unexpected response: status %.*s", (int)value_len, value);
    return 0;
}

static int on_data(nghttp2_session *session, UNUSED uint8_t flags, int32_t stream, const uint8_t *data,
                   size_t len, UNUSED void *user) {
    exchange_take_body(nghttp2_session_get_stream_user_data(session, stream), bytes_of(data, len));
    return 0;
}

static int on_stream_close(nghttp2_session *session, int32_t stream, uint32_t code, UNUSED void *user) {
    if (code != NGHTTP2_NO_ERROR)
        die("a stream ended with %s", nghttp2_http2_strerror(code));
    exchange_complete(nghttp2_session_get_stream_user_data(session, stream));
    return 0;
}

static ssize_t on_send(UNUSED nghttp2_session *session, const uint8_t *data, size_t len, UNUSED int flags,
                       void *user) {
    enum io result = workload.client->write(user, bytes_of(data, len));
    if (result == IO_DONE)
        return (ssize_t)len;
    return result == IO_WAIT ? NGHTTP2_ERR_WOULDBLOCK : NGHTTP2_ERR_CALLBACK_FAILURE;
}

static void http2_open(struct connection *connection) {
    nghttp2_session_callbacks *callbacks;
    nghttp2_session *session;
    check(nghttp2_session_callbacks_new(&callbacks));
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_stream_close);
    nghttp2_session_callbacks_set_send_callback(callbacks, on_send);
    check(nghttp2_session_client_new(&session, callbacks, connection));
    nghttp2_session_callbacks_del(callbacks);
    connection->state = session;
    check(nghttp2_submit_settings(session, NGHTTP2_FLAG_NONE, NULL, 0));
    check(nghttp2_session_set_local_window_size(session, NGHTTP2_FLAG_NONE, 0, CONNECTION_WINDOW));
}

static void http2_close(struct connection *connection) {
    nghttp2_session_del(connection->state);
}

static nghttp2_nv field(const char *name, const char *value) {
    return (nghttp2_nv){ (uint8_t *)name, (uint8_t *)value, strlen(name), strlen(value), 0 };
}

static void http2_request(struct exchange *exchange) {
    const nghttp2_nv fields[] = {
        field(":method", "GET"),       field(":scheme", "https"),        field(":authority", "localhost"),
        field(":path", workload.path), field("user-agent", "cssl-load"), field("accept", "*/*"),
    };
    check(
        nghttp2_submit_request(exchange->connection->state, NULL, fields, ARRAY_LEN(fields), NULL, exchange));
}

static bool http2_send(struct connection *connection) {
    return nghttp2_session_send(connection->state) == 0;
}

static bool http2_receive(struct connection *connection, struct bytes data) {
    check(nghttp2_session_mem_recv(connection->state, data.at, data.len));
    return false;
}

const struct protocol http2 = {
    .alpn = { (const uint8_t *)"\x02h2", 3 },
    .open = http2_open,
    .close = http2_close,
    .request = http2_request,
    .send = http2_send,
    .receive = http2_receive,
};
