#include "common/admin/auto_role.h"

#include "common/base/metrics.h"
#include "common/wire/messages.h"

enum { NODES_MAX = 512, ORDERS_EVERY_MS = 1000, LEADER_SILENCE_MS = 3000 };

struct survey {
    const struct agent *agent;
    bool outranked; /* by a live GAgent with a lower name */
    struct side_node nodes[NODES_MAX];
    const char *names[NODES_MAX];
    size_t count;
};

DEFINE_COUNTER(turns, "cssl_role_turns_total", "", "Times that this GAgent gave a node in auto a new side.")

/* NODE_AUTO is a node that has not been given a side yet. */
static bool stands_by(enum role role, enum node_role side) {
    return (role == ROLE_HAGENT && (side == NODE_DATA || side == NODE_AUTO)) ||
           (role == ROLE_DAGENT && (side == NODE_HANDSHAKE || side == NODE_AUTO));
}

static void play(struct agent *agent, enum node_role side) {
    bool standby = stands_by(agent->self.role, side);
    if (standby == ((agent->self.duty & DUTY_STANDBY) != 0))
        return;
    log_info("%s: this node now plays %s", standby ? "standing by" : "taking work", node_role_name(side));
    agent_set_duty(agent, DUTY_STANDBY, standby);
}

static enum node_role own_role(const struct agent *agent) {
    return ledger_node_role(agent->ledger, agent->self.name);
}

void steering_init(struct steering *steering, struct agent *agent) {
    *steering = (struct steering){ .agent = agent };
    bool has_side = agent->succeeds && own_role(agent) == NODE_AUTO; /* its predecessor's */
    if (!has_side && stands_by(agent->self.role, own_role(agent)))
        agent->self.duty |= DUTY_STANDBY; /* not agent_set_duty: the role has not started */
}

void steering_follow_ledger(struct steering *steering) {
    if (own_role(steering->agent) != NODE_AUTO)
        play(steering->agent, own_role(steering->agent));
}

bool steering_on_side(struct steering *steering, const struct channel *channel, const struct frame *frame) {
    struct msg_side side;
    if (!msg_side_decode(frame->fields, &side))
        return false;
    /* Two GAgents that cannot see each other both give orders. */
    uint64_t now_ms = steering->agent->loop->agenda.now_ms;
    if (now_ms < steering->leader_until_ms && strcmp(channel->peer.name, steering->leader) > 0)
        return true;
    memcpy(steering->leader, channel->peer.name, sizeof steering->leader);
    steering->leader_until_ms = now_ms + LEADER_SILENCE_MS;
    if (own_role(steering->agent) == NODE_AUTO && side.role < NODE_AUTO)
        play(steering->agent, side.role);
    return true;
}

static struct side_node *find_node(struct survey *survey, const struct peer *peer) {
    for (size_t i = 0; i < survey->count; i++)
        if (survey->nodes[i].name_hash == peer->name_hash)
            return &survey->nodes[i];
    return NULL;
}

static bool is_in_a_pool(const struct peer *peer) {
    return role_in(peer->role, HAGENTS | DAGENTS) && !(peer->duty & DUTY_REPLACED);
}

static void survey_peer(struct channel *channel, void *context) {
    struct survey *survey = context;
    const struct peer *peer = &channel->peer;
    bool present = !peer->suspect && !(peer->duty & (DUTY_DRAINING | DUTY_REPLACED));
    if (peer->role == ROLE_GAGENT && present && strcmp(peer->name, survey->agent->self.name) < 0)
        survey->outranked = true;
    if (!is_in_a_pool(peer) || channel->retired)
        return;
    struct side_node *node = find_node(survey, peer);
    if (!node && survey->count < NODES_MAX) {
        survey->names[survey->count] = peer->name;
        node = &survey->nodes[survey->count++];
        node->name_hash = peer->name_hash;
        node->automatic = ledger_node_role(survey->agent->ledger, peer->name) == NODE_AUTO;
    }
    if (node)
        node->agents[peer->role == ROLE_HAGENT ? POOL_HANDSHAKE : POOL_DATA] = (struct side_agent){
            .live = present && !(peer->duty & DUTY_UNREADY),
            .standby = peer->duty & DUTY_STANDBY,
            .workers = peer->workers,
            .busy_permille = peer->busy_permille,
        };
}

static void send_order(struct channel *channel, void *context) {
    const struct side_node *node = is_in_a_pool(&channel->peer) ? find_node(context, &channel->peer) : NULL;
    if (node && node->side != NODE_AUTO)
        msg_side_send(channel, &(struct msg_side){ .role = (uint8_t)node->side }, NO_PAYLOAD);
}

void steering_tick(struct steering *steering) {
    struct agent *agent = steering->agent;
    if (agent->self.role != ROLE_GAGENT || ledger_revision(agent->ledger) == 0)
        return;
    struct survey survey = { .agent = agent };
    link_host_each(&agent->control, survey_peer, &survey);
    if (survey.outranked || (agent->self.duty & (DUTY_DRAINING | DUTY_REPLACED))) {
        steering->sides = (struct sides){ 0 };
        return;
    }
    const struct side_node *turned = sides_decide(&steering->sides, survey.nodes, survey.count, AGENT_TICK_MS,
                                                  agent->config->cluster.auto_role_delay);
    if (turned) {
        metric_add(&turns, 1);
        log_info("node %s is to play %s", survey.names[turned - survey.nodes], node_role_name(turned->side));
    }
    if (turned || agent->loop->agenda.now_ms >= steering->next_orders_ms) {
        steering->next_orders_ms = agent->loop->agenda.now_ms + ORDERS_EVERY_MS;
        link_host_each(&agent->control, send_order, &survey);
    }
}
