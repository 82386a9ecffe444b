/* The backends of a DAgent. The control thread keeps their names resolved and publishes their servers; each
 * worker has its own `struct backend_worker`, which holds its connections and follows every change by itself.
 */
#pragma once

#include "common/base/buffer.h"
#include "common/config/config.h"
#include "common/loop/loop.h"

struct backends;
struct backend_worker;
struct buffer_total;
struct server_set;

/* These are for the control thread, whose loop this is. Both keep their own reference to the config. */
struct backends *backends_new(struct loop *loop, const struct config *config, struct error *error);
/* Whether backends_reload would take `config`. It changes nothing. */
bool backends_check(const struct backends *backends, const struct config *config, struct error *error);
/* Switches to `config`, or changes nothing. A server that stays keeps its health and pooled connections. */
bool backends_reload(struct backends *backends, const struct config *config, struct error *error);
void backends_free(struct backends *backends); /* accepts NULL; free every `backend_worker` first */

/* Gets the current server set, and then each new one. After false, which means no memory, it is called again.
 */
typedef bool backends_observer(void *context, struct server_set *set);
void backends_observe(struct backends *backends, backends_observer *observer, void *context);

/* Says which servers `cssl drain --server` has taken out: "BACKEND/ADDRESS", each ended by a NUL. It takes
 * the buffer. */
void backends_set_drained(struct backends *backends, struct buffer *servers);

/* What the process holds for servers that read slowly, under max_buffered. */
struct buffer_total *backends_buffer_total(struct backends *backends);
/* Connections that still deliver bytes after their owner has gone; a graceful stop waits for them. */
uint32_t backends_delivering(const struct backends *backends);

/* These are for a worker's thread, whose loop this is. NULL without memory. */
struct backend_worker *backend_worker_new(struct backends *backends, struct loop *loop);
/* After backends_reload: closes the pooled connections of servers that have left. */
void backend_worker_refresh(struct backend_worker *worker);
/* Accepts NULL. Owners must have given up all but shared upstreams; what is still being delivered is cut. */
void backend_worker_free(struct backend_worker *worker);
