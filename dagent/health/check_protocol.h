/* What a health check says to a server once it is connected, and what it makes of the answer.
 *
 *                  http/1.1 pool                   h2 pool
 *   check = tcp    nothing                         exchanges SETTINGS
 *   check = http   GET, wanting a check_status     the same, on a stream
 *   check = grpc                                   calls the gRPC health service, wanting SERVING */
#pragma once

#include "common/base/buffer.h"
#include "dagent/backend/server.h"

struct check_protocol;

enum check_verdict { VERDICT_PENDING, VERDICT_PASSED, VERDICT_FAILED };

struct check_protocol *check_protocol_new(const struct config_backend *backend,
                                          const struct server *server); /* NULL without memory */
void check_protocol_free(struct check_protocol *check);                 /* accepts NULL */

/* Takes what has arrived, which may be nothing, and appends what to send. `ended`: the server sends no more.
 * `error` goes with VERDICT_FAILED. */
enum check_verdict check_protocol_advance(struct check_protocol *check, struct bytes received, bool ended,
                                          struct buffer *reply, struct error *error);
/* After the verdict: whether we close first. After an HTTP/1.1 request, the server does. */
bool check_protocol_closes_first(const struct check_protocol *check);
