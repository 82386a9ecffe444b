/* Keeps an agent's standby duty in step with its node's role. On a GAgent it steers the nodes in `auto`. */
#pragma once

#include "common/admin/auto_role_policy.h"
#include "common/agent/agent.h"

struct steering {
    struct agent *agent;
    struct sides sides; /* a GAgent's */
    uint64_t next_orders_ms;
    char leader[NODE_NAME_SIZE]; /* the others': the GAgent whose orders count */
    uint64_t leader_until_ms;
};

void steering_init(struct steering *steering, struct agent *agent);
void steering_follow_ledger(struct steering *steering);
void steering_tick(struct steering *steering); /* every AGENT_TICK_MS */
/* False if the `side` message is malformed. */
bool steering_on_side(struct steering *steering, const struct channel *channel, const struct frame *frame);
