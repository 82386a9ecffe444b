/* What a health check says to a server once it is connected, and what it makes of the answer.
 *
 *                  http/1.1 pool                h2 pool
 *   check = tcp    nothing                      exchanges SETTINGS
 *   check = http   GET, wanting 2xx or 3xx      the same, on a stream */
#pragma once

#include "common/base/buffer.h"
#include "dagent/backend/server.h"

struct checkup;

enum checkup_verdict { CHECKUP_PENDING, CHECKUP_PASSED, CHECKUP_FAILED };

struct checkup *checkup_new(const struct config_backend *backend, const struct server *server); /* or NULL */
void checkup_free(struct checkup *checkup); /* accepts NULL */

/* Takes what has arrived, which may be nothing, and appends what to send. `error` goes with FAILED. */
enum checkup_verdict checkup_advance(struct checkup *checkup, struct bytes received, struct buffer *reply,
                                     struct error *error);
/* After the verdict: whether it is our turn to close, and not the server's. */
bool checkup_is_complete(const struct checkup *checkup);
