#include "gagent/auto_role_policy.h"

/* A pool gets a node only if its load is over 1.5 times what the other pool's would then be, plus this
 * margin. An unchanged load therefore never moves the node back. */
enum { MARGIN_PERMILLE = 50 };

struct usage {
    uint64_t workers, work; /* work is in thousandths of a worker */
};

static const enum node_role role_of_pool[POOL_COUNT] = { NODE_HANDSHAKE, NODE_DATA };

static enum role_pool other(enum role_pool pool) {
    return pool == POOL_HANDSHAKE ? POOL_DATA : POOL_HANDSHAKE;
}

static bool on_duty(const struct role_node *node, enum role_pool pool) {
    return node->agents[pool].live && !node->agents[pool].standby;
}

static uint64_t workers_of(const struct role_node *node, enum role_pool pool) {
    return on_duty(node, pool) ? MAX(node->agents[pool].workers, 1) : 0;
}

static enum node_role current_role(const struct role_node *node) {
    if (on_duty(node, POOL_HANDSHAKE))
        return on_duty(node, POOL_DATA) ? NODE_BOTH : NODE_HANDSHAKE;
    return on_duty(node, POOL_DATA) ? NODE_DATA : NODE_AUTO;
}

/* The pool must have workers besides those of the node. */
static uint64_t load_without(const struct usage *usage, const struct role_node *node, enum role_pool pool) {
    return usage[pool].work / (usage[pool].workers - workers_of(node, pool));
}

/* The role that a node must play whatever the delay: to fill an empty pool, or because it has none yet. */
static enum node_role required_role(const struct usage *usage, const struct role_node *node) {
    bool needed[POOL_COUNT];
    for (enum role_pool pool = 0; pool < POOL_COUNT; pool++)
        needed[pool] = node->agents[pool].live &&
                       (usage[pool].workers == workers_of(node, pool) || !node->agents[other(pool)].live);
    if (needed[POOL_HANDSHAKE])
        return needed[POOL_DATA] ? NODE_BOTH : NODE_HANDSHAKE;
    if (needed[POOL_DATA])
        return NODE_DATA;
    enum node_role played = current_role(node);
    if (played == NODE_HANDSHAKE || played == NODE_DATA || !node->agents[POOL_DATA].live)
        return played;
    return load_without(usage, node, POOL_HANDSHAKE) > load_without(usage, node, POOL_DATA) ? NODE_HANDSHAKE
                                                                                            : NODE_DATA;
}

/* Of the nodes that the other pool can spare for this one, the one that carries least. */
static struct role_node *find_candidate(const struct usage *usage, struct role_node *nodes, size_t count,
                                        enum role_pool pool) {
    enum role_pool donor = other(pool);
    uint64_t load = usage[pool].work / MAX(usage[pool].workers, 1);
    struct role_node *best = NULL;
    for (struct role_node *node = nodes; node < nodes + count; node++) {
        bool spare = node->node_role == role_of_pool[donor] && node->agents[pool].live &&
                     usage[donor].workers > workers_of(node, donor) &&
                     load > load_without(usage, node, donor) * 3 / 2 + MARGIN_PERMILLE;
        if (spare && (!best || node->agents[donor].busy_permille < best->agents[donor].busy_permille))
            best = node;
    }
    return best;
}

static const struct role_node *begin_switch(struct auto_role_policy *policy, struct role_node *node,
                                            enum node_role node_role) {
    *policy = (struct auto_role_policy){ .switching = node->name_hash,
                                         .switching_to = node_role,
                                         .switch_left_ms = ROLE_SWITCH_TIMEOUT_MS };
    node->node_role = node_role;
    return node;
}

static bool continue_switch(struct auto_role_policy *policy, struct role_node *nodes, size_t count,
                            uint32_t elapsed_ms) {
    policy->switch_left_ms -= MIN(policy->switch_left_ms, elapsed_ms);
    for (struct role_node *node = nodes; policy->switch_left_ms > 0 && node < nodes + count; node++) {
        if (node->automatic && node->name_hash == policy->switching &&
            node->node_role != policy->switching_to) {
            node->node_role = policy->switching_to;
            return true;
        }
    }
    policy->switch_left_ms = 0;
    return false;
}

const struct role_node *auto_role_decide(struct auto_role_policy *policy, struct role_node *nodes,
                                         size_t count, uint32_t elapsed_ms, uint32_t delay_ms) {
    struct usage usage[POOL_COUNT] = { 0 };
    for (struct role_node *node = nodes; node < nodes + count; node++) {
        node->node_role = node->automatic ? current_role(node) : NODE_AUTO;
        for (enum role_pool pool = 0; pool < POOL_COUNT; pool++) {
            usage[pool].workers += workers_of(node, pool);
            usage[pool].work += workers_of(node, pool) * node->agents[pool].busy_permille;
        }
    }
    if (continue_switch(policy, nodes, count, elapsed_ms))
        return NULL;
    for (struct role_node *node = nodes; node < nodes + count; node++)
        if (node->automatic && required_role(usage, node) != node->node_role)
            return begin_switch(policy, node, required_role(usage, node));
    for (enum role_pool pool = 0; pool < POOL_COUNT; pool++) {
        /* The time counts down as slowly as it counts up, so that one low reading does not restart the delay.
         */
        struct role_node *candidate = find_candidate(usage, nodes, count, pool);
        uint32_t *pressure = &policy->pressure_ms[pool];
        *pressure = candidate ? *pressure + elapsed_ms : *pressure - MIN(*pressure, elapsed_ms);
        if (candidate && *pressure >= delay_ms)
            return begin_switch(policy, candidate, role_of_pool[pool]);
    }
    return NULL;
}
