#include "dagent/http2/check.h"

#include <stdlib.h>

#include "common/base/varint.h"
#include "dagent/http2/connection.h"
#include "dagent/proxy/syntax.h"

enum {
    HEAD_MAX = 128 * 1024,
    GRPC_PREFIX_LEN = 5,
    SERVICE_TAG = 1 << 3 | 2, /* in Protocol Buffers: field 1, with a length */
    STATUS_TAG = 1 << 3,      /* field 1, a varint */
};

struct http2_check {
    struct http2_connection http2;
    struct http2_stream stream;
    enum http2_check_kind kind;
    struct http2_check_result result;
    struct buffer *reply;                              /* within http2_check_advance */
    uint8_t message[GRPC_PREFIX_LEN + 1 + VARINT_MAX]; /* the start of the response's body */
    size_t message_len;
};

static struct http2_check *check_of(struct http2_stream *stream) {
    return CONTAINER_OF(stream, struct http2_check, stream);
}

static void finish(struct http2_check *check, const char *fault) {
    if (!check->result.done)
        check->result.fault = fault;
    check->result.done = true;
}

/* -1 if the list has no such number. */
static int number_in(const struct header_list *list, struct bytes name) {
    struct reader in = header_list_reader(list);
    uint64_t number;
    for (struct header header; header_list_next(&in, &header);)
        if (bytes_equal(header.name, name))
            return decimal_parse(header.value, &number) && number < 1000 ? (int)number : -1;
    return -1;
}

static void finish_call(struct http2_check *check) {
    struct reader in = reader_of(bytes_of(check->message, check->message_len));
    bool compressed = take_u8(&in);
    /* A message leaves out a field that is 0. */
    uint64_t status = take_u32(&in) > 0 && take_u8(&in) == STATUS_TAG ? take_varint(&in, INT32_MAX) : 0;
    check->result.serving_status = in.overrun || compressed ? -1 : (int)status;
    finish(check, NULL);
}

static void on_response(struct http2_stream *stream, struct header_list *head, bool ended) {
    struct http2_check *check = check_of(stream);
    int status = number_in(head, BYTES_LITERAL(":status"));
    if (status < 100)
        finish(check, "sent a response without a valid status");
    if (status < 200)
        return;
    http2_expect_content(stream, CONTENT_UNLIMITED);
    check->result.status = (unsigned)status;
    if (ended)
        check->result.grpc_status = number_in(head, BYTES_LITERAL("grpc-status"));
    if (check->kind == HTTP2_CHECK_GET || status != 200)
        finish(check, NULL);
}

static void on_content(struct http2_stream *stream, struct bytes content, bool ended) {
    struct http2_check *check = check_of(stream);
    struct bytes kept = bytes_first(content, sizeof check->message - check->message_len);
    bytes_copy(check->message + check->message_len, kept);
    check->message_len += kept.len;
    if (ended)
        finish_call(check);
}

static void on_trailers(struct http2_stream *stream, struct header_list *trailers) {
    check_of(stream)->result.grpc_status = number_in(trailers, BYTES_LITERAL("grpc-status"));
    finish_call(check_of(stream));
}

static void on_close(struct http2_stream *stream, enum stream_closer closer, uint32_t error UNUSED) {
    finish(check_of(stream),
           closer == CLOSED_BY_PEER ? "refused or reset the request" : "sent a malformed response");
}

static size_t room(struct http2_connection *connection UNUSED) {
    return INT32_MAX;
}

static void write_reply(struct http2_connection *connection, const struct bytes *parts, size_t count,
                        bool complete UNUSED) {
    for (size_t i = 0; i < count; i++)
        if (!buffer_append(CONTAINER_OF(connection, struct http2_check, http2)->reply, parts[i]))
            http2_fail(connection, H2_FAULT_NO_MEMORY);
}

static bool write_call(struct buffer *out, struct bytes service) {
    uint8_t length[VARINT_MAX], prefix[GRPC_PREFIX_LEN + 1];
    struct writer length_out = writer_of(length, sizeof length),
                  prefix_out = writer_of(prefix, sizeof prefix);
    put_varint(&length_out, service.len);
    put_u8(&prefix_out, 0); /* not compressed */
    put_u32(&prefix_out, (uint32_t)(1 + length_out.len + service.len));
    put_u8(&prefix_out, SERVICE_TAG);
    return buffer_append(out, bytes_of(prefix, sizeof prefix)) &&
           buffer_append(out, bytes_of(length, length_out.len)) && buffer_append(out, service);
}

static bool send_request(struct http2_check *check, const struct http2_check_request *request) {
    bool is_call = request->kind == HTTP2_CHECK_GRPC;
    const char *const fields[][2] = { { ":method", is_call ? "POST" : "GET" },
                                      { ":scheme", request->tls ? "https" : "http" },
                                      { ":authority", request->authority },
                                      { ":path", is_call ? "/grpc.health.v1.Health/Check" : request->path },
                                      { "user-agent", "cssl-check" },
                                      { "content-type", is_call ? "application/grpc" : NULL },
                                      { "te", is_call ? "trailers" : NULL } };
    struct header_list head = { 0 };
    bool made = !is_call || write_call(&check->stream.pending, bytes_of_text(request->service));
    for (size_t i = 0; made && i < ARRAY_LEN(fields) && fields[i][1]; i++)
        made = header_list_add(
            &head, (struct header){ bytes_of_text(fields[i][0]), bytes_of_text(fields[i][1]), false },
            SIZE_MAX);
    made = made && http2_open(&check->http2, &check->stream);
    http2_send_head(&check->http2, &check->stream, &head, is_call ? HEAD_WITH_BODY : HEAD_WITHOUT_BODY);
    http2_send_content(&check->http2, &check->stream, NULL, 0, true);
    header_list_free(&head);
    return made;
}

struct http2_check *http2_check_new(const struct http2_check_request *request) {
    static const struct http2_handler handler = { .room = room,
                                                  .write = write_reply,
                                                  .on_response = on_response,
                                                  .on_content = on_content,
                                                  .on_trailers = on_trailers,
                                                  .on_close = on_close };
    struct http2_check *check = calloc(1, sizeof *check);
    if (!check)
        return NULL;
    check->kind = request->kind;
    check->result.grpc_status = check->result.serving_status = -1;
    http2_init(&check->http2, &handler, false, (struct http2_settings){ 1, HEAD_MAX, FLOW_WINDOW_INITIAL },
               FLOW_WINDOW_INITIAL);
    http2_start(&check->http2);
    if ((request->kind == HTTP2_CHECK_SETTINGS || send_request(check, request)) && !check->http2.fault)
        return check;
    http2_check_free(check);
    return NULL;
}

void http2_check_free(struct http2_check *check) {
    if (!check)
        return;
    http2_free(&check->http2);
    http2_stream_free(&check->stream);
    free(check);
}

struct http2_check_result http2_check_advance(struct http2_check *check, struct bytes received,
                                              struct buffer *reply) {
    check->reply = reply;
    http2_receive(&check->http2, received, 0);
    http2_flush(&check->http2);
    if (check->kind == HTTP2_CHECK_SETTINGS && check->http2.has_settings)
        finish(check, NULL);
    if (check->http2.fault)
        finish(check, http2_fault_text(check->http2.fault));
    return check->result;
}
