/* Attaching a session at a cursor: first after the handshake, and again for a drain, a failover or balance.
 */
#include "gagent/core/internal.h"

/* A request that crashes each DAgent in turn must not take down them all. */
enum { FAILOVERS_WITHOUT_PROGRESS_MAX = 2 };
enum { EVEN_OUT_MOVES_MAX = 256, EVEN_OUT_LOOKS_MAX = 1024, EVEN_OUT_TOLERANCE = 4 };

#define FAILOVERS_HELP "Connections whose DAgent was lost, by what became of them."
DEFINE_COUNTER(moves, "cssl_moves_total", "",
               "Connections that left a DAgent by agreement, to go on at another.")
DEFINE_COUNTER(failovers_resumed, "cssl_failovers_total", "outcome=\"resumed\"", FAILOVERS_HELP)
DEFINE_COUNTER(failovers_reset, "cssl_failovers_total", "outcome=\"reset\"", FAILOVERS_HELP)
DEFINE_LIMIT_COUNTER(no_progress, "failovers_without_progress")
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
    /* After an outage the links return one by one, and the first may lead to the DAgent that has been
     * further. */
    bool hopeless =
        flow->attach_kind == ATTACH_RELAY || (flow->tried && !(flow->refused && peer_link_may_return(flow)));
    if (!link && hopeless) {
        log_warning(LOG_CONN "cutting %s: no DAgent has its session", flow_number(flow),
                    ip_port_format(&flow->client).text);
        flow_cut(flow, "its session is lost");
        return;
    }
    /* A silent DAgent might take the session and never be heard of, which would spoil it as a replica. */
    if (!link || (link->channel->peer.suspect && flow->epoch > 0 && flow->attach_kind != ATTACH_RELAY)) {
        if (flow->state != FLOW_WAITING)
            flow_set_state(flow, FLOW_WAITING);
        list_append(&flow->dispatcher->waiting, &flow->on_link);
        return;
    }
    log_debug(LOG_CONN "attaching at dagent %s", flow_number(flow), link->channel->peer.name);
    peer_link_take(link, flow);
    flow_set_state(flow, FLOW_ATTACHING);
    flow->confirmed_generation = flow->cursor.write.generation;
    flow->detach = DETACH_NONE;
    flow->close_requested = false;
    flow->input_reported = CLIENT_SENDING;
    bool checkpoints = link->channel->peer.features & FEATURE_CHECKPOINTS;
    if (flow->protocol == PROTOCOL_HTTP2 && !checkpoints)
        flow->protocol = PROTOCOL_OPAQUE;
    flow->kept_sent = 0;
    flow->sent_until = flow->kept_from;
    flow->received = flow->cursor.write.count;
    flow->attach_epoch = ++flow->epoch;
    flow->credit = (int32_t)WINDOW_FIRST_UP;
    window_start(&flow->window, &flow->dispatcher->windows, link->channel);
    uint64_t from = flow->cursor.read.count;
    struct msg_attach attach = {
        .stream = flow_number(flow),
        .id = flow->id,
        .epoch = flow->epoch,
        .cursor = flow->cursor,
        .kind = flow->attach_kind,
        .seen = (uint32_t)MIN(MAX(flow->seen_until, from) - from, UINT32_MAX),
        .backlog = flow_backlog(flow),
        .movable = flow->protocol == PROTOCOL_HTTP1,
        .client = flow->client,
        .local = flow->local,
        .checkpoints = checkpoints && flow->protocol != PROTOCOL_OPAQUE,
        .no_repeat = flow->failovers > FAILOVERS_WITHOUT_PROGRESS_MAX,
        .state = sealed_part_bytes(flow->checkpoint),
    };
    /* Always on the main link, where credit cannot overtake it. */
    msg_attach_send(link->channel, &attach, sealed_part_bytes(flow->base));
}

/* NULL if the flow holds all that another DAgent needs to go on from the cursor. */
static const char *resume_obstacle(const struct flow *flow) {
    if (flow->protocol == PROTOCOL_OPAQUE || flow->attach_kind == ATTACH_RELAY)
        return "its state was in the DAgent";
    if (flow_cursor_is_stale(flow))
        return "a response was under way";
    /* Otherwise HTTP/1 has sent nothing of its response, and can still say 502. */
    if (flow_lost_input(flow) &&
        (flow->protocol == PROTOCOL_HTTP2 || flow->cursor_state == CURSOR_CHECKPOINT))
        return "its DAgent had taken more input than was kept";
    return NULL;
}

static bool may_have_sealed(const struct flow *flow) {
    return !flow_at_rest(flow) || flow->protocol == PROTOCOL_HTTP2 || flow->attach_kind != ATTACH_PLAIN ||
           flow->close_requested || flow->input_reported != CLIENT_SENDING;
}

static const char *failover_obstacle(const struct flow *flow) {
    const char *obstacle = resume_obstacle(flow);
    if (obstacle)
        return obstacle;
    if (flow_needs_checkpoints(flow) && peer_link_only_old_left(flow))
        return "the other DAgents are too old for its checkpoint";
    /* One more attach only answers 502, which is impossible in the midst of an HTTP/1 response. */
    bool can_answer = flow->protocol == PROTOCOL_HTTP2 || flow->cursor_state == CURSOR_AT_REST;
    if (flow->failovers > FAILOVERS_WITHOUT_PROGRESS_MAX + can_answer)
        return "it has lost one DAgent after another";
    /* The next DAgent will use sequence numbers that this one may have used for records that never reached
     * us. That is safe only if nobody else can have seen those. */
    return flow->exposed ? "its DAgent may have sealed a record, and seal_data is off" : NULL;
}

bool move_can_fail_over(const struct flow *flow) {
    return !failover_obstacle(flow);
}

static void resume_elsewhere(struct flow *flow) {
    flow->tried = 0; /* a DAgent that missed the session long ago may have a copy by now */
    /* The next DAgent is told which records the last may have acted on, so that it repeats no unsafe request.
     */
    flow->seen_until = MAX(flow->seen_until, flow->sent_until);
    bool gives_up = flow->protocol == PROTOCOL_HTTP1 && flow->failovers > FAILOVERS_WITHOUT_PROGRESS_MAX;
    flow->attach_kind = flow_lost_input(flow) || gives_up ? ATTACH_INPUT_LOST : ATTACH_PLAIN;
    move_attach(flow);
}

void move_note_loss(struct flow *flow, const struct channel *channel) {
    flow->tried = 0;
    if (channel->records_exposed && may_have_sealed(flow))
        flow->exposed = true;
    /* The network may have seen records beyond the cursor's own, so the next DAgent must change the key. */
    if (channel->allows_bare && flow->tls13 && may_have_sealed(flow))
        flow->cursor.update_owed = true;
}

void move_fail_over(struct flow *flow) {
    /* While output waits, it is the client that allows no progress. */
    if (!flow_at_rest(flow) && buffer_len(&flow->output) == 0 &&
        ++flow->failovers == FAILOVERS_WITHOUT_PROGRESS_MAX + 1) {
        metric_add(&no_progress, 1);
        log_warning(LOG_CONN
                    "giving up the requests of %s: three DAgents were lost in turn while they were open",
                    flow_number(flow), ip_port_format(&flow->client).text);
    }
    const char *obstacle = failover_obstacle(flow);
    metric_add(obstacle ? &failovers_reset : &failovers_resumed, 1);
    if (obstacle)
        flow_cut(flow, obstacle);
    else
        resume_elsewhere(flow);
}

static void on_miss(struct flow *flow) {
    metric_add(&misses, 1);
    /* A replaced DAgent may have given the session to its successor, for which pick_dagent then waits. */
    if (flow->tried || !(flow->link->channel->peer.duty & DUTY_REPLACED))
        flow->tried |= flow->link->bit;
    peer_link_leave(flow);
    if (flow->state == FLOW_ATTACHED || flow->attach_kind == ATTACH_RELAY)
        flow_cut(flow, "its DAgent lost the session");
    else
        move_attach(flow);
}

static void on_detached(struct flow *flow, const struct msg_answer *answer) {
    bool relayed = answer->kind == ANSWER_RELAYED;
    /* A DAgent that keeps checkpoints has already reported the cursor at which it rests. */
    bool is_known = !relayed && flow_at_rest(flow) && answer->cursor.write.count == flow->cursor.write.count;
    if (answer->cursor.read.count != flow->sent_until) {
        flow_cut(flow, "its DAgent let go of it with input unread");
    } else if (is_known ||
               checkpoint_take(flow, &answer->cursor, CURSOR_AT_REST, &NO_PAYLOAD, answer->state)) {
        flow->attach_kind = relayed ? ATTACH_RELAY : ATTACH_PLAIN;
        if (relayed)
            flow->protocol = PROTOCOL_OPAQUE;
        move_attach(flow);
    }
}

static void on_released(struct flow *flow, const struct msg_answer *answer) {
    peer_link_leave(flow);
    const char *obstacle = flow->detach != DETACH_PENDING     ? "its DAgent let go of it unasked"
                           : answer->kind == ANSWER_SUSPENDED ? resume_obstacle(flow)
                                                              : NULL;
    if (obstacle) {
        flow_cut(flow, obstacle);
        return;
    }
    metric_add(&moves, 1);
    if (answer->kind == ANSWER_SUSPENDED)
        resume_elsewhere(flow);
    else
        on_detached(flow, answer);
}

void move_on_answer(struct flow *flow, const struct msg_answer *answer) {
    if (answer->kind == ANSWER_MISS || answer->kind == ANSWER_REFUSED) {
        flow->refused = flow->refused || answer->kind == ANSWER_REFUSED;
        on_miss(flow);
    } else if (answer->kind == ANSWER_DETACHED || answer->kind == ANSWER_RELAYED ||
               answer->kind == ANSWER_SUSPENDED) {
        on_released(flow, answer);
    } else {
        /* A flow at rest has come to rest since the request, or its attach is still parked. */
        flow->detach = flow_at_rest(flow) ? DETACH_NONE : DETACH_DECLINED;
    }
}

static void detach(struct flow *flow, uint64_t successor, enum move_reason reason) {
    flow->detach = DETACH_PENDING;
    flow->successor = successor;
    struct msg_request request = { flow_number(flow), REQUEST_DETACH, successor, (uint8_t)reason, 0 };
    msg_request_send(flow_channel(flow, 0), &request, NO_PAYLOAD);
}

static bool can_move_for_balance(const struct flow *flow) {
    return flow_at_dagent(flow) && flow_at_rest(flow) && flow->detach != DETACH_PENDING &&
           !flow->close_requested;
}

void move_if_unfit(struct flow *flow) {
    const struct peer_link *link = flow->link;
    enum fitness fitness = peer_link_fitness(link);
    /* Only at rest: a request that is under way may be for another backend. */
    if (fitness == FIT && peer_link_lacks_backends(link, flow) && can_move_for_balance(flow))
        detach(flow, 0, MOVE_BALANCE);
    if (fitness == FIT || fitness == FIT_SUSPECT || flow->detach == DETACH_PENDING || !flow_at_dagent(flow))
        return;
    uint8_t duty = link->channel->peer.duty;
    uint64_t successor = duty & DUTY_REPLACED ? peer_link_successor(flow->dispatcher, link) : 0;
    bool can_suspend = flow_needs_checkpoints(flow) && !resume_obstacle(flow);
    /* A relay can pass to a successor at any time, and a protocol can suspend, so there it pays to ask again.
     */
    if (successor == 0 && !can_suspend && flow->detach == DETACH_DECLINED)
        return;
    bool has_target = peer_link_exists(flow, ROLE_DAGENT, fitness == FIT_IN_RESERVE ? FIT : FIT_IN_RESERVE);
    if (!has_target && flow_needs_checkpoints(flow) && peer_link_only_old_left(flow)) {
        if (flow->protocol == PROTOCOL_HTTP2) /* an HTTP/1 connection can go there once it is at rest */
            stream_ask_to_close(flow);
    } else if (has_target || successor != 0) {
        detach(flow, successor, duty & DUTY_DRAINING && can_suspend ? MOVE_DRAIN : MOVE_LEAVE);
    } else if (duty & DUTY_DRAINING && !peer_link_successor_due(flow)) { /* it has nowhere to go */
        stream_ask_to_close(flow);
    }
}

void move_review_links(struct dispatcher *dispatcher) {
    struct list waiting;
    list_take_all(&waiting, &dispatcher->waiting);
    for (struct list *node; (node = list_pop(&waiting));) {
        struct flow *flow = CONTAINER_OF(node, struct flow, on_link);
        if (flow->state == FLOW_UNLINKED)
            reattach_try(flow);
        else if (flow->state == FLOW_WAITING)
            move_attach(flow);
        flow_advance(flow);
    }
    reattach_end_rounds(dispatcher);
    LIST_EACH (node, &dispatcher->links[ROLE_DAGENT]) {
        struct peer_link *link = CONTAINER_OF(node, struct peer_link, node);
        if (peer_link_fitness(link) != FIT || link->channel->peer.backends_down != 0)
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
        if (can_move_for_balance(flow) && !peer_link_lacks_backends(emptiest, flow) &&
            peer_link_can_take(emptiest, flow) && !(flow->lacking & emptiest->bit)) {
            detach(flow, 0, MOVE_BALANCE);
            wanted--;
        }
    }
}
