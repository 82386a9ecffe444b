#include "common/admin/auto_role_policy.h"

/* A pool gets a node only if it is half as busy again as the other pool would then be, plus this much. The
 * same load can therefore never ask for the node back. */
enum { MARGIN_PERMILLE = 50 };

struct usage {
    uint64_t workers, work; /* work is in thousandths of a worker */
};

static const enum node_role side_of_pool[POOL_COUNT] = { NODE_HANDSHAKE, NODE_DATA };

static enum pool other(enum pool pool) {
    return pool == POOL_HANDSHAKE ? POOL_DATA : POOL_HANDSHAKE;
}

static bool on_duty(const struct side_node *node, enum pool pool) {
    return node->agents[pool].live && !node->agents[pool].standby;
}

static uint64_t workers_of(const struct side_node *node, enum pool pool) {
    return on_duty(node, pool) ? MAX(node->agents[pool].workers, 1) : 0;
}

static enum node_role side_played(const struct side_node *node) {
    if (on_duty(node, POOL_HANDSHAKE))
        return on_duty(node, POOL_DATA) ? NODE_BOTH : NODE_HANDSHAKE;
    return on_duty(node, POOL_DATA) ? NODE_DATA : NODE_AUTO;
}

/* Of a pool that has other workers than the node's. */
static uint64_t load_without(const struct usage *usage, const struct side_node *node, enum pool pool) {
    return usage[pool].work / (usage[pool].workers - workers_of(node, pool));
}

/* The side that a node must play whatever the delay: to fill an empty pool, or because it has none yet. */
static enum node_role side_required(const struct usage *usage, const struct side_node *node) {
    bool needed[POOL_COUNT];
    for (enum pool pool = 0; pool < POOL_COUNT; pool++)
        needed[pool] = node->agents[pool].live &&
                       (usage[pool].workers == workers_of(node, pool) || !node->agents[other(pool)].live);
    if (needed[POOL_HANDSHAKE])
        return needed[POOL_DATA] ? NODE_BOTH : NODE_HANDSHAKE;
    if (needed[POOL_DATA])
        return NODE_DATA;
    enum node_role played = side_played(node);
    if (played == NODE_HANDSHAKE || played == NODE_DATA || !node->agents[POOL_DATA].live)
        return played;
    return load_without(usage, node, POOL_HANDSHAKE) > load_without(usage, node, POOL_DATA) ? NODE_HANDSHAKE
                                                                                            : NODE_DATA;
}

/* Of the nodes that the other pool can spare for this one, the one that carries least. */
static struct side_node *find_recruit(const struct usage *usage, struct side_node *nodes, size_t count,
                                      enum pool pool) {
    enum pool donor = other(pool);
    uint64_t load = usage[pool].work / MAX(usage[pool].workers, 1);
    struct side_node *best = NULL;
    for (struct side_node *node = nodes; node < nodes + count; node++) {
        bool spare = node->side == side_of_pool[donor] && node->agents[pool].live &&
                     usage[donor].workers > workers_of(node, donor) &&
                     load > load_without(usage, node, donor) * 3 / 2 + MARGIN_PERMILLE;
        if (spare && (!best || node->agents[donor].busy_permille < best->agents[donor].busy_permille))
            best = node;
    }
    return best;
}

static const struct side_node *begin_turn(struct sides *sides, struct side_node *node, enum node_role side) {
    *sides = (struct sides){ .turning = node->name_hash,
                             .turning_to = side,
                             .turn_left_ms = SIDES_TURN_TIMEOUT_MS };
    node->side = side;
    return node;
}

static bool continue_turn(struct sides *sides, struct side_node *nodes, size_t count, uint32_t elapsed_ms) {
    sides->turn_left_ms -= MIN(sides->turn_left_ms, elapsed_ms);
    for (struct side_node *node = nodes; sides->turn_left_ms > 0 && node < nodes + count; node++) {
        if (node->automatic && node->name_hash == sides->turning && node->side != sides->turning_to) {
            node->side = sides->turning_to;
            return true;
        }
    }
    sides->turn_left_ms = 0;
    return false;
}

const struct side_node *sides_decide(struct sides *sides, struct side_node *nodes, size_t count,
                                     uint32_t elapsed_ms, uint32_t delay_ms) {
    struct usage usage[POOL_COUNT] = { 0 };
    for (struct side_node *node = nodes; node < nodes + count; node++) {
        node->side = node->automatic ? side_played(node) : NODE_AUTO;
        for (enum pool pool = 0; pool < POOL_COUNT; pool++) {
            usage[pool].workers += workers_of(node, pool);
            usage[pool].work += workers_of(node, pool) * node->agents[pool].busy_permille;
        }
    }
    if (continue_turn(sides, nodes, count, elapsed_ms))
        return NULL;
    for (struct side_node *node = nodes; node < nodes + count; node++)
        if (node->automatic && side_required(usage, node) != node->side)
            return begin_turn(sides, node, side_required(usage, node));
    for (enum pool pool = 0; pool < POOL_COUNT; pool++) {
        /* Pressure drains as slowly as it builds, so one quiet reading does not start the delay again. */
        struct side_node *recruit = find_recruit(usage, nodes, count, pool);
        uint32_t *pressure = &sides->pressure_ms[pool];
        *pressure = recruit ? *pressure + elapsed_ms : *pressure - MIN(*pressure, elapsed_ms);
        if (recruit && *pressure >= delay_ms)
            return begin_turn(sides, recruit, side_of_pool[pool]);
    }
    return NULL;
}
