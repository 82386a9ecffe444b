#include "hagent/worker.h"

#include "hagent/handshake_context.h"

static struct visit *visit_at(struct idmap_node *node) {
    return node ? CONTAINER_OF(node, struct visit, by_stream) : NULL;
}

static bool on_begin(struct gagent_peer *gagent, const struct frame *frame) {
    struct msg_handshake_begin begin;
    if (!msg_handshake_begin_decode(frame->fields, &begin) || idmap_find(&gagent->visits, begin.stream))
        return false;
    visit_begin(gagent, &begin, frame->payload);
    return true;
}

/* Here and in on_abort, an unknown stream is one whose end has crossed the frame on the link. */
static bool on_up(struct gagent_peer *gagent, const struct frame *frame) {
    struct msg_handshake_up up;
    if (!msg_handshake_up_decode(frame->fields, &up))
        return false;
    struct visit *visit = visit_at(idmap_find(&gagent->visits, up.stream));
    if (visit)
        visit_receive(visit, frame->payload, up.last);
    return true;
}

static bool on_abort(struct gagent_peer *gagent, const struct frame *frame) {
    struct msg_handshake_abort message;
    if (!msg_handshake_abort_decode(frame->fields, &message))
        return false;
    struct visit *visit = visit_at(idmap_find(&gagent->visits, message.stream));
    if (visit)
        visit_abandon(visit, "the client left or ran out of time");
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
    struct handshaker *handshaker = context;
    if (channel->peer.role == ROLE_DAGENT) {
        bool added = pusher_add(&handshaker->pusher, channel);
        handshaker->has_dagent = pusher_has_dagent(&handshaker->pusher);
        return added;
    }
    struct gagent_peer *gagent = channel->peer.role == ROLE_GAGENT ? malloc(sizeof *gagent) : NULL;
    if (!gagent)
        return false;
    *gagent = (struct gagent_peer){ .handshaker = handshaker, .channel = channel };
    list_append(&handshaker->gagents, &gagent->node);
    channel->owner = gagent;
    return true;
}

static void abandon_each(struct idmap_node *node, void *context UNUSED) {
    visit_abandon(visit_at(node), "the link to its GAgent has ended");
}

static void on_close(void *context, struct channel *channel) {
    struct handshaker *handshaker = context;
    if (channel->peer.role == ROLE_DAGENT) {
        pusher_remove(channel);
        handshaker->has_dagent = pusher_has_dagent(&handshaker->pusher);
        return;
    }
    struct gagent_peer *gagent = channel->owner;
    idmap_each(&gagent->visits, abandon_each, NULL);
    idmap_free(&gagent->visits);
    list_remove(&gagent->node);
    free(gagent);
    channel->owner = NULL;
}

const struct channel_handler handshaker_links = { .on_open = on_open,
                                                  .on_frame = on_frame,
                                                  .on_close = on_close };

void handshaker_init(struct handshaker *handshaker) {
    pusher_init(&handshaker->pusher);
    list_init(&handshaker->gagents);
    list_init(&handshaker->awaiting_client);
    for (enum step_kind kind = 0; kind < STEP_KINDS; kind++)
        list_init(&handshaker->ready[kind]);
}

void handshaker_configure(struct handshaker *handshaker, const struct config *config, struct sites *sites) {
    const struct config *old_config = handshaker->config;
    struct sites *old_sites = handshaker->sites;
    handshaker->config = config_ref(config);
    handshaker->sites = sites_ref(sites);
    sites_unref(old_sites);
    config_unref(old_config);
}

void handshaker_set_ticket_keys(struct handshaker *handshaker, struct ticket_keys *keys) {
    struct ticket_keys *old = handshaker->ticket_keys;
    handshaker->ticket_keys = ticket_keys_ref(keys);
    ticket_keys_unref(old);
}

static void cut_each(struct idmap_node *node, void *context UNUSED) {
    visit_turn_away(visit_at(node), "the time for draining this HAgent is up");
}

void handshaker_cut(struct handshaker *handshaker) {
    LIST_EACH (node, &handshaker->gagents)
        idmap_each(&CONTAINER_OF(node, struct gagent_peer, node)->visits, cut_each, NULL);
}

void handshaker_free(struct handshaker *handshaker) {
    ticket_keys_unref(handshaker->ticket_keys);
    sites_unref(handshaker->sites);
    config_unref(handshaker->config);
}

bool handshaker_run_step(struct handshaker *handshaker) {
    for (enum step_kind kind = 0; kind < STEP_KINDS; kind++) {
        struct handshake *handshake = handshaker_lend(handshaker, kind);
        if (handshake) {
            handshake_step(handshake);
            handshaker_take_back(handshaker, handshake);
            return true;
        }
    }
    return false;
}
