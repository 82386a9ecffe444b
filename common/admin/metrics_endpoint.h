/* What an agent serves at its metrics address: /metrics, /healthz, and a GAgent's status page. */
#pragma once

#include "common/agent/agent.h"

struct watching;

/* Takes the listening socket, whatever happens. NULL on failure. */
struct watching *watching_new(struct agent *agent, int fd, struct error *error);
void watching_free(struct watching *watching); /* accepts NULL */
void watching_retire(struct watching *watching);
void watching_tick(struct watching *watching);
