/* The choice of agent. */
#include "common/base/hash.h"
#include "gagent/core/internal.h"

enum fitness route_fitness(const struct route *route) {
    const struct channel *channel = route->channel;
    uint8_t duty = channel->peer.duty;
    if (channel->failure)
        return UNFIT;
    if (channel->peer.role == ROLE_HAGENT &&
        (duty & (DUTY_UNREADY | DUTY_DRAINING) || channel_congested(channel)))
        return UNFIT;
    if (duty & (DUTY_DRAINING | DUTY_REPLACED) || channel->retired)
        return FIT_LEAVING;
    if (channel->peer.suspect)
        return FIT_SUSPECT;
    return duty & (DUTY_STANDBY | DUTY_UNREADY) ? FIT_IN_RESERVE : FIT;
}

bool route_holds(const struct route *route, const struct flow *flow) {
    const struct peer *peer = &route->channel->peer;
    return !(flow->tried & route->bit) && holders_include(buffer_bytes(&flow->holders), peer->name_hash);
}

bool route_exists(const struct flow *flow, enum role role, enum fitness worst) {
    LIST_EACH (node, &flow->dispatcher->routes[role]) {
        struct route *route = CONTAINER_OF(node, struct route, node);
        if (route_fitness(route) <= worst && route_holds(route, flow))
            return true;
    }
    return false;
}

bool dispatcher_has(const struct dispatcher *dispatcher, enum role role) {
    LIST_EACH (node, &dispatcher->routes[role]) {
        struct route *route = CONTAINER_OF(node, struct route, node);
        if (route_fitness(route) != UNFIT && !(route->channel->peer.duty & DUTY_DRAINING))
            return true;
    }
    return false;
}

/* Lower is better. A chosen route goes to the back of the list, so equals take turns. */
static uint64_t cost_of(const struct route *route, const struct flow *flow) {
    const struct channel *channel = route->channel;
    enum agent_balance balance = flow->dispatcher->settings.balance;
    if (balance == AGENTS_SOURCE) /* rendezvous hashing: a change of members moves few addresses */
        return hash_bytes(ip_bytes(&flow->client), channel->peer.name_hash);
    if (flow->epoch > 0) /* a flow that moves must agree with move_even_out, or it would come back */
        return channel->streams;
    if (balance == AGENTS_ROUND_ROBIN)
        return 0;
    /* Our own count is exact, and the heartbeat's CPU figure adds what other GAgents cause. The latter is
     * coarse on purpose: being half a second old, it must not send everyone to the same agent. */
    enum { BASE = 8, PERMILLE_PER_STEP = 500 };
    return (channel->streams + UINT64_C(1)) * (BASE + channel->peer.busy_permille / PERMILLE_PER_STEP);
}

struct route *route_choose(struct flow *flow, enum role role, enum fitness worst) {
    struct list *routes = &flow->dispatcher->routes[role];
    struct route *best = NULL;
    uint64_t best_cost = 0;
    LIST_EACH (node, routes) {
        struct route *route = CONTAINER_OF(node, struct route, node);
        enum fitness fitness = route_fitness(route);
        if (fitness > worst || !route_holds(route, flow))
            continue;
        uint64_t cost = cost_of(route, flow);
        if (!best || fitness < worst || cost < best_cost) {
            best = route;
            best_cost = cost;
            worst = fitness;
        }
    }
    if (best)
        list_append(routes, &best->node);
    return best;
}

struct route *route_to_instance(const struct dispatcher *dispatcher, uint64_t instance) {
    struct route *best = NULL;
    LIST_EACH (node, &dispatcher->routes[ROLE_DAGENT]) {
        struct route *route = CONTAINER_OF(node, struct route, node);
        const struct channel *channel = route->channel;
        if (channel->peer.instance == instance && !channel->failure &&
            (!best || channel->streams < best->channel->streams))
            best = route;
    }
    return best;
}

uint64_t route_successor(const struct dispatcher *dispatcher, const struct route *route) {
    LIST_EACH (node, &dispatcher->routes[ROLE_DAGENT]) {
        const struct channel *other = CONTAINER_OF(node, struct route, node)->channel;
        if (other->peer.lineage == route->channel->peer.lineage && !other->retired && !other->failure &&
            !(other->peer.duty & DUTY_REPLACED))
            return other->peer.instance;
    }
    return 0;
}

static bool awaits_answer(const struct flow *flow) {
    return flow->route && flow->route->channel->peer.role == ROLE_HAGENT && !flow_has(flow, FLOW_ANSWERED);
}

void route_note_answer(struct flow *flow) {
    flow->dispatcher->unanswered -= awaits_answer(flow);
    flow->flags |= FLOW_ANSWERED;
}

void route_take(struct route *route, struct flow *flow) {
    flow->route = route;
    flow->dispatcher->unanswered += awaits_answer(flow);
    list_append(&route->flows, &flow->on_route);
    route->channel->streams++;
}

void route_leave(struct flow *flow) {
    flow->dispatcher->unanswered -= awaits_answer(flow);
    if (flow->route)
        flow->route->channel->streams--;
    flow->route = NULL;
    list_remove(&flow->on_route);
    list_remove(&flow->blocked);
}

struct flow *route_flow(const struct dispatcher *dispatcher, const struct route *route, uint64_t number) {
    struct idmap_node *node = idmap_find(&dispatcher->flows, number);
    struct flow *flow = node ? CONTAINER_OF(node, struct flow, by_number) : NULL;
    return flow && flow->route == route ? flow : NULL;
}
