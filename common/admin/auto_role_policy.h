/* Decides which side each node in `auto` is to play. It reads no clock and knows no link. */
#pragma once

#include "common/trust/ledger.h"

enum pool { POOL_HANDSHAKE, POOL_DATA, POOL_COUNT };

enum { SIDES_TURN_TIMEOUT_MS = 5000 };

struct side_agent {
    bool live; /* it answers, can serve and is not draining */
    bool standby;
    uint16_t workers, busy_permille;
};

struct side_node {
    uint64_t name_hash;
    bool automatic;
    struct side_agent agents[POOL_COUNT];
    enum node_role side; /* the result: NODE_HANDSHAKE, NODE_DATA, NODE_BOTH, or NODE_AUTO for no order */
};

struct sides { /* all zeroes at first. The nodes remember their sides, so any GAgent can take over. */
    uint32_t pressure_ms[POOL_COUNT]; /* how long the pool has needed one more node */
    uint64_t turning;                 /* the node that is changing sides, while `turn_left_ms` is not 0 */
    enum node_role turning_to;
    uint32_t turn_left_ms;
};

/* Sets every node's `side`. Yields the node that has just been told to change, or NULL. */
const struct side_node *sides_decide(struct sides *sides, struct side_node *nodes, size_t count,
                                     uint32_t elapsed_ms, uint32_t delay_ms);
