/* The HTTP/2 side of a health check: one connection with at most one request. It knows no socket or clock. */
#pragma once

#include "common/base/buffer.h"

enum http2_check_kind {
    HTTP2_CHECK_SETTINGS, /* done when the server's SETTINGS have come */
    HTTP2_CHECK_GET,      /* done with the final head */
    HTTP2_CHECK_GRPC,     /* calls grpc.health.v1.Health/Check; done with the end of the response */
};

struct http2_check_request { /* nothing in it needs to outlast http2_check_new */
    enum http2_check_kind kind;
    bool tls;
    const char *authority;
    const char *path;    /* for GET */
    const char *service; /* for gRPC; NULL or "" asks about the whole server */
};

enum { GRPC_SERVING = 1 };

struct http2_check_result {
    bool done;
    const char *fault;  /* NULL, or why there is no answer; it completes "the server ..." */
    unsigned status;    /* the final one, or 0 */
    int grpc_status;    /* -1 if there was none */
    int serving_status; /* of the HealthCheckResponse; -1 if there was none */
};

struct http2_check *http2_check_new(const struct http2_check_request *request); /* NULL without memory */
void http2_check_free(struct http2_check *check);                               /* accepts NULL */

/* Takes what has arrived, which may be nothing, and appends what to send. */
struct http2_check_result http2_check_advance(struct http2_check *check, struct bytes received,
                                              struct buffer *reply);
