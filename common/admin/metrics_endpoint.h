/* What an agent serves at its metrics address: /metrics, /healthz, and a GAgent's status page. */
#pragma once

#include "common/agent/agent.h"

struct metrics_endpoint;

/* Takes the listening socket, whatever happens. NULL on failure. */
struct metrics_endpoint *metrics_endpoint_new(struct agent *agent, int fd, struct error *error);
void metrics_endpoint_free(struct metrics_endpoint *endpoint_server); /* accepts NULL */
void metrics_endpoint_retire(struct metrics_endpoint *endpoint_server);
void metrics_endpoint_tick(struct metrics_endpoint *endpoint_server);
