/* The crash of a GAgent's process under a keeper: the clients' sockets and the slots stay, and all else is
 * lost. The kill may fall between two steps, or at a read or a write in the midst of one. The rest of that
 * step still runs, but no longer reaches a socket, a link or the slots that the next process finds. */
#include "gagent/core/slot.h"
#include "tests/sim/sim.h"

/* Judged from the flow's buffers, and not from its slot. */
static bool has_bytes_inside(const struct flow *flow) {
    return buffer_len(&flow->partial) > 0 || buffer_len(&flow->kept) > flow->kept_sent ||
           buffer_len(&flow->output) > 0;
}

static bool is_ending(const struct flow *flow) {
    return flow->state == FLOW_GONE || flow->input == CLIENT_GONE || flow->output_state == OUTPUT_FAILED;
}

void gagent_kill(struct node *node, const struct client *in_hand) {
    trace("FAULT: %s is killed", node->self.name);
    node->killed = true;
    node->slots_left = OPENSSL_memdup(node->slots_memory, SLOTS_MEMORY_SIZE);
    bool is_adopting = list_linked(&node->dispatcher->resume.node); /* it has yet to save its predecessor's */
    for (struct client *client = world.clients; client < world.clients + world.client_count; client++) {
        const struct flow *flow = client->flow;
        if (client->gagent != node || !flow)
            continue;
        client->may_fail |= client == in_hand || is_adopting || has_bytes_inside(flow) || is_ending(flow) ||
                            flow_at_hagent(flow) || flow->state == FLOW_WAITING;
        coverage[SAW_KILL_IN_STEP] += client == in_hand;
        survival_on_gagent_killed(client);
        socket_detach(client);
        client->orphaned = true;
    }
    links_note_losses(node);
}

static bool restore(struct slot *slot, void *context) {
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

void gagent_restart(struct node *node) {
    uint64_t owner_id = node->self.owner_id;
    uint8_t duty = node->self.duty;
    node_stop(node);
    node->killed = false;
    node_start(node);
    node->self.owner_id = owner_id;
    node->self.duty = duty;
    node->accepts_ms = world.now_ms + SCHEDULER_TICK_MS; /* by then it has dialled its links */
    slots_restore(node->slots, SLOT_FLOW, restore, node);
    for (struct client *client = world.clients; client < world.clients + world.client_count; client++) {
        client->server_reset |= client->orphaned;
        client->orphaned = false;
    }
}
