#include "gagent/auto_role.h"

#include "common/wire/messages.h"

enum { NODES_MAX = 512, ORDERS_EVERY_MS = 1000 };

struct survey {
    const struct agent *agent;
    bool outranked; /* by a live GAgent with a lower name */
    struct role_node nodes[NODES_MAX];
    const char *names[NODES_MAX];
    size_t count;
};

static struct role_node *find_node(struct survey *survey, const struct peer *peer) {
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
    struct role_node *node = find_node(survey, peer);
    if (!node && survey->count < NODES_MAX) {
        survey->names[survey->count] = peer->name;
        node = &survey->nodes[survey->count++];
        node->name_hash = peer->name_hash;
        node->automatic = ledger_node_role(survey->agent->ledger, peer->name) == NODE_AUTO;
    }
    if (node)
        node->agents[peer->role == ROLE_HAGENT ? POOL_HANDSHAKE : POOL_DATA] = (struct role_agent){
            .live = present && !(peer->duty & DUTY_UNREADY),
            .standby = peer->duty & DUTY_STANDBY,
            .workers = peer->workers,
            .busy_permille = peer->busy_permille,
        };
}

static void send_order(struct channel *channel, void *context) {
    const struct role_node *node = is_in_a_pool(&channel->peer) ? find_node(context, &channel->peer) : NULL;
    if (node && node->node_role != NODE_AUTO)
        msg_node_role_send(channel, &(struct msg_node_role){ .role = (uint8_t)node->node_role }, NO_PAYLOAD);
}

void auto_role_tick(struct auto_role *auto_role, struct agent *agent) {
    if (ledger_revision(agent->ledger) == 0)
        return;
    struct survey survey = { .agent = agent };
    link_host_each(&agent->control, survey_peer, &survey);
    if (survey.outranked || (agent->self.duty & (DUTY_DRAINING | DUTY_REPLACED))) {
        auto_role->policy = (struct auto_role_policy){ 0 };
        return;
    }
    const struct role_node *switched =
        auto_role_decide(&auto_role->policy, survey.nodes, survey.count, AGENT_TICK_MS,
                         agent->config->cluster.auto_role_delay);
    if (switched) {
        agent_count_role_switch();
        log_info("node %s is to play %s", survey.names[switched - survey.nodes],
                 node_role_name(switched->node_role));
    }
    if (switched || agent->loop->scheduler.now_ms >= auto_role->next_orders_ms) {
        auto_role->next_orders_ms = agent->loop->scheduler.now_ms + ORDERS_EVERY_MS;
        link_host_each(&agent->control, send_order, &survey);
    }
}
