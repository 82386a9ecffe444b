/* A flow whose link has ended. Its DAgent keeps the stream for a while, so the flow attaches there again, and
 * both sides compare their record counts. If that does not work out, the flow fails over. */
#include "gagent/core/internal.h"

/* How long a flow with open requests waits for a link that was only reset, although another DAgent is ready.
 * A failover would cost its unsafe requests a 502. */
enum { REDIAL_WAIT_MS = 250 };

#define REATTACHES_HELP "Connections that asked their DAgent to go on over a new link, by its answer."
DEFINE_COUNTER(accepted, "cssl_reattaches_total", "outcome=\"accepted\"", REATTACHES_HELP)
DEFINE_COUNTER(refused, "cssl_reattaches_total", "outcome=\"refused\"", REATTACHES_HELP)

/* A link that is retired is not dialled again, and a replaced DAgent no longer answers at its address. */
bool reattach_is_possible(const struct channel *channel) {
    return channel->peer.features & FEATURE_REATTACH && !channel->retired &&
           !(channel->peer.duty & DUTY_REPLACED);
}

static bool leads_to_own_node(const struct peer_link *link, const struct flow *flow) {
    return (uint32_t)link->channel->peer.name_hash == flow->unlinked.node;
}

/* A link's index picks the DAgent's worker, and only the stream's own worker can go on with it. A process
 * that has come back with fewer workers has no such link, and no stream that is bound to a worker. */
static struct peer_link *find_new_link(const struct flow *flow) {
    struct peer_link *found = NULL;
    LIST_EACH (node, &flow->dispatcher->links[ROLE_DAGENT]) {
        struct peer_link *link = CONTAINER_OF(node, struct peer_link, node);
        const struct channel *channel = link->channel;
        if (!leads_to_own_node(link, flow) || channel->failure || channel->retired ||
            channel->peer.duty & DUTY_REPLACED)
            continue;
        if (channel->index == flow->link_index)
            return link;
        if (flow->link_index >= channel->peer.workers)
            found = link;
    }
    return found;
}

static bool other_node_is_ready(const struct flow *flow) {
    LIST_EACH (node, &flow->dispatcher->links[ROLE_DAGENT]) {
        const struct peer_link *link = CONTAINER_OF(node, struct peer_link, node);
        if (!leads_to_own_node(link, flow) && peer_link_fitness(link) != UNFIT &&
            !link->channel->peer.suspect && peer_link_can_take(link, flow))
            return true;
    }
    return false;
}

static void send_reattach(struct flow *flow, struct peer_link *link) {
    log_debug(LOG_CONN "attaching again at dagent %s", flow_number(flow), link->channel->peer.name);
    peer_link_take(link, flow);
    flow_set_state(flow, FLOW_REATTACHING);
    window_start(&flow->window, &flow->dispatcher->windows, link->channel);
    struct msg_reattach reattach = {
        .stream = flow_number(flow),
        .id = flow->id,
        .epoch = ++flow->epoch,
        .attach_epoch = flow->attach_epoch,
        .kept_from = flow->kept_from,
        .sent = flow->sent_until,
        .received = flow->received,
        .backlog = flow_backlog(flow),
        .client = flow->client,
        .local = flow->local,
    };
    msg_reattach_send(link->channel, &reattach, NO_PAYLOAD);
}

static bool should_stop_waiting(const struct flow *flow) {
    uint32_t waited_ms = (uint32_t)flow_now_ms(flow) - flow->unlinked.since_ms;
    if (waited_ms >= (flow->dispatcher->settings.draining ? REATTACH_WAIT_DRAINING_MS : REATTACH_WAIT_MS))
        return true;
    return (!flow->awaits_redial || waited_ms >= REDIAL_WAIT_MS) && other_node_is_ready(flow) &&
           move_can_fail_over(flow);
}

void reattach_try(struct flow *flow) {
    struct peer_link *link = find_new_link(flow);
    if (link && reattach_is_possible(link->channel))
        send_reattach(flow, link);
    else if (link || should_stop_waiting(flow))
        move_fail_over(flow);
    else
        list_append(&flow->dispatcher->waiting, &flow->on_link);
}

void reattach_on_link_lost(struct flow *flow, const struct channel *channel) {
    move_note_loss(flow, channel);
    if (!reattach_is_possible(channel) || flow->attach_kind == ATTACH_INPUT_LOST) {
        move_fail_over(flow);
        return;
    }
    flow_set_state(flow, FLOW_UNLINKED);
    flow->unlinked.node = (uint32_t)channel->peer.name_hash;
    flow->unlinked.since_ms = (uint32_t)flow_now_ms(flow);
    flow->link_index = channel->index;
    /* No network resets a Unix socket, and a peer that has fallen silent has been waited for already. */
    flow->awaits_redial = !flow_at_rest(flow) && !channel->is_local && !channel->peer.suspect;
    if (flow->awaits_redial)
        timer_set(flow->dispatcher->scheduler, &flow->dispatcher->redial_wait, REDIAL_WAIT_MS);
    reattach_try(flow);
}

void reattach_on_unreachable(struct dispatcher *dispatcher, uint64_t name_hash) {
    LIST_EACH (node, &dispatcher->waiting) {
        struct flow *flow = CONTAINER_OF(node, struct flow, on_link);
        if (flow->state == FLOW_UNLINKED && flow->unlinked.node == (uint32_t)name_hash &&
            flow->awaits_redial) {
            flow->awaits_redial = false;
            deferred_schedule(dispatcher->scheduler, &dispatcher->reconsider);
        }
    }
}

void reattach_end_rounds(struct dispatcher *dispatcher) {
    LIST_EACH (node, &dispatcher->links[ROLE_DAGENT]) {
        struct peer_link *link = CONTAINER_OF(node, struct peer_link, node);
        if (!link->reattached_all && reattach_is_possible(link->channel))
            msg_reattach_end_send(link->channel, &(struct msg_reattach_end){ 0 }, NO_PAYLOAD);
        link->reattached_all = true;
    }
}

/* Has the records from `count` on sent again. */
static void rewind_input(struct flow *flow, uint64_t count) {
    struct bytes sent = bytes_first(buffer_bytes(&flow->kept), flow->kept_sent);
    flow->sent_until = flow->kept_from;
    for (struct record record; flow->sent_until < count && record_take(&sent, &record) == RECORD_WHOLE;)
        flow->sent_until++;
    flow->kept_sent -= (uint32_t)sent.len;
}

/* A slot has no room for what the DAgent knows too. */
static void complete_restored_flow(struct flow *flow, const struct msg_reattached *answer) {
    flow->restored = false;
    if (answer->client.version != 0)
        flow->client = answer->client;
    flow->local = answer->local;
    if (!buffer_append(&flow->replicas, answer->replicas) || !client_admit(flow, true))
        flow_cut(flow, "out of memory");
}

static void on_accepted(struct flow *flow, const struct msg_reattached *answer) {
    if (answer->taken < flow->kept_from || answer->taken > flow->sent_until) {
        flow_cut(flow, "its DAgent sent an impossible count");
        return;
    }
    metric_add(&accepted, 1);
    flow_set_state(flow, FLOW_ATTACHED);
    rewind_input(flow, answer->taken);
    flow->credit = credit_add(0, (int32_t)answer->credit);
    flow->exposed = false; /* every record that the DAgent has sealed has arrived */
    /* Requests and confirmations may have been lost with the link, and none does harm if it comes twice. */
    flow->confirmed_generation = 0;
    flow->detach = DETACH_NONE;
    flow->input_reported = CLIENT_SENDING;
    if (flow->close_requested)
        stream_request(flow, REQUEST_CLOSE);
    if (flow->restored)
        complete_restored_flow(flow, answer);
}

bool reattach_on_frame(struct flow *flow, const struct frame *frame) {
    if (frame->type == MSG_REATTACHED) {
        struct msg_reattached answer;
        if (!msg_reattached_decode(frame->fields, &answer))
            return false;
        on_accepted(flow, &answer);
    } else if (frame->type == MSG_ANSWER) {
        metric_add(&refused, 1);
        peer_link_leave(flow);
        move_fail_over(flow);
    }
    flow_advance(flow);
    return true;
}
