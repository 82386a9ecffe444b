/* A worker's dispatcher: links come and go with their channels, and a tick does what is not urgent. */
#include <stdlib.h>

#include "gagent/core/internal.h"

enum { TICK_MS = 200 };

static struct flow *flow_of(struct idmap_node *node) {
    return CONTAINER_OF(node, struct flow, by_number);
}

static void assign_parts(struct list *links) {
    LIST_EACH (node, links) {
        struct peer_link *link = CONTAINER_OF(node, struct peer_link, node);
        bool first_of_process = true, alone = true, before = true;
        LIST_EACH (other_node, links) {
            const struct peer *other = &CONTAINER_OF(other_node, struct peer_link, node)->channel->peer;
            before = before && other_node != node;
            first_of_process =
                first_of_process && !(before && other->instance == link->channel->peer.instance);
            /* A silent peer is given up only in favour of one that answers, since the fault may be ours. */
            alone = alone && (other->name_hash == link->channel->peer.name_hash || other->suspect);
        }
        link->primary = first_of_process;
        link->channel->indispensable = alone;
    }
}

static void survey(struct dispatcher *dispatcher) {
    dispatcher->can_serve =
        dispatcher_has(dispatcher, ROLE_HAGENT) && dispatcher_has(dispatcher, ROLE_DAGENT);
}

/* Flows move only at the end of the turn, when other channels may have closed too. */
static void links_changed(struct dispatcher *dispatcher, enum role role) {
    assign_parts(&dispatcher->links[role]);
    survey(dispatcher);
    deferred_schedule(dispatcher->scheduler, &dispatcher->reconsider);
}

static uint64_t bit_for(struct dispatcher *dispatcher, const struct peer *peer) {
    LIST_EACH (node, &dispatcher->links[peer->role]) {
        const struct peer_link *sibling = CONTAINER_OF(node, struct peer_link, node);
        if (sibling->channel->peer.instance == peer->instance &&
            sibling->channel->peer.name_hash == peer->name_hash)
            return sibling->bit;
    }
    return UINT64_C(1) << dispatcher->links_made++ % 64;
}

static bool on_open(void *context, struct channel *channel) {
    struct dispatcher *dispatcher = context;
    struct peer_link *link = channel->dialled ? calloc(1, sizeof *link) : NULL;
    if (!link)
        return false;
    link->channel = channel;
    link->bit = bit_for(dispatcher, &channel->peer);
    list_init(&link->flows);
    blocked_streams_init(&link->blocked);
    list_append(&dispatcher->links[channel->peer.role], &link->node);
    channel->owner = link;
    links_changed(dispatcher, channel->peer.role);
    return true;
}

static bool on_frame(void *context, struct channel *channel, const struct frame *frame) {
    return channel->peer.role == ROLE_DAGENT ? stream_on_frame(context, channel->owner, frame)
                                             : handshake_on_frame(context, channel->owner, frame);
}

static void on_close(void *context, struct channel *channel) {
    struct peer_link *link = channel->owner;
    list_remove(&link->node);
    peer_link_note_loss(context, channel);
    if ((channel->peer.role == ROLE_DAGENT && reattach_is_possible(channel)) ||
        channel->peer.duty & DUTY_REPLACED)
        handshake_expect_links(context);
    links_changed(context, channel->peer.role);
    for (struct list *node; (node = list_pop(&link->flows));) {
        struct flow *flow = CONTAINER_OF(node, struct flow, on_link);
        peer_link_leave(flow);
        if (flow_at_hagent(flow))
            handshake_on_link_lost(flow);
        else
            reattach_on_link_lost(flow, channel);
        flow_advance(flow);
    }
    buffer_free(&link->released);
    buffer_free(&link->renewed);
    free(link);
}

static void on_drained(void *context UNUSED, struct channel *channel) {
    struct peer_link *link = channel->owner;
    struct list blocked;
    blocked_streams_take(&link->blocked, &blocked);
    for (struct list *node; (node = list_pop(&blocked));)
        flow_advance(CONTAINER_OF(node, struct flow, blocked));
}

/* After an upgrade the other agents link to the successor one by one, and an HAgent is unready until it has.
 */
static void on_peer_change(void *context, struct channel *channel) {
    if (channel->peer.duty & DUTY_REPLACED)
        handshake_expect_links(context);
    links_changed(context, channel->peer.role);
}

static void on_unreachable(void *context, enum role role, uint64_t name_hash) {
    if (role == ROLE_DAGENT)
        reattach_on_unreachable(context, name_hash);
}

const struct channel_handler dispatcher_channels = { on_open,    on_frame,       on_close,
                                                     on_drained, on_peer_change, on_unreachable };

static void on_redial_wait_over(struct timer *timer) {
    move_review_links(CONTAINER_OF(timer, struct dispatcher, redial_wait));
}

static void reconsider(struct deferred *deferred) {
    move_review_links(CONTAINER_OF(deferred, struct dispatcher, reconsider));
}

static void advance(struct idmap_node *node, void *context UNUSED) {
    flow_advance(flow_of(node));
}

static void resume(struct deferred *deferred) {
    idmap_each(&CONTAINER_OF(deferred, struct dispatcher, resume)->flows, advance, NULL);
}

static void drain(struct idmap_node *node, void *context UNUSED) {
    flow_drain(flow_of(node));
}

static void on_tick(struct timer *timer) {
    struct dispatcher *dispatcher = CONTAINER_OF(timer, struct dispatcher, tick);
    timer_repeat(dispatcher->scheduler, timer, TICK_MS);
    survey(dispatcher);
    move_review_links(dispatcher);
    if (dispatcher->settings.draining)
        idmap_each(&dispatcher->flows, drain, NULL);
    else
        move_rebalance(dispatcher);
    leases_flush(dispatcher);
    output_review(dispatcher);
}

static void use_limits(struct dispatcher *dispatcher, struct shared_limits *limits) {
    dispatcher->limits = limits;
    dispatcher->windows.total = dispatcher_buffers(dispatcher);
    buffer_account_open(&dispatcher->output, &limits->buffers);
}

void dispatcher_share_limits(struct dispatcher *dispatcher, struct shared_limits *limits) {
    buffer_account_close(&dispatcher->output);
    use_limits(dispatcher, limits);
}

struct dispatcher *dispatcher_new(struct scheduler *scheduler, const struct dispatcher_settings *settings,
                                  uint64_t first_number) {
    struct dispatcher *dispatcher = calloc(1, sizeof *dispatcher);
    if (!dispatcher)
        return NULL;
    dispatcher->scheduler = scheduler;
    dispatcher->settings = *settings;
    dispatcher->next_number = first_number;
    dispatcher->own_limits = SHARED_LIMITS_INIT;
    use_limits(dispatcher, &dispatcher->own_limits);
    list_init(&dispatcher->windows.grown);
    for (size_t i = 0; i < AGENT_ROLE_COUNT; i++)
        list_init(&dispatcher->links[i]);
    list_init(&dispatcher->listeners);
    list_init(&dispatcher->waiting);
    list_init(&dispatcher->gone);
    dispatcher->reap.run = flows_reap;
    dispatcher->reconsider.run = reconsider;
    dispatcher->resume.run = resume;
    dispatcher->tick.fire = on_tick;
    dispatcher->redial_wait.fire = on_redial_wait_over;
    timer_set(scheduler, &dispatcher->tick, 0);
    return dispatcher;
}

void dispatcher_free(struct dispatcher *dispatcher) {
    dispatcher_cut_all(dispatcher, "the GAgent stops");
    flows_reap(&dispatcher->reap);
    timer_cancel(&dispatcher->tick);
    timer_cancel(&dispatcher->redial_wait);
    deferred_cancel(&dispatcher->reap);
    deferred_cancel(&dispatcher->reconsider);
    deferred_cancel(&dispatcher->resume);
    buffer_account_close(&dispatcher->output);
    idmap_free(&dispatcher->flows);
    free(dispatcher);
}

struct listener_settings *dispatcher_listener(struct dispatcher *dispatcher, struct bytes name) {
    LIST_EACH (node, &dispatcher->listeners) {
        struct listener_settings *listener = CONTAINER_OF(node, struct listener_settings, node);
        if (bytes_equal(bytes_of_text(listener->name), name)) {
            listener->users++;
            return listener;
        }
    }
    struct listener_settings *listener = calloc(1, sizeof *listener);
    if (!listener || !bytes_to_text(name, listener->name, sizeof listener->name)) {
        free(listener);
        return NULL;
    }
    listener->name_hash = listener_name_hash(listener->name);
    listener->users = 1;
    list_append(&dispatcher->listeners, &listener->node);
    return listener;
}

void listener_settings_unref(struct listener_settings *listener) {
    if (--listener->users > 0)
        return;
    list_remove(&listener->node);
    free(listener);
}

static void cut(struct idmap_node *node, void *why) {
    flow_cut(flow_of(node), why);
}

void dispatcher_cut_all(struct dispatcher *dispatcher, const char *why) {
    idmap_each(&dispatcher->flows, cut, (void *)why);
}

struct revocation {
    uint64_t name_hash;
    unsigned roles;
};

static void cut_if_known_to(struct idmap_node *node, void *context) {
    const struct revocation *revoked = context;
    struct flow *flow = flow_of(node);
    if (flow_has_session(flow) &&
        ((role_in(ROLE_HAGENT, revoked->roles) && flow->hagent == revoked->name_hash) ||
         (role_in(ROLE_DAGENT, revoked->roles) &&
          replicas_include(buffer_bytes(&flow->replicas), revoked->name_hash))))
        flow_cut(flow, "a revoked node has held its keys");
    /* Its keys may be on their way to that DAgent. */
    else if (flow->state == FLOW_HANDSHAKE && role_in(ROLE_DAGENT, revoked->roles))
        flow_cut(flow, "a revoked node may get its keys");
}

void dispatcher_revoke(struct dispatcher *dispatcher, uint64_t name_hash, unsigned roles) {
    idmap_each(&dispatcher->flows, cut_if_known_to, &(struct revocation){ name_hash, roles });
}
