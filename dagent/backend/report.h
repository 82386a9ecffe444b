/* The servers' health and load, for `cssl status`, Prometheus and the GAgents. Call it on the control thread.
 */
#pragma once

#include "common/admin/warnings.h"
#include "dagent/backend/backends.h"

/* A new array for `cssl status --json`, with an object for each backend. NULL without memory. */
json_t *backends_describe(const struct backends *backends);
MUST_CHECK bool backends_render_metrics(const struct backends *backends, struct buffer *out);
void backends_warn(const struct backends *backends, struct warnings *warnings);
