#include "dagent/backend/check_protocol.h"

#include <nghttp2/nghttp2.h>
#include <stdlib.h>

#define USER_AGENT "cssl-check"

struct check_protocol {
    bool wants_status;
    struct buffer request; /* of HTTP/1.1, until it is handed out */
    nghttp2_session *session;
    bool greeted, refused; /* by SETTINGS; by a reset, a GOAWAY or nonsense */
    unsigned status;       /* the final one, or 0 */

    uint8_t line[16]; /* the start of the HTTP/1.1 line being read */
    size_t line_len;
    bool in_interim_head;
};

static unsigned status_of(struct bytes digits) { /* 0 if it is none */
    unsigned status = 0;
    for (size_t i = 0; i < digits.len; i++) {
        if (digits.at[i] < '0' || digits.at[i] > '9')
            return 0;
        status = status * 10 + (digits.at[i] - '0');
    }
    return digits.len == 3 && status >= 100 ? status : 0;
}

static unsigned status_of_line(struct bytes line) { /* RFC 9112, 4 */
    struct reader in = reader_of(line);
    bool is_http = bytes_equal(take_bytes(&in, 7), BYTES_LITERAL("HTTP/1."));
    take_u8(&in);
    is_http = take_u8(&in) == ' ' && is_http;
    unsigned status = status_of(take_bytes(&in, 3));
    return is_http && (in.rest.len == 0 || take_u8(&in) == ' ') ? status : 0;
}

static void http1_take_line(struct check_protocol *check, struct bytes line) {
    if (check->in_interim_head) {
        check->in_interim_head = line.len > 0;
        return;
    }
    unsigned status = status_of_line(line);
    check->refused = status == 0;
    check->in_interim_head = status < 200;
    check->status = status < 200 ? 0 : status;
}

static bool http1_advance(struct check_protocol *check, struct bytes received, struct buffer *reply) {
    for (size_t i = 0; i < received.len && check->status == 0 && !check->refused; i++) {
        if (received.at[i] == '\n') {
            http1_take_line(check, bytes_of(check->line, check->line_len));
            check->line_len = 0;
        } else if (received.at[i] != '\r' && check->line_len < sizeof check->line) {
            check->line[check->line_len++] = received.at[i];
        }
    }
    bool sent = buffer_append(reply, buffer_bytes(&check->request));
    buffer_free(&check->request);
    return sent;
}

static int on_header(nghttp2_session *session UNUSED, const nghttp2_frame *frame UNUSED, const uint8_t *name,
                     size_t name_len, const uint8_t *value, size_t value_len, uint8_t flags UNUSED,
                     void *context) {
    struct check_protocol *check = context;
    unsigned status = status_of(bytes_of(value, value_len));
    if (bytes_equal(bytes_of(name, name_len), BYTES_LITERAL(":status")) && status >= 200)
        check->status = status;
    return 0;
}

static int on_frame(nghttp2_session *session UNUSED, const nghttp2_frame *frame, void *context) {
    struct check_protocol *check = context;
    check->greeted |= frame->hd.type == NGHTTP2_SETTINGS;
    check->refused |= frame->hd.type == NGHTTP2_RST_STREAM;
    return 0;
}

static bool http2_advance(struct check_protocol *check, struct bytes received, struct buffer *reply) {
    if (received.len > 0 && nghttp2_session_mem_recv(check->session, received.at, received.len) < 0) {
        check->refused = true;
        return true;
    }
    const uint8_t *data;
    for (ssize_t len; (len = nghttp2_session_mem_send(check->session, &data)) > 0;) {
        if (!buffer_append(reply, bytes_of(data, (size_t)len)))
            return false;
    }
    check->refused |= !nghttp2_session_want_read(check->session);
    return true;
}

static nghttp2_nv field(const char *name, const char *value) {
    return (nghttp2_nv){ (uint8_t *)name, (uint8_t *)value, strlen(name), strlen(value),
                         NGHTTP2_NV_FLAG_NONE };
}

static bool http2_begin(struct check_protocol *check, bool tls, const char *host, const char *path) {
    nghttp2_session_callbacks *callbacks;
    if (nghttp2_session_callbacks_new(&callbacks) != 0)
        return false;
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
    nghttp2_session *session;
    int failure = nghttp2_session_client_new(&session, callbacks, check);
    nghttp2_session_callbacks_del(callbacks);
    if (failure)
        return false;
    check->session = session;
    const nghttp2_settings_entry no_push = { NGHTTP2_SETTINGS_ENABLE_PUSH, 0 };
    const nghttp2_nv fields[] = { field(":method", "GET"), field(":scheme", tls ? "https" : "http"),
                                  field(":authority", host), field(":path", path),
                                  field("user-agent", USER_AGENT) };
    return nghttp2_submit_settings(session, NGHTTP2_FLAG_NONE, &no_push, 1) == 0 &&
           (!check->wants_status ||
            nghttp2_submit_request(session, NULL, fields, ARRAY_LEN(fields), NULL, NULL) > 0);
}

static const char *host_for(const struct config_backend *backend, const struct server *server) {
    if (backend->check_host.text)
        return backend->check_host.text;
    if (strchr(server->host, ':')) /* an IPv6 address needs its brackets */
        return server->name;
    return *server->host ? server->host : "localhost";
}

struct check_protocol *check_protocol_new(const struct config_backend *backend, const struct server *server) {
    struct check_protocol *check = calloc(1, sizeof *check);
    if (!check)
        return NULL;
    const char *host = host_for(backend, server),
               *path = backend->check_path.text ? backend->check_path.text : "/";
    bool begun = true;
    check->wants_status = backend->check == CHECK_HTTP;
    if (backend->protocol == BACKEND_HTTP2)
        begun = http2_begin(check, backend->tls, host, path);
    else if (check->wants_status)
        begun = buffer_printf(&check->request,
                              "GET %s HTTP/1.1\r\nHost: %s\r\nUser-Agent: " USER_AGENT
                              "\r\nConnection: close\r\n\r\n",
                              path, host);
    if (begun)
        return check;
    check_protocol_free(check);
    return NULL;
}

void check_protocol_free(struct check_protocol *check) {
    if (!check)
        return;
    nghttp2_session_del(check->session);
    buffer_free(&check->request);
    free(check);
}

enum check_protocol_verdict check_protocol_advance(struct check_protocol *check, struct bytes received,
                                                   struct buffer *reply, struct error *error) {
    if (!check->session && !check->wants_status)
        return CHECK_PROTOCOL_PASSED;
    bool advanced =
        check->session ? http2_advance(check, received, reply) : http1_advance(check, received, reply);
    if (check->wants_status ? check->status >= 200 && check->status < 400 : check->greeted)
        return CHECK_PROTOCOL_PASSED;
    if (check->status != 0)
        error_set(error, "it answered the check with status %u; check the server, check_path and check_host",
                  check->status);
    else if (check->refused)
        error_set(error, "it gave no %s answer; check `protocol` and `tls`",
                  check->session ? "HTTP/2" : "HTTP/1.1");
    else if (!advanced)
        error_set(error, "out of memory");
    else
        return CHECK_PROTOCOL_PENDING;
    return CHECK_PROTOCOL_FAILED;
}

bool check_protocol_is_complete(const struct check_protocol *check) {
    return check->session || !check->wants_status;
}
