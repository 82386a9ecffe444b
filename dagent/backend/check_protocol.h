/* What a health check says to a server once it is connected, and what it makes of the answer.
 *
 *                  http/1.1 pool                h2 pool
 *   check = tcp    nothing                      exchanges SETTINGS
 *   check = http   GET, wanting 2xx or 3xx      the same, on a stream */
#pragma once

#include "common/base/buffer.h"
#include "dagent/backend/server.h"

struct check_protocol;

enum check_protocol_verdict { CHECK_PROTOCOL_PENDING, CHECK_PROTOCOL_PASSED, CHECK_PROTOCOL_FAILED };

struct check_protocol *check_protocol_new(const struct config_backend *backend,
                                          const struct server *server); /* or NULL */
void check_protocol_free(struct check_protocol *check);                 /* accepts NULL */

/* Takes what has arrived, which may be nothing, and appends what to send. `error` goes with FAILED. */
enum check_protocol_verdict check_protocol_advance(struct check_protocol *check, struct bytes received,
                                                   struct buffer *reply, struct error *error);
/* After the verdict: whether it is our turn to close, and not the server's. */
bool check_protocol_is_complete(const struct check_protocol *check);
