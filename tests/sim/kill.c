/* The crash of a GAgent's or a DAgent's process under a keeper: sockets and slots stay, and all else is
 * lost. The kill may fall between two steps, or at a read or a write in the midst of one. The rest of that
 * step still runs, but no longer reaches a socket, a link or the slots that the next process finds. */
#include "dagent/session/relay_slot.h"
#include "gagent/core/slot.h"
#include "tests/sim/sim.h"

enum { RELINK_MS = 2500 };

/* Judged from the flow's buffers, and not from its slot. */
static bool has_bytes_inside(const struct flow *flow) {
    return buffer_len(&flow->partial) > 0 || buffer_len(&flow->kept) > flow->kept_sent ||
           buffer_len(&flow->output) > 0;
}

static bool is_ending(const struct flow *flow) {
    return flow->state == FLOW_GONE || flow->input == CLIENT_GONE || flow->output_state == OUTPUT_FAILED;
}

static void kill_gagent(struct node *node, const struct client *in_hand) {
    bool is_adopting = list_linked(&node->dispatcher->resume.node); /* it has yet to save its predecessor's */
    for (struct client *client = world.clients; client < world.clients + world.client_count; client++) {
        const struct flow *flow = client->flow;
        if (client->gagent != node || !flow)
            continue;
        client->may_fail |= client == in_hand || is_adopting || has_bytes_inside(flow) || is_ending(flow) ||
                            flow_at_hagent(flow) || flow->state == FLOW_WAITING;
        survival_on_gagent_killed(client);
        socket_detach(client);
        client->orphaned = true;
    }
}

/* A relay is saved at the end of a turn, and HTTP has to fail over. */
static void kill_dagent(struct node *node, const struct client *in_hand) {
    bool is_in_turn = in_hand || !list_empty(&node->scheduler.deferred);
    for (struct client *client = world.clients; client < world.clients + world.client_count; client++) {
        survival_on_dagent_killed(client, node, !is_in_turn && backend_has_quiet_relay(node, client));
        client->push_in_doubt |= client->connected && monitor_session_is_new(client);
    }
    backend_on_kill(node);
    faults_note_relink(node);
    /* Pushes are lost with its links. */
    world.recovered_ms = MAX(world.recovered_ms, world_noticed_ms() + RELINK_MS);
    if (!world.survivor || is_survivor(node))
        world.handshakes_safe_ms = MAX(world.handshakes_safe_ms, world_noticed_ms() + RELINK_MS);
}

static void kill_process(struct node *node, const struct client *in_hand) {
    /* Release 0.1.0 has no keeper, and an upgrade has two. */
    if (!node_runs(node) || node->self.features == 0 || node->twin || node != world.members[node->member])
        return;
    trace("FAULT: %s is killed", node->self.name);
    coverage[SAW_KILL_IN_STEP] += in_hand != NULL;
    node->killed = true;
    node->slots_left = OPENSSL_memdup(node->slots_memory, SLOTS_MEMORY_SIZE);
    links_on_kill(node);
    (node->self.role == ROLE_GAGENT ? kill_gagent : kill_dagent)(node, in_hand);
}

static bool restore_session(struct slot *slot, void *context) {
    const struct node *node = context;
    if (!table_restore(node->table, slot))
        violation("%s cannot read a slot that it has written", node->self.name);
    return true;
}

static bool restore_relay(struct slot *slot, void *context) {
    struct node *node = context;
    struct session_id id;
    struct relay_state relay;
    if (!relay_slot_restore(slot, &id, &relay))
        violation("%s cannot read a slot that it has written", node->self.name);
    backend_keep(slot->fd, true);
    dagent_upgrade_add_relay(node, id, &relay);
    return true;
}

static bool restore_flow(struct slot *slot, void *context) {
    struct node *node = context;
    struct flow_origin origin;
    if (!flow_slot_origin(slot, &origin))
        violation("%s cannot read a slot that it has written", node->self.name);
    struct client *client = &world.clients[slot->fd];
    if (!client->orphaned)
        violation("a slot names the closed socket of client %u", client->index);
    client->orphaned = false;
    socket_inherit(client, node->listeners[origin.listener == node->listeners[1]->name_hash], origin.number);
    flow_slot_restore(client->flow, slot);
    coverage[SAW_FLOW_RESTORED]++;
    return true;
}

static void restart(struct node *node) {
    uint64_t owner_id = node->self.owner_id;
    uint8_t duty = node->self.duty;
    node_stop(node);
    node->killed = false;
    node_start(node);
    node->self.owner_id = owner_id;
    node->self.duty = duty;
    node->accepts_ms = world.now_ms + SCHEDULER_TICK_MS; /* by then it has dialled its links */
    slots_restore(node->slots, SLOT_SESSION, restore_session, node);
    slots_restore(node->slots, SLOT_FLOW, restore_flow, node);
    slots_restore(node->slots, SLOT_RELAY, restore_relay, node);
    backend_reset_unkept();
    for (struct client *client = world.clients; client < world.clients + world.client_count; client++) {
        if (client->orphaned && !client->may_fail)
            violation("client %u is lost without cause: it has no slot", client->index);
        client->server_reset |= client->orphaned;
        client->orphaned = false;
    }
}

void kill_point(struct node *node, const struct client *in_hand) {
    if (world.kill_countdown > 0 && (!node || node->self.role == world.kill_role) &&
        --world.kill_countdown == 0)
        kill_process(node ? node : faults_busy_node(world.kill_role), in_hand);
    for (struct node *dead = world.nodes; !node && dead < world.nodes + NODES; dead++)
        if (dead->killed)
            restart(dead);
}
