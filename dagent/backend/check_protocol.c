#include "dagent/backend/check_protocol.h"

#include <nghttp2/nghttp2.h>
#include <stdlib.h>

#define USER_AGENT "cssl-check"

struct checkup {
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

static void http1_take_line(struct checkup *checkup, struct bytes line) {
    if (checkup->in_interim_head) {
        checkup->in_interim_head = line.len > 0;
        return;
    }
    unsigned status = status_of_line(line);
    checkup->refused = status == 0;
    checkup->in_interim_head = status < 200;
    checkup->status = status < 200 ? 0 : status;
}

static bool http1_advance(struct checkup *checkup, struct bytes received, struct buffer *reply) {
    for (size_t i = 0; i < received.len && checkup->status == 0 && !checkup->refused; i++) {
        if (received.at[i] == '\n') {
            http1_take_line(checkup, bytes_of(checkup->line, checkup->line_len));
            checkup->line_len = 0;
        } else if (received.at[i] != '\r' && checkup->line_len < sizeof checkup->line) {
            checkup->line[checkup->line_len++] = received.at[i];
        }
    }
    bool sent = buffer_append(reply, buffer_bytes(&checkup->request));
    buffer_free(&checkup->request);
    return sent;
}

static int on_header(nghttp2_session *session UNUSED, const nghttp2_frame *frame UNUSED, const uint8_t *name,
                     size_t name_len, const uint8_t *value, size_t value_len, uint8_t flags UNUSED,
                     void *context) {
    struct checkup *checkup = context;
    unsigned status = status_of(bytes_of(value, value_len));
    if (bytes_equal(bytes_of(name, name_len), BYTES_LITERAL(":status")) && status >= 200)
        checkup->status = status;
    return 0;
}

static int on_frame(nghttp2_session *session UNUSED, const nghttp2_frame *frame, void *context) {
    struct checkup *checkup = context;
    checkup->greeted |= frame->hd.type == NGHTTP2_SETTINGS;
    checkup->refused |= frame->hd.type == NGHTTP2_RST_STREAM;
    return 0;
}

static bool http2_advance(struct checkup *checkup, struct bytes received, struct buffer *reply) {
    if (received.len > 0 && nghttp2_session_mem_recv(checkup->session, received.at, received.len) < 0) {
        checkup->refused = true;
        return true;
    }
    const uint8_t *data;
    for (ssize_t len; (len = nghttp2_session_mem_send(checkup->session, &data)) > 0;) {
        if (!buffer_append(reply, bytes_of(data, (size_t)len)))
            return false;
    }
    checkup->refused |= !nghttp2_session_want_read(checkup->session);
    return true;
}

static nghttp2_nv field(const char *name, const char *value) {
    return (nghttp2_nv){ (uint8_t *)name, (uint8_t *)value, strlen(name), strlen(value),
                         NGHTTP2_NV_FLAG_NONE };
}

static bool http2_begin(struct checkup *checkup, bool tls, const char *host, const char *path) {
    nghttp2_session_callbacks *callbacks;
    if (nghttp2_session_callbacks_new(&callbacks) != 0)
        return false;
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
    nghttp2_session *session;
    int failure = nghttp2_session_client_new(&session, callbacks, checkup);
    nghttp2_session_callbacks_del(callbacks);
    if (failure)
        return false;
    checkup->session = session;
    const nghttp2_settings_entry no_push = { NGHTTP2_SETTINGS_ENABLE_PUSH, 0 };
    const nghttp2_nv fields[] = { field(":method", "GET"), field(":scheme", tls ? "https" : "http"),
                                  field(":authority", host), field(":path", path),
                                  field("user-agent", USER_AGENT) };
    return nghttp2_submit_settings(session, NGHTTP2_FLAG_NONE, &no_push, 1) == 0 &&
           (!checkup->wants_status ||
            nghttp2_submit_request(session, NULL, fields, ARRAY_LEN(fields), NULL, NULL) > 0);
}

static const char *host_for(const struct config_backend *backend, const struct server *server) {
    if (backend->check_host.text)
        return backend->check_host.text;
    if (strchr(server->host, ':')) /* an IPv6 address needs its brackets */
        return server->name;
    return *server->host ? server->host : "localhost";
}

struct checkup *checkup_new(const struct config_backend *backend, const struct server *server) {
    struct checkup *checkup = calloc(1, sizeof *checkup);
    if (!checkup)
        return NULL;
    const char *host = host_for(backend, server),
               *path = backend->check_path.text ? backend->check_path.text : "/";
    bool begun = true;
    checkup->wants_status = backend->check == CHECK_HTTP;
    if (backend->protocol == BACKEND_HTTP2)
        begun = http2_begin(checkup, backend->tls, host, path);
    else if (checkup->wants_status)
        begun = buffer_printf(&checkup->request,
                              "GET %s HTTP/1.1\r\nHost: %s\r\nUser-Agent: " USER_AGENT
                              "\r\nConnection: close\r\n\r\n",
                              path, host);
    if (begun)
        return checkup;
    checkup_free(checkup);
    return NULL;
}

void checkup_free(struct checkup *checkup) {
    if (!checkup)
        return;
    nghttp2_session_del(checkup->session);
    buffer_free(&checkup->request);
    free(checkup);
}

enum checkup_verdict checkup_advance(struct checkup *checkup, struct bytes received, struct buffer *reply,
                                     struct error *error) {
    if (!checkup->session && !checkup->wants_status)
        return CHECKUP_PASSED;
    bool advanced =
        checkup->session ? http2_advance(checkup, received, reply) : http1_advance(checkup, received, reply);
    if (checkup->wants_status ? checkup->status >= 200 && checkup->status < 400 : checkup->greeted)
        return CHECKUP_PASSED;
    if (checkup->status != 0)
        error_set(error, "it answered the check with status %u; check the server, check_path and check_host",
                  checkup->status);
    else if (checkup->refused)
        error_set(error, "it gave no %s answer; check `protocol` and `tls`",
                  checkup->session ? "HTTP/2" : "HTTP/1.1");
    else if (!advanced)
        error_set(error, "out of memory");
    else
        return CHECKUP_PENDING;
    return CHECKUP_FAILED;
}

bool checkup_is_complete(const struct checkup *checkup) {
    return checkup->session || !checkup->wants_status;
}
