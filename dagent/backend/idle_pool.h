/* Idle connections, kept for the next request.
 *
 * Each worker has its own. They stay in its event loop, so one that the server closes leaves at once, and
 * taking or returning one costs no system call. But under max_connections, idle ones must not add to the
 * server's total while another worker dials. So there all workers share one list, `common_idle`, outside any
 * loop. */
#pragma once

#include "dagent/backend/connection.h"

/* False if the pool has no room; then nothing has changed. The upstream must be fit for another request. */
MUST_CHECK bool idle_pool_put(struct upstream *upstream);
/* From this worker's own. It takes over the caller's place on the server. NULL if none will do. */
struct upstream *idle_pool_take(struct worker_server *server, enum upstream_reuse reuse);
/* From the common list. If none will do, it closes one to make way for the caller's new connection. */
MUST_CHECK bool idle_pool_take_common(struct worker_server *server, enum upstream_reuse reuse,
                                      struct transport *into);

/* Closes the longest unused of this worker's own, until `keep` are left. */
void idle_pool_trim(struct worker_server *server, uint32_t keep);
/* Closes those in the common list that have been idle for so long. */
void idle_pool_expire_common(struct server *server, uint64_t idle_ms);
