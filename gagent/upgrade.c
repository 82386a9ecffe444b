/* Upgrade in place: each flow passes to the successor with its socket, and goes on over the same links. */
#include "gagent/core/client.h"
#include "gagent/gagent.h"

struct flow_sender {
    int fd;
    bool ok;
};

static void pass_flow(struct idmap_node *node, void *context) {
    struct flow_sender *sender = context;
    const struct flow *flow = CONTAINER_OF(node, struct flow, by_number);
    struct msg_upgrade_flow message = {
        .number = node->key,
        .link = flow->link ? (uintptr_t)flow->link->channel : 0,
        .listener = bytes_of_text(flow->listener->name),
        .handshake_timeout = flow->listener->handshake_timeout,
        .idle_timeout = flow->listener->idle_timeout,
        .stream_timeout = flow->listener->stream_timeout,
        .client = flow->client,
        .local = flow->local,
        .phase = flow->phase,
        .input = flow->input,
        .flags = flow->flags,
        .attach_kind = flow->attach_kind,
        .id = flow->id,
        .hagent = flow->hagent,
        .epoch = flow->epoch,
        .cursor = flow->cursor,
        .kept_from = flow->kept_from,
        .sent_until = flow->sent_until,
        .seen_until = flow->seen_until,
        .kept_sent = flow->kept_sent,
        .credit = (uint32_t)flow->credit,
        .credit_owed = flow->credit_owed,
        .successor = flow->successor,
        .silent_ms = flow->dispatcher->scheduler->now_ms - flow->active_ms,
    };
    struct bytes parts[UPGRADE_MESSAGE_PARTS] = { buffer_bytes(&flow->partial), buffer_bytes(&flow->kept),
                                                  buffer_bytes(&flow->output),
                                                  buffer_bytes(&flow->replicas) };
    sender->ok = sender->ok && msg_upgrade_flow_pass(sender->fd, &message, parts, client_socket(flow));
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

static bool restore(struct flow *flow, const struct msg_upgrade_flow *message, const struct bytes *parts) {
    flow->client = message->client;
    flow->local = message->local;
    flow->phase = message->phase;
    flow->input = message->input;
    flow->flags = message->flags;
    flow->attach_kind = message->attach_kind;
    flow->id = message->id;
    flow->hagent = message->hagent;
    flow->epoch = message->epoch;
    flow->cursor = message->cursor;
    flow->kept_from = message->kept_from;
    flow->sent_until = message->sent_until;
    flow->seen_until = message->seen_until;
    flow->kept_sent = message->kept_sent;
    flow->credit = (int32_t)message->credit;
    flow->credit_owed = message->credit_owed;
    flow->successor = message->successor;
    flow->active_ms =
        flow->dispatcher->scheduler->now_ms - message->silent_ms; /* it may wrap; differences do not */
    return buffer_append(&flow->partial, parts[0]) && buffer_append(&flow->kept, parts[1]) &&
           buffer_append(&flow->output, parts[2]) && buffer_append(&flow->replicas, parts[3]) &&
           (flow->phase == PHASE_PROXY || client_admit(flow));
}

bool upgrade_adopt_flow(struct worker *worker, struct upgrade_message *received) {
    struct gagent_worker *self = worker->state;
    struct msg_upgrade_flow message;
    if (received->type != MSG_UPGRADE_FLOW)
        return true;
    if (received->fd < 0 || !msg_upgrade_flow_decode(received->fields, &message) ||
        message.phase >= PHASE_GONE || received->parts[0].len > RECORD_MAX ||
        message.kept_sent > received->parts[1].len)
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
    if (!flow || !restore(flow, &message, received->parts))
        return false;
    struct link_search search = { message.link, NULL };
    link_host_each(&worker->links, match_handle, &search);
    flow_resume(flow, search.found);
    return true;
}
