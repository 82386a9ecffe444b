#include "hagent/worker.h"

#include "hagent/handshake_context.h"

static struct handshake_context *handshake_context_at(struct idmap_node *node) {
    return node ? CONTAINER_OF(node, struct handshake_context, by_stream) : NULL;
}

static bool on_begin(struct gagent_peer *gagent, const struct frame *frame) {
    struct msg_handshake_begin begin;
    if (!msg_handshake_begin_decode(frame->fields, &begin) || idmap_find(&gagent->handshakes, begin.stream))
        return false;
    handshake_context_begin(gagent, &begin, frame->payload);
    return true;
}

/* Here and in on_abort, an unknown stream is no error: we may have ended it while the frame was on its way.
 */
static bool on_up(struct gagent_peer *gagent, const struct frame *frame) {
    struct msg_handshake_up up;
    if (!msg_handshake_up_decode(frame->fields, &up))
        return false;
    struct handshake_context *ctx = handshake_context_at(idmap_find(&gagent->handshakes, up.stream));
    if (ctx)
        handshake_context_receive(ctx, frame->payload, up.last);
    return true;
}

static bool on_abort(struct gagent_peer *gagent, const struct frame *frame) {
    struct msg_handshake_abort message;
    if (!msg_handshake_abort_decode(frame->fields, &message))
        return false;
    struct handshake_context *ctx = handshake_context_at(idmap_find(&gagent->handshakes, message.stream));
    if (ctx)
        handshake_context_abandon(ctx, "the client left or ran out of time");
    return true;
}

static bool on_frame(void *context UNUSED, struct channel *channel, const struct frame *frame) {
    if (channel->peer.role != ROLE_GAGENT)
        return true;
    switch (frame->type) {
    case MSG_HANDSHAKE_BEGIN:
        return on_begin(channel->owner, frame);
    case MSG_HANDSHAKE_UP:
        return on_up(channel->owner, frame);
    case MSG_HANDSHAKE_ABORT:
        return on_abort(channel->owner, frame);
    default:
        return true;
    }
}

static bool on_open(void *context, struct channel *channel) {
    struct hagent_worker *core = context;
    if (channel->peer.role == ROLE_DAGENT) {
        bool added = pusher_add(&core->pusher, channel);
        core->has_dagent = pusher_has_dagent(&core->pusher);
        return added;
    }
    struct gagent_peer *gagent = channel->peer.role == ROLE_GAGENT ? malloc(sizeof *gagent) : NULL;
    if (!gagent)
        return false;
    *gagent = (struct gagent_peer){ .core = core, .channel = channel };
    list_append(&core->gagents, &gagent->node);
    channel->owner = gagent;
    return true;
}

static void abandon_each(struct idmap_node *node, void *context UNUSED) {
    handshake_context_abandon(handshake_context_at(node), "the link to its GAgent has ended");
}

static void on_close(void *context, struct channel *channel) {
    struct hagent_worker *core = context;
    if (channel->peer.role == ROLE_DAGENT) {
        pusher_remove(channel);
        core->has_dagent = pusher_has_dagent(&core->pusher);
        return;
    }
    struct gagent_peer *gagent = channel->owner;
    idmap_each(&gagent->handshakes, abandon_each, NULL);
    idmap_free(&gagent->handshakes);
    list_remove(&gagent->node);
    free(gagent);
    channel->owner = NULL;
}

const struct channel_handler hagent_worker_links = { .on_open = on_open,
                                                     .on_frame = on_frame,
                                                     .on_close = on_close };

void hagent_worker_init(struct hagent_worker *core) {
    core->totals = core->totals ? core->totals : &core->own_totals;
    pusher_init(&core->pusher);
    core->pusher.backlog_max /= MAX(core->workers, 1);
    list_init(&core->gagents);
    list_init(&core->awaiting_client);
    for (enum step_kind kind = 0; kind < STEP_KINDS; kind++)
        list_init(&core->ready[kind]);
}

void hagent_worker_configure(struct hagent_worker *core, const struct config *config, struct sites *sites) {
    const struct config *old_config = core->config;
    struct sites *old_sites = core->sites;
    core->config = config_ref(config);
    core->sites = sites_ref(sites);
    sites_unref(old_sites);
    config_unref(old_config);
}

void hagent_worker_set_ticket_keys(struct hagent_worker *core, struct ticket_keys *keys) {
    struct ticket_keys *old = core->ticket_keys;
    core->ticket_keys = ticket_keys_ref(keys);
    ticket_keys_unref(old);
}

static void cut_each(struct idmap_node *node, void *context UNUSED) {
    handshake_context_refuse(handshake_context_at(node), "the time for draining this HAgent is up");
}

void hagent_worker_cut(struct hagent_worker *core) {
    LIST_EACH (node, &core->gagents)
        idmap_each(&CONTAINER_OF(node, struct gagent_peer, node)->handshakes, cut_each, NULL);
}

void hagent_worker_free(struct hagent_worker *core) {
    ticket_keys_unref(core->ticket_keys);
    sites_unref(core->sites);
    config_unref(core->config);
}
