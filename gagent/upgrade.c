/* Upgrade in place: each flow passes to the successor with its socket, and goes on over the same links. */
#include "gagent/core/client.h"
#include "gagent/gagent.h"

struct passing {
    int fd;
    bool ok;
};

static void pass_flow(struct idmap_node *node, void *context) {
    struct passing *passing = context;
    const struct flow *flow = CONTAINER_OF(node, struct flow, by_number);
    struct msg_upgrade_flow message = {
        .number = node->key,
        .link = flow->route ? (uintptr_t)flow->route->channel : 0,
        .listener = bytes_of_text(flow->door->name),
        .handshake_timeout = flow->door->handshake_timeout,
        .idle_timeout = flow->door->idle_timeout,
        .stream_timeout = flow->door->stream_timeout,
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
        .silent_ms = flow->dispatcher->agenda->now_ms - flow->active_ms,
    };
    struct bytes parts[PARCEL_PARTS] = { buffer_bytes(&flow->partial), buffer_bytes(&flow->kept),
                                         buffer_bytes(&flow->output), buffer_bytes(&flow->holders) };
    passing->ok = passing->ok && msg_upgrade_flow_pass(passing->fd, &message, parts, client_socket(flow));
}

bool handover_pass(struct worker *worker, int socket_fd) {
    struct gagent_worker *self = worker->state;
    struct passing passing = { socket_fd, true };
    idmap_each(&self->dispatcher->flows, pass_flow, &passing);
    return passing.ok;
}

struct search {
    uint64_t handle;
    struct channel *found;
};

static void match_handle(struct channel *channel, void *context) {
    struct search *search = context;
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
        flow->dispatcher->agenda->now_ms - message->silent_ms; /* it may wrap; differences do not */
    return buffer_append(&flow->partial, parts[0]) && buffer_append(&flow->kept, parts[1]) &&
           buffer_append(&flow->output, parts[2]) && buffer_append(&flow->holders, parts[3]) &&
           (flow->phase == PHASE_PROXY || client_admit(flow));
}

bool handover_adopt(struct worker *worker, struct parcel *parcel) {
    struct gagent_worker *self = worker->state;
    struct msg_upgrade_flow message;
    if (parcel->type != PARCEL_UPGRADE_FLOW)
        return true;
    if (parcel->fd < 0 || !msg_upgrade_flow_decode(parcel->fields, &message) || message.phase >= PHASE_GONE ||
        parcel->parts[0].len > RECORD_MAX || message.kept_sent > parcel->parts[1].len)
        return false;
    struct door *door = dispatcher_door(self->dispatcher, message.listener);
    if (!door)
        return false;
    door->handshake_timeout = message.handshake_timeout; /* until the config's listener of that name opens */
    door->idle_timeout = message.idle_timeout;
    door->stream_timeout = message.stream_timeout;
    struct flow *flow = client_inherit(self, door, parcel->fd, message.number);
    parcel->fd = -1;
    door_leave(door);
    if (!flow || !restore(flow, &message, parcel->parts))
        return false;
    struct search search = { message.link, NULL };
    link_host_each(&worker->links, match_handle, &search);
    flow_resume(flow, search.found);
    return true;
}
