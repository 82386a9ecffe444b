/* Attaching a session at a cursor: first after the handshake, and again for a drain, a failover or balance.
 */
#include "gagent/core/internal.h"

enum { EVEN_OUT_MOVES_MAX = 256, EVEN_OUT_LOOKS_MAX = 1024, EVEN_OUT_TOLERANCE = 4 };

#define FAILOVERS_HELP "Connections whose DAgent was lost, by what became of them."
DEFINE_COUNTER(moves, "cssl_moves_total", "",
               "Connections that left a DAgent by agreement, to go on at another.")
DEFINE_COUNTER(failovers_resumed, "cssl_failovers_total", "outcome=\"resumed\"", FAILOVERS_HELP)
DEFINE_COUNTER(failovers_reset, "cssl_failovers_total", "outcome=\"reset\"", FAILOVERS_HELP)
DEFINE_COUNTER(misses, "cssl_attach_misses_total", "",
               "Attaches that a DAgent answered with a miss or a refusal.")

static struct peer_link *pick_dagent(struct flow *flow) {
    if (flow->attach_kind == ATTACH_RELAY)
        return peer_link_to_instance(flow->dispatcher, flow->successor);
    struct peer_link *link = peer_link_choose(flow, ROLE_DAGENT, FIT_LEAVING);
    /* A replaced DAgent may no longer get pushes, and its successor is a moment away. */
    return link && link->channel->peer.duty & DUTY_REPLACED && !flow->tried ? NULL : link;
}

void move_attach(struct flow *flow) {
    struct peer_link *link = pick_dagent(flow);
    if (!link && (flow->tried || flow->attach_kind == ATTACH_RELAY)) {
        log_warning(LOG_CONN "cutting %s: no DAgent has its session", flow_number(flow),
                    ip_port_format(&flow->client).text);
        flow_cut(flow, "its session is lost");
        return;
    }
    if (!link) {
        if (flow->state != FLOW_WAITING)
            flow_set_state(flow, FLOW_WAITING);
        list_append(&flow->dispatcher->waiting, &flow->on_link);
        return;
    }
    log_debug(LOG_CONN "attaching at dagent %s", flow_number(flow), link->channel->peer.name);
    peer_link_take(link, flow);
    flow_set_state(flow, FLOW_ATTACHING);
    flow->detach = DETACH_NONE;
    flow->close_requested = false;
    flow->input_reported = CLIENT_SENDING;
    flow->kept_sent = 0;
    flow->sent_until = flow->kept_from;
    flow->credit = (int32_t)WINDOW_FIRST_UP;
    flow->credit_owed = 0;
    uint64_t from = flow->cursor.read.count;
    struct msg_attach attach = {
        .stream = flow_number(flow),
        .id = flow->id,
        .epoch = ++flow->epoch,
        .cursor = flow->cursor,
        .kind = flow->attach_kind,
        .seen = (uint32_t)MIN(MAX(flow->seen_until, from) - from, UINT32_MAX),
        .backlog = (uint32_t)buffer_len(&flow->output),
        .movable = flow->protocol == PROTOCOL_HTTP1,
        .client = flow->client,
        .local = flow->local,
    };
    msg_attach_send(link->channel, &attach, NO_PAYLOAD);
}

/* NULL if another DAgent may go on from the cursor. */
static const char *failover_obstacle(const struct flow *flow, const struct peer_link *link) {
    if (flow->protocol == PROTOCOL_OPAQUE || flow->attach_kind == ATTACH_RELAY)
        return "its state was in the DAgent";
    if (flow->cursor_state == CURSOR_STALE)
        return "a response was under way";
    /* The next DAgent will use sequence numbers that this one may have used for records that never reached
     * us. That is safe only if nobody else can have seen those. */
    bool may_have_sealed = !flow_at_rest(flow) || flow->attach_kind != ATTACH_PLAIN ||
                           flow->close_requested || flow->input_reported != CLIENT_SENDING;
    return link->channel->records_exposed && may_have_sealed
               ? "its DAgent may have sealed a record, and seal_data is off"
               : NULL;
}

void move_on_link_lost(struct flow *flow, const struct peer_link *link) {
    const char *obstacle = failover_obstacle(flow, link);
    metric_add(obstacle ? &failovers_reset : &failovers_resumed, 1);
    if (obstacle) {
        flow_cut(flow, obstacle);
        return;
    }
    flow->tried = 0; /* one that missed it long ago may have a copy by now */
    flow->seen_until = MAX(flow->seen_until, flow->sent_until);
    flow->attach_kind = flow->kept_from > flow->cursor.read.count ? ATTACH_INPUT_LOST : ATTACH_PLAIN;
    move_attach(flow);
}

static void on_miss(struct flow *flow) {
    metric_add(&misses, 1);
    flow->tried |= flow->link->bit;
    peer_link_leave(flow);
    if (flow->state == FLOW_ATTACHED || flow->attach_kind == ATTACH_RELAY)
        flow_cut(flow, "its DAgent lost the session");
    else
        move_attach(flow);
}

static void on_detached(struct flow *flow, const struct msg_answer *answer) {
    peer_link_leave(flow);
    if (flow->detach != DETACH_PENDING || answer->cursor.read.count != flow->sent_until) {
        flow_cut(flow, "its DAgent let go of it out of turn");
    } else if (stream_rest_at(flow, &answer->cursor)) {
        metric_add(&moves, 1);
        flow->attach_kind = answer->kind == ANSWER_RELAYED ? ATTACH_RELAY : ATTACH_PLAIN;
        if (answer->kind == ANSWER_RELAYED)
            flow->protocol = PROTOCOL_OPAQUE;
        move_attach(flow);
    }
}

void move_on_answer(struct flow *flow, const struct msg_answer *answer) {
    if (answer->kind == ANSWER_MISS || answer->kind == ANSWER_REFUSED) {
        on_miss(flow);
    } else if (answer->kind == ANSWER_DETACHED || answer->kind == ANSWER_RELAYED) {
        on_detached(flow, answer);
    } else {
        /* A flow at rest has come to rest since the request, or its attach is still parked. */
        flow->detach = flow_at_rest(flow) ? DETACH_NONE : DETACH_DECLINED;
    }
}

static void detach(struct flow *flow, uint64_t successor) {
    flow->detach = DETACH_PENDING;
    flow->successor = successor;
    stream_request(flow, REQUEST_DETACH);
}

void move_if_unfit(struct flow *flow) {
    const struct peer_link *link = flow->link;
    enum fitness fitness = peer_link_fitness(link);
    if (fitness == FIT || fitness == FIT_SUSPECT || flow->detach == DETACH_PENDING)
        return;
    uint8_t duty = link->channel->peer.duty;
    /* A relay can pass to a successor at any time, so there it pays to ask again. */
    uint64_t successor = duty & DUTY_REPLACED ? peer_link_successor(flow->dispatcher, link) : 0;
    if (successor == 0 && flow->detach == DETACH_DECLINED)
        return;
    if (successor != 0 ||
        peer_link_exists(flow, ROLE_DAGENT, fitness == FIT_IN_RESERVE ? FIT : FIT_IN_RESERVE))
        detach(flow, successor);
    else if (duty & DUTY_DRAINING) /* it has nowhere to go */
        stream_ask_to_close(flow);
}

void move_review_links(struct dispatcher *dispatcher) {
    struct list waiting;
    list_take_all(&waiting, &dispatcher->waiting);
    for (struct list *node; (node = list_pop(&waiting));) {
        struct flow *flow = CONTAINER_OF(node, struct flow, on_link);
        move_attach(flow);
        flow_advance(flow);
    }
    LIST_EACH (node, &dispatcher->links[ROLE_DAGENT]) {
        struct peer_link *link = CONTAINER_OF(node, struct peer_link, node);
        if (peer_link_fitness(link) != FIT)
            LIST_EACH (member, &link->flows)
                move_if_unfit(CONTAINER_OF(member, struct flow, on_link));
    }
}

void move_rebalance(struct dispatcher *dispatcher) {
    struct peer_link *fullest = NULL, *emptiest = NULL;
    LIST_EACH (node, &dispatcher->links[ROLE_DAGENT]) {
        struct peer_link *link = CONTAINER_OF(node, struct peer_link, node);
        if (peer_link_fitness(link) != FIT)
            continue;
        if (!fullest || link->channel->streams > fullest->channel->streams)
            fullest = link;
        if (!emptiest || link->channel->streams < emptiest->channel->streams)
            emptiest = link;
    }
    if (!fullest || dispatcher->settings.balance == AGENTS_SOURCE)
        return;
    uint32_t max = fullest->channel->streams, min = emptiest->channel->streams;
    if (max <= min + min / 4 + EVEN_OUT_TOLERANCE)
        return;
    uint32_t wanted = MIN((max - min) / 2, EVEN_OUT_MOVES_MAX);
    for (uint32_t looks = MIN(max, EVEN_OUT_LOOKS_MAX); looks > 0 && wanted > 0; looks--) {
        struct flow *flow = CONTAINER_OF(fullest->flows.next, struct flow, on_link);
        list_append(&fullest->flows, &flow->on_link); /* so that the next round looks at others */
        if (flow_at_rest(flow) && flow->detach != DETACH_PENDING && !flow->close_requested &&
            peer_link_is_replica(emptiest, flow)) {
            detach(flow, 0);
            wanted--;
        }
    }
}
