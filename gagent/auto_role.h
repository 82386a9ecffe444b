/* Tells each node in `auto` whether to do handshakes or carry data. Only the GAgent with the lowest name
 * does. */
#pragma once

#include "common/agent/agent.h"
#include "gagent/auto_role_policy.h"

struct auto_role { /* all zeroes at first */
    struct auto_role_policy policy;
    uint64_t next_orders_ms;
};

void auto_role_tick(struct auto_role *auto_role, struct agent *agent); /* every AGENT_TICK_MS */
