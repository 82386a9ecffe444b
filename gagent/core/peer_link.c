/* The choice of agent. */
#include "common/base/hash.h"
#include "gagent/core/internal.h"

enum fitness peer_link_fitness(const struct peer_link *link) {
    const struct channel *channel = link->channel;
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

bool peer_link_can_take(const struct peer_link *link, const struct flow *flow) {
    const struct peer *peer = &link->channel->peer;
    return !(flow->tried & link->bit) &&
           (peer->features & FEATURE_CHECKPOINTS || !flow_needs_checkpoints(flow)) &&
           replicas_include(buffer_bytes(&flow->replicas), peer->name_hash);
}

bool peer_link_lacks_backends(const struct peer_link *link, const struct flow *flow) {
    uint64_t needed = flow->listener->backends, down = link->channel->peer.backends_down & needed;
    if (down == 0)
        return false;
    LIST_EACH (node, &flow->dispatcher->links[ROLE_DAGENT]) {
        const struct peer_link *other = CONTAINER_OF(node, struct peer_link, node);
        uint64_t down_there = other->channel->peer.backends_down & needed;
        if (down_there != down && (down_there & ~down) == 0 && peer_link_fitness(other) <= FIT_IN_RESERVE &&
            peer_link_can_take(other, flow) && !(flow->lacking & other->bit))
            return true;
    }
    return false;
}

static enum fitness fitness_for(const struct peer_link *link, const struct flow *flow) {
    enum fitness fitness = peer_link_fitness(link);
    return peer_link_lacks_backends(link, flow) ? MAX(fitness, FIT_SUSPECT) : fitness;
}

bool peer_link_exists(const struct flow *flow, enum role role, enum fitness worst) {
    LIST_EACH (node, &flow->dispatcher->links[role]) {
        struct peer_link *link = CONTAINER_OF(node, struct peer_link, node);
        if (fitness_for(link, flow) <= worst && peer_link_can_take(link, flow))
            return true;
    }
    return false;
}

bool peer_link_only_old_left(const struct flow *flow) {
    LIST_EACH (node, &flow->dispatcher->links[ROLE_DAGENT]) {
        const struct peer_link *link = CONTAINER_OF(node, struct peer_link, node);
        if (!(link->channel->peer.features & FEATURE_CHECKPOINTS) && peer_link_fitness(link) <= FIT_SUSPECT)
            return !peer_link_exists(flow, ROLE_DAGENT, FIT_SUSPECT);
    }
    return false;
}

bool dispatcher_has(const struct dispatcher *dispatcher, enum role role) {
    LIST_EACH (node, &dispatcher->links[role]) {
        struct peer_link *link = CONTAINER_OF(node, struct peer_link, node);
        if (peer_link_fitness(link) != UNFIT && !(link->channel->peer.duty & DUTY_DRAINING))
            return true;
    }
    return false;
}

/* Lower is better. A chosen link goes to the back of the list, so equals take turns. */
static uint64_t cost_of(const struct peer_link *link, const struct flow *flow) {
    const struct channel *channel = link->channel;
    enum agent_balance balance = flow->dispatcher->settings.balance;
    if (balance == AGENTS_SOURCE) /* rendezvous hashing: a change of members moves few addresses */
        return hash_bytes(ip_bytes(&flow->client), channel->peer.name_hash);
    if (flow->epoch > 0) /* a flow that moves must agree with move_rebalance, or it would come back */
        return channel->streams;
    if (balance == AGENTS_ROUND_ROBIN)
        return 0;
    /* Our own count is exact, and the heartbeat's CPU figure adds what other GAgents cause. The latter is
     * coarse on purpose: being half a second old, it must not send everyone to the same agent. */
    enum { BASE = 8, PERMILLE_PER_STEP = 500 };
    return (channel->streams + UINT64_C(1)) * (BASE + channel->peer.busy_permille / PERMILLE_PER_STEP);
}

struct peer_link *peer_link_choose(struct flow *flow, enum role role, enum fitness worst) {
    struct list *links = &flow->dispatcher->links[role];
    struct peer_link *best = NULL;
    uint64_t best_cost = 0;
    LIST_EACH (node, links) {
        struct peer_link *link = CONTAINER_OF(node, struct peer_link, node);
        enum fitness fitness = fitness_for(link, flow);
        if (flow->lacking & link->bit) /* it may have copied the session from another DAgent since */
            fitness = MAX(fitness, FIT_SUSPECT);
        if (fitness > worst || !peer_link_can_take(link, flow))
            continue;
        uint64_t cost = cost_of(link, flow);
        if (!best || fitness < worst || cost < best_cost) {
            best = link;
            best_cost = cost;
            worst = fitness;
        }
    }
    if (best)
        list_append(links, &best->node);
    return best;
}

struct peer_link *peer_link_to_instance(const struct dispatcher *dispatcher, uint64_t instance) {
    struct peer_link *best = NULL;
    LIST_EACH (node, &dispatcher->links[ROLE_DAGENT]) {
        struct peer_link *link = CONTAINER_OF(node, struct peer_link, node);
        const struct channel *channel = link->channel;
        if (channel->peer.instance == instance && !channel->failure &&
            (!best || channel->streams < best->channel->streams))
            best = link;
    }
    return best;
}

uint64_t peer_link_successor(const struct dispatcher *dispatcher, const struct peer_link *link) {
    LIST_EACH (node, &dispatcher->links[ROLE_DAGENT]) {
        const struct channel *other = CONTAINER_OF(node, struct peer_link, node)->channel;
        if (other->peer.owner_id == link->channel->peer.owner_id && !other->retired && !other->failure &&
            !(other->peer.duty & DUTY_REPLACED))
            return other->peer.instance;
    }
    return 0;
}

bool peer_link_successor_due(const struct flow *flow) {
    LIST_EACH (node, &flow->dispatcher->links[ROLE_DAGENT]) {
        const struct peer_link *link = CONTAINER_OF(node, struct peer_link, node);
        if ((link->channel->peer.duty & (DUTY_REPLACED | DUTY_DRAINING)) == DUTY_REPLACED &&
            peer_link_can_take(link, flow) && peer_link_successor(flow->dispatcher, link) == 0)
            return true;
    }
    return false;
}

uint64_t peer_links_lacking(const struct dispatcher *dispatcher, struct bytes pushed_to) {
    uint64_t lacking = 0;
    LIST_EACH (node, &dispatcher->links[ROLE_DAGENT]) {
        const struct peer_link *link = CONTAINER_OF(node, struct peer_link, node);
        lacking |= replicas_include(pushed_to, link->channel->peer.name_hash) ? 0 : link->bit;
    }
    return lacking;
}

void peer_link_note_loss(struct dispatcher *dispatcher, const struct channel *channel) {
    if (channel->peer.role != ROLE_DAGENT || channel->retired ||
        channel->peer.duty & (DUTY_DRAINING | DUTY_REPLACED))
        return;
    struct lost_dagent *slot = dispatcher->lost; /* its own, or else the oldest */
    for (struct lost_dagent *lost = slot; lost < dispatcher->lost + LOST_DAGENTS_MAX; lost++)
        if (lost->name_hash == channel->peer.name_hash ||
            (slot->name_hash != channel->peer.name_hash && lost->until_ms < slot->until_ms))
            slot = lost;
    *slot = (struct lost_dagent){ channel->peer.name_hash,
                                  dispatcher->scheduler->now_ms + dispatcher->settings.session_lease };
}

static bool is_linked(const struct dispatcher *dispatcher, uint64_t name_hash) {
    LIST_EACH (node, &dispatcher->links[ROLE_DAGENT])
        if (CONTAINER_OF(node, struct peer_link, node)->channel->peer.name_hash == name_hash)
            return true;
    return false;
}

bool peer_link_may_return(const struct flow *flow) {
    const struct dispatcher *dispatcher = flow->dispatcher;
    for (const struct lost_dagent *lost = dispatcher->lost; lost < dispatcher->lost + LOST_DAGENTS_MAX;
         lost++)
        if (lost->until_ms > flow_now_ms(flow) && !is_linked(dispatcher, lost->name_hash) &&
            replicas_include(buffer_bytes(&flow->replicas), lost->name_hash))
            return true;
    return false;
}

void peer_link_take(struct peer_link *link, struct flow *flow) {
    flow->link = link;
    list_append(&link->flows, &flow->on_link);
    link->channel->streams++;
}

void peer_link_leave(struct flow *flow) {
    if (flow->link)
        flow->link->channel->streams--;
    flow->link = NULL;
    list_remove(&flow->on_link);
    list_remove(&flow->blocked);
    window_stop(&flow->window, &flow->dispatcher->windows);
    flow->path = (struct stream_path){ 0 };
}

struct flow *peer_link_flow(const struct dispatcher *dispatcher, const struct peer_link *link,
                            uint64_t number) {
    struct idmap_node *node = idmap_find(&dispatcher->flows, number);
    struct flow *flow = node ? CONTAINER_OF(node, struct flow, by_number) : NULL;
    return flow && flow->link == link ? flow : NULL;
}
