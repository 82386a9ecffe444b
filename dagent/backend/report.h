/* The servers' health and load, for `cssl status`, Prometheus and the GAgents. Call it on the control thread.
 */
#pragma once

#include "common/admin/warnings.h"
#include "dagent/backend/backends.h"

/* A new array for `cssl status --json`, with an object for each backend. NULL without memory. */
json_t *backends_describe(const struct backends *backends);
json_t *backends_describe_drained(const struct backends *backends); /* also those that no pool has */
MUST_CHECK bool backends_render_metrics(const struct backends *backends, struct buffer *out);
void backends_warn(const struct backends *backends, struct warnings *warnings);
/* The backend_bit of each backend that has no server left to try: by its checks, by DNS, or by drains. */
uint64_t backends_without_servers(struct backends *backends);
