/* Upgrade in place: each flow passes to the successor with its socket, and goes on over the same links. */
#include "gagent/core/snapshot.h"
#include "gagent/gagent.h"

struct flow_sender {
    int fd;
    bool ok;
};

static void pass_flow(struct idmap_node *node, void *context) {
    struct flow_sender *sender = context;
    const struct flow *flow = CONTAINER_OF(node, struct flow, by_number);
    struct msg_upgrade_flow message;
    struct bytes parts[UPGRADE_MESSAGE_PARTS];
    flow_save(flow, &message, parts);
    sender->ok =
        sender->ok && msg_upgrade_flow_pass(sender->fd, &message, parts, client_socket_for_successor(flow));
    if (sender->ok && flow_save_checkpoint(flow, parts))
        sender->ok = msg_upgrade_checkpoint_pass(
            sender->fd, &(struct msg_upgrade_checkpoint){ message.number }, parts, -1);
}

bool upgrade_pass_flows(struct worker *worker, int socket_fd) {
    struct gagent_worker *self = worker->state;
    struct flow_sender sender = { socket_fd, true };
    idmap_each(&self->dispatcher->flows, pass_flow, &sender);
    return sender.ok;
}

struct link_search {
    uint64_t handle;
    struct channel *found;
};

static void match_handle(struct channel *channel, void *context) {
    struct link_search *search = context;
    if (channel->handle == search->handle)
        search->found = channel;
}

bool upgrade_adopt_flow(struct worker *worker, struct upgrade_message *received) {
    struct gagent_worker *self = worker->state;
    struct msg_upgrade_flow message;
    struct msg_upgrade_checkpoint checkpoint;
    if (received->type == MSG_UPGRADE_CHECKPOINT)
        return msg_upgrade_checkpoint_decode(received->fields, &checkpoint) &&
               flow_restore_checkpoint(self->dispatcher, checkpoint.number, received->parts);
    if (received->type != MSG_UPGRADE_FLOW)
        return true;
    if (received->fd < 0 || !msg_upgrade_flow_decode(received->fields, &message))
        return false;
    struct listener_settings *listener = dispatcher_listener(self->dispatcher, message.listener);
    if (!listener)
        return false;
    listener->handshake_timeout =
        message.handshake_timeout; /* until the config's listener of that name opens */
    listener->idle_timeout = message.idle_timeout;
    listener->stream_timeout = message.stream_timeout;
    struct flow *flow = client_inherit(self, listener, received->fd, message.number);
    received->fd = -1;
    listener_settings_unref(listener);
    if (!flow || !flow_restore(flow, &message, received->parts))
        return false;
    struct link_search search = { message.link, NULL };
    link_host_each(&worker->links, match_handle, &search);
    flow_resume(flow, search.found);
    return true;
}
