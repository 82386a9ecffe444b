#include "dagent/session/replication.h"

#include <stdlib.h>

#include "common/base/metrics.h"

struct copy_peer {
    struct list node;
    struct channel *channel;
    bool awaited, again; /* of the copy that we have asked for */
    bool sending;
    unsigned next_shard;
};

DEFINE_COUNTER(copied, "cssl_sessions_copied_total", "",
               "Sessions that this DAgent got from another's table.")

static void ask(struct replication *replication, struct copy_peer *peer) {
    peer->again = peer->awaited; /* the copy under way may have passed the shards that matter */
    if (peer->awaited)
        return;
    peer->awaited = true;
    replication->awaited++;
    msg_copy_request_send(peer->channel, &(struct msg_copy_request){ 0 }, NO_PAYLOAD);
}

static void ask_all(struct replication *replication) {
    LIST_EACH (node, &replication->peers) {
        struct copy_peer *peer = CONTAINER_OF(node, struct copy_peer, node);
        if (peer->channel->dialled) /* two DAgents have two links, and each asks over its own */
            ask(replication, peer);
    }
}

/* A push that missed us may still be on its way to the peer, so one more copy follows a moment later. */
void replication_copy_again(struct replication *replication) {
    enum { SECOND_COPY_MS = 200 };
    if (!timer_armed(&replication->soon)) {
        ask_all(replication);
        timer_set(replication->scheduler, &replication->soon, SECOND_COPY_MS);
    }
}

static void on_soon(struct timer *timer) {
    ask_all(CONTAINER_OF(timer, struct replication, soon));
}

static void send_more(struct replication *replication, struct copy_peer *peer) {
    while (peer->sending && !channel_congested(peer->channel)) {
        table_copy_shard(replication->table, peer->next_shard++, peer->channel);
        peer->sending = peer->next_shard < TABLE_SHARDS;
        if (!peer->sending)
            msg_copy_end_send(peer->channel, &(struct msg_copy_end){ 0 }, NO_PAYLOAD);
    }
}

static bool on_open(void *context, struct channel *channel) {
    struct replication *replication = context;
    if (channel->peer.role != ROLE_DAGENT)
        return true;
    struct copy_peer *peer = calloc(1, sizeof *peer);
    if (!peer)
        return false;
    peer->channel = channel;
    channel->owner = peer;
    list_append(&replication->peers, &peer->node);
    if (channel->dialled)
        ask(replication, peer);
    return true;
}

static void stop_awaiting(struct replication *replication, struct copy_peer *peer) {
    replication->awaited -= peer->awaited;
    peer->awaited = false;
}

static bool on_entry(struct replication *replication, const struct frame *frame) {
    struct msg_copy_entry entry;
    if (!msg_copy_entry_decode(frame->fields, &entry))
        return false;
    enum push_result result = table_push(replication->table, frame->payload, &entry);
    if (result == PUSH_ADDED) {
        metric_add(&copied, 1);
        deferred_schedule(replication->scheduler, &replication->announce);
    }
    return result != PUSH_MALFORMED;
}

static bool on_frame(void *context, struct channel *channel, const struct frame *frame) {
    struct copy_peer *peer = channel->peer.role == ROLE_DAGENT ? channel->owner : NULL;
    if (peer && frame->type == MSG_COPY_ENTRY)
        return on_entry(context, frame);
    if (peer && frame->type == MSG_COPY_REQUEST) {
        peer->sending = true;
        peer->next_shard = 0;
        send_more(context, peer);
    } else if (peer && frame->type == MSG_COPY_END) {
        /* By now its heartbeat has come, which on the link of an upgrade is the first to name its features.
         */
        if (!(channel->peer.features & FEATURE_CHECKPOINTS))
            table_note_old_release(((struct replication *)context)->table);
        stop_awaiting(context, peer);
        if (peer->again)
            ask(context, peer);
    }
    return true;
}

static void on_close(void *context, struct channel *channel) {
    if (channel->peer.role != ROLE_DAGENT)
        return;
    struct copy_peer *peer = channel->owner;
    stop_awaiting(context, peer);
    list_remove(&peer->node);
    free(peer);
}

static void on_drained(void *context, struct channel *channel) {
    if (channel->peer.role == ROLE_DAGENT)
        send_more(context, channel->owner);
}

const struct channel_handler replication_channels = {
    .on_open = on_open, .on_frame = on_frame, .on_close = on_close, .on_drained = on_drained
};

static void announce(struct deferred *deferred) {
    struct replication *replication = CONTAINER_OF(deferred, struct replication, announce);
    replication->on_added(replication->context);
}

void replication_init(struct replication *replication, struct scheduler *scheduler, struct table *table,
                      void (*on_added)(void *), void *context) {
    *replication = (struct replication){ .scheduler = scheduler,
                                         .table = table,
                                         .on_added = on_added,
                                         .context = context,
                                         .soon.fire = on_soon,
                                         .announce.run = announce };
    list_init(&replication->peers);
}

void replication_stop(struct replication *replication) {
    timer_cancel(&replication->soon);
    deferred_cancel(&replication->announce);
}

bool replication_give_exclusive(struct replication *replication, uint64_t own_name_hash) {
    LIST_EACH (node, &replication->peers) {
        struct channel *channel = CONTAINER_OF(node, struct copy_peer, node)->channel;
        if (channel->peer.name_hash != own_name_hash || channel->peer.duty & DUTY_REPLACED ||
            channel->failure)
            continue;
        if (table_has_exclusive_standby(replication->table))
            table_give_exclusive(replication->table, channel);
        return table_has_exclusive_standby(replication->table);
    }
    return false;
}

uint64_t replication_successor_with(const struct replication *replication, enum feature feature) {
    LIST_EACH (node, &replication->peers) {
        const struct channel *channel = CONTAINER_OF(node, struct copy_peer, node)->channel;
        if (channel->peer.upgrade_peer && !channel->dialled && !channel->failure &&
            channel->peer.features & feature)
            return channel->peer.instance;
    }
    return 0;
}
