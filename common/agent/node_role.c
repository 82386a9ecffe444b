/* Puts an agent on standby while its node has the other role, by the ledger or by a GAgent's order. */
#include "common/agent/runtime.h"
#include "common/base/metrics.h"
#include "common/wire/messages.h"

enum { LEADER_SILENCE_MS = 3000 };

/* Only a GAgent counts here, but every agent has always exposed the series. */
DEFINE_COUNTER(switches, "cssl_role_turns_total", "",
               "Times that this GAgent changed the role of a node in auto.")

void agent_count_role_switch(void) {
    metric_add(&switches, 1);
}

/* NODE_AUTO is a node that has not been given a role yet. */
static bool stands_by(enum role role, enum node_role node_role) {
    return (role == ROLE_HAGENT && (node_role == NODE_DATA || node_role == NODE_AUTO)) ||
           (role == ROLE_DAGENT && (node_role == NODE_HANDSHAKE || node_role == NODE_AUTO));
}

static void apply(struct agent *agent, enum node_role node_role) {
    bool standby = stands_by(agent->self.role, node_role);
    if (standby == ((agent->self.duty & DUTY_STANDBY) != 0))
        return;
    log_info("%s: this node now plays %s", standby ? "standing by" : "taking work",
             node_role_name(node_role));
    agent_set_duty(agent, DUTY_STANDBY, standby);
}

static enum node_role stated_role(const struct agent *agent) {
    return ledger_node_role(agent->ledger, agent->self.name);
}

void node_role_init(struct agent *agent) {
    bool inherited = (agent->succeeds || agent->crashed_instance != 0) && stated_role(agent) == NODE_AUTO;
    if (!inherited && stands_by(agent->self.role, stated_role(agent)))
        agent->self.duty |= DUTY_STANDBY; /* not agent_set_duty, since the workers do not run yet */
}

void node_role_follow_ledger(struct agent *agent) {
    if (stated_role(agent) != NODE_AUTO)
        apply(agent, stated_role(agent));
}

bool node_role_on_order(struct runtime *runtime, const struct channel *channel, const struct frame *frame) {
    struct msg_node_role order;
    if (!msg_node_role_decode(frame->fields, &order))
        return false;
    /* Two GAgents that cannot see each other both give orders; the one with the lower name wins. */
    uint64_t now_ms = runtime->agent.loop->scheduler.now_ms;
    if (now_ms < runtime->leader_until_ms && strcmp(channel->peer.name, runtime->leader) > 0)
        return true;
    memcpy(runtime->leader, channel->peer.name, sizeof runtime->leader);
    runtime->leader_until_ms = now_ms + LEADER_SILENCE_MS;
    if (stated_role(&runtime->agent) == NODE_AUTO && order.role < NODE_AUTO)
        apply(&runtime->agent, order.role);
    return true;
}
