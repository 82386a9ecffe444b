/* The backends of a DAgent. The control thread keeps their servers resolved and checked; each worker has its
 * own `struct backend_worker`, which holds its connections and follows every change by itself. */
#pragma once

#include <jansson.h>

#include "common/base/buffer.h"
#include "common/config/config.h"
#include "common/loop/loop.h"

struct backends;
struct backend_worker;

/* These are for the control thread, whose loop this is. Both keep their own reference to the config. */
struct backends *backends_new(struct loop *loop, const struct config *config, struct error *error);
/* Switches to `config`, or changes nothing. A server that stays keeps its health and pooled connections. */
bool backends_reload(struct backends *backends, const struct config *config, struct error *error);
void backends_free(struct backends *backends); /* accepts NULL; free every `backend_worker` first */

/* Connections that still deliver bytes after their owner has gone; a graceful stop waits for them. */
uint32_t backends_delivering(const struct backends *backends);
/* A new array for `cssl status --json`, with an object for each backend. NULL without memory. */
json_t *backends_describe(const struct backends *backends);
MUST_CHECK bool backends_render_metrics(const struct backends *backends, struct buffer *out);

/* These are for a worker's thread, whose loop this is. NULL without memory. */
struct backend_worker *backend_worker_new(struct backends *backends, struct loop *loop);
/* After backends_reload: closes the pooled connections of servers that have left. */
void backend_worker_refresh(struct backend_worker *backend_worker);
/* Accepts NULL. Every upstream but the shared must have been given up; what is still being delivered is cut.
 */
void backend_worker_free(struct backend_worker *backend_worker);
