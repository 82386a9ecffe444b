/* What an agent says of itself: its object in `cssl status --json`, its health and its metrics. */
#pragma once

#include "common/agent/agent.h"

/* NULL without memory. */
json_t *report_status(struct agent *agent, enum audience audience);
json_t *report_peers(struct agent *agent);
/* A line on why a balancer in front should send nothing here, or NULL. */
const char *report_health_problem(struct agent *agent);
MUST_CHECK bool report_metrics(struct agent *agent, struct buffer *out);
