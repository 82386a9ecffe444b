/* What an agent tells a GAgent for its status page. Only what is listed in summary.c leaves the agent,
 * because the GAgent faces the internet and the page has no password. */
#pragma once

#include "common/agent/agent.h"

/* The counters that the page draws as charts. Those of other roles are 0. */
/* clang-format off */
#define SUMMARY_COUNTERS(X) \
    X(requests,          metrics_total("cssl_requests_total")) \
    X(errors,            metrics_total_with("cssl_requests_total", "status=\"5xx\"")) \
    X(request_us,        metrics_total("cssl_request_duration_seconds")) \
    X(handshakes,        metrics_total_with("cssl_handshakes_total", "outcome=\"ok\"")) \
    X(handshakes_failed, metrics_total_with("cssl_handshakes_total", "outcome=\"failed\""))
/* clang-format on */

/* A part of the agent's object in `cssl status --json`. NULL without memory. */
json_t *summary_new(struct agent *agent);
/* False if the `summary_request` message is malformed. */
bool summary_on_request(struct agent *agent, struct channel *channel, const struct frame *frame);
