#include "dagent/health/check_protocol.h"

#include <stdlib.h>

#include "dagent/http1/parser.h"
#include "dagent/http2/check.h"

#define HEAD_MAX (128 * KIB)

struct check_protocol {
    enum check_kind kind;
    struct status_set healthy;
    struct http2_check *http2; /* NULL for HTTP/1.1, which uses the rest */
    struct buffer request, unparsed;
    struct head_search search;
};

static enum check_verdict judge_status(const struct check_protocol *check, unsigned status,
                                       struct error *error) {
    if (status_set_has(&check->healthy, status))
        return VERDICT_PASSED;
    error_set(error, "it answered the check with status %u; check the server, check_path and check_status",
              status);
    return VERDICT_FAILED;
}

static enum check_verdict judge_grpc(const struct http2_check_result *result, struct error *error) {
    if (result->grpc_status == 0 && result->serving_status == GRPC_SERVING)
        return VERDICT_PASSED;
    if (result->grpc_status == 0)
        error_set(error, "its gRPC health service does not say SERVING; check the server");
    else if (result->grpc_status > 0)
        error_set(error,
                  "the health call failed with gRPC status %d; check check_service, and that it serves "
                  "grpc.health.v1.Health",
                  result->grpc_status);
    else
        error_set(error,
                  "it answered the health call with HTTP status %u and no gRPC status; use check = http",
                  result->status);
    return VERDICT_FAILED;
}

static enum check_verdict advance_http2(struct check_protocol *check, struct bytes received,
                                        struct buffer *reply, struct error *error) {
    struct http2_check_result result = http2_check_advance(check->http2, received, reply);
    if (result.fault) {
        error_set(error, "the server %s; check `protocol` and `tls`", result.fault);
        return VERDICT_FAILED;
    }
    if (!result.done)
        return VERDICT_PENDING;
    if (check->kind == CHECK_GRPC)
        return judge_grpc(&result, error);
    return check->kind == CHECK_HTTP ? judge_status(check, result.status, error) : VERDICT_PASSED;
}

static enum check_verdict advance_http1(struct check_protocol *check, struct bytes received, bool ended,
                                        struct buffer *reply, struct error *error) {
    /* A script that serves as a health endpoint may print only a status line, and close. */
    struct bytes head_end =
        bytes_first(BYTES_LITERAL("\r\n\r\n"), ended && buffer_len(&check->unparsed) > 0 ? 4 : 0);
    if (!buffer_append(reply, buffer_bytes(&check->request)) || !buffer_append(&check->unparsed, received) ||
        !buffer_append(&check->unparsed, head_end)) {
        error_set(error, "out of memory");
        return VERDICT_FAILED;
    }
    buffer_free(&check->request);
    for (;;) {
        struct bytes in = buffer_bytes(&check->unparsed);
        LOCAL_FIELDS(fields);
        struct response head = { .fields = &fields };
        enum parse_result result =
            in.len > 0 ? response_parse(&in, &check->search, false, &head) : PARSE_NEED_MORE;
        buffer_consume(&check->unparsed, buffer_len(&check->unparsed) - in.len);
        if (result == PARSE_NEED_MORE)
            return VERDICT_PENDING;
        if (result != PARSE_OK) {
            error_set(error, "it gave no valid HTTP/1.1 answer; check `protocol` and `tls`");
            return VERDICT_FAILED;
        }
        if (head.status >= 200)
            return judge_status(check, head.status, error);
    }
}

static const char *host_for(const struct config_backend *backend, const struct server *server) {
    if (backend->check_host.text)
        return backend->check_host.text;
    if (strchr(server->host, ':')) /* an IPv6 address needs its brackets */
        return server->name;
    return *server->host ? server->host : "localhost";
}

struct check_protocol *check_protocol_new(const struct config_backend *backend, const struct server *server) {
    struct check_protocol *check = malloc(sizeof *check);
    if (!check)
        return NULL;
    *check = (struct check_protocol){ .kind = backend->check,
                                      .healthy = backend->healthy_statuses,
                                      .search.limit = HEAD_MAX };
    struct http2_check_request request = { .kind = backend->check == CHECK_GRPC   ? HTTP2_CHECK_GRPC
                                                   : backend->check == CHECK_HTTP ? HTTP2_CHECK_GET
                                                                                  : HTTP2_CHECK_SETTINGS,
                                           .tls = backend->tls,
                                           .authority = host_for(backend, server),
                                           .path = backend->check_path.text,
                                           .service = backend->check_service.text };
    if (backend->protocol == BACKEND_HTTP2
            ? (check->http2 = http2_check_new(&request)) != NULL
            : backend->check != CHECK_HTTP ||
                  buffer_printf(
                      &check->request,
                      "GET %s HTTP/1.1\r\nHost: %s\r\nUser-Agent: cssl-check\r\nConnection: close\r\n\r\n",
                      request.path, request.authority))
        return check;
    check_protocol_free(check);
    return NULL;
}

void check_protocol_free(struct check_protocol *check) {
    if (!check)
        return;
    http2_check_free(check->http2);
    buffer_free(&check->request);
    buffer_free(&check->unparsed);
    free(check);
}

enum check_verdict check_protocol_advance(struct check_protocol *check, struct bytes received, bool ended,
                                          struct buffer *reply, struct error *error) {
    enum check_verdict verdict = check->http2 ? advance_http2(check, received, reply, error)
                                 : check->kind == CHECK_HTTP
                                     ? advance_http1(check, received, ended, reply, error)
                                     : VERDICT_PASSED;
    if (verdict != VERDICT_PENDING || !ended)
        return verdict;
    error_set(error, "it closed the connection without an answer; check `protocol` and `tls`");
    return VERDICT_FAILED;
}

bool check_protocol_closes_first(const struct check_protocol *check) {
    return check->http2 || check->kind != CHECK_HTTP;
}
