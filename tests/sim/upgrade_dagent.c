/* A DAgent's upgrade in place, with the steps and times of common/agent: the successor copies the table and
 * takes the address, and the old process passes its relays on, and exits once it carries nothing. */
#include "dagent/session/stream.h"
#include "tests/sim/sim.h"

enum { REPLACED_QUIET_MS = 800, RELAY_WAIT_MS = 15000, SETTLE_MS = 2500 };

struct passed_relay {
    struct list member;
    struct node *successor;
    struct session_id id;
    struct relay_state relay;
    uint64_t passed_ms;
    bool arrived;
};

static struct passed_relay *passed_at(struct list *member) {
    return CONTAINER_OF(member, struct passed_relay, member);
}

static void forget(struct passed_relay *passed) {
    list_remove(&passed->member);
    OPENSSL_free(passed);
}

void dagent_upgrade_drop_relay(struct relay_state *relay) {
    backend_reset(relay->backend_fd);
    buffer_free(&relay->to_backend);
}

static void drop_relays(const struct node *node, uint64_t before_ms) {
    LIST_EACH (member, &world.passed_relays) {
        struct passed_relay *passed = passed_at(member);
        if (passed->successor == node && passed->passed_ms < before_ms) {
            if (node->killed && passed->relay.slot)
                backend_keep(passed->relay.backend_fd, false);
            else
                dagent_upgrade_drop_relay(&passed->relay);
            slot_free(node->slots, &passed->relay.slot);
            forget(passed);
        }
    }
}

bool dagent_upgrade_pass_relay(void *context, uint64_t successor, struct client_stream *stream) {
    struct node *node = context;
    struct passed_relay passed = { .successor = node->twin, .passed_ms = world.now_ms };
    if (!(node->self.duty & DUTY_REPLACED) || successor != node->successor_instance ||
        !stream_give_up_relay(stream, &passed.id, &passed.relay))
        return false;
    if (!node->twin) { /* the successor has died */
        dagent_upgrade_drop_relay(&passed.relay);
        return false;
    }
    struct passed_relay *copy = OPENSSL_memdup(&passed, sizeof passed);
    list_append(&world.passed_relays, &copy->member);
    return true;
}

void dagent_upgrade_add_relay(struct node *node, struct session_id id, const struct relay_state *relay) {
    struct passed_relay passed = {
        .successor = node, .id = id, .relay = *relay, .passed_ms = world.now_ms, .arrived = true
    };
    struct passed_relay *copy = OPENSSL_memdup(&passed, sizeof passed);
    list_append(&world.passed_relays, &copy->member);
}

bool dagent_upgrade_take_relay(void *node, struct session_id id, struct relay_state *relay) {
    LIST_EACH (member, &world.passed_relays) {
        struct passed_relay *passed = passed_at(member);
        if (passed->successor != node || !passed->arrived || memcmp(&passed->id, &id, sizeof id) != 0)
            continue;
        if (relay) {
            *relay = passed->relay;
            forget(passed);
            coverage[relay->slot ? SAW_RELAY_RESTORED : SAW_RELAY_PASSED]++;
        }
        return true;
    }
    return false;
}

static void receive_relay(void *argument) {
    struct passed_relay *passed = argument;
    passed->arrived = true;
    node_recheck_workers(passed->successor, false);
}

void dagent_upgrade_offer(void) {
    LIST_EACH (member, &world.passed_relays)
        if (!passed_at(member)->arrived)
            offer(passed_at(member)->successor, receive_relay, passed_at(member));
}

static void note_under_way(const struct node *node) {
    world.upgraded_ms = world_noticed_ms() + SETTLE_MS;
    if (is_survivor(node))
        world.survivor_upgraded_ms = world.upgraded_ms;
}

void dagent_upgrade_begin(struct node *node) {
    struct node *first = &world.nodes[node->member];
    struct node *successor = node == first ? first + MEMBERS - FIRST_DAGENT : first;
    if (successor->up || node != world.members[node->member] ||
        (successor == first && world.old_members >> node->member & 1))
        return;
    trace("FAULT: %s is upgraded", node->self.name);
    node_start(successor);
    if (!successor->up)
        return;
    successor->self.owner_id = node->self.owner_id;
    successor->self.duty = node->self.duty;
    successor->duty_ends_ms = node->duty_ends_ms;
    successor->twin = node;
    node->twin = successor;
    node->successor_instance = successor->self.instance;
    note_under_way(node);
    world.has_asked_to_move = true;
    link_dial(successor, node, NULL);
}

static bool carries(struct node *node) {
    bool any = replication_give_exclusive(&node->replication, node->self.name_hash);
    for (size_t i = 0; i < WORKERS; i++)
        LIST_EACH (member, &node->workers[i]->links)
            any = any || CONTAINER_OF(member, struct gagent_link, node)->streams.count > 0;
    LIST_EACH (member, &world.passed_relays)
        any = any || passed_at(member)->successor == node;
    return any;
}

static void take_over(struct node *successor) {
    trace("%s's successor takes over", successor->self.name);
    world.members[successor->member] = successor;
    successor->twin->self.duty |= DUTY_REPLACED;
    successor->twin->busy_ms = world.now_ms;
}

void dagent_upgrade_tick(struct node *node) {
    drop_relays(node, world.now_ms - MIN(world.now_ms, RELAY_WAIT_MS));
    if (node == world.members[node->member])
        return;
    note_under_way(node);
    if (node->self.duty & DUTY_REPLACED) {
        if (carries(node))
            node->busy_ms = world.now_ms;
        else if (world.now_ms >= node->busy_ms + REPLACED_QUIET_MS)
            node_stop(node);
    } else if (!node->twin) { /* the old process died before it could commit */
        node_stop(node);
    } else if (node->replication.awaited == 0 && node_runs(node->twin)) {
        take_over(node);
    }
}

void dagent_upgrade_on_stop(struct node *node) {
    drop_relays(node, UINT64_MAX);
    if (node->twin)
        node->twin->twin = NULL;
    node->twin = NULL;
}
