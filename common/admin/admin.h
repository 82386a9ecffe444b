/* An agent's face to the operator: commands, the ledger's spread, its node's role, and the metrics address.
 * All of it runs on the control thread. */
#pragma once

#include "common/agent/agent.h"

/* Call it once the ledger is open. It takes `metrics_fd`, a listening socket or -1. NULL on failure. */
struct admin *admin_new(struct agent *agent, int metrics_fd, struct error *error);
void admin_free(struct admin *admin); /* accepts NULL */
/* Stops taking connections at the metrics address, which a successor now serves. */
void admin_retire(struct admin *admin);
void admin_tick(struct admin *admin); /* every AGENT_TICK_MS */

/* Each control link's events. Frames of type ledger, command and role come here, and no others. */
void admin_on_open(struct admin *admin, struct channel *channel);
bool admin_on_frame(struct admin *admin, struct channel *channel, const struct frame *frame);
void admin_on_close(struct admin *admin, struct channel *channel);
