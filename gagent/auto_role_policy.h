/* Decides which role each node in `auto` is to play. It reads no clock and knows no link. */
#pragma once

#include "common/trust/ledger.h"

enum role_pool { POOL_HANDSHAKE, POOL_DATA, POOL_COUNT };

enum { ROLE_SWITCH_TIMEOUT_MS = 5000 };

struct role_agent {
    bool live; /* it answers, can serve and is not draining */
    bool standby;
    uint16_t workers, busy_permille;
};

struct role_node {
    uint64_t name_hash;
    bool automatic;
    struct role_agent agents[POOL_COUNT];
    enum node_role node_role; /* the result, or NODE_AUTO for no order */
};

/* All zeroes at first. The nodes remember their own roles, so any GAgent can take over. */
struct auto_role_policy {
    uint32_t pressure_ms[POOL_COUNT]; /* how long the pool has needed one more node */
    uint64_t switching;               /* the node that is changing roles, while `switch_left_ms` is not 0 */
    enum node_role switching_to;
    uint32_t switch_left_ms;
};

/* Sets every node's `node_role`. Yields the node that has just been told to change, or NULL. */
const struct role_node *auto_role_decide(struct auto_role_policy *policy, struct role_node *nodes,
                                         size_t count, uint32_t elapsed_ms, uint32_t delay_ms);
