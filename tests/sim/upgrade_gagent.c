/* A GAgent's upgrade in place: each flow goes through the upgrade's wire format into a new core, whose clock
 * starts again. The links and the clients' sockets stay as they are. */
#include "gagent/core/snapshot.h"
#include "tests/sim/sim.h"

struct saved_flow {
    struct client *client;
    uint8_t fields[UPGRADE_MESSAGE_FIELDS_MAX];
    size_t fields_len;
    struct buffer parts[UPGRADE_MESSAGE_PARTS], checkpoint[UPGRADE_MESSAGE_PARTS];
    bool has_checkpoint;
};

static void need(bool ok, const char *what) {
    if (!ok)
        violation("a GAgent's upgrade cannot %s", what);
}

static void copy_parts(struct buffer *copies, const struct bytes *parts) {
    for (size_t i = 0; i < UPGRADE_MESSAGE_PARTS; i++)
        need(buffer_append(&copies[i], parts[i]), "copy a flow");
}

static void view_parts(struct bytes *parts, const struct buffer *copies) {
    for (size_t i = 0; i < UPGRADE_MESSAGE_PARTS; i++)
        parts[i] = buffer_bytes(&copies[i]);
}

static void save(struct saved_flow *saved, struct client *client) {
    struct msg_upgrade_flow message;
    struct bytes parts[UPGRADE_MESSAGE_PARTS];
    *saved = (struct saved_flow){ .client = client };
    flow_save(client->flow, &message, parts);
    struct writer out = writer_of(saved->fields, sizeof saved->fields);
    msg_upgrade_flow_encode(&out, &message);
    need(!out.overrun, "encode a flow");
    saved->fields_len = out.len;
    copy_parts(saved->parts, parts);
    saved->has_checkpoint = flow_save_checkpoint(client->flow, parts);
    copy_parts(saved->checkpoint, parts);
    socket_detach(client);
}

static void restore(struct saved_flow *saved, struct node *node) {
    struct msg_upgrade_flow message;
    struct bytes parts[UPGRADE_MESSAGE_PARTS];
    need(msg_upgrade_flow_decode(bytes_of(saved->fields, saved->fields_len), &message), "decode a flow");
    struct listener_settings *listener = dispatcher_listener(node->dispatcher, message.listener);
    socket_inherit(saved->client, listener, message.number);
    listener_settings_unref(listener);
    view_parts(parts, saved->parts);
    need(flow_restore(saved->client->flow, &message, parts), "restore a flow");
    flow_resume(saved->client->flow, (struct channel *)(uintptr_t)message.link);
    view_parts(parts, saved->checkpoint);
    need(!saved->has_checkpoint || flow_restore_checkpoint(node->dispatcher, message.number, parts),
         "restore a checkpoint");
    for (size_t i = 0; i < UPGRADE_MESSAGE_PARTS; i++) {
        buffer_free(&saved->parts[i]);
        buffer_free(&saved->checkpoint[i]);
    }
    coverage[SAW_FLOW_PASSED]++;
}

/* A GAgent dials all its links. */
static size_t open_ends(const struct node *node, struct end **ends, size_t max) {
    size_t count = 0;
    LIST_EACH (member, &world.links) {
        struct end *end = CONTAINER_OF(member, struct link, node)->ends;
        if (end->node == node && end->open && count < max)
            ends[count++] = end;
    }
    return count;
}

enum { ENDS_MAX = 64 };

static void upgrade(void *argument) {
    struct node *node = argument;
    trace("%s is upgraded", node->self.name);
    node->upgrade_due = false;
    struct saved_flow saved[CLIENTS_MAX];
    size_t flow_count = 0;
    for (struct client *client = world.clients; client < world.clients + world.client_count; client++)
        if (client->gagent == node && client->flow)
            save(&saved[flow_count++], client);

    /* The real process just exits. This core must be freed, and failed channels keep it from telling anyone.
     */
    struct end *ends[ENDS_MAX];
    size_t end_count = open_ends(node, ends, ENDS_MAX);
    for (size_t i = 0; i < end_count; i++)
        ends[i]->channel.failure = "its process is replaced";
    dispatcher_cut_all(node->dispatcher, "its process is replaced");
    for (size_t i = 0; i < end_count; i++)
        ends[i]->handler->on_close(ends[i]->context, &ends[i]->channel);
    node_stop_dispatcher(node);

    scheduler_init(&node->scheduler);
    need(node_start_dispatcher(node), "start");
    for (size_t i = 0; i < end_count; i++) {
        ends[i]->channel.failure = NULL;
        node_serve(node, ends[i]);
        need(ends[i]->handler->on_open(ends[i]->context, &ends[i]->channel), "adopt a link");
    }
    for (size_t i = 0; i < flow_count; i++)
        restore(&saved[i], node);
}

/* Workers halt between two turns, when no failed link is left. */
void gagent_upgrade_offer(struct node *node) {
    struct end *ends[ENDS_MAX];
    if (!node->upgrade_due || world.now_ms < node->accepts_ms || !list_empty(&node->scheduler.deferred))
        return;
    for (size_t count = open_ends(node, ends, ENDS_MAX); count > 0; count--)
        if (ends[count - 1]->channel.failure)
            return;
    offer(node, upgrade, node);
}
