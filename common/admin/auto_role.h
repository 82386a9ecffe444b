/* Keeps an agent's standby duty in step with its node's role. On a GAgent it steers the nodes in `auto`. */
#pragma once

#include "common/admin/auto_role_policy.h"
#include "common/agent/agent.h"

struct auto_role {
    struct agent *agent;
    struct auto_role_policy policy; /* a GAgent's */
    uint64_t next_orders_ms;
    char leader[NODE_NAME_SIZE]; /* the others': the GAgent whose orders count */
    uint64_t leader_until_ms;
};

void auto_role_init(struct auto_role *auto_role, struct agent *agent);
void auto_role_follow_ledger(struct auto_role *auto_role);
void auto_role_tick(struct auto_role *auto_role); /* every AGENT_TICK_MS */
/* False if the `node_role` message is malformed. */
bool auto_role_on_message(struct auto_role *auto_role, const struct channel *channel,
                          const struct frame *frame);
